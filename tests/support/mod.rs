//! What the tests share: a space to run drv in, toolchains made of the host's programs, and servers.

mod drv;
mod git;
mod rng;
mod server;
mod space;
mod toolchain;

pub use drv::{Drv, Output};
pub use git::git;
pub use rng::Rng;
pub use server::{Daemon, Request, Server, docker_registry, free_port, reply};
pub use space::{Space, USER};
pub use toolchain::host_toolchain;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes))
}

/// Returns the URL of this machine's Debian mirror.
pub fn real_mirror() -> String {
    let script = "apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 'Component: main'";
    sh("/", script).lines().next().unwrap().into()
}

/// Runs a script on the host, and returns what it printed.
#[track_caller]
pub fn sh(dir: impl AsRef<Path>, script: &str) -> String {
    let output = Command::new("sh").args(["-euc", script]).current_dir(dir).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "`{script}` failed:\n{stdout}{stderr}");
    stdout
}

/// The time-out only turns a hang into a failure.
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(180), "what was waited for never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Where this user's tests keep their files: on a real disk, out of any checkout, and within any user's reach.
fn workshop() -> PathBuf {
    let base = std::env::var_os("DRV_TEST_DIR").map_or("/var/tmp".into(), PathBuf::from);
    let dir = base.join(format!("drv-tests-{}", nix::unistd::geteuid()));
    std::fs::create_dir_all(&dir).unwrap();
    dir
}
