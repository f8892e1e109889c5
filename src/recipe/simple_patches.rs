//! Recognising the sources whose records from version 1 of the `patch` kind are still right.

use crate::derivation::{Action, Derivation, Graph, Local, Role};
use crate::patch;
use crate::tree::{Hash, Node};

/// The patches are read in every run, so a large one is not examined.
const MAX_BYTES: u64 = 1 << 20;

/// Checks that `derivation` applies only local patch files, and that all of them are [simple](patch::is_simple).
pub fn applies_only_simple_patches(graph: &Graph, derivation: &Derivation) -> bool {
    let Some(set) = derivation.input(&Role::Patches) else { return false };
    matches!(graph[set].action, Action::Patches(_))
        && graph[set].inputs.iter().all(|input| match &graph[input.step].action {
            Action::Local(local) => contents(local).is_some_and(|bytes| patch::is_simple(&bytes)),
            _ => false,
        })
}

/// Returns the bytes of a local input, if it is one small file that has not changed since it was scanned.
fn contents(local: &Local) -> Option<Vec<u8>> {
    let Node::File(file) = &local.tree else { return None };
    let bytes = match &local.embedded {
        _ if file.size > MAX_BYTES => return None,
        Some(files) => files.first()?.clone(),
        None => std::fs::read(&local.path).ok()?,
    };
    (Hash::of(&bytes) == file.hash).then_some(bytes)
}
