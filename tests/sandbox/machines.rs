//! Awkward machines, each imitated in namespaces that only one run of drv lives in.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::{fs, io};

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::{as_each_user, declare};
use crate::support::*;

/// Runs drv in new user and mount namespaces, once `arrange` has made a machine of them.
fn on_machine(drv: Drv, arrange: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Output {
    let maps = [
        ("uid_map", format!("1 {} 1", geteuid())),
        ("setgroups", "deny".into()),
        ("gid_map", format!("1 {} 1", getegid())),
    ];
    let mut command = drv.command();
    // SAFETY: the child only allocates and makes system calls, which glibc allows after `fork`.
    unsafe {
        command.pre_exec(move || {
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            maps.iter().try_for_each(|(file, text)| fs::write(format!("/proc/self/{file}"), text))?;
            arrange()
        })
    };
    Output::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
}

fn tmpfs(place: &Path, flags: MsFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(place)?;
    Ok(mount(Some("tmpfs"), place, Some("tmpfs"), flags, Some(options))?)
}

fn forbid(call: i64) -> io::Result<()> {
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, refuse, TargetArch::x86_64);
    seccompiler::apply_filter(&filter.and_then(BpfProgram::try_from).unwrap()).map_err(io::Error::other)
}

#[test]
fn a_refusal_comes_before_any_download_with_its_step_and_remedy() {
    type Arrange = fn() -> io::Result<()>;
    let cover_proc = || Ok(mount(Some("/dev/null"), "/proc/uptime", None::<&str>, MsFlags::MS_BIND, None::<&str>)?);
    let machines: [(Arrange, &str, &str); 5] = [
        (cover_proc, "cannot mount `/proc`", "unconfined"),
        (|| forbid(libc::SYS_pivot_root), "`pivot_root`", "unconfined"),
        (|| forbid(libc::SYS_unshare), "cannot make a user namespace", "unconfined"),
        // As under Ubuntu's AppArmor rule: the namespace is made, and its capabilities are of no use.
        (|| forbid(libc::SYS_sethostname), "cannot set its host name", "unconfined"),
        // This limit belongs to the namespace that was just made.
        (|| fs::write("/proc/sys/user/max_user_namespaces", "0"), "user namespace", "user.max_user_namespaces"),
    ];
    for (arrange, step, remedy) in machines {
        let (s, server) = (Space::new(), Server::start(|_, stream| reply(stream, 200, &[], "data")));
        let fetch = format!("[fetch.data]\nurls = '{}'\nsha256 = '{}'", server.url("data"), sha256("data"));
        declare(&s, &format!("inputs = {{ data = 'data' }}\n{fetch}"), "true");

        let realise = on_machine(s.drv("realise a"), arrange);
        assert_eq!(realise.says(step).says(remedy).status.code(), Some(1));
        assert!(server.requests().is_empty());

        let doctor = on_machine(s.drv("doctor"), arrange);
        assert!(doctor.stdout.contains(step) && doctor.stdout.contains(remedy), "{doctor:?}");
        assert_eq!(doctor.status.code(), Some(1));

        // With nothing to build, no sandbox is asked for.
        s.drv("realise a").ok();
        assert!(on_machine(s.drv("realise a data"), arrange).status.success());
    }
}

#[test]
fn a_container_on_ubuntu_is_told_its_flags_and_no_apparmor_profile() {
    let s = Space::new();
    // A container shows its host's AppArmor setting. Covering a part of `/proc` also makes the sandbox fail.
    let doctor = on_machine(s.drv("doctor"), || {
        tmpfs("/run".as_ref(), MsFlags::empty(), "")?;
        fs::write("/run/.containerenv", "")?;
        tmpfs("/proc/sys/kernel".as_ref(), MsFlags::empty(), "")?;
        fs::create_dir("/proc/sys/kernel/random")?;
        fs::write("/proc/sys/kernel/random/boot_id", "one\n")?;
        fs::write("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n")
    });
    assert!(doctor.stdout.contains("--security-opt apparmor=unconfined"), "{doctor:?}");
    assert!(doctor.stdout.contains("AppArmor on the host"), "{doctor:?}");
    assert!(!doctor.stdout.contains("apparmor_parser"), "{doctor:?}");
}

#[test]
fn a_store_mounted_nosuid_and_nodev_builds_with_read_only_inputs() {
    for times in [MsFlags::empty(), MsFlags::MS_NOATIME, MsFlags::MS_STRICTATIME, MsFlags::MS_NODIRATIME] {
        let s = Space::new();
        s.write("derivations/file", "");
        declare(&s, "inputs = { src = './file' }", "chmod u+w $src 2>&1 | grep 'Read-only file system'");
        let (store, flags) = (s.store(), MsFlags::MS_NOSUID | MsFlags::MS_NODEV | times);
        let output = on_machine(s.drv("realise a"), move || tmpfs(&store, flags, ""));
        assert!(output.status.success(), "{times:?}: {}", output.stderr);
    }
}

#[test]
fn a_store_mounted_noexec_is_named_as_the_cause() {
    let s = Space::new();
    declare(&s, "", "true");
    let store = s.store();
    on_machine(s.drv("realise a"), move || tmpfs(&store, MsFlags::MS_NOEXEC, "")).says("`noexec`").says("--store");
}

#[test]
#[ignore = "needs root"]
fn proc_may_be_mounted_with_any_flags_for_access_times() {
    for times in [MsFlags::MS_NOATIME, MsFlags::MS_STRICTATIME, MsFlags::MS_NODIRATIME] {
        let (s, none) = (Space::new(), None::<&str>);
        let mut command = s.drv("doctor").command();
        // SAFETY: these calls are safe after `fork`. With `MS_BIND`, only the new namespace's mount is changed.
        unsafe {
            command.pre_exec(move || {
                unshare(CloneFlags::CLONE_NEWNS)?;
                Ok(mount(none, "/proc", none, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | times, none)?)
            })
        };
        assert!(command.output().unwrap().status.success(), "{times:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn root_without_the_capability_to_map_itself_is_told_so() {
    const CAP_SETFCAP: libc::c_ulong = 31;
    let s = Space::new();
    let mut command = s.drv("doctor").command();
    // SAFETY: the call is safe after `fork`, and takes only numbers.
    unsafe { command.pre_exec(|| Ok(nix::Error::result(libc::prctl(libc::PR_CAPBSET_DROP, CAP_SETFCAP)).map(drop)?)) };
    let report = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(report.contains("`uid_map`") && report.contains("`CAP_SETFCAP`"), "{report}");
}

#[test]
fn a_small_tmpdir_is_no_matter() {
    let s = Space::new();
    declare(&s, "", "head -c 2M /dev/zero | tee $TMPDIR/big /build/big $out/big | wc -c");
    let small = s.path("small");
    let output =
        on_machine(s.drv("realise a").env("TMPDIR", &small), move || tmpfs(&small, MsFlags::empty(), "size=4k"));
    assert!(output.status.success(), "{}", output.stderr);
    assert_eq!(s.read("result/said"), "2097152\n");
}

#[test]
fn doctor_passes_a_machine_that_can_build() {
    as_each_user(|s| {
        let report = s.drv("doctor --json").ok().json();
        let check =
            |name: &str| report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        assert_eq!(report["can_build"], true);
        assert_eq!(check("sandbox")["verdict"], "ok");
        assert!(check("store")["detail"].as_str().unwrap().contains(s.store().to_str().unwrap()));
    });
}

#[test]
fn doctor_tells_what_only_some_recipes_need_from_what_all_do() {
    let s = Space::new().unprivileged();
    let bare = s.drv("doctor").env("PATH", s.path("home")).ok().stdout;
    assert!(bare.lines().any(|line| line.starts_with("note") && line.contains("git")), "{bare}");
    let blocked = s.drv("doctor --store").arg(s.write("file", "").join("store")).fails().stdout;
    assert!(blocked.lines().any(|line| line.starts_with("failed") && line.contains("file/store")), "{blocked}");
}
