//! One real component, from its sources to a program that uses it.

use super::{Stranger, add_comment, hash_names, libraries_from};
use crate::support::*;

const PROGRAM: &str = r#"
    #include <stdio.h>
    #include <hsakmt/hsakmt.h>
    int main(void) { HsaVersionInfo version; printf("%d\n", hsaKmtGetVersion(&version)); }"#;

/// `HSAKMT_STATUS_KERNEL_IO_CHANNEL_NOT_OPENED`
const NOT_OPENED: &str = "20\n";

fn check_out_thunk(space: &Space) {
    let source = space.drv("realise builtin/thunk-src --no-link").ok().path();
    sh(space.dir(), &format!("cp -r {source:?} checkout; chmod -R u+w checkout"));
}

/// With the built-in recipes as `builtin/…`, beside a build that uses the thunk.
fn users_space() -> Space {
    let space = Space::real();
    space.write("derivations/main.c", PROGRAM);
    space.write(
        "derivations/mine.toml",
        r#"
        import.builtin.builtin = true
        [build.mine]
        toolchain = "builtin/gcc"
        inputs = { main = "./main.c" }
        runtime = ["builtin/rocm-thunk"]
        script = '''
        mkdir $out/bin
        cc -x c $main -o $out/bin/mine -I$prefix/include -L$prefix/lib -lhsakmt -Wl,-rpath,'$ORIGIN/../lib'
        '''"#,
    );
    space
}

#[test]
#[ignore = "needs Debian's packages"]
fn it_loads_our_libraries_and_a_c_program_starts_on_the_host() {
    let s = Space::real();
    s.drv("realise rocm-thunk --locked").ok();
    let libraries = libraries_from(&s.path("result"), &s.path("result/lib/libhsakmt.so"));
    assert_eq!(libraries, ["libdrm", "libdrm_amdgpu", "libnuma"]);
    s.write("main.c", PROGRAM);
    let script = "cc main.c -Iresult/include -Lresult/lib -lhsakmt -Wl,-rpath,\"$PWD/result/lib\"; ./a.out";
    assert_eq!(sh(s.dir(), script), NOT_OPENED);
}

#[test]
#[ignore = "needs Debian's packages"]
fn two_users_on_two_file_systems_get_the_same_paths() {
    let names = "gcc libdrm libnuma rocm-thunk --no-link";
    let ours = Space::real().drv(format!("realise {names}")).ok();
    assert_eq!(hash_names(&Stranger::new().realise(names)), hash_names(&ours));
}

#[test]
#[ignore = "needs Debian's packages"]
fn a_second_run_builds_nothing_and_asks_no_server() {
    let (s, server) = (Space::real(), Server::start(|_, stream| reply(stream, 404, &[], "")));
    let first = s.drv("realise rocm-thunk").ok();
    let again = s.drv("realise rocm-thunk --json --mirror").arg(server.url("mirror"));
    let again = again.env("DRV_ARCHIVES", format!("debian={}", server.url("debian"))).ok();
    assert_eq!((again.path(), again.built().len(), server.requests().len()), (first.path(), 0, 0));
}

#[test]
#[ignore = "needs Debian's packages"]
fn a_comment_in_libdrms_script_rebuilds_libdrm_and_nothing_after_it() {
    let s = Space::real();
    let first = s.drv("realise rocm-thunk").ok();
    s.drv("init --builtin").ok();
    let file = "derivations/templates.toml";
    let configure = "\n/drv/cached meson setup";
    s.write(file, s.read(file).replace(configure, &format!("\n# {}{configure}", s.dir().display())));
    let again = s.drv("realise rocm-thunk --json").ok();
    assert_eq!((again.built(), again.path()), (vec!["libdrm".into()], first.path()));
}

#[test]
#[ignore = "needs Debian's packages"]
fn an_overridden_source_rebuilds_what_follows_only_if_the_bytes_change() {
    let s = users_space();
    s.drv("realise mine builtin/rocm").ok();
    check_out_thunk(&s);
    let built = |names: &str| s.drv(format!("realise {names} --override thunk-src=checkout --json")).ok().built();

    add_comment(&s, "checkout/src/version.c", "//");
    assert_eq!(built("mine builtin/rocm"), ["builtin/rocm-thunk", "builtin/thunk-src"]);

    s.write("checkout/src/version.c", format!("{}char where[] = {:?};\n", s.read("checkout/src/version.c"), s.dir()));
    assert_eq!(built("mine"), ["builtin/rocm-thunk", "builtin/thunk-src", "mine"]);
    assert_eq!(sh(s.dir(), "result/bin/mine"), NOT_OPENED);
}

#[test]
#[ignore = "needs Debian's packages"]
fn in_a_kept_directory_an_edit_recompiles_that_file_alone() {
    let s = users_space();
    check_out_thunk(&s);
    let inside = |command: &str| {
        s.drv(format!("shell --build rocm-thunk --override thunk-src=checkout --dir work -- {command}")).ok().stdout
    };
    inside("sh -eu /drv/script");
    assert!(!inside("make").contains("Building"));
    add_comment(&s, "checkout/src/events.c", "//");
    let log = inside("make");
    let compiled: Vec<_> =
        log.lines().filter_map(|line| line.split_once("Building C object")?.1.rsplit('/').next()).collect();
    // Once for the shared library and once for the static one.
    assert_eq!(compiled, ["events.c.o"; 2], "{log}");
}
