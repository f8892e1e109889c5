//! One budget of job slots, memory and scratch for all builds.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use crate::support::*;

/// Returns a build's table. `extra` holds more of its keys.
pub fn build(name: &str, extra: &str, script: &str) -> String {
    format!("[build.{name}]\ntemplate = 'sh'\n{extra}\nscript = '''\n{script}\necho > $out/{name}'''\n")
}

/// Returns a script that waits until the test opens its gate.
pub fn gate(name: &str) -> String {
    format!(": > /build/gate-{name}; while [ -e /build/gate-{name} ]; do sleep 0.05; done")
}

/// Finds the gates, matching the glob `name`, at which builds in a store below `dir` are waiting.
fn closed_gates(dir: &Path, name: &str) -> Vec<PathBuf> {
    let found = sh(dir, &format!("find \"$PWD\" -name objects -prune -o -name 'gate-{name}' -print 2>/dev/null || :"));
    found.lines().map(PathBuf::from).collect()
}

/// Waits until a build in a store below `dir` has reached its gate. Removing the returned file opens the gate.
pub fn at_gate(dir: &Path, name: &str) -> PathBuf {
    let mut gates = Vec::new();
    wait_until(|| {
        gates = closed_gates(dir, name);
        !gates.is_empty()
    });
    gates.remove(0)
}

pub fn open(gate: PathBuf) {
    fs_err::remove_file(gate).unwrap();
}

/// This script logs when it begins and ends. The pause only makes a forbidden overlap likely to show, so no test
/// depends on it to pass.
const STAMPED: &str = "date '+%s%N begin'; sleep 0.3; date '+%s%N end'";

/// Returns a script that logs when it begins and ends, and waits at a gate of its own in between.
fn stamped_at_gate() -> String {
    format!("date '+%s%N begin'; {}; date '+%s%N end'", gate("$$"))
}

/// Runs drv, keeps all gates closed until `count` commands wait at once, and then opens each gate until drv has ended.
fn run_once_all_slots_are_busy(s: &Space, arguments: &str, count: usize) {
    let mut drv = s.drv(arguments).spawn();
    wait_until(|| closed_gates(s.dir(), "*").len() >= count);
    wait_until(|| {
        closed_gates(s.dir(), "*").into_iter().for_each(open);
        drv.try_wait().unwrap().is_some()
    });
    let output = Output::of(drv);
    assert!(output.status.success(), "{}", output.stderr);
}

/// Returns the builds of a run in the order in which they started.
fn started(output: &Output) -> Vec<&str> {
    output.stderr.lines().filter_map(|line| line.strip_prefix("building ")).collect()
}

/// Reads the logs, and returns how many stamped scripts ran and the most that ran at once.
fn overlap(s: &Space) -> (usize, usize) {
    let mut all = 0;
    let mut running = 0;
    let mut most = 0;
    for line in sh(s.store(), "grep -hIE '^[0-9]+ (begin|end)$' logs/* | sort").lines() {
        if line.ends_with("begin") {
            all += 1;
            running += 1;
        } else {
            running -= 1;
        }
        most = most.max(running);
    }
    (all, most)
}

/// Returns the script for one of `count` commands that succeed only if they all run at once.
fn meet(count: usize) -> String {
    format!(
        "mkdir -p met; : > met/$$; for try in $(seq 1200); do [ $(ls met | wc -l) -lt {count} ] || exit 0; sleep 0.05; done; exit 1"
    )
}

/// Returns a script in which make runs a second make, which runs `command` `count` times.
fn nested_make(count: usize, command: &str) -> String {
    format!(
        "cat > command <<'END'\n{command}\nEND\n\
         printf 'all: %s\\nt%%:\\n\\t@sh command\\n' \"$(seq -f t%g -s ' ' {count})\" > inner\n\
         printf 'all:\\n\\t$(MAKE) -f inner\\n' > Makefile\nmake"
    )
}

#[test]
fn two_builds_that_each_need_most_of_the_memory_never_overlap() {
    let s = Space::new();
    s.recipe(["a", "b"].map(|name| build(name, "memory = '6G'", STAMPED)).concat());
    s.drv("realise a b -j 2 --memory 10G").ok();
    assert_eq!(overlap(&s), (2, 1));
}

#[test]
fn two_that_fit_together_do() {
    let s = Space::new();
    s.recipe(["a", "b"].map(|name| build(name, "memory = '1G'", &gate(name))).concat());
    let drv = s.drv("realise a b -j 2 --memory 10G").spawn();
    ["a", "b"].map(|name| at_gate(s.dir(), name)).into_iter().for_each(open);
    assert!(Output::of(drv).status.success());
}

#[test]
fn without_a_hint_the_peak_of_the_last_run_counts() {
    let s = Space::new();
    let hungry = format!("dd if=/dev/zero of=/dev/null bs=60M count=1; {STAMPED}");
    let recipe = |round| ["a", "b"].map(|name| build(name, &format!("env.round = '{round}'"), &hungry)).concat();
    s.recipe(recipe(1));
    s.drv("realise a b -j 2 --memory 100M").ok();
    sh(s.store(), "rm logs/*");
    s.recipe(recipe(2));
    s.drv("realise a b -j 2 --memory 100M").ok();
    assert_eq!(overlap(&s), (2, 1));
}

#[test]
fn a_run_that_replays_commands_does_not_lower_the_peak() {
    let s = Space::new();
    let realise = |round: u32, options: &str| {
        let hungry = format!("/drv/cached sh -c 'dd if=/dev/zero of=/dev/null bs=60M count=1'; : {round}; {STAMPED}");
        s.recipe(["a", "b"].map(|name| build(name, "", &hungry)).concat());
        s.drv(format!("realise a b -j 2 --memory 100M {options}")).ok()
    };
    realise(1, "");
    realise(2, "").says("1 replayed, 0 ran");
    sh(s.store(), "rm logs/*");
    realise(3, "--no-command-cache");
    assert_eq!(overlap(&s), (2, 1));
}

#[test]
fn a_build_larger_than_the_budget_runs_alone_with_a_warning() {
    let s = Space::new();
    s.recipe(build("huge", "memory = '1T'", STAMPED) + &build("small", "", STAMPED));
    s.drv("realise huge small -j 2 --memory 10GiB").ok().says("and the budget is 10.0 GiB, so it runs alone");
    assert_eq!(overlap(&s), (2, 1));
}

#[test]
fn a_large_build_is_not_starved_by_small_ones() {
    let s = Space::new();
    let small: String = (0..6).map(|nth| build(&format!("s{nth}"), "memory = '3G'", ":")).collect();
    let first = build("a", "memory = '3G'", &gate("a")) + &build("z", "deps = ['a']", ":");
    s.recipe(first + &build("large", "memory = '9G'", ":") + &small);
    let drv = s.drv("realise z large s0 s1 s2 s3 s4 s5 -j 4 --memory 10G").spawn();
    open(at_gate(s.dir(), "a"));
    let output = Output::of(drv);
    assert!(output.status.success(), "{}", output.stderr);
    assert_eq!(started(&output)[..2], ["a", "large"]);
}

#[test]
fn jobs_are_a_fair_share_within_the_memory_and_no_hint_is_hashed() {
    let s = Space::new();
    let jobs = |arguments: &str, extra: &str| {
        s.recipe(["a", "b"].map(|name| build(name, extra, &format!("echo $jobs # {arguments}"))).concat());
        s.drv(format!("realise {arguments}")).ok();
        s.drv("log a").ok().stdout
    };
    assert_eq!(jobs("a -j 6", ""), "6\n");
    assert_eq!(jobs("a b -j 6", ""), "3\n");
    assert_eq!(jobs("a -j 6 --memory 10G", "memory = '1G'\nmemory_per_job = '2G'"), "4\n");
    assert_eq!(jobs("a -j 6", "memory = '1M'\nmemory_per_job = '1T'\nscratch = '1M'\njobserver = 'fds'"), "6\n");
}

#[test]
fn a_build_that_needs_more_scratch_than_is_free_is_refused_before_it_starts() {
    let s = Space::new();
    s.recipe(build("a", "scratch = '900 PB'", "echo started"));
    s.drv("realise a").fails().says("of scratch, and the store's disk has").says("drv gc");
    assert_eq!(sh(s.store(), "ls logs"), "");
}

#[test]
fn measured_durations_put_the_slowest_first() {
    let s = Space::new();
    s.recipe(build("a", "", ":") + &build("z", "", &gate("z")));
    let start = Instant::now();
    let drv = s.drv("realise a z -j 1").spawn();
    let gate = at_gate(s.dir(), "z");
    // `a` has ended by now, so `z` is held until it has certainly run for longer.
    let bound_on_a = start.elapsed();
    wait_until(|| start.elapsed() > 2 * bound_on_a);
    open(gate);
    assert_eq!(started(&Output::of(drv)), ["a", "z"]);

    s.recipe(build("a", "", "true") + &build("z", "", "true"));
    assert_eq!(started(&s.drv("realise a z -j 1").ok()), ["z", "a"]);
}

#[test]
#[ignore = "needs make"]
fn three_nested_makes_share_the_slots() {
    let s = Space::new();
    let script = nested_make(8, &stamped_at_gate());
    s.recipe_with(&["make"], ["a", "b", "c"].map(|name| build(name, "jobserver = 'fds'", &script)).concat());
    run_once_all_slots_are_busy(&s, "realise a b c -j 4", 4);
    assert_eq!(overlap(&s), (24, 4));
}

#[test]
#[ignore = "needs make"]
fn a_lone_make_gets_all_the_slots_that_its_memory_allows() {
    for (extra, slots) in [("", 4), ("memory_per_job = '3G'", 3)] {
        let s = Space::new();
        let command = stamped_at_gate();
        s.recipe_with(&["make"], build("a", &format!("jobserver = 'fds'\n{extra}"), &nested_make(8, &command)));
        run_once_all_slots_are_busy(&s, "realise a -j 4 --memory 10G", slots);
        assert_eq!(overlap(&s), (8, slots));
    }
}

#[test]
#[ignore = "needs make"]
fn a_killed_builds_slots_come_back() {
    let s = Space::new();
    // No command ends, so make gives no token back.
    let killed = nested_make(3, &format!("({}); kill -9 $script; sleep 1000", meet(3)));
    let killed = format!("export script=$$\n{killed}");
    let survivor = format!("{}\n{}", gate("b"), nested_make(4, &meet(4)));
    s.recipe_with(&["make"], build("a", "jobserver = 'fds'", &killed) + &build("b", "jobserver = 'fds'", &survivor));
    let mut drv = s.drv("realise a b -j 4 --keep-going").command();
    let mut drv = drv.stderr(std::fs::File::create(s.path("said")).unwrap()).spawn().unwrap();
    wait_until(|| s.read("said").contains("`a` failed: the script was killed by SIGKILL"));
    open(at_gate(s.dir(), "b"));
    drv.wait().unwrap();
    assert!(s.read("said").contains("built b"), "{}", s.read("said"));
}

#[test]
#[ignore = "needs make, and ninja 1.13 as `ninja-1.13`"]
fn ninja_and_make_share_the_slots() {
    let s = Space::new();
    let ninja = |command: &str| {
        format!(
            "cat > command <<'END'\n{command}\nEND\nprintf 'rule run\\n command = sh command\\n' > build.ninja\n\
             seq -f 'build t%g: run' 8 >> build.ninja\nninja-1.13"
        )
    };
    let both = build("n", "jobserver = 'fifo'", &ninja(&stamped_at_gate()))
        + &build("m", "jobserver = 'fds'", &nested_make(8, &stamped_at_gate()));
    s.recipe_with(&["make", "ninja-1.13"], both + &build("lone", "jobserver = 'fifo'", &ninja(&meet(6))));
    run_once_all_slots_are_busy(&s, "realise n m -j 3", 3);
    assert_eq!(overlap(&s), (16, 3));
    s.drv("realise lone -j 6").ok();
}

/// A memory cgroup below this process's own.
struct Cgroup(PathBuf);

impl Cgroup {
    fn of(bytes: u64) -> Self {
        let own = fs_err::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| Some(line.split_once(":memory:")?.1));
        let own = own.expect("this test cannot run here: it needs the memory controller of cgroup v1");
        let dir = PathBuf::from(format!("/sys/fs/cgroup/memory{own}/drv-test-{}", std::process::id()));
        fs_err::create_dir(&dir).expect("this test cannot run here: it needs root and a writable memory cgroup");
        sh(&dir, &format!("echo {bytes} > memory.limit_in_bytes; echo 0 > memory.swappiness"));
        Self(dir)
    }

    fn run(&self, drv: Drv) -> Output {
        let drv = drv.command();
        let mut joined = Command::new("sh");
        joined.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#]).arg(&self.0).arg(drv.get_program());
        joined.args(drv.get_args()).current_dir(drv.get_current_dir().unwrap()).env_clear();
        joined.envs(drv.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Output::of(joined.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // The sandbox's helpers end a moment after drv.
        wait_until(|| std::fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
#[ignore = "needs root and the memory controller of cgroup v1"]
fn an_out_of_memory_kill_is_named_and_retried_once_with_fewer_jobs() {
    let s = Space::new();
    let group = Cgroup::of(400 << 20);
    let eat = |megabytes| format!("dd if=/dev/zero of=/dev/null count=1 bs=$(({megabytes}))M; echo $jobs > $out/jobs");
    s.recipe(
        build("tight", "", &eat("jobs * 120"))
            + &build("hopeless", "", &eat("600"))
            + &build("big", "memory = '1G'", ":"),
    );
    group.run(s.drv("realise tight -j 4")).says("`tight` ran out of memory, and is tried once more, alone");
    assert_eq!(s.read("result/jobs"), "2\n");

    let output = group.run(s.drv("realise hopeless -j 4"));
    output.says("`hopeless` failed: out of memory").says("memory_per_job");
    assert_eq!((output.status.code(), output.stderr.matches("building hopeless").count()), (Some(1), 2));
    group.run(s.drv("realise big")).says("the budget is 400.0 MiB");
}
