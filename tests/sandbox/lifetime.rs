//! How a build ends, and that nothing is left of it.

use nix::sys::signal::Signal;

use super::{as_each_user, declare, is_running, long_nap, said, signal};
use crate::support::*;

fn scratch(space: &Space) -> String {
    sh(space.store(), "find runs -mindepth 1")
}

#[test]
fn a_daemon_ends_with_the_script() {
    as_each_user(|s| {
        let nap = long_nap();
        let script = format!("(trap '' TERM HUP; sleep {nap} &); until grep -qs {nap} /proc/*/cmdline; do :; done");
        assert_eq!(said(s, "", &format!("{script}; echo done")), "done\n");
        assert!(!is_running(&nap));
    });
}

#[test]
fn a_script_that_closes_its_output_is_waited_for() {
    assert_eq!(said(&Space::new(), "", "exec <&- >&- 2>&-; sleep 0.3; echo late > $out/said"), "late\n");
}

#[test]
fn orphans_are_reaped_while_the_build_runs() {
    let script = "pid=$(sleep 0.05 > /dev/null & echo $!); while [ -e /proc/$pid ]; do sleep 0.02; done; echo reaped";
    assert_eq!(said(&Space::new(), "", script), "reaped\n");
}

#[test]
fn nothing_outlives_drv_however_it_ends() {
    as_each_user(|s| {
        for how in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
            let (daemon, script) = (long_nap(), long_nap());
            declare(s, "", &format!("trap '' INT TERM HUP; (sleep {daemon} &); sleep {script}"));
            let drv = s.drv("realise a").spawn();
            wait_until(|| is_running(&daemon) && is_running(&script));
            signal(&drv, how);
            assert!(!Output::of(drv).status.success());
            if how == Signal::SIGKILL {
                wait_until(|| !is_running(&daemon) && !is_running(&script));
                // The next run sweeps up.
                said(s, "", "true");
            }
            assert!(!is_running(&daemon) && !is_running(&script), "after {how}");
            assert_eq!(scratch(s), "", "after {how}");
        }
    });
}

#[test]
fn locked_directories_decide_nothing_and_are_removed() {
    as_each_user(|s| {
        let lock = "for top in /build /tmp; do
                      mkdir -p $top/a/b; touch $top/a/f $top/a/b/f; chmod 0 $top/a/b; chmod 555 $top/a $top
                    done
                    mkdir $destdir/empty $out/d; echo kept > $out/d/f; chmod 0 $destdir/empty $out/d/f $out/d $out";
        said(s, "", lock);
        assert_eq!((s.read("result/d/f").as_str(), scratch(s).as_str()), ("kept\n", ""));
        declare(s, "", &format!("{lock}; exit 3"));
        s.drv("realise a").fails().says("exited with status 3");
        assert_eq!(scratch(s), "");
    });
}

#[test]
fn a_script_that_is_killed_is_said_to_be() {
    let s = Space::new();
    declare(&s, "", "kill -SEGV $$");
    s.drv("realise a").fails().says("was killed by SIGSEGV");
}
