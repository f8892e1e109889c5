//! Toolchains made of the host's own programs, so that tests need no download.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::{sh, sha256, workshop};

const TOOLS: &str = "sh bash env cat cp mv rm ln ls mkdir rmdir chmod touch head tail wc sort tr cut seq sleep date id \
                     dd stat readlink basename dirname mkfifo tee true false uname grep sed find";

/// A root file system with a shell, the usual small tools, `programs`, and the libraries of all these.
pub fn host_toolchain(programs: &[&str]) -> PathBuf {
    let programs = format!("{TOOLS} {}", programs.join(" "));
    let root = workshop().join(format!("toolchain-{}", &sha256(&programs)[..16]));
    if !root.exists() {
        let mode = std::fs::Permissions::from_mode(0o755);
        let beside = tempfile::Builder::new().permissions(mode).tempdir_in(workshop()).unwrap();
        let script = format!(
            r#"umask 022; mkdir bin
            for name in {programs}; do cp -L "$(bash -c 'type -P "$0"' "$name")" "bin/${{name##*/}}"; done
            cp -L --parents $(ldd bin/* 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | sort -u) ."#
        );
        sh(&beside, &script);
        // Another test may have been first.
        assert!(std::fs::rename(&beside, &root).is_ok() || root.exists());
    }
    root
}
