//! What a build is given, which is the same for everyone.

use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::stat::{Mode, umask};

use super::{as_each_user, declare, said};
use crate::support::*;

#[test]
fn the_variables_are_those_of_the_manual() {
    let s = Space::new();
    s.write("derivations/file", "");
    declare(&s, "inputs = { src = './file' }", "tr '\\0' '\\n' < /proc/$$/environ");
    s.drv("realise a -j 1").ok();
    assert_eq!(
        s.read("result/said").replace('\n', " "),
        "HOME=/tmp LOGNAME=builder PATH=/opt/rocm/bin:/usr/bin:/bin:/usr/sbin:/sbin SHELL=/bin/sh \
         SOURCE_DATE_EPOCH=315532800 TMPDIR=/tmp TZ=UTC USER=builder destdir=/out jobs=1 out=/out/opt/rocm \
         prefix=/opt/rocm src=/in/src "
    );
}

#[test]
fn two_users_with_other_habits_and_stores_get_one_object() {
    let script =
        "pwd; id; uname -n; umask; date +%Z; ulimit -s; ulimit -c; grep '^Sig[IB]' /proc/self/status; env | sort
                  touch new; stat -c '%n %a %U %G' new . /tmp $out /bin/sh /etc/passwd; stat -c %Y / /bin /bin/sh";
    let (first, second) = (Space::new(), Space::new().unprivileged());
    declare(&first, "", script);
    declare(&second, "", script);
    let path = first.drv("realise a -j 1").ok().path();
    let mut command = second.drv("realise a -j 1 --store 'another störe'").env("TZ", "Asia/Tokyo").command();
    // SAFETY: these calls are safe after `fork`.
    unsafe {
        command.env("LANG", "de_DE.UTF-8").pre_exec(|| {
            umask(Mode::from_bits_truncate(0o077));
            signal(Signal::SIGHUP, SigHandler::SigIgn)?;
            Ok(setrlimit(Resource::RLIMIT_STACK, 16 << 20, 16 << 20)?)
        })
    };
    let other = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert_eq!(first.read("result/said"), second.read("result/said"));
    assert_eq!(path.file_name(), std::path::Path::new(other.trim()).file_name());
    assert!(first.read("result/said").starts_with("/build\nuid=1000(builder) gid=1000(builder)"));
}

#[test]
fn shared_memory_and_the_descriptor_links_work() {
    as_each_user(|s| {
        let name = format!("/dev/shm/{}", s.dir().file_name().unwrap().display());
        let script = format!(
            "echo shared > {name}; bash -c 'cat {name} <(echo substituted)'; echo piped | cat /dev/stdin
             echo again > /dev/stdout | cat; head -c 3 /dev/urandom | wc -c; echo logged > /dev/stderr; echo > /dev/null"
        );
        assert_eq!(said(s, "", &script), "shared\nsubstituted\npiped\nagain\n3\n");
        assert_eq!(s.drv("log a").ok().stdout, "logged\n");
        assert!(!std::path::Path::new(&name).exists());
    });
}

#[test]
#[ignore = "needs Debian's packages"]
fn pythons_process_pools_and_terminals_work() {
    let s = Space::real();
    s.write(
        "derivations/test.toml",
        r#"
        import.builtin.builtin = true
        [build.pool]
        toolchain = "builtin/gcc"
        script = '''python3 -c '
import multiprocessing, os
os.openpty()
print(multiprocessing.Pool(2).map(abs, [-1, -2]))' > "$out/said"'''"#,
    );
    s.drv("realise pool --check").ok();
    assert_eq!(s.read("result/said"), "[1, 2]\n");
}

#[test]
fn a_prefix_hides_the_toolchains_files_unless_the_shell_is_among_them() {
    as_each_user(|s| {
        s.write("derivations/dep/extra", "");
        let keys = |prefix| format!("prefix = '{prefix}'\ndeps = ['dep']\n[source.dep]\npath = 'dep'");
        assert_eq!(said(s, &keys("/bin"), "ls /bin/extra /bin/cat"), "/bin/cat\n/bin/extra\n");
        assert_eq!(said(s, &keys("/bin/cat"), "ls /bin/cat"), "extra\n");
    });
}

#[test]
fn files_beside_out_or_a_link_in_its_place_fail_the_build() {
    let s = Space::new();
    declare(&s, "", "mkdir -p $destdir/usr/lib $destdir/empty; touch $destdir/usr/lib/stray");
    s.drv("realise a").fails().says("outside `$out`").says("/out/usr/lib/stray");
    declare(&s, "", &format!("rm -r $out; ln -s {:?} $out", s.path("derivations")));
    s.drv("realise a").fails().says("must stay a directory");
}

#[test]
fn a_toolchain_with_no_shell_is_named_as_the_cause() {
    let s = Space::new();
    s.write("derivations/bare/file", "");
    s.recipe("source.bare.path = 'bare'\nbuild.a = { toolchain = 'bare', script = 'true' }");
    s.drv("realise a").fails().says("the toolchain `bare` has no `/bin/sh`");
    sh(s.dir(), "mkdir derivations/bare/bin; cp /bin/sh derivations/bare/bin");
    s.drv("realise a").fails().says("cannot run `/bin/sh`").says("dynamic loader");
}
