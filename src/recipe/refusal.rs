//! Errors that are found while the recipes are read, but raised only if a command needs the derivations concerned.
//!
//! A half-edited checkout of hrx-rs must stop `drv realise hrx`, and must not stop `drv realise rocm`.

use std::ops::Range;

use super::Error;

#[derive(Debug)]
pub struct Refusal {
    /// The indexes of the declarations that are refused.
    pub declarations: Range<usize>,
    message: String,
    hint: Option<String>,
}

impl Refusal {
    pub fn of(declaration: usize, error: &Error) -> Self {
        Self::of_all(declaration..declaration + 1, error)
    }

    pub fn of_all(declarations: Range<usize>, error: &Error) -> Self {
        Self { declarations, message: error.to_string(), hint: error.hint() }
    }
}

/// Returns one error with every refusal that concerns `reached`, so that all can be corrected at once.
pub fn error_for(refusals: &[Refusal], reached: &[usize]) -> Option<Error> {
    let applies = |refusal: &&Refusal| reached.iter().any(|index| refusal.declarations.contains(index));
    let refusals: Vec<_> = refusals.iter().filter(applies).collect();
    let messages: Vec<_> = refusals.iter().map(|refusal| refusal.message.as_str()).collect();
    let mut hints: Vec<_> = refusals.iter().filter_map(|refusal| refusal.hint.as_deref()).collect();
    hints.dedup();
    let hint = (!hints.is_empty()).then(|| hints.join("\n      "));
    (!refusals.is_empty()).then(|| Error::Invalid { message: messages.join("\n"), hint })
}
