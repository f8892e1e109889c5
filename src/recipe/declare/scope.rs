//! The scope of the names and paths in one recipe file, and the keys that every table may have.

use crate::derivation::{About, Role};
use crate::recipe::Result;
use crate::recipe::catalog::{Head, Inputs, check_name};
use crate::recipe::place::Place;
use crate::recipe::syntax::document::Text;
use crate::recipe::syntax::table::{Table, Value};
use crate::tree::TreePath;

pub const ABOUT: &[&str] = &["description", "license", "version", "homepage", "prebuilt"];

pub struct Scope {
    /// The prefix has a `NAME/` for each import that leads to this file.
    pub prefix: String,
    pub dir: Place,
}

/// The origin of a file or tree.
pub enum Reference {
    /// This is written `./path`.
    Files(Place),
    /// This is written `NAME` or `NAME:sub/path`.
    Within(Text, TreePath),
}

impl Scope {
    pub fn qualify(&self, mut name: Text) -> Text {
        name.text.insert_str(0, &self.prefix);
        name
    }

    pub fn head(&self, name: Text, table: &mut Table) -> Result<Head> {
        check_name(&name)?;
        let about = About {
            description: table.string("description")?,
            license: table.string("license")?,
            version: table.string("version")?,
            homepage: table.string("homepage")?,
            prebuilt: table.take("prebuilt", Value::flag)?.unwrap_or_default(),
            commit: None,
        };
        let Text { text, at } = self.qualify(name);
        Ok(Head { about, ..Head::new(text, at) })
    }

    pub fn inputs(&self, names: Vec<Text>, role: impl Fn(usize) -> Role) -> Inputs {
        names.into_iter().enumerate().map(|(position, name)| (role(position), self.qualify(name))).collect()
    }

    pub fn reference(&self, text: Text) -> Result<Reference> {
        if text.text.starts_with(['.', '/']) {
            return Ok(Reference::Files(self.dir.join(&text.text)));
        }
        let Some((name, path)) = text.text.split_once(':') else {
            return Ok(Reference::Within(self.qualify(text), TreePath::default()));
        };
        Ok(Reference::Within(self.qualify(text.with(name)), text.parse(|_| TreePath::parse(path))?))
    }
}
