//! Roots, collection, verification, and what the store survives.

mod accidents;
mod disks;
mod edits;
mod failed;
mod gc;
mod model;
mod roots;
mod scanning;
mod verify;
mod versions;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use fs_err as fs;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

use crate::support::*;

/// `app` has `lib` at run time, and needs `tool` and the download `notes` only to be built.
fn project(s: &Space) {
    let notes = s.write("upstream/notes", "notes\n");
    s.recipe(format!(
        r#"
        [fetch.notes]
        urls = ["file://{}"]
        sha256 = "{}"

        [build.lib]
        template = "sh"
        script = "echo lib > $out/lib; echo building lib"

        [build.tool]
        template = "sh"
        script = "echo tool > $out/tool; echo building tool"

        [build.app]
        template = "sh"
        inputs = {{ notes = "notes" }}
        deps = ["tool"]
        runtime = ["lib"]
        script = "cat $notes $prefix/tool > $out/app"
        "#,
        notes.display(),
        sha256("notes\n")
    ));
}

/// A `path` source for each name, of the directory `sources/NAME`. They need no toolchain and no sandbox.
fn sources(s: &Space, names: &[&str]) {
    let tables = names.iter().map(|name| format!("[source.{name}]\npath = \"../sources/{name}\"\n"));
    s.write("derivations/test.toml", tables.collect::<String>());
}

/// Bytes that no file system compresses.
fn noise(seed: impl ToString, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    blake3::Hasher::new().update(seed.to_string().as_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn entries(s: &Space, dir: &str) -> BTreeSet<String> {
    let name = |entry: std::io::Result<fs::DirEntry>| entry.unwrap().file_name().into_string().unwrap();
    fs::read_dir(s.store().join(dir)).unwrap().map(name).collect()
}

/// The names of the store paths, sorted and joined by spaces.
fn objects(s: &Space) -> String {
    let mut names: Vec<_> = entries(s, "objects").iter().map(|name| name[33..].to_owned()).collect();
    names.sort();
    names.join(" ")
}

fn du(s: &Space) -> u64 {
    sh(s.store(), "du -sB1 . | cut -f1").trim().parse().unwrap()
}

/// Changes a stored file as a failing disk would, leaving its size, mode and time.
fn rot(path: &Path) {
    let name = path.file_name().unwrap().to_str().unwrap();
    let edit = "chmod u+w $f; printf '#' | dd of=$f conv=notrunc 2>/dev/null; chmod u-w $f; touch -d @315532800 $f";
    sh(path.parent().unwrap(), &format!("f={name}; {edit}"));
}

/// The store is sound, and a collection with no roots leaves nothing in it but records and history.
#[track_caller]
fn assert_sound_and_collectable(s: &Space) {
    let report = s.drv("verify --json").ok().json();
    assert_eq!(report["broken_roots"], serde_json::json!([]));
    // Keeps first, because a link's path stands for the keep of its target, if there is one.
    while let Some(root) = s.drv("roots --json").ok().json().as_array().unwrap().last() {
        s.drv("unkeep").arg(root["name"].as_str().unwrap()).ok();
    }
    s.drv("gc").ok();
    let litter = "find objects listings attachments roots logs downloads scans failed damaged runs -mindepth 1; find files -type f";
    assert_eq!(sh(s.store(), litter), "");
    assert_eq!(sh(s.dir(), "find . -maxdepth 1 -name '.drv*'"), "");
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Runs drv in a mount namespace of its own, in which `source` is seen at `target`. It must succeed.
#[track_caller]
fn with_mount(drv: Drv, source: PathBuf, target: PathBuf) -> Output {
    let maps: [(OsString, String); 3] = [
        ("/proc/self/setgroups".into(), "deny".into()),
        ("/proc/self/uid_map".into(), format!("{0} {0} 1", geteuid())),
        ("/proc/self/gid_map".into(), format!("{0} {0} 1", getegid())),
    ];
    let enter = move || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        maps.iter().try_for_each(|(file, text)| std::fs::write(file, text))?;
        Ok(mount(Some(&source), &target, None::<&str>, MsFlags::MS_BIND, None::<&str>)?)
    };
    let mut command = drv.command();
    // SAFETY: between the fork and the exec it makes only system calls, with paths short enough for the stack.
    unsafe { command.pre_exec(enter) };
    let output = Output::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    assert!(output.status.success(), "{output:?}");
    output
}

/// Runs drv as it would run after a reboot.
#[track_caller]
fn rebooted(s: &Space, arguments: &str) -> Output {
    let id = s.write("home/boot_id", "00000000-0000-4000-8000-000000000001\n");
    with_mount(s.drv(arguments), id, "/proc/sys/kernel/random/boot_id".into())
}

/// A build that waits for ever, once it has begun to write.
const STUCK: &str = r#"
    [build.lib]
    template = "sh"
    script = "echo lib > $out/lib"

    [build.stuck]
    template = "sh"
    deps = ["lib"]
    script = "mkdir -p locked/in; chmod 0 locked; : > begun; sleep 1000"
"#;

fn start_stuck_build(s: &Space) -> Child {
    s.recipe(STUCK);
    let child = s.drv("realise stuck").spawn();
    wait_until(|| !sh(s.dir(), "find store/runs -name begun 2>/dev/null || true").is_empty());
    child
}
