//! The search over commits, beside `git bisect`.

use std::fmt::Write;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::*;

/// Writes two ends whose `app` is a copy of the repository `r` at these commits, and which `script` may refuse.
fn one_pin(s: &Space, revs: [&str; 2], script: &str) {
    ends(s, |end| {
        format!(
            "[source.src]\ngit = {:?}\nrev = '{}'\nsubmodules = true\n\
             [build.app]\ntemplate = 'sh'\ninputs.src = 'src'\nscript = '{script}; cp -r $src/. $out'\n{TEST}",
            s.path("r"),
            revs[end]
        )
    });
}

/// Makes `count` commits after a first one. The commit `culprit` adds the fault. Returns all of them.
fn line_of_commits(s: &Space, name: &str, count: usize, culprit: usize, more: &str) -> Vec<String> {
    let script = format!(
        "new {name}; for n in $(seq 0 {count}); do echo $n > count; [ $n != {culprit} ] || echo broken > f; {more} save; done"
    );
    git(s, &script).lines().map(Into::into).collect()
}

#[test]
fn six_moved_pins_and_one_bad_commit_among_32_take_at_most_12_steps() {
    for (guilty, culprit, judge) in [(0, 1, ""), (3, 19, COMMAND), (4, 32, "")] {
        let s = Space::new();
        let histories: Vec<_> = (0..6)
            .map(|n| {
                if n == guilty {
                    line_of_commits(&s, &format!("r{n}"), 32, culprit, "")
                } else {
                    line_of_commits(&s, &format!("r{n}"), 1, 9, &format!("echo {n} > name;"))
                }
            })
            .collect();
        ends(&s, |end| {
            let mut recipe = format!("{TEST}[build.app]\ntemplate = 'sh'\nscript = 'cp -r /in/. $out'\n");
            (0..6).for_each(|n| writeln!(recipe, "inputs.s{n} = 's{n}'").unwrap());
            for (n, revs) in histories.iter().enumerate() {
                writeln!(recipe, "[source.s{n}]\ngit = 'r{n}'\nrev = '{}'", revs[end * (revs.len() - 1)]).unwrap();
            }
            recipe
        });
        let found = bisect(&s, judge).ok().json();
        assert_eq!(
            (causes(&found), found["commit"].as_str()),
            (vec![format!("pin s{guilty}")], Some(&*histories[guilty][culprit]))
        );
        assert!(found["steps"].as_u64().unwrap() <= 12, "{found:#}");
    }
}

/// Makes a history with branches and merges. Every descendant of one commit has the fault.
fn compare_with_git(seed: u64) {
    let mut rng = Rng::new(seed);
    let s = Space::new();
    let count = 10 + rng.below(30);
    let culprit = 1 + rng.below(count - 1);
    let mut stream = String::new();
    let mut is_bad = Vec::<bool>::new();
    let mut tips = Vec::new();
    for n in 0..=count {
        let mut parents: Vec<_> =
            (0..1 + rng.below(3) / 2).filter(|_| n > 0).map(|_| n - 1 - rng.below(n.min(5))).collect();
        if n == count {
            parents.clone_from(&tips);
        }
        parents.dedup();
        tips.retain(|tip| !parents.contains(tip));
        tips.push(n);
        is_bad.push(n == culprit || parents.iter().any(|&parent| is_bad[parent]));
        write!(stream, "commit refs/tags/{n}\nmark :{}\ncommitter a <a@b> {} +0000\ndata 0\n", n + 1, 1000 + n)
            .unwrap();
        for (position, parent) in parents.iter().enumerate() {
            writeln!(stream, "{} :{}", if position == 0 { "from" } else { "merge" }, parent + 1).unwrap();
        }
        write!(stream, "M 644 inline f\ndata <<END\n{n} {}\nEND\n\n", if is_bad[n] { "broken" } else { "fine" })
            .unwrap();
    }
    s.write("stream", stream);
    let goods: Vec<_> = (0..count).filter(|&n| !is_bad[n]).collect();
    let good = goods[rng.below(goods.len())];
    let script = format!(
        "new r; git fast-import --quiet < ../stream; git rev-parse {good} {count}; git checkout -q {count}
        git bisect start {count} {good} > /dev/null; git bisect run sh -c '! grep broken f' > /dev/null; git rev-parse refs/bisect/bad"
    );
    let revs = git(&s, &script);
    let [good, bad, theirs] = revs.lines().collect::<Vec<_>>()[..] else { panic!("{revs}") };
    one_pin(&s, [good, bad], ":");
    assert_eq!(bisect(&s, COMMAND).ok().json()["commit"], theirs, "seed {seed}");
}

fn first_seed() -> u64 {
    std::env::var("DRV_FUZZ_SEED").map_or(0, |seed| seed.parse().unwrap())
}

#[test]
fn random_histories_give_the_commit_that_git_bisect_gives() {
    (0..5).for_each(|round| compare_with_git(first_seed() + round));
}

#[test]
#[ignore = "searches 200 histories"]
fn slow_many_random_histories_give_the_commit_that_git_bisect_gives() {
    (0..200).for_each(|round| compare_with_git(first_seed() + round));
}

#[test]
fn a_commit_that_does_not_build_is_skipped_for_a_command_and_is_bad_for_the_build() {
    let s = Space::new();
    let revs = line_of_commits(&s, "r", 16, 12, "");
    one_pin(&s, [&revs[0], &revs[16]], "if grep -qx [6-9] $src/count; then exit 1; fi");
    assert_eq!(bisect(&s, COMMAND).ok().says("skip: commit").json()["commit"], revs[12]);
    assert_eq!(bisect(&s, "").ok().json()["commit"], revs[6]);

    let skips_eleven = "-- sh -c 'grep -qx 11 /opt/rocm/count && exit 125; ! grep -r broken /opt/rocm'";
    let hidden = bisect(&s, skips_eleven).fails();
    assert!(hidden.says("skipped commits hide").json()["commit"].is_null());
    assert_eq!(hidden.json()["candidates"], serde_json::json!(revs[11..=12]));
}

#[test]
fn equal_objects_are_judged_once() {
    let s = Space::new();
    let revs = line_of_commits(&s, "r", 32, 7, "");
    one_pin(&s, [&revs[0], &revs[32]], "cp $src/f $out || :; exit");
    let found = bisect(&s, "-- sh -c 'echo >> judged; ! grep -r broken /opt/rocm'").ok().json();
    assert_eq!(
        (found["commit"].as_str(), found["steps"].as_u64(), s.read("judged").len()),
        (Some(&*revs[7]), Some(2), 2)
    );
}

#[test]
fn a_stopped_search_goes_on_and_a_finished_one_starts_afresh() {
    let s = Space::new();
    let revs = line_of_commits(&s, "r", 16, 3, "");
    one_pin(&s, [&revs[0], &revs[16]], ":");
    // The fourth run waits for the signal, and then fails as a program that cleans up does. That must be no verdict.
    let judge = "-- sh -c 'echo >> judged; if [ $(wc -l < judged) = 4 ]; then trap \"exit 1\" TERM; touch waiting
        while :; do sleep 0.1; done; fi; ! grep -r broken /opt/rocm'";
    let stopped = bisect(&s, judge).spawn();
    wait_until(|| s.path("waiting").exists());
    kill(Pid::from_raw(stopped.id() as i32), Signal::SIGTERM).unwrap();
    Output::of(stopped).says("interrupted");

    let found = bisect(&s, judge).ok().says("going on from the 3 verdicts").json();
    assert_eq!(
        (found["commit"].as_str(), found["steps"].as_u64(), s.read("judged").len()),
        (Some(&*revs[3]), Some(6), 7)
    );
    assert_eq!(s.read(found["log"].as_str().unwrap()).matches("\"verdict\"").count(), 6);
    bisect(&s, judge).ok();
    assert_eq!(s.read("judged").len(), 13);
}

#[test]
fn the_search_goes_into_nested_submodules() {
    let s = Space::new();
    let inner = line_of_commits(&s, "inner", 8, 5, "");
    let innocent = line_of_commits(&s, "innocent", 1, 9, "");
    let link = |path: &str, url: &str, revs: [&str; 2]| {
        format!(
            "declare_at {path} ../{url}; if [ $n -lt 3 ]; then link {path} {}; else link {path} {}; fi;",
            revs[0], revs[1]
        )
    };
    let middle = line_of_commits(&s, "middle", 4, 9, &link("deep", "inner", [&inner[0], &inner[8]]));
    let links =
        link("a", "innocent", [&innocent[0], &innocent[1]]) + &link("lib/sub", "middle", [&middle[0], &middle[4]]);
    let outer = line_of_commits(&s, "r", 6, 9, &links);
    one_pin(&s, [&outer[0], &outer[6]], ":");
    let found = bisect(&s, "").ok().json();
    assert_eq!(found["commits"], serde_json::json!([outer[3], middle[3], inner[5]]));
    assert_eq!([&found["commit"], &found["submodule"]], [&*inner[5], "lib/sub/deep"]);

    // A commit that moves a submodule may have the fault itself.
    sh(s.dir(), "rm -rf r");
    let outer = line_of_commits(&s, "r", 6, 3, &link("a", "innocent", [&innocent[0], &innocent[1]]));
    one_pin(&s, [&outer[0], &outer[6]], ":");
    assert_eq!(bisect(&s, "").ok().json()["commits"], serde_json::json!([outer[3]]));
}

#[test]
fn a_pin_that_lacks_a_fix_blames_no_commit() {
    let s = Space::new();
    let revs = git(&s, "new r; echo broken > f; save; echo fine > f; save; git checkout -qb side HEAD~; touch g; save");
    let [base, good, bad] = revs.lines().collect::<Vec<_>>()[..] else { panic!("{revs}") };
    for bad in [bad, base] {
        one_pin(&s, [good, bad], ":");
        let found = bisect(&s, "").ok().json();
        assert!(found["commit"].is_null() && found["bad_merge_base"] == base, "{found:#}");
    }
}
