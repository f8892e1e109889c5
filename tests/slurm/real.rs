//! Against a real Slurm.

use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::cluster::Cluster;
use super::*;

fn succeeded(drv: std::process::Child) -> Output {
    let output = Output::of(drv);
    assert!(output.status.success(), "{}", output.stderr);
    output
}

#[test]
#[ignore = "needs root, Slurm, munge and Debian's packages"]
fn rocm_thunk_gets_the_store_path_of_a_local_build() {
    let (local, c) = (Space::real(), Cluster::start());
    let expected = local.drv("realise rocm-thunk --no-link").ok().path();
    // Only to spare this test the downloads.
    let (key, cache) = (local.drv("key generate seed --out key").ok().stdout, c.s.path("cache"));
    local.drv("push gcc thunk-src libdrm-src libnuma-src --key key --to").arg(&cache).ok();

    let output = c.realise(&format!("rocm-thunk --json --trust {key} --cache")).arg(&cache).ok();
    assert_eq!(output.built(), ["libdrm", "libnuma", "rocm-thunk"]);
    assert_eq!(output.path().file_name(), expected.file_name());
    assert_eq!((c.jobs("%j").len(), sh(c.s.path("nodes"), "ls */index.sqlite").lines().count()), (3, 2));
    assert!(c.s.path("result/lib/libhsakmt.so").exists());
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn builds_spread_over_nodes_with_their_resources_and_no_secret() {
    let c = Cluster::start();
    c.configure("partition = 'main'\naccount = 'rocm'\ntime_limit = '90 min'\nargs = ['--comment=a b']");
    let recipe = |remark: &str| {
        let a =
            build("a", "memory = '2GiB'\nenv.token = 'hunter2'", &format!("echo $jobs jobs; {} {remark}", gate("a")));
        let b = build("b", "memory_per_job = '5GiB'", &format!("echo $jobs jobs; {}", gate("b")));
        a + &b + &build("both", "runtime = ['a']\ninputs.b = 'b'", "cat $prefix/a $b/b > $out/seen")
    };
    c.s.recipe(recipe(""));
    c.s.drv("key generate team --out key").ok();
    let (secret, started) = (c.s.read("key"), Instant::now());
    let drv =
        c.realise("both --json --push ./published").env("DRV_SECRET_KEY", &secret).env("SQUEUE_NAMES", "x").spawn();
    let gates = ["a", "b"].map(|name| at_gate(c.s.dir(), name));
    let mut running = c.jobs("%C cores, %m, %l, %a, %k");
    running.sort();
    assert_eq!(running, ["1 cores, 5G, 1:30:00, rocm, a b", "2 cores, 2G, 1:30:00, rocm, a b"]);
    assert_eq!(gates.iter().filter(|gate| gate.starts_with(c.s.path("nodes/n1"))).count(), 1);
    // There is no log until drv has next looked at the spool.
    wait_until(|| Output::of(c.s.drv("log a").spawn()).stdout == "2 jobs\n");
    gates.into_iter().for_each(open);
    assert_eq!(succeeded(drv).built(), ["a", "b", "both", "host"]);
    assert!(c.calls("squeue").len() as u128 <= started.elapsed().as_millis() / 500, "one call is for all jobs");
    assert_eq!((c.s.read("result/seen"), c.s.drv("log b").ok().stdout), ("\n\n".into(), "1 jobs\n".into()));
    let handed = c.s.read("handed") + &c.s.read("sbatch.calls");
    assert!(handed.contains(" job --store ") && !handed.contains("hunter2") && !handed.contains(secret.trim()));

    c.s.recipe(recipe("# changed"));
    let drv = c.realise("both --json").spawn();
    open(at_gate(c.s.dir(), "a"));
    assert_eq!(succeeded(drv).built(), ["a"]);
    assert_eq!((c.calls("sbatch").len(), c.spooled()), (4, String::new()));
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_failing_build_and_a_refused_job_say_why() {
    let c = Cluster::start();
    c.s.recipe(build("bad", "", "echo no such header; exit 3") + &build("after", "deps = ['bad']", ":"));
    let output = c.realise("after --keep-failed").fails();
    output.says("`bad` failed: the script exited with status 3").says("in Slurm job 1 on n1").says("| no such header");
    output.says("its directory is kept on the node");
    assert_eq!((c.jobs("%T"), c.spooled()), (vec!["FAILED".into()], String::new()));
    assert_eq!(c.s.drv("log bad").ok().stdout, "no such header\n");

    c.realise("bad").env("DRV_SLURM_PARTITION", "mian").fails().says("Slurm has no partition `mian`");
    c.realise("bad").env("DRV_SLURM_ARGS", "--constraint=gpu").fails().says("Invalid feature specification");
    c.configure("program = '/nowhere/drv'\nresubmissions = 1");
    c.realise("bad").fails().says("ended without a report").says("/nowhere/drv: not found");
    assert_eq!(c.jobs("%T"), ["FAILED"; 3]);
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_cancelled_job_fails_and_an_interruption_cancels_all() {
    let c = Cluster::start();
    c.s.recipe(["a", "b", "c"].map(|name| build(name, "", &gate(name))).concat());
    let drv = c.realise("a").spawn();
    at_gate(c.s.dir(), "a");
    c.slurm("scancel 1");
    assert_eq!(Output::of(drv).says("`a` failed: Slurm job 1 on n1 was cancelled").status.code(), Some(1));

    let drv = c.realise("a b c").env("SCANCEL_STATE", "SUSPENDED").spawn();
    wait_until(|| c.jobs("%T") == ["CANCELLED", "RUNNING", "RUNNING", "PENDING"]);
    kill(Pid::from_raw(drv.id() as i32), Signal::SIGINT).unwrap();
    assert_eq!(Output::of(drv).says("interrupted").status.signal(), Some(Signal::SIGINT as i32));
    wait_until(|| c.jobs("%T") == ["CANCELLED"; 4]);
    assert_eq!(c.spooled(), "");
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_job_is_submitted_again_when_its_node_dies_or_it_is_pre_empted() {
    let mut c = Cluster::start();
    c.s.recipe(build("a", "", &format!("echo begun; {}", gate("a"))));
    let (drv, second) = (c.realise("a").spawn(), c.s.path("nodes/n2"));
    assert!(at_gate(c.s.dir(), "a").starts_with(c.s.path("nodes/n1")));
    drop(c.nodes.remove(0));
    // What the controller does by itself, once the node has been silent for five minutes.
    c.slurm("scontrol update nodename=n1 state=down reason=silent");

    wait_until(|| second.exists());
    let pre_empted = at_gate(&second, "a");
    c.slurm("sbatch -p urgent -c 2 -o /dev/null --wrap true");
    wait_until(|| !pre_empted.exists());
    open(at_gate(&second, "a"));
    succeeded(drv).says("lost its node, so `a` is submitted again (1 of 2)").says("was pre-empted");
    assert_eq!(c.jobs("%T")[..2], ["NODE_FAIL", "PREEMPTED"]);
    assert_eq!(c.s.drv("log a").ok().stdout, "begun\n");
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_restarted_drv_picks_up_its_jobs_running_or_finished() {
    let c = Cluster::start();
    c.s.recipe(["a", "b"].map(|name| build(name, "", &format!("echo begun; {}", gate(name)))).concat());
    let mut drv = c.realise("a b").spawn();
    let [a, b] = ["a", "b"].map(|name| at_gate(c.s.dir(), name));
    drv.kill().and_then(|()| drv.wait()).unwrap();
    open(a);
    wait_until(|| c.jobs("%T").contains(&"COMPLETED".into()));

    let (asked, drv) = (c.calls("squeue").len(), c.realise("a b --json").spawn());
    wait_until(|| c.calls("squeue").len() > asked + 2);
    open(b);
    assert_eq!(succeeded(drv).says("an earlier run left `b` as Slurm job").built(), ["a", "b"]);
    assert_eq!((c.calls("sbatch").len(), c.s.drv("log b").ok().stdout), (2, "begun\n".into()));
}

#[test]
#[ignore = "needs root, Slurm, munge and SeaweedFS"]
fn inputs_and_results_travel_through_s3() {
    let (c, s3) = (Cluster::start(), crate::caches::servers::S3::start());
    c.s.recipe(build("a", "", ":") + &build("b", "runtime = ['a']", ":"));
    let drv = c.realise("b").env("DRV_SLURM_CACHE", s3.url("jobs"));
    drv.env("AWS_ACCESS_KEY_ID", "ci").env("AWS_SECRET_ACCESS_KEY", "ci/secret+").ok();
    assert_eq!((sh(c.s.dir(), "ls result/"), c.s.path("cache").exists()), ("a\nb\n".into(), false));
    let handed = c.s.read("handed") + &c.s.read("sbatch.calls");
    let secrets: Vec<_> = handed.lines().filter(|line| line.contains("ci/secret+")).collect();
    assert_eq!(secrets, ["AWS_SECRET_ACCESS_KEY=ci/secret+"; 2], "in the environment alone");
}

#[test]
#[ignore = "needs root, Slurm and munge"]
fn a_large_build_gets_all_the_memory_that_a_node_gives_out() {
    let c = Cluster::start();
    c.s.recipe(build("a", "memory = '8000MiB'", ":"));
    c.realise("a").ok();
    assert_eq!(c.jobs("%m"), ["7000M"]);
}
