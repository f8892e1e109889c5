//! Roots: what keeps a closure from collection.

use std::path::Path;

use super::{Object, Result, Store, disk};
use crate::tree::Hash;

impl Store {
    pub fn add_link(&self, link: &Path, target: &Object, _objects: &[Hash], _downloads: &[Hash]) -> Result<()> {
        disk::if_present(fs_err::remove_file(link))?;
        Ok(fs_err::os::unix::fs::symlink(&target.path, link)?)
    }
}
