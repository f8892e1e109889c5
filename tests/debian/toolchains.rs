//! What a toolchain has beyond its packages' files, and the keys `extends` and `debs`.

use super::*;

fn alternative(link: &str, provider: &str, priority: u32) -> String {
    format!("update-alternatives --install /usr/bin/{link} {link} {provider} {priority}")
}

#[test]
fn the_provider_with_the_highest_priority_gets_the_links() {
    let s = Space::new();
    for path in ["a/usr/bin/a.yacc", "a/usr/share/a.h", "b/usr/lib/b/yacc", "b/usr/share/b.h", "c/usr/bin/plain"] {
        s.write(path, path);
    }
    let slave = |header| format!(" \\\n --slave /usr/share/y.h y.h /usr/share/{header}\n");
    s.write("a.postinst", alternative("yacc", "/usr/bin/a.yacc", 10) + &slave("a.h"));
    s.write("b.postinst", alternative("yacc", "/usr/lib/b/yacc", 50) + &slave("b.h"));
    let commands = [
        alternative("yacc", "/usr/bin/absent", 90),
        alternative("plain", "/usr/bin/a.yacc", 1),
        alternative("$(name)", "/usr/bin/plain", 1),
    ];
    s.write("c.postinst", commands.join("\n"));
    lock_toolchain(&s, &[&package(&s, "a"), &package(&s, "b"), &package(&s, "c")]);
    let output = from_folder(&s, "realise a").ok();
    output.says("may lack some alternatives of `c`");
    let found = sh(output.path(), "readlink usr/bin/yacc usr/share/y.h; cat usr/bin/plain");
    assert_eq!(found, "/usr/lib/b/yacc\nb.h\nc/usr/bin/plain");
}

#[test]
fn certificates_are_bundled() {
    let s = Space::new();
    s.write("ca/usr/share/ca-certificates/mozilla/a.crt", "first");
    s.write("ca/usr/share/ca-certificates/mozilla/b.crt", "second\n");
    lock_toolchain(&s, &[&package(&s, "ca")]);
    from_folder(&s, "realise a").ok();
    assert_eq!(s.read("result/etc/ssl/certs/ca-certificates.crt"), "first\nsecond\n");
}

#[test]
fn the_real_loader_finds_libraries_that_only_ld_so_conf_names() {
    let s = Space::new();
    s.write("f.c", "int f(void) { return 0; }");
    s.write("main.c", "#include <stdio.h>\nint main(void) { return puts(\"started\") < 0; }");
    s.write("all/etc/ld.so.conf.d/vendor.conf", "# why\n/opt/vendor/lib/ # the driver\n");
    let script = format!(
        "cp -r {:?}/. all; mkdir -p all/opt/vendor/lib; cc -c -fPIC f.c
        for name in lib9.so lib10.so liba.so.2 liba.so.10 liba-b.so libz9.so.1; do
            cc -shared f.o -Wl,-soname,$name -o all/opt/vendor/lib/$name
        done
        cc main.c -Wl,--no-as-needed all/opt/vendor/lib/* -o all/bin/start",
        host_toolchain(&[])
    );
    sh(s.dir(), &script);
    lock_toolchain(&s, &[&package(&s, "all")]);
    s.write("derivations/b.toml", "[build.b]\ntoolchain = 'a'\nscript = 'start > $out/said'");
    from_folder(&s, "realise b").ok();
    assert_eq!(s.read("result/said"), "started\n");
}

#[test]
fn a_toolchain_that_extends_another_asks_for_the_packages_of_both() {
    let s = Space::new();
    lock_toolchain(&s, &[&package(&s, "one"), &package(&s, "two"), &package(&s, "three")]);
    let plain = from_folder(&s, "realise a").ok().path();
    let parents = "[toolchain.b]\nextends = 'c'\npackages = ['two']\n[toolchain.c]\npackages = ['one']";
    toolchain(&s, &format!("extends = 'b'\npackages = ['three', 'one']\n{parents}"));
    assert_eq!(from_folder(&s, "realise a --locked").ok().path(), plain);

    // The suite is inherited, unless the toolchain names its own.
    toolchain(&s, &format!("extends = 'b'\npackages = ['three']\n{parents}\nsuite = 'sid'"));
    from_folder(&s, "realise a --locked").fails().says("lock");
    toolchain(&s, &format!("extends = 'b'\npackages = ['three']\nsuite = 'bookworm'\n{parents}\nsuite = 'sid'"));
    assert_eq!(from_folder(&s, "realise a --locked").ok().path(), plain);
}

#[test]
fn extends_refuses_what_is_no_other_toolchain() {
    let s = Space::new();
    for (keys, why) in [
        ("extends = 'b'\n[toolchain.b]\nextends = 'a'", "depends on itself: a -> b -> a"),
        ("extends = 'b'\n[source.b]\npath = '.'", "`b` is not a toolchain"),
        ("extends = 'absent'", "no derivation is called `absent`"),
        ("extends = 'b'\nimage = 'c'", "`image` does not go with `extends`"),
    ] {
        toolchain(&s, keys);
        s.drv("list").fails().says(why);
    }
}

#[test]
#[ignore = "needs apt and gpg"]
fn debs_are_the_files_of_the_named_packages_alone() {
    let s = Space::new();
    let sources = format!("deb {} bookworm main", archive(&s).url("debian"));
    let files = |keys: &str| {
        s.write("derivations/a.toml", format!("[source.a]\n{keys}\n"));
        sh(on_host(&s, &sources, "realise a").ok().path(), "find . ! -type d | sort | xargs")
    };
    assert_eq!(files("debs = ['tool++', 'broken']"), "./usr/share/broken ./usr/share/tool++\n");
    assert!(s.read("derivations/drv.lock").contains(r#"query.debs = ["broken", "tool++"]"#));
    assert_eq!(files("debs = ['tool++', 'broken']\nstrip = 2"), "./share/broken ./share/tool++\n");
    s.write("derivations/a.toml", "[source.a]\ndebs = ['absent']");
    on_host(&s, &sources, "realise a").fails().says("absent");
}

#[test]
#[ignore = "needs Debian's packages"]
fn real_packages_get_their_alternatives_certificates_and_locale() {
    let s = Space::real();
    s.write(
        "derivations/a.toml",
        r#"import.builtin.builtin = true
        toolchain.a = { extends = "builtin/gcc", packages = ["bison", "libblas-dev", "ca-certificates"] }
        [build.b]
        toolchain = "a"
        script = '''
        echo 'double ddot_(); int main(void) { int n = 0; return ddot_(&n, 0, &n, 0, &n); }' > main.c
        c99 main.c -lblas && ./a.out
        yacc --version
        grep -q 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt
        printf '\303\251' | LC_ALL=C.UTF-8 wc -m > $out/characters
        '''"#,
    );
    s.drv("realise b").ok();
    assert_eq!(s.read("result/characters"), "1\n");
}
