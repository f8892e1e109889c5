//! A directory with its own home, store and recipes.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;

use super::{Drv, host_toolchain, is_root, workshop};

/// Who drv runs as, where the tests are root and it should not be.
pub const USER: u32 = 61234;

pub struct Space {
    dir: PathBuf,
    store: PathBuf,
    pub(super) user: Option<u32>,
}

impl Space {
    pub fn new() -> Self {
        let mode = Permissions::from_mode(0o755);
        let dir = tempfile::Builder::new().prefix("space-").permissions(mode).tempdir_in(workshop()).unwrap().keep();
        let dir = dir.canonicalize().unwrap();
        fs::create_dir(dir.join("home")).unwrap();
        Self { store: dir.join("store"), dir, user: None }
    }

    /// With the built-in recipes, and a store that outlasts the test, so that real toolchains are made once.
    pub fn real() -> Self {
        Self::new().with_store(std::env::var_os("DRV_TEST_STORE").map_or_else(|| workshop().join("store"), Into::into))
    }

    pub fn with_store(mut self, store: impl Into<PathBuf>) -> Self {
        self.store = store.into();
        self
    }

    /// drv runs as an ordinary user, even when the tests are root.
    pub fn unprivileged(mut self) -> Self {
        if is_root() {
            self.user = Some(USER);
            self.own(&self.dir);
            self.own(&self.path("home"));
            // The checkout may lie where only root can look.
            let (binary, copy) = (Drv::binary(), self.path("home/drv"));
            if fs::hard_link(&binary, &copy).is_err() {
                // Written by this process, it could be "busy": another test's fork would hold it open.
                assert!(Command::new("cp").args([&binary, &copy]).status().unwrap().success());
            }
        }
        self
    }

    fn own(&self, path: &Path) {
        std::os::unix::fs::chown(path, self.user, self.user).unwrap();
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(path)
    }

    pub fn store(&self) -> PathBuf {
        self.store.clone()
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path.ancestors().take_while(|path| path.starts_with(&self.dir)).for_each(|path| self.own(path));
        path
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Writes `derivations/test.toml`, beside a template `sh` whose toolchain `host` is the host's shell and tools.
    pub fn recipe(&self, text: impl AsRef<str>) {
        self.recipe_with(&[], text);
    }

    /// The same with more of the host's programs.
    pub fn recipe_with(&self, programs: &[&str], text: impl AsRef<str>) {
        let toolchain = host_toolchain(programs);
        let host = format!("[source.host]\npath = {toolchain:?}\n\n[template.sh]\ntoolchain = \"host\"\n");
        self.write("derivations/host.toml", host);
        self.write("derivations/test.toml", text.as_ref());
    }

    /// `arguments` are split as a shell would.
    pub fn drv(&self, arguments: impl AsRef<str>) -> Drv {
        Drv::new(self, shlex::split(arguments.as_ref()).unwrap())
    }
}

impl Drop for Space {
    fn drop(&mut self) {
        if std::thread::panicking() && std::env::var_os("DRV_TEST_KEEP").is_some() {
            return eprintln!("kept `{}`", self.dir.display());
        }
        if std::fs::remove_dir_all(&self.dir).is_err() {
            _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.dir).output();
            _ = std::fs::remove_dir_all(&self.dir);
        }
    }
}
