//! What a build cannot see, reach or write.

use std::os::unix::process::CommandExt;

use super::{as_each_user, declare, said};
use crate::support::*;
use crate::using::Terminal;

#[test]
fn the_hosts_files_and_processes_are_out_of_sight() {
    as_each_user(|s| {
        let (secret, store, test) = (s.write("secret", "x"), s.store(), std::process::id());
        let script = format!(
            "for path in {secret:?} {store:?} /..{secret:?} /proc/1/root{secret:?} /proc/{test} /sys /home; do
               if [ -e \"$path\" ]; then echo \"sees $path\"; fi
             done
             echo /proc/[0-9]*"
        );
        assert_eq!(said(s, "", &script), "/proc/1 /proc/2\n");
    });
}

#[test]
fn no_variable_or_descriptor_of_the_callers_gets_in() {
    as_each_user(|s| {
        declare(s, "", "env; cat /proc/[0-9]*/environ || true; cat; [ ! -e /proc/self/fd/7 ]");
        let secret = std::fs::File::open(s.write("secret", "hunter2")).unwrap();
        let mut command = s.drv("realise a").env("TOKEN", "hunter2").command();
        command.stdin(secret);
        // SAFETY: the call is safe after `fork`.
        unsafe { command.pre_exec(move || Ok(nix::errno::Errno::result(nix::libc::dup2(0, 7)).map(drop)?)) };
        assert!(command.output().unwrap().status.success());
        let seen = s.read("result/said");
        assert!(seen.contains("USER=builder") && !seen.contains("hunter2"), "{seen}");
    });
}

#[test]
fn a_server_on_the_hosts_loopback_is_out_of_reach() {
    let server = Server::start(|_, stream| reply(stream, 200, &[], "hello"));
    let ask = format!(r#"bash -c 'exec 3<>/dev/tcp/127.0.0.1/{}; printf "GET / X\n\n" >&3; cat <&3'"#, server.port);
    assert!(sh("/", &ask).ends_with("hello"));
    as_each_user(|s| {
        // A refusal shows that the build's own loopback is up.
        assert!(said(s, "", &format!("! {ask} 2>&1")).contains("Connection refused"));
        assert_eq!(said(s, "", "grep -o '[a-z0-9]*:' /proc/net/dev"), "lo:\n");
    });
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn the_terminal_and_drvs_helpers_are_out_of_reach_within_drvs_session() {
    as_each_user(|s| {
        // A session whose leader is outside shows as 0. In one of its own, a build would escape drv's `nice` value.
        let script = "trap '' TERM; kill 0; cut -d ' ' -f 6,7 /proc/self/stat; ! sh -c 'echo > /dev/tty'";
        declare(s, "", script);
        assert!(Terminal::start(s.drv("realise a")).expect("/objects/").wait().success());
        assert_eq!(s.read("result/said"), "0 0\n");
    });
}

#[test]
fn inputs_dependencies_and_the_toolchain_cannot_be_changed() {
    as_each_user(|s| {
        s.write("derivations/data/file", "as it was");
        let keys = "inputs = { tree = './data', single = './data/file' }\ndeps = ['dep']\n[source.dep]\npath = 'data'";
        let script = r#"
            for file in "$tree/file" "$single" "$prefix/file" /bin/cat /etc/passwd /drv/script; do
              for change in 'chmod u+w "$0"' 'touch "$0"' 'echo x >> "$0"' 'rm -f "$0"' 'touch "$0.new"' \
                  'ln "$0" /build/link'; do
                if sh -c "$change" "$file"; then echo "did $change to $file"; fi
              done
            done
            cat "$tree/file"
            grep -q '^proc /proc proc ro,' /proc/mounts"#;
        assert_eq!(said(s, keys, script), "as it was");
        s.drv("verify").ok();
    });
}

#[test]
fn a_writable_input_is_a_private_copy() {
    as_each_user(|s| {
        s.write("derivations/data/file", "old\n");
        let keys = |more| format!("inputs = {{ src = './data', same = './data' }}\n{more}");
        let script = "stat -c %Y $src/file; sed -i s/old/new/ $src/file; echo more >> $src/file; cat $src/* $same/*";
        assert_eq!(said(s, &keys("writable = ['src']"), script), "315532800\nnew\nmore\nold\n");
        assert_eq!(said(s, &keys(""), "cat $src/file"), "old\n");
    });
}

#[test]
fn a_build_has_no_privilege_and_can_gain_none() {
    // The arguments are invalid, so without the filter these calls would fail in another way, and do nothing.
    const CALLS: &str = r#"
        #define _GNU_SOURCE
        #include <errno.h>
        #include <sched.h>
        #include <stdio.h>
        #include <sys/ioctl.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        #define TRY(name, ...) if (syscall(SYS_##name, __VA_ARGS__) < 0 && errno == ENOSYS) puts(#name)
        int main(void) {
            TRY(keyctl, -1); TRY(bpf, -1, 0, 0); TRY(setns, -1, 0); TRY(unshare, CLONE_NEWUSER | 1);
            TRY(ioctl, -1, TIOCSTI, 0); TRY(ioctl, -1, TIOCGWINSZ, 0); TRY(close, -1);
        }"#;
    as_each_user(|s| {
        s.write("derivations/calls.c", CALLS);
        sh(s.path("derivations"), "cc calls.c -o calls");
        let script = "$calls; grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | tr -d '\\t' | tr -s 0";
        assert_eq!(
            said(s, "inputs = { calls = './calls' }", script).replace('\n', " "),
            "keyctl bpf setns unshare ioctl CapInh:0 CapPrm:0 CapEff:0 CapBnd:0 CapAmb:0 NoNewPrivs:1 Seccomp:2 "
        );
    });
}

#[test]
fn one_build_leaves_nothing_for_the_next() {
    let s = Space::new();
    s.recipe(
        r#"
        [build.first]
        template = "sh"
        script = "touch /tmp/x /build/x /dev/shm/x"
        [build.second]
        template = "sh"
        deps = ["first"]
        script = "find /tmp /build /dev/shm -mindepth 1 > $out/said""#,
    );
    s.drv("realise second -j 1").ok();
    assert_eq!(s.read("result/said"), "");
}
