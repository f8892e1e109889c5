//! When in doubt, the command runs and nothing is recorded.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::*;

#[test]
fn each_doubt_is_named_and_the_command_still_does_its_work() {
    // The command and the script take turns through `ready` and `done`.
    let pause = "[ -e /dev/shm/done ] || touch ready; until [ -e /dev/shm/done ]; do sleep 0.01; done";
    let meanwhile = |change| format!("& until [ -e ready ]; do sleep 0.01; done; {change}; touch /dev/shm/done; wait");
    let cases = [
        ("CACHED 'touch $out/made; exit 3' || [ $? = 3 ]".into(), "it failed"),
        ("echo text | CACHED 'cat > $out/made'".into(), "it can read from a pipe"),
        ("CACHED 'touch $out/made' 6> file".into(), "it inherits descriptor 6"),
        ("CACHED 'mkfifo fifo; touch $out/made'".into(), "which drv does not model"),
        ("mkfifo fifo; CACHED ': <> fifo; touch $out/made'".into(), "it opens the FIFO or socket `/build/fifo`"),
        ("/drv/cached bash -c ': < /dev/tcp/127.0.0.1/1; touch $out/made'".into(), "it uses a socket"),
        ("sleep 900 & CACHED 'kill $0; touch $out/made' $!".into(), "it signals a process that is not its child"),
        ("CACHED 'touch a; ln a b; touch $out/made'".into(), "it leaves a hard link"),
        ("touch a; ln a b; CACHED 'echo x > a; touch $out/made'".into(), "which has hard links"),
        ("CACHED 'cd $src; cat /proc/$$/cwd/file > $out/made'".into(), "which drv cannot follow"),
        ("CACHED 'echo x > $out/made' > $out/made".into(), "where its output goes"),
        ("CACHED 'touch $out/made; seq 999999 || :' | head -n 1".into(), "its output was closed"),
        (format!("CACHED 'cp $src/file $out/made; {pause}' {}", meanwhile(":")), "changed `/dev/shm/done`"),
        (
            "CACHED '(until [ -e go ]; do sleep 0.01; done; touch $out/made) &'
             touch go; until [ -e $out/made ]; do sleep 0.01; done"
                .into(),
            "it leaves a process behind",
        ),
    ];
    let mut project = Project::new("");
    for (script, reason) in cases {
        project.script = script.replace("CACHED", "/drv/cached sh -c");
        assert_eq!(project.build(), [0, 0, 1], "{script}");
        assert!(project.why().contains(reason), "{script}: {}", project.why());
        assert!(project.space.path("result/made").exists(), "{script}");
    }
    assert!(!project.space.store().join("commands").exists());
}

#[test]
fn a_file_that_another_process_writes_meanwhile_is_not_recorded() {
    // The command waits on `/proc`, which is not observed, for the other process to end.
    let together = |command: &str, other: &str| {
        format!(
            "echo old > shared; (until [ -e ready ]; do sleep 0.01; done; {other}) &
             /drv/cached sh -c 'other=$0; {command}; touch ready
               while grep -qs \"^State:.[^Z]\" /proc/$other/status; do sleep 0.01; done' $! >> printed"
        )
    };
    let mut project = Project::new("");
    for (script, counts, reason) in [
        (together("cat shared", ":"), [0, 1, 0], "no entry"),
        (together("cat shared > copy", "echo new > shared"), [0, 0, 1], "another process changed `/build/shared`"),
        (together("echo a >> shared", "echo b >> shared"), [0, 0, 1], "another process changed `/build/shared`"),
        (together("echo a", "echo b >> printed"), [0, 0, 1], "another process changed `/build/printed`"),
        (together("ls", "touch new"), [0, 0, 1], "another process changed `/build`"),
        (together("echo a > new", "/drv/cached sh -c 'echo b > new'"), [0, 0, 2], "another command changed"),
    ] {
        project.script = script;
        assert_eq!(project.build(), counts, "{}", project.script);
        assert!(project.why().contains(reason), "{}: {}", project.script, project.why());
    }
}

#[test]
fn on_a_kernel_that_cannot_notify_builds_work_with_one_note() {
    let new_listener = SeccompCmpOp::MaskedEq(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    let asks = SeccompCondition::new(1, SeccompCmpArgLen::Dword, new_listener, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    let kernels = [
        (libc::SYS_seccomp, vec![SeccompRule::new(vec![asks.unwrap()]).unwrap()], libc::EINVAL),
        (libc::SYS_pidfd_getfd, Vec::new(), libc::ENOSYS),
    ];
    for (call, rules, errno) in kernels {
        let project = Project::new("/drv/cached cp $src/file $out/a; /drv/cached cat $src/file | cat > $out/b");
        let refuse = SeccompAction::Errno(errno as u32);
        let filter =
            SeccompFilter::new([(call, rules)].into(), SeccompAction::Allow, refuse, seccompiler::TargetArch::x86_64);
        let filter = BpfProgram::try_from(filter.unwrap()).unwrap();
        let mut command = project.realise("").command();
        // SAFETY: installing a compiled filter only makes system calls.
        unsafe { command.pre_exec(move || seccompiler::apply_filter(&filter).map_err(std::io::Error::other)) };
        let output = Output::of(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        assert_eq!(counts(&output, "a"), [0, 0, 2]);
        assert_eq!(output.stderr.matches("commands are not cached").count(), 1, "{}", output.stderr);
        project.space.drv("realise a --check").ok();
    }
}
