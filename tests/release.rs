//! The release build, and the last release beside this one.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::*;

const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const FORMAT_1: &str = "5b82de89fbcc0c617abfdb3531722994c047bfa4";

#[test]
#[ignore = "makes a release build, and needs root and Debian's packages"]
fn slow_the_static_binary_builds_on_a_root_with_nothing_else() {
    let s = Space::new();
    // The release gets a target directory of its own, or it would replace the binary that other tests run.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("release");
    let made = sh(CHECKOUT, &format!("CARGO_TARGET_DIR={target:?} packaging/release {:?}", s.path("dist")));
    let [tarball, deb] = made.lines().collect::<Vec<_>>()[..] else { panic!("{made}") };

    let dpkg = "dpkg --root=$PWD/debian --force-script-chrootless --log=/dev/null";
    sh(s.dir(), &format!("mkdir -p debian/var/lib/dpkg; {dpkg} -i {deb:?}; test ! -e debian/etc/apparmor.d/drv"));
    s.write("debian/etc/apparmor.d/abi/4.0", "");
    sh(
        s.dir(),
        &format!("{dpkg} -i {deb:?}; cd debian/usr/share; ls man/man1/drv-bisect.1.gz bash-completion/completions/drv"),
    );
    assert!(s.read("debian/etc/apparmor.d/drv").contains("userns,"));
    sh(s.dir(), &format!("{dpkg} --purge drv; test ! -e debian/etc/apparmor.d/drv"));

    // Any file that the real mirror has is served on loopback. The root has no library, no shell and no /etc.
    let mirror = Server::start(|request, stream| {
        let url = format!("{}{}", real_mirror(), &request.path[1..]);
        let fetched = Command::new("curl").args(["-fsSL", &url]).output().unwrap();
        reply(stream, if fetched.status.success() { 200 } else { 404 }, &[], fetched.stdout);
    });
    let enter = format!(
        "mkdir -p root/usr root/proc root/dev root/old root/work; chown {USER} root/work
        tar xf {tarball:?} --strip-components=1 -C root/usr
        mount --bind root root; mount --rbind /proc root/proc; mount --rbind /dev root/dev"
    );
    let mut drv = Command::new("/usr/bin/drv");
    drv.args(["realise", "rocm-thunk"]).env_clear().env("HOME", "/work").env("DRV_SNAPSHOTS", "off");
    drv.env("DRV_ARCHIVES", format!("debian={0} debian-security={0}../debian-security", mirror.url("")));
    let dir = s.dir().to_owned();
    let output = std::thread::spawn(move || {
        use nix::mount::{MntFlags, umount2};
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
        sh(&dir, &format!("mount --make-rprivate /; {enter}"));
        let root = dir.join("root");
        let enter_root = move || {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?;
            nix::unistd::chdir(&root)?;
            nix::unistd::pivot_root(".", "old")?;
            umount2("/old", MntFlags::MNT_DETACH)?;
            nix::unistd::chdir("/work")?;
            nix::unistd::setgid(USER.into())?;
            Ok(nix::unistd::setuid(USER.into())?)
        };
        // SAFETY: the closure only makes system calls.
        unsafe { drv.pre_exec(enter_root) };
        Output::of(drv.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    });
    let output = output.join().unwrap();
    assert!(output.status.success(), "{}", output.stderr);
    assert_eq!(output.path().file_name(), Space::real().drv("realise rocm-thunk --no-link").ok().path().file_name());
}

/// Builds the release of format 1, once.
fn last_release() -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("format-1");
    if !dir.join("drv").exists() {
        sh(CHECKOUT, &format!("mkdir -p {dir:?}/source; git archive {FORMAT_1} | tar x -C {dir:?}/source"));
        sh(dir.join("source"), "CARGO_TARGET_DIR=../target cargo build -q --locked; cp ../target/debug/drv ..");
    }
    dir.join("drv")
}

#[test]
#[ignore = "builds the last release"]
fn slow_the_last_release_and_this_one_read_each_others_caches() {
    let old = |s: &Space, arguments: &str| {
        let new = s.drv(arguments).command();
        let mut command = Command::new(last_release());
        command.args(new.get_args()).current_dir(s.dir()).env_clear();
        command.envs(new.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let output = Output::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        assert!(output.status.success() && !output.stderr.contains("warning"), "{arguments}: {}", output.stderr);
        output
    };
    let new = |s: &Space, arguments: &str| s.drv(arguments).ok();
    let space = || {
        let s = Space::new();
        s.recipe("[build.lib]\ntemplate = 'sh'\nscript = 'seq 9999 > $out/lib'\n[merge.app]\nfrom = ['lib']\nruntime = ['lib']");
        s
    };
    let releases: [fn(&Space, &str) -> Output; 2] = [old, new];
    for (writer, reader) in [(releases[0], releases[1]), (releases[1], releases[0])] {
        let author = space();
        let key = writer(&author, "key generate team --out key").stdout;
        writer(&author, "push app --to ./cache --key key");
        for upkeep in ["verify", "gc", "verify"] {
            reader(&author, &format!("cache {upkeep} ./cache"));
        }
        let pulled = reader(&space(), &format!("realise app --json --cache {:?} --trust {key}", author.path("cache")));
        assert_eq!([pulled.built(), reader(&author, "realise app --json").built()], [[""; 0]; 2]);
    }
}
