//! Finds the `[test]`s that a command line asks for. A test is read as a build, in `build.rs`.

use crate::derivation::{Action, Role};
use crate::recipe::{Recipes, Result};

impl Recipes {
    /// Returns the full names of the tests among `names`, and of the tests `of` anything that the other names need.
    ///
    /// With no names, every derivation of these recipes counts as named. An import's tests then run only for the
    /// parts of it that are used, or a project that imports the built-in recipes would build all of ROCm.
    pub fn tests(&self, names: &[String]) -> Result<Vec<String>> {
        let declarations = &self.catalog.declarations;
        let named = if names.is_empty() { self.own_declarations() } else { self.targets(names)? };
        let is_test = |index: &usize| declarations[*index].action().is_some_and(Action::is_test);
        let (mut tests, others): (Vec<_>, Vec<_>) = named.into_iter().partition(is_test);

        let mut is_needed = vec![false; declarations.len()];
        for index in self.links.reach(&others) {
            is_needed[index] = true;
        }
        for (index, declaration) in declarations.iter().enumerate() {
            let mut inputs = declaration.inputs.iter().zip(&self.links.inputs[index]);
            if inputs.any(|((role, _), &input)| *role == Role::Tested && is_needed[input]) {
                tests.push(index);
            }
        }
        let mut tests: Vec<_> = tests.into_iter().map(|index| declarations[index].head.name.clone()).collect();
        tests.sort_unstable();
        tests.dedup();
        Ok(tests)
    }

    /// Returns the declarations that stand in these recipes' own files, and not in an import.
    fn own_declarations(&self) -> Vec<usize> {
        let declarations = &self.catalog.declarations;
        let is_own = |&index: &usize| {
            let file = &declarations[index].head.at.document.place;
            *file == self.place || file.parent() == self.place
        };
        (0..declarations.len()).filter(is_own).collect()
    }
}
