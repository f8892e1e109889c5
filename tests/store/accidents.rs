//! Kills, crowds and reboots.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use super::*;

#[test]
fn what_a_killed_build_left_is_swept_by_the_next_run() {
    let s = Space::new().unprivileged();
    kill(start_stuck_build(&s));
    let left = entries(&s, "runs");
    assert_eq!(left.len(), 2);
    s.drv("realise lib").ok();
    assert_eq!(entries(&s, "runs"), BTreeSet::new());
}

#[test]
fn what_a_killed_import_left_is_swept_by_the_next_run() {
    use nix::sys::resource::{Resource, setrlimit};
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    let s = Space::new();
    s.write("tree/large", vec![1; 8 << 20]);
    s.recipe("[source.tree]\npath = '../tree'");
    // The kernel kills it half way through the copy.
    let limit = || setrlimit(Resource::RLIMIT_FSIZE, 4 << 20, 4 << 20).and(setrlimit(Resource::RLIMIT_CORE, 0, 0));
    // SAFETY: the child makes two system calls before `exec`.
    let killed = unsafe { s.drv("realise tree").command().pre_exec(move || Ok(limit()?)).output().unwrap() };
    assert_eq!(killed.status.signal(), Some(nix::libc::SIGXFSZ));
    assert_eq!((entries(&s, "runs").len(), entries(&s, "objects").len()), (2, 0));
    s.drv("realise tree").ok();
    assert_eq!((entries(&s, "runs").len(), s.read("result/large").len()), (0, 8 << 20));
}

#[test]
fn sixteen_processes_on_a_new_store_run_each_derivation_once() {
    let s = Space::new();
    project(&s);
    let crowd: Vec<_> = (0..16).map(|_| s.drv("realise app --json").spawn()).collect();
    let outputs: Vec<_> = crowd.into_iter().map(Output::of).collect();
    assert!(outputs.iter().all(|output| output.status.success()), "{outputs:#?}");
    let mut built: Vec<_> = outputs.iter().flat_map(Output::built).collect();
    built.sort();
    assert_eq!(built, ["app", "host", "lib", "notes", "tool"]);
    assert_sound_and_collectable(&s);
}

#[test]
fn after_a_reboot_an_object_is_read_back_before_it_is_used_or_shared() {
    let s = Space::new();
    sources(&s, &["a", "b", "whole"]);
    for path in ["a/x", "b/x", "b/y", "whole/z"] {
        s.write(format!("sources/{path}"), &path[path.len() - 1..]);
    }
    rot(&s.drv("realise a whole --no-link").ok().path().join("x"));

    assert_eq!(s.read(rebooted(&s, "realise b --no-link").path().join("x")), "x");
    assert_eq!(rebooted(&s, "realise a whole --json").built(), ["a"]);
    assert_eq!(s.read("result/x"), "x");
    assert_sound_and_collectable(&s);
}

#[test]
fn short_runs_do_not_let_the_index_log_grow() {
    let s = Space::new();
    sources(&s, &["a"]);
    s.write("sources/a/x", "x");
    s.drv("realise a --no-link").ok();
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    index.set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    index.execute_batch("PRAGMA synchronous = OFF").unwrap();
    (0..500).for_each(|_| _ = index.execute("UPDATE object SET used = used + 1", []).unwrap());
    drop(index);
    s.drv("realise a --no-link").ok();
    let index = rusqlite::Connection::open(s.store().join("index.sqlite")).unwrap();
    assert!(index.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get::<_, i64>(1)).unwrap() < 10);
}

/// `top` and `mid` differ with the parameter `n`, and half of each one's files are in every other.
fn busy_project(s: &Space) {
    s.write("sources/src/x", "source");
    let files =
        "mkdir $out/$1; for i in 1 2 3 4 5 6 7 8; do echo $i > $out/$1/same$i; echo $i $n > $out/$1/own$i; done";
    s.recipe(format!(
        r#"
        params.n = "0"
        source.src.path = "../sources/src"
        build.base = {{ template = "sh", inputs.src = "src", script = "cp $src/x $out/base" }}
        build.mid = {{ template = "sh", params = ["n"], runtime = ["base"], script = "set mid; {files}; echo made" }}
        build.top = {{ template = "sh", params = ["n"], runtime = ["mid"], script = "set top; {files}; cat $prefix/base" }}
        "#
    ));
}

#[track_caller]
fn assert_whole(s: &Space, link: &str) -> String {
    let own = s.read(format!("{link}/top/own8"));
    assert_eq!((&s.read(format!("{link}/mid/own8")), &s.read(format!("{link}/base"))[..]), (&own, "source"));
    own
}

fn realise_beside_gc(processes: usize, each: usize) {
    let s = Space::new();
    busy_project(&s);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let collector = scope.spawn(|| {
            while !done.load(Relaxed) {
                s.drv("gc").ok();
            }
        });
        let work = |worker: usize| {
            for round in 0..each {
                // Workers meet on the same derivations, and come back to those that were collected.
                let n = (worker / 2 + round) % 7;
                s.drv(format!("realise top --set n={n} -o link{worker}")).ok();
                assert_eq!(assert_whole(&s, &format!("link{worker}")), format!("8 {n}\n"));
            }
        };
        let workers: Vec<_> = (0..processes).map(|worker| scope.spawn(move || work(worker))).collect();
        let failed = workers.into_iter().filter_map(|worker| worker.join().err()).count();
        done.store(true, Relaxed);
        assert!(collector.join().is_ok() && failed == 0);
    });
    assert_sound_and_collectable(&s);
}

#[test]
fn no_realise_fails_beside_a_looping_gc() {
    realise_beside_gc(4, 4);
}

#[test]
#[ignore = "slow"]
fn slow_200_realises_from_8_processes_beside_a_looping_gc() {
    realise_beside_gc(8, 25);
}

/// Goes on until `kills` processes were really cut short.
fn kill_at_random(kills: usize) {
    let s = Space::new();
    busy_project(&s);
    let timed = |arguments: &str| {
        let start = Instant::now();
        s.drv(arguments).ok();
        start.elapsed()
    };
    let mut rng = Rng::new(0);
    let mut lengths = [timed("realise top"), timed("gc")];
    let mut killed = 0;
    for round in 0.. {
        let commands = [format!("realise top --set n={}", rng.below(12)), "gc".into()];
        let which = usize::from(rng.below(3) == 0);
        let mut child = s.drv(&commands[which]).spawn();
        thread::sleep(lengths[which] * rng.below(100) as u32 / 100);
        child.kill().unwrap();
        let output = Output::of(child);
        assert!(output.status.code().is_none_or(|code| code == 0), "{output:?}");
        killed += usize::from(output.status.code().is_none());
        assert_whole(&s, "result");
        if round % 5 == 0 {
            lengths = [timed(&format!("realise top --set n=fresh{round}")), lengths[1]];
        } else if round % 10 == 1 {
            assert_eq!(s.drv("verify --json").ok().json()["broken_roots"], serde_json::json!([]));
            lengths = [lengths[0], timed("gc")];
        }
        if killed == kills {
            break;
        }
    }
    s.drv("realise top").ok();
    assert_sound_and_collectable(&s);
}

#[test]
fn kills_at_random_moments_leave_a_sound_store() {
    kill_at_random(25);
}

#[test]
#[ignore = "slow"]
fn slow_500_kills_at_random_moments() {
    kill_at_random(500);
}
