//! What users wait for: `hip` from an empty store, and `hip` from a colleague's cache.

use std::process::Stdio;
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{Id, WaitPidFlag, wait, waitid};
use nix::unistd::Pid;

use crate::bench::{Bench, side};

/// `/proc` counts CPU time in hundredths of a second.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn clean_and_cached(bench: &mut Bench) {
    build_once(bench);
    pull(bench);
}

/// The floor is the CPU time of every program but drv itself, spread evenly over the cores.
fn build_once(bench: &Bench) {
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    let cpu_before = children_cpu_seconds();
    let start = Instant::now();
    let mut command = bench.shell(&bench.job(), "exec drv realise hip --locked 2> log");
    let mut drv = command.stdout(Stdio::null()).spawn().unwrap();
    // The process is left a zombie at first, so that its own CPU time can still be read.
    waitid(Id::Pid(Pid::from_raw(drv.id() as i32)), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
    let wall = start.elapsed().as_secs_f64();
    let own_cpu = own_cpu_seconds(drv.id());
    assert!(drv.wait().unwrap().success(), "`hip` failed; see `log` in {}", bench.job().display());
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    let floor = (children_cpu_seconds() - cpu_before - own_cpu) / cores;
    nix::sys::prctl::set_child_subreaper(false).unwrap();
    bench.prepare("grep -q '^built hip-runtime' log; test -x result/bin/hipcc");
    println!("| a clean `hip` | {wall:.0} s | | | {floor:.0} s of other programs' CPU | {:.2}× | |", wall / floor);
}

/// Waits for the helpers that drv leaves to end by themselves, since the builds' CPU time is counted in theirs.
fn children_cpu_seconds() -> f64 {
    while wait().is_ok() {}
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn own_cpu_seconds(pid: u32) -> f64 {
    let stat = fs_err::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(") ").unwrap();
    let user_and_system = after_name.split(' ').skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// drv starts from the recipes and checks signatures. Nix is given the finished prefix, by its path.
fn pull(bench: &mut Bench) {
    bench.prepare(
        r#"exec 2> log; drv key generate bench --out key > trust; drv push hip --to file://$job/cache --key key
        cp -r result/ hip; nix-store --add hip > nix-path; tar -cf - hip | zstd -q -T0 -o hip.tar.zst
        nix copy --to "file://$job/nix-cache?compression=zstd&parallel-compression=true" $(cat nix-path)"#,
    );
    let is_hip = |path: &str| format!("diff -r --no-dereference {path} $job/hip");
    let realise =
        "read trust < $job/trust; drv realise hip --locked --no-build --cache file://$job/cache --trust $trust";
    let nix_copy = "nix copy --no-check-sigs --from file://$job/nix-cache $(cat $job/nix-path)";
    bench.warm = "$job/hip.tar.zst $job/cache $job/nix-cache";
    bench.compare(
        "`hip` from a colleague's cache",
        side(realise, &is_hip("result/")),
        Some(side(nix_copy, &is_hip("nix/nix/store/*-hip"))),
        Some(("tar --zstd -x", side("tar --zstd -xf $job/hip.tar.zst", &is_hip("hip")))),
    );
}
