//! A replay leaves what the command left.

use super::*;

/// Describes all of `/build` into the output, with the modes and fixed times that an object would not keep.
const DESCRIBE: &str = r#"cd /build
    find . -printf '%p %y %m %l\n' | sort > $out/tree
    find . ! -newermt 2010-01-01 -printf '%p %T@\n' | sort > $out/times
    grep -r '' . | sort > $out/contents"#;

#[test]
fn files_links_and_directories_are_made_changed_and_removed() {
    let set_up =
        "mkdir -p old/deep locked becomes-link; echo x > old/deep/f; echo y > edited; echo z > gone; echo r > readonly
                  echo w > becomes-dir; ln -s edited link; chmod 555 locked readonly; echo a > log; echo m > mode";
    let command = "mv old new; echo more >> new/deep/f; sed -i s/y/Y/ edited; rm gone; ln -sfn new link; chmod 751 mode
                   rmdir becomes-link; ln -s new becomes-link; rm becomes-dir; mkdir becomes-dir; touch becomes-dir/f
                   chmod u+w locked readonly; echo in > locked/f; echo R > readonly; chmod u-w locked readonly
                   echo b >> log; cp -a $src copy; touch -d 2001-02-03 dated; echo t > /tmp/t; cat /tmp/t > from-temp
                   rm /tmp/t; ln -s made-through-link dangling; echo l > dangling; mkdir -m 700 private; : > empty";
    // The order of these files' times is observed, and whether two of them tie would otherwise be left to chance.
    let set_up = format!("{set_up}; touch -h -r mode . * old/deep old/deep/f");
    let check = |space| {
        let project = Project::in_space(space, &format!("{set_up}\n/drv/cached sh -ec '{command}'\n{DESCRIBE}"));
        assert_eq!(project.build(), [0, 1, 0], "{}", project.why());
        assert_eq!(project.build(), [1, 0, 0], "{}", project.why());
        project.space.drv("realise a --check").ok();
        assert!(project.space.read("result/contents").contains("./new/deep/f:more"));
        assert!(project.space.read("result/times").contains("./dated 981158400"));
    };
    check(Space::new());
    check(Space::new().unprivileged());
}

#[test]
fn output_reaches_pipes_and_files_in_order() {
    let project = Project::new(
        r#"both='echo out; echo error >&2; cat $src/file; echo again > /dev/stderr'
        /drv/cached sh -c "$both"
        /drv/cached sh -c "$both" 2>&1 | cat > $out/merged
        { /drv/cached sh -c "$both" | cat > $out/out; } 2>&1 | cat > $out/error
        { echo before; /drv/cached cat $src/file; echo between; /drv/cached sh -c 'seq 30000'; echo after; } > $out/file
        echo first > $out/appended; /drv/cached cat $src/file >> $out/appended 2>&1
        seq 3 > lines; { read -r first; /drv/cached head -n 1; cat; } < lines > $out/rest"#,
    );
    // The first and the third command have the same key.
    assert_eq!(project.build(), [1, 6, 0], "{}", project.why());
    assert_eq!(project.build(), [7, 0, 0], "{}", project.why());
    assert_eq!(project.space.drv("log a").ok().stdout, "out\nerror\none\nagain\n");
    assert_eq!(project.space.read("result/error"), "error\nagain\n");
    assert_eq!(project.space.read("result/rest"), "2\n3\n");
    project.space.drv("realise a --check").ok();
}

#[test]
fn a_replay_keeps_the_order_of_times_and_what_others_hold_open() {
    let project = Project::new(
        r#"touch before source; exec 5>> shared
        /drv/cached sh -c 'sleep 0.3; touch z; sleep 0.3; touch a; cp -p source copy; echo one >> shared' 5>&-
        echo two >&5; touch after; cp shared $out
        [ z -nt before ]; [ a -nt z ]; [ ! a -nt after ]; [ ! copy -nt source ]; [ ! source -nt copy ]"#,
    );
    assert_eq!([project.build(), project.build_and_check()], [[0, 1, 0], [1, 0, 0]]);
}

#[test]
fn a_time_that_was_copied_from_a_file_written_just_before_is_copied_again() {
    // The first build copies each file at once. The second lets the clock move on first.
    let project = Project::new(
        "read pause < $src/file
        for n in $(seq 20); do
          : > source$n
          [ $pause = one ] || sleep 0.02
          /drv/cached cp -p source$n copy$n
          [ ! copy$n -nt source$n ]
        done
        touch $out/done",
    );
    assert_eq!(project.build(), [0, 20, 0]);
    project.change("echo two > file");
    assert_eq!(project.build(), [20, 0, 0]);
}

#[test]
fn a_replayed_program_can_be_run_at_once_by_commands_in_parallel() {
    let project = Project::new(
        r#"mkdir d
        for n in $(seq 12); do
          { /drv/cached cp /bin/cat d/$n; /drv/cached d/$n $src/file > $out/$n; } &
        done
        wait"#,
    );
    assert_eq!([project.build(), project.build_and_check()], [[0, 24, 0], [24, 0, 0]]);
}

#[test]
fn a_builds_symlink_never_leads_a_replay_out_of_the_sandbox() {
    let outside = Space::new();
    let target = outside.write("target/made", "untouched");
    let project = Project::new(
        "if [ -L $src/d ]; then cp -P $src/d .; else mkdir d; fi\n/drv/cached sh -c 'echo x > d/made' || :",
    );
    assert_eq!(project.build(), [0, 1, 0]);
    project.change(&format!("ln -s {:?} d", target.parent().unwrap()));
    assert_eq!(project.build(), [0, 0, 1]);
    assert_eq!(outside.read("target/made"), "untouched");
}
