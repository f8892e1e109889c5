//! Files of another user in a store, such as one run under `sudo` leaves.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Uid, User, getegid, geteuid};

use super::folder::paths_in;

/// A hint that names another user's file in the store, if that may be behind an error with this text.
pub fn ownership_hint(store: &Path, error: &str) -> Option<String> {
    let store = store.canonicalize().ok()?;
    let is_denied = ["Permission denied", "Operation not permitted"].iter().any(|sign| error.contains(sign));
    let is_in_store = error.contains(store.to_str()?);
    if !((is_denied && is_in_store) || error.contains("attempt to write a readonly database")) {
        return None;
    }
    let top = paths_in(&store).unwrap_or_default();
    let below = top.iter().flat_map(|dir| paths_in(dir).unwrap_or_default());
    let mut paths = [store.clone()].into_iter().chain(top.iter().cloned()).chain(below);
    let (path, owner) = paths.find_map(|path| {
        let owner = Uid::from_raw(path.symlink_metadata().ok()?.uid());
        (owner != geteuid()).then_some((path, owner))
    })?;
    let owner = User::from_uid(owner).ok().flatten().map_or_else(|| owner.to_string(), |user| user.name);
    Some(format!(
        "`{}` belongs to another user, {owner}; `sudo chown -hR {}:{} {}` gives you the store, \
         and `--store` chooses another one",
        path.display(),
        geteuid(),
        getegid(),
        store.display()
    ))
}
