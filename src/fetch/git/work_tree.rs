//! A revision of the user's own repository, checked out beside it. The user's files and index are not touched.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::repository::FOREIGN_VARIABLES;
use crate::fetch::{Result, program};
use crate::store::{Scratch, Store};
use crate::watch::Watch;

pub struct WorkTree {
    /// This is the top of the user's own checkout.
    original: PathBuf,
    scratch: Scratch,
}

fn git(dir: &Path, arguments: &[&dyn AsRef<OsStr>], watch: &Watch) -> Result<Vec<u8>> {
    let mut git = program::command("git");
    for name in FOREIGN_VARIABLES.into_iter().chain(["GIT_DIR"]) {
        git.env_remove(name);
    }
    git.current_dir(dir).args(["-c", "core.hooksPath=/dev/null"]).args(arguments);
    Ok(program::run(&mut git, &dir.display().to_string(), watch)?.trim_end().into())
}

impl WorkTree {
    /// Returns the commit that `revision` names in the repository around `dir`, if there is such a commit.
    pub fn commit(dir: &Path, revision: &str, watch: &Watch) -> Option<String> {
        let commit = format!("{revision}^{{commit}}");
        let hash = git(dir, &[&"rev-parse", &"--verify", &"--quiet", &"--end-of-options", &commit], watch).ok()?;
        Some(hash.to_str_lossy().into())
    }

    pub fn check_out(store: &Store, dir: &Path, commit: &str, watch: &Watch) -> Result<Self> {
        let original = PathBuf::from(OsStr::from_bytes(&git(dir, &[&"rev-parse", &"--show-toplevel"], watch)?));
        let scratch = store.scratch()?;
        git(&original, &[&"clone", &"--quiet", &"--shared", &"--no-checkout", &".", &scratch.path()], watch)?;
        git(scratch.path(), &[&"checkout", &"--quiet", &"--detach", &commit], watch)?;
        if scratch.path().join(".gitmodules").exists() {
            watch.warn(format!("the submodules of `{}` are empty at {commit:.12}", original.display()));
        }
        Ok(Self { original, scratch })
    }

    pub fn root(&self) -> &Path {
        self.scratch.path()
    }

    /// Returns the place of one of the user's files at this revision. A file outside the repository stays where it is.
    pub fn locate(&self, path: &Path) -> Result<PathBuf> {
        let path = fs_err::canonicalize(path)?;
        Ok(path.strip_prefix(&self.original).map_or_else(|_| path.clone(), |below| self.root().join(below)))
    }
}
