//! What the evaluation of a PKGBUILD reports. `evaluate.bash` writes that report.

use std::collections::BTreeMap;

use crate::derivation::SYSTEM;

/// Returns the machine's architecture as Arch names it.
pub fn architecture() -> &'static str {
    SYSTEM.trim_end_matches("-linux")
}

/// Maps each variable to its items. `PACKAGE/NAME` is a variable as that package's function leaves it, and
/// `function NAME` is the text of a function.
pub struct Variables(BTreeMap<String, Vec<String>>);

impl Variables {
    pub fn parse(report: &str) -> Self {
        let mut words = report.split('\0');
        let mut variables = BTreeMap::<_, Vec<_>>::new();
        while let (Some(name), Some(value)) = (words.next(), words.next()) {
            variables.entry(name.to_owned()).or_default().push(value.to_owned());
        }
        Self(variables)
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn one(&self, name: &str) -> Option<&str> {
        self.all(name).first().map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns the items of `name`, followed by those of its variant for this architecture.
    pub fn with_architecture(&self, name: &str) -> Vec<&str> {
        let specific = self.all(&format!("{name}_{}", architecture()));
        self.all(name).iter().chain(specific).map(String::as_str).collect()
    }

    /// Returns the name and the text of each function.
    pub fn functions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, items)| Some((name.strip_prefix("function ")?, items.first()?.as_str())))
    }
}
