//! Writes recipes from other systems' descriptions, once, for the user to keep and edit.

pub mod pkgbuild;
pub mod therock;

use toml_edit::{Array, Key, Value};

/// A recipe being written. Every value goes through `toml_edit`, so no text can become a key or a table.
#[derive(Default)]
pub struct Imported {
    pub recipe: String,
    /// What was left out, or is left for the user to do.
    pub notes: Vec<String>,
}

impl Imported {
    fn comment(&mut self, text: &str) {
        self.recipe += &format!("# {}\n", text.replace(char::is_control, " "));
    }

    /// Told to the user, and kept in the recipe.
    fn note(&mut self, text: String) {
        self.comment(&text);
        self.notes.push(text);
    }

    fn table(&mut self, kind: &str, name: &str) -> &mut Self {
        self.recipe += &format!("\n[{kind}.{}]\n", Key::new(name));
        self
    }

    fn key(&mut self, key: &str, value: impl Into<Value>) -> &mut Self {
        self.recipe += &format!("{key} = {}\n", value.into());
        self
    }

    /// An empty list is left out.
    fn list(&mut self, key: &str, items: &[impl AsRef<str>]) -> &mut Self {
        if items.is_empty() { self } else { self.key(key, Array::from_iter(items.iter().map(AsRef::as_ref))) }
    }
}
