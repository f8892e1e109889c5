//! Tests of the check of references, and of what becomes of an output that fails it.

use fs_err as fs;

use crate::support::*;

const BY_ORIGIN: &str = "-Wl,-rpath,'$ORIGIN/../lib'";

/// Makes the trees `f`, with `lib/libf.so`, and `p`, with a program that needs it. The host's compiler links both.
fn linked(link_flags: &str) -> Space {
    let s = Space::new();
    s.write("main.c", "int f(void); int main(void) { return f(); }");
    s.write("f.c", "int f(void) { return 0; }");
    let link = "mkdir -p f/lib p/bin; cc -shared -fPIC f.c -o f/lib/libf.so; cc main.c -Lf/lib -lf -o p/bin/p";
    sh(s.dir(), &format!("{link} {link_flags}"));
    s
}

/// The build `p` only installs the tree `p`, with a `stamp` that differs at each run of its script.
fn recipe(s: &Space, keys: &str) {
    s.recipe(format!(
        "[source.f]\npath = '../f'\n[source.linked]\npath = '../p'\n\
         [build.user]\ntemplate = 'sh'\nruntime = ['f']\nscript = 'touch $out/user'\n\
         [build.p]\ntemplate = 'sh'\ninputs = {{ p = 'linked' }}\n{keys}\n\
         script = 'cp -r $p/. $out; chmod u+w $out; cat /proc/sys/kernel/random/uuid | tee $out/stamp'"
    ));
}

fn realise(s: &Space, keys: &str) -> Drv {
    recipe(s, keys);
    s.drv("realise p")
}

/// Returns the stamp of the script's run that the latest result or failure of `p` came from.
fn stamp(s: &Space) -> String {
    let stamp = s.drv("log p").ok().stdout;
    assert_eq!(stamp.trim().len(), 36, "{stamp}");
    stamp
}

#[track_caller]
fn assert_quiet(output: &Output) {
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
}

/// Builds an output with this script, beside a reference that has `lib/libf.so`.
fn scripted(script: &str, keys: &str) -> Output {
    let s = Space::new();
    s.write("f/lib/libf.so", "");
    s.write("f/bin/python", "");
    s.recipe(format!(
        "[source.f]\npath = '../f'\n[build.it]\ntemplate = 'sh'\nruntime = ['f']\ninputs = {{ src = 'f' }}\n{keys}\n\
         script = '''\ncd $out; mkdir bin lib\n{script}\n'''"
    ));
    s.drv("realise it").ok()
}

#[test]
fn a_library_must_be_declared_and_the_error_gives_the_line() {
    let s = linked("");
    realise(&s, "").fails().says("`bin/p` needs `libf.so`").says(r#"host_libraries = ["libf.so"]"#);
    realise(&s, "deps = ['f']").fails().says(r#"add "f" to `runtime`"#);
    assert_quiet(&realise(&s, r#"host_libraries = ["libf.so"]"#).ok());
}

#[test]
fn a_program_runs_from_the_result_link() {
    let s = linked(BY_ORIGIN);
    assert_quiet(&realise(&s, "runtime = ['f']").ok());
    assert_eq!(sh(s.dir(), "result/bin/p && echo ran"), "ran\n");
}

#[test]
fn an_absolute_runpath_is_refused_unless_allowed() {
    for runpath in ["/opt/rocm/lib", "/build", "/in/p/lib", "/out/opt/rocm/lib"] {
        let s = linked(&format!("-Wl,-rpath,{runpath}"));
        realise(&s, "runtime = ['f']").fails().says(format!("`bin/p` has the absolute RUNPATH `{runpath}`"));
    }
    for (runpath, keys) in [("/opt/rocm/lib", "allow_absolute_runpaths = true"), ("/include", "")] {
        let s = linked(&format!("-Wl,-rpath,{runpath} {BY_ORIGIN}"));
        assert_quiet(&realise(&s, &format!("runtime = ['f']\n{keys}")).ok());
    }
}

#[test]
fn a_library_that_the_loader_cannot_use_is_named_with_the_reason() {
    let s = linked(BY_ORIGIN);
    sh(s.dir(), "mv f/lib/libf.so .");
    for (change, reason) in [
        ("mkdir private; cp ../../libf.so private", "its RUNPATH does not lead to `lib/private/libf.so`"),
        ("ln -s libf.so.1 libf.so", "`lib/libf.so` is a link to nothing"),
        ("seq 100 > libf.so", "`lib/libf.so` is not a shared library"),
        (
            r"cp ../../libf.so .; printf '\267' | dd of=libf.so bs=1 seek=18 conv=notrunc",
            "`lib/libf.so` is for another machine",
        ),
    ] {
        sh(s.path("f/lib"), &format!("rm -rf ./*; {change}"));
        realise(&s, "runtime = ['f']").ok().says(format!("`bin/p` needs `libf.so`, but {reason}"));
        assert_eq!(sh(s.dir(), "result/bin/p || echo $?"), "127\n");
    }
}

#[test]
fn a_library_may_rely_on_its_programs_rpath_but_not_on_its_runpath() {
    let s = linked("");
    let link = |tags: &str| {
        let library = "mkdir -p p/lib; cc -shared -fPIC f.c -o p/lib/libg.so -Wl,--no-as-needed -Lf/lib -lf";
        let program = format!("cc main.c -Lp/lib -lg -o p/bin/p -Wl,-rpath-link,f/lib,{tags} {BY_ORIGIN}");
        sh(s.dir(), &format!("{library}; {program}"));
    };
    link("--disable-new-dtags");
    assert_quiet(&realise(&s, "runtime = ['f']").ok());
    sh(s.dir(), "result/bin/p");
    link("--enable-new-dtags");
    realise(&s, "runtime = ['f']").ok().says("`bin/p` loads `lib/libg.so`, which needs `libf.so`");
    assert_eq!(sh(s.dir(), "result/bin/p || echo $?"), "127\n");
}

#[test]
fn a_search_path_that_others_control_is_named() {
    let s = linked("-Wl,--enable-new-dtags,-rpath,':lib:/tmp/x:$ORIGIN/../lib',-dynamic-linker,/build/ld.so");
    realise(&s, "runtime = ['f']")
        .ok()
        .says("`bin/p` has an empty RUNPATH entry")
        .says("`bin/p` has the RUNPATH `lib`, which is relative")
        .says("`bin/p` has the RUNPATH `/tmp/x`")
        .says("`bin/p` has the ELF interpreter `/build/ld.so`");
}

#[test]
fn links_and_texts_that_lead_nowhere_are_named() {
    let script = r##"
        ln -s $out/lib/x a; ln -s $src/lib b; ln -s $prefix/lib/libf.so c; ln -s absent d; ln -s e e; ln -s ../x f
        ln -s /usr/lib/libf.so g
        echo "#!$out/bin/python" > bin/a
        echo "#!/usr/bin/env $prefix/bin/python" > bin/b
        printf '#!/bin/sh\nexec "%s"' $out/bin/a > bin/c
        chmod +x bin/*
        echo "prefix=$prefix" > lib/a.pc
        echo "Cflags: -I$src/include" > lib/b.pc
        echo "libdir='/build/.libs'" > lib/c.la
        echo "set(DIR $out/lib)" > lib/d.cmake"##;
    let output = scripted(script, "");
    for finding in [
        "`a` is a link to `/out/opt/rocm/lib/x`, which only the sandbox has",
        "`b` is a link to `/in/src/lib`, which only the sandbox has",
        "`c` is a link to `/opt/rocm/lib/libf.so`, so it works only at that prefix",
        "`d` is a link to `absent`, which does not exist",
        "`e` is a link to `e`, which is a loop",
        "`f` is a link to `../x`, which is outside the output",
        "`g` is a link to `/usr/lib/libf.so`, which is the host's file",
        "`bin/a` has a `#!` line with `/out/opt/rocm/bin/python`",
        "`bin/b` has a `#!` line with `/opt/rocm/bin/python`",
        "`bin/c` names `/out/opt/rocm/bin/a`",
        "`lib/a.pc` names `/opt/rocm`, so it works only at that prefix",
        "`lib/b.pc` names `/in/src/include`",
        "`lib/c.la` names `/build/.libs`",
        "`lib/d.cmake` names `/out/opt/rocm/lib`",
    ] {
        output.says(finding);
    }
}

#[test]
fn links_and_texts_that_work_are_not_named() {
    let script = r#"
        ln -s libf.so lib/alias.so; ln -s .. lib/top; ln -s /etc/hosts hosts; ln -s hosts again
        printf '#!/bin/sh\nROOT=${ROOT:-/opt/rocm}; cd "$1"/build' > bin/a; chmod +x bin/a
        printf '# built for /opt/rocm\nprefix=${pcfiledir}/../..\nlibdir=${prefix}/build\nx=/include' > lib/a.pc
        echo 'find_path(X PATHS /opt/rocm ${DIR}/in/x)' > lib/a.cmake
        echo 'INPUT(libf.so)' > lib/libg.so"#;
    assert_quiet(&scripted(script, ""));
    let fixed = "ln -s $prefix/lib/libf.so link; echo prefix=$prefix > lib/a.pc";
    assert_quiet(&scripted(fixed, "allow_absolute_runpaths = true"));
}

#[test]
fn each_remedy_for_a_failed_check_uses_the_finished_output() {
    for (link_flags, faulty, mended) in [
        ("", "", "host_libraries = ['libf.so']"),
        ("-Wl,-rpath,/opt/rocm/lib", "runtime = ['f']", "runtime = ['f']\nallow_absolute_runpaths = true"),
        (BY_ORIGIN, "deps = ['f']", "runtime = ['f']"),
        (BY_ORIGIN, "deps = ['user']", "deps = ['user']\nruntime = ['f']"),
    ] {
        let s = linked(link_flags);
        realise(&s, faulty).fails();
        let first = stamp(&s);
        realise(&s, faulty).fails().says("`bin/p`");
        realise(&s, mended).ok();
        assert_eq!([s.read("result/stamp"), stamp(&s)], [first.clone(), first], "{mended}");
        assert_eq!(s.path("result/lib/libf.so").exists(), mended.contains("runtime"));
        s.drv("verify").ok();
    }
}

#[test]
fn a_kept_output_is_not_used_if_its_script_could_see_a_difference() {
    let s = linked(BY_ORIGIN);
    realise(&s, "").fails();
    let first = stamp(&s);
    let remedy = "host_libraries = ['libf.so']";
    for change in ["runtime = ['f']", "env = { a = 1 }", "prefix = '/usr'", "writable = ['p']", "before = ':'"] {
        realise(&s, &format!("{remedy}\n{change}")).ok();
        assert_ne!(s.read("result/stamp"), first, "{change}");
    }
    let added = s.write("p/new", "");
    realise(&s, remedy).ok();
    assert_ne!(s.read("result/stamp"), first);
    fs::remove_file(added).unwrap();
    realise(&s, remedy).ok();
    assert_eq!(s.read("result/stamp"), first);
}

#[test]
fn forget_gc_and_check_do_without_a_kept_output() {
    let s = linked(BY_ORIGIN);
    for command in ["forget p", "gc"] {
        realise(&s, "").fails();
        let first = stamp(&s);
        s.drv(command).ok();
        realise(&s, "").fails();
        assert_ne!(stamp(&s), first, "{command}");
    }

    let remedy = "host_libraries = ['libf.so']";
    realise(&s, remedy).ok();
    realise(&s, "").fails();
    let kept = stamp(&s);
    realise(&s, remedy).arg("--check").fails();
    assert_ne!(stamp(&s), kept);
}

#[test]
fn keep_failed_keeps_the_directory_of_a_rejected_output_too() {
    let s = linked("");
    realise(&s, "").fails();
    realise(&s, "").arg("--keep-failed").fails().says("its directory is kept");
    let first = stamp(&s);
    assert_eq!(s.drv("shell --build p -- cat /out/opt/rocm/stamp").ok().stdout, first);
    realise(&s, "host_libraries = ['libf.so']").arg("--keep-failed").ok();
    assert_eq!(s.read("result/stamp"), first);
}

#[test]
fn a_script_that_cannot_write_in_an_input_or_its_copy_is_told_why() {
    let s = Space::new();
    s.write("src/dir/file", "");
    let fail = |script: &str, keys: &str| {
        s.recipe(format!("[build.it]\ntemplate = 'sh'\ninputs = {{ src = '../src' }}\nscript = '{script}'\n{keys}"));
        s.drv("realise it").fails()
    };
    for script in ["cp -r $src copy; touch copy/dir/new", "touch $src/new"] {
        fail(script, "").says(r#"writable = ["src"]"#).says("chmod -R u+w");
    }
    for output in [fail("echo another fault; false", ""), fail("touch /bin/new", "writable = ['src']")] {
        assert!(!output.stderr.contains("chmod"), "{}", output.stderr);
    }
}
