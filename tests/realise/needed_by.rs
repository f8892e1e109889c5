//! `needed_by` in a merge, with programs that the host's compiler links.

use crate::support::*;

/// `app` loads `liba`, which loads `libb`. It opens `libplugin` itself, and that loads `libc2`.
fn space() -> Space {
    let s = Space::new();
    s.write(
        "app.c",
        "#include <dlfcn.h>\nint a(void); int main(void) { return a() + !!dlopen(\"libplugin.so\", RTLD_NOW); }",
    );
    sh(
        s.dir(),
        r#"mkdir -p t/bin t/lib/real t/share/licenses t/include; cd t; echo text | tee share/licenses/L > include/a.h
        library() { echo "$2" | cc -x c - -shared -fPIC -Wl,-soname,$1 -o lib/$1 -Llib -Wl,--no-as-needed,-rpath,'$ORIGIN' ${3-}; }
        library libb.so.1 'int b(void) { return 40; }'; mv lib/libb.so.1 lib/real/b; ln -s real/b lib/libb.so.1
        library liba.so 'int b(void); int a(void) { return b(); }' -l:libb.so.1
        library libc2.so 'int c;'; library libplugin.so 'int p;' -lc2; library libunused.so 'int u;'
        ln -s lib lib64; ln -s libunused.so lib/libunused.so.1; ln -s app bin/alias; cp /bin/true bin/other
        cc ../app.c -o bin/app -Llib -la -ldl -Wl,-rpath-link,lib -Wl,-rpath,'$ORIGIN/../lib64'
        cc ../app.c -o bin/lost -Llib -la -ldl -Wl,-rpath-link,lib"#,
    );
    s
}

fn bundle(s: &Space, keys: &str) -> Drv {
    s.write("derivations/a.toml", format!("source.t.path = '../t'\n[merge.bundle]\nfrom = ['t']\n{keys}"));
    s.drv("realise bundle")
}

fn files(s: &Space) -> String {
    sh(s.path("result"), "find * ! -type d | LC_ALL=C sort | xargs")
}

#[test]
fn only_what_the_program_loads_is_kept_and_what_it_opens_is_named() {
    let s = space();
    bundle(&s, "needed_by = ['bin/alias']").ok().says("`lib/libplugin.so`, named in `bin/app`");
    assert_eq!(files(&s), "bin/alias bin/app lib/liba.so lib/libb.so.1 lib/real/b lib64\n");
    assert_eq!(sh(s.dir(), "result/bin/app || echo $?"), "40\n");

    let output = bundle(&s, "needed_by = ['bin/app']\ninclude = ['share/licenses/**', 'lib/libplugin.so']").ok();
    assert!(!output.stderr.contains("warning"), "{}", output.stderr);
    assert!(files(&s).ends_with("lib/libc2.so lib/libplugin.so lib/real/b lib64 share/licenses/L\n"));
    s.drv("export bundle --format tar.gz -o bundle.tar.gz").ok();
    assert_eq!(sh(s.dir(), "mkdir moved; tar xf bundle.tar.gz -C moved; $(find moved -name app) || echo $?"), "41\n");
}

#[test]
fn a_library_that_is_not_shipped_is_named_and_a_wrong_path_is_refused() {
    let s = space();
    bundle(&s, "needed_by = ['bin/lost']").ok().says("no RUNPATH leads to them:\n  `liba.so`, for `bin/lost`");
    bundle(&s, "needed_by = ['bin/app']\nexclude = ['lib/liba.so']").ok().says("of the host:\n  `liba.so`");
    bundle(&s, "needed_by = ['bin/app', 'bin/typo']").fails().says("`bin/typo` of `needed_by` matches no file");
}
