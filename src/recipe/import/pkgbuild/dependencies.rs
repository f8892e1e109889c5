//! Maps the packages that a PKGBUILD depends on to derivations.

use std::collections::{BTreeMap, BTreeSet};

use super::variables::Variables;
use crate::derivation::Action;
use crate::recipe::Recipes;
use crate::text::ends_with_part;

#[derive(Default)]
pub struct Dependencies<'a> {
    /// These are the keys `runtime` and `deps` of each package's build.
    pub builds: BTreeMap<&'a str, Lists>,
    /// These packages match no derivation. The key is the PKGBUILD's variable that names them.
    pub unmatched: BTreeMap<&'static str, BTreeSet<&'a str>>,
    /// In each pair, the first package's dependency on the second is left out because it would close a cycle.
    pub cycles: Vec<(&'a str, &'a str)>,
}

#[derive(Default)]
pub struct Lists {
    pub runtime: BTreeSet<String>,
    pub deps: BTreeSet<String>,
}

impl<'a> Dependencies<'a> {
    /// `prefix` is what the imported recipe must put before a name from `recipes`.
    pub fn find(recipes: &Recipes, variables: &'a Variables, prefix: &str) -> Self {
        let packages = variables.all("pkgname");
        let mut found = Self::default();
        for package in packages {
            // makepkg installs the top-level `depends` for the build, even if a package's function replaces them.
            let wanted = [
                ("depends", format!("{package}/depends"), true),
                ("depends", "depends".into(), false),
                ("makedepends", "makedepends".into(), false),
                ("checkdepends", "checkdepends".into(), false),
            ];
            let mut lists = Lists::default();
            for (key, variable, is_runtime) in wanted {
                for written in variables.with_architecture(&variable) {
                    let dependency = written.split(['<', '=', '>']).next().unwrap_or_default();
                    if packages.iter().any(|sibling| sibling == dependency) {
                        if !is_runtime || dependency == package {
                            continue;
                        }
                        if found.references(dependency, package) {
                            found.cycles.push((package, dependency));
                        } else {
                            lists.runtime.insert(dependency.into());
                        }
                    } else if let Some(name) = installed(recipes, dependency) {
                        let list = if is_runtime { &mut lists.runtime } else { &mut lists.deps };
                        list.insert(format!("{prefix}{name}"));
                        // An Arch package includes its headers, but an imported TheRock artifact keeps them apart.
                        if recipes.catalog.get(&format!("{name}/dev")).is_some() {
                            lists.deps.insert(format!("{prefix}{name}/dev"));
                        }
                    } else {
                        found.unmatched.entry(key).or_default().insert(written);
                    }
                }
            }
            lists.deps = &lists.deps - &lists.runtime;
            found.builds.insert(package, lists);
        }
        found
    }

    /// Whether the package `from` already references the package `to`, directly or not.
    fn references(&self, from: &str, to: &str) -> bool {
        let mut seen = BTreeSet::new();
        let mut pending = vec![from];
        while let Some(package) = pending.pop() {
            if seen.insert(package)
                && let Some(lists) = self.builds.get(package)
            {
                pending.extend(lists.runtime.iter().map(String::as_str));
            }
        }
        seen.contains(to)
    }
}

/// Finds the derivation for a package. Only builds and merges match, since a source called `zlib` is not installed.
fn installed<'r>(recipes: &'r Recipes, package: &str) -> Option<&'r str> {
    let matches: Vec<_> = (recipes.catalog.declarations.iter())
        .filter(|declared| matches!(declared.action(), Some(Action::Build(_) | Action::Merge(_))))
        .map(|declared| declared.head.name.as_str())
        .filter(|name| ends_with_part(name, package))
        .collect();
    match matches[..] {
        [only] => Some(only),
        _ => matches.into_iter().find(|name| *name == package),
    }
}
