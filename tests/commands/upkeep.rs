//! Entries outlive a build that fails or is killed, and are collected and verified like everything else.

use std::path::PathBuf;

use super::*;

fn entries(project: &Project) -> Vec<PathBuf> {
    let listed = sh(project.space.dir(), "find \"$PWD/store/commands\" -type f 2> /dev/null || :");
    listed.lines().map(Into::into).collect()
}

#[test]
fn a_build_that_failed_or_was_killed_goes_on_where_it_stopped() {
    let steps = |end: &str| format!("for n in 1 2 3 4 5; do /drv/cached cp $src/file $out/$n; {end}; done");
    let mut project = Project::new(&steps("[ $n != 2 ]"));
    project.realise("").fails();
    project.script = steps("[ $n != 4 ] || sleep 900");
    let mut drv = project.realise("").spawn();
    wait_until(|| entries(&project).len() == 4);
    drv.kill().unwrap();
    assert!(!Output::of(drv).status.success());
    project.script = steps(":");
    assert_eq!(project.build_and_check(), [4, 1, 0]);
}

#[test]
fn a_damaged_entry_is_a_miss_and_verify_finds_it() {
    let project = Project::new("/drv/cached sh -c 'seq 9999 > $out/numbers'");
    project.build();
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes[9] ^= 1,
        |bytes| *bytes.iter_mut().nth_back(20).unwrap() ^= 1,
        |bytes| bytes.truncate(900),
    ];
    let damage = |how: fn(&mut Vec<u8>)| {
        let [entry] = &entries(&project)[..] else { panic!("{:?}", entries(&project)) };
        let mut bytes = std::fs::read(entry).unwrap();
        how(&mut bytes);
        std::fs::write(entry, bytes).unwrap();
        entry.clone()
    };
    for how in damages {
        damage(how);
        assert_eq!(project.build(), [0, 1, 0]);
        assert_eq!(project.space.read("result/numbers").lines().count(), 9999);
    }
    project.space.drv("verify").ok();
    let entry = damage(damages[2]);
    assert!(project.space.drv("verify --json").fails().stdout.contains(entry.to_str().unwrap()));
    project.space.drv("verify --repair").ok();
    assert!(entries(&project).is_empty());
}

#[test]
fn gc_takes_entries_like_other_garbage() {
    let project = Project::new("/drv/cached cp $src/file $out");
    project.build();
    project.space.drv("gc --older-than 1d").ok();
    assert_eq!(project.build(), [1, 0, 0]);
    assert!(project.space.drv("gc --json").ok().stdout.contains("\"command\""));
    assert_eq!(sh(project.space.store(), "ls commands"), "");
    assert_eq!(project.build(), [0, 1, 0]);
}

#[test]
fn the_least_recently_used_entries_go_when_their_bound_is_passed() {
    let mut project = Project::new("");
    let mut build = |name: &str| {
        project.script = format!("/drv/cached sh -c 'head -c 100000 /dev/urandom > {name}'");
        counts(&project.realise("").env("DRV_COMMAND_CACHE_SIZE", "280000").ok(), "a")[0]
    };
    assert_eq!(["a", "b", "a", "c", "a", "c", "b"].map(&mut build), [0, 0, 1, 0, 1, 1, 0]);
}
