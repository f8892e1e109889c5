//! Whatever a command looks at, a change to it makes the command run again, and no other change does.

use super::*;

/// Each case is a script with one cached command, a set-up of `src`, a change to `src`, and what `why` then says.
#[track_caller]
fn notices(cases: &[(&str, &str, &str, &str)]) {
    let mut project = Project::new("");
    for (script, set_up, change, reason) in cases {
        project.script = script.replace("CACHED", "/drv/cached sh -c");
        project.change(&format!("find . -mindepth 1 -delete; echo one > file; {set_up}"));
        assert_eq!(project.build(), [0, 1, 0], "{script}: {}", project.why());
        project.change("echo > ../dep/lib/unrelated-$$");
        assert_eq!(project.build(), [1, 0, 0], "{script}: {}", project.why());
        project.change(change);
        assert_eq!(project.build(), [0, 1, 0], "{script}");
        assert!(project.why().contains(reason), "{script}: {}", project.why());
    }
}

#[test]
fn bytes_absence_modes_sizes_and_names_are_observed() {
    notices(&[
        ("CACHED 'cat $src/file'", "", "echo two > file", "`/in/src/file` changed"),
        ("CACHED 'cat $prefix/lib/library'", "", "echo two > ../dep/lib/library", "`/opt/rocm/lib/library` changed"),
        ("CACHED 'cat $src/a/h || cat $src/file'", "", "mkdir a; touch a/h", "`/in/src/a` is new"),
        ("CACHED 'test -e $src/file || :'", "", "mv file other", "`/in/src/file` is gone"),
        ("CACHED 'test -x $src/file || :'", "", "chmod +x file", "has another mode"),
        ("CACHED 'stat -c %s $src/file'", "", "echo longer > file", "has another size"),
        ("CACHED 'echo $src/*'", "", "touch new", "`/in/src` holds other names"),
        ("CACHED 'find $src -type l'", "touch x", "ln -sf file x", "holds other names"),
    ]);
}

#[test]
fn every_part_of_a_path_is_observed_however_it_is_reached() {
    let two = "mkdir -p a/in b/in; echo a > a/f; echo b > b/f";
    notices(&[
        ("CACHED 'cat $src/link/f'", &format!("{two}; ln -s a link"), "ln -sfn b link", "leads elsewhere"),
        ("CACHED 'cat $src/link/../f'", &format!("{two}; ln -s a/in link"), "echo c > a/f", "`/in/src/a/f` changed"),
        ("CACHED 'readlink $src/link'", "ln -s a link", "ln -sfn b link", "leads elsewhere"),
        ("CACHED 'cd $src/a/in; cat ../f'", two, "echo c > a/f", "`/in/src/a/f` changed"),
        ("CACHED 'grep -r . $src'", two, "echo c > b/f", "`/in/src/b/f` changed"),
        ("CACHED 'cd $src; cat /proc/self/cwd/file'", "", "echo two > file", "`/in/src/file` changed"),
        ("CACHED 'cat /dev/fd/5/f 5< $src/a'", two, "echo c > a/f", "`/in/src/a/f` changed"),
        ("CACHED 'cat /bin/../in//src/./file'", "", "echo two > file", "`/in/src/file` changed"),
        ("CACHED cat < $src/file", "", "echo two > file", "`/in/src/file` changed"),
        ("CACHED 'cat <&7' 7< $src/file", "", "echo two > file", "`/in/src/file` changed"),
    ]);
}

#[test]
fn what_the_kernel_opens_to_execute_a_program_is_observed() {
    let script = "printf '#! /in/src/shell -e\\necho hello\\n' > tool; chmod +x tool; cp /bin/sh shell";
    let loader =
        "cp /lib64/ld-linux-x86-64.so.2 loader; echo 'int main() {}' | cc -xc - -Wl,-I/in/src/loader -o program";
    notices(&[
        ("/drv/cached $src/tool", script, "echo >> shell", "`/in/src/shell` changed"),
        ("/drv/cached $src/program", loader, "echo >> loader", "`/in/src/loader` changed"),
        ("/drv/cached cat /dev/null", "", "mkdir ../dep/bin; cp /bin/true ../dep/bin/cat", "`/opt/rocm/bin` is new"),
    ]);
}

#[test]
fn the_builds_own_files_are_observed_with_their_times() {
    let both = "for name in $(cat $src/file); do touch $name; until [ $name -nt /build/clock ]; do touch $name; done; \
                touch -r $name /build/clock; done";
    notices(&[
        ("cp $src/file copy; CACHED 'cat copy'", "", "echo two > file", "`/build/copy` changed"),
        ("cat $src/file > log; CACHED 'echo more >> log'", "", "echo two > file", "`/build/log` changed"),
        ("cp -r $src d; chmod u+w d; CACHED 'mv d e'", "", "touch new", "`/build/d` holds other names"),
        ("touch -d $(cat $src/y)-01-01 f; CACHED 'date -r f'", "echo 2001 > y", "echo 2002 > y", "has another time"),
        (&format!("touch clock; {both}; CACHED 'test a -nt b || :'"), "echo a b > file", "echo b a > file", "order"),
    ]);
}

#[test]
fn the_arguments_the_directory_the_umask_and_the_variables_are_in_the_key() {
    let mut project = Project::new("");
    for (before, counts, reason) in [
        ("", [0, 1, 0], "no entry"),
        ("export jobs=77 MAKEFLAGS=-j77", [1, 0, 0], "1 replayed"),
        ("export CFLAGS=-O3", [0, 1, 0], "the variable `CFLAGS` changed"),
        ("umask 077", [0, 1, 0], "ran"),
        ("set -- more", [0, 1, 0], "its command line is new"),
    ] {
        project.script = format!("{before}\n/drv/cached touch $out/file \"$@\"");
        assert_eq!(project.build(), counts, "{before}");
        assert!(project.why().contains(reason), "{before}: {}", project.why());
    }
    project.script = "mkdir a b; for d in a b; do env -C $d /drv/cached touch file; done".into();
    assert_eq!(project.build(), [0, 2, 0]);
    project.programs.push("tac");
    assert_eq!(project.build(), [0, 2, 0]);
    assert!(project.why().contains("the toolchain changed"));
}

#[test]
fn a_key_keeps_several_entries() {
    let project = Project::new("/drv/cached cp $src/file $out");
    for (text, counts) in [("a", [0, 1, 0]), ("b", [0, 1, 0]), ("a", [1, 0, 0]), ("b", [1, 0, 0])] {
        project.change(&format!("echo {text} > file"));
        assert_eq!(project.build(), counts);
        assert_eq!(project.space.read("result/file").trim(), text);
    }
}

#[test]
fn sizes_are_waived_only_for_the_commands_own_look_at_an_input() {
    let project = Project::new(
        "cat $src/file > copy
         /drv/cached --ignore-sizes stat -c %n $src/file
         /drv/cached --ignore-sizes stat -c %s copy
         /drv/cached --ignore-sizes sh -c 'stat -c %s $src/file; :'
         /drv/cached --ignore-sizes cp $src/file $out",
    );
    assert_eq!(project.build(), [0, 4, 0]);
    project.change("echo longer > file");
    assert_eq!(project.build_and_check(), [1, 3, 0]);
}

#[test]
fn writable_inputs_and_a_prefix_over_the_toolchain_are_observed() {
    let mut project =
        Project::new("/drv/cached sh -c 'sed -i s/o/0/ $src/file; cat $src/file /bin/lib/library > $out/f'");
    project.keys = "writable = ['src']\nprefix = '/bin'".into();
    assert_eq!([project.build(), project.build_and_check()], [[0, 1, 0], [1, 0, 0]]);
    for change in ["echo two > file", "echo two > ../dep/lib/library"] {
        project.change(change);
        assert_eq!(project.build_and_check(), [0, 1, 0]);
    }
}

#[test]
fn threads_and_calls_relative_to_a_descriptor_are_observed() {
    let project = Project::new("/drv/cached $src/program");
    project.compile(
        "program",
        r#"
        #include <fcntl.h>
        #include <linux/openat2.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        void *copy(void *unused) {
            char text[4], name[40];
            struct open_how how = {O_RDONLY};
            read(syscall(SYS_openat2, open("/in/src", O_PATH), "file", &how, sizeof how), text, 4);
            fchdir(open("/out/opt", O_RDONLY));
            int unnamed = open("rocm", O_TMPFILE | O_WRONLY, 0644);
            write(unnamed, text, 4);
            sprintf(name, "/proc/self/fd/%d", unnamed);
            linkat(AT_FDCWD, name, AT_FDCWD, "rocm/copy", AT_SYMLINK_FOLLOW);
        }
        int main(void) {
            pthread_t thread;
            pthread_create(&thread, 0, copy, 0);
            return pthread_join(thread, 0);
        }"#,
    );
    assert_eq!([project.build(), project.build()], [[0, 1, 0], [1, 0, 0]]);
    assert_eq!(project.space.read("result/copy"), "one\n");
    project.change("echo two > file");
    assert_eq!(project.build(), [0, 1, 0]);
    assert_eq!(project.space.read("result/copy"), "two\n");
}
