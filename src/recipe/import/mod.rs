//! `drv import` writes a recipe from another system's description. The user then keeps and edits that recipe.

pub mod pkgbuild;
pub mod therock;

use toml_edit::{Array, Key, Value};

/// A recipe that is being written. `toml_edit` quotes every value, so imported text cannot inject a key or a table.
#[derive(Default)]
pub struct Imported {
    pub recipe: String,
    /// These notes say what the import left out and what the user still has to do.
    pub notes: Vec<String>,
}

impl Imported {
    fn comment(&mut self, text: &str) {
        self.recipe += &format!("# {}\n", text.replace(char::is_control, " "));
    }

    /// Adds a note for the user, and repeats it as a comment in the recipe.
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

    /// Writes a list of strings, unless it is empty.
    fn list(&mut self, key: &str, items: impl IntoIterator<Item = impl AsRef<str>>) -> &mut Self {
        let items: Array = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
        if items.is_empty() { self } else { self.key(key, items) }
    }
}
