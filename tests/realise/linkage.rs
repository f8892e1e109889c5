//! The check of an output's ELF files against its references.

use crate::support::*;

/// The files are linked by the host's compiler, and the build only installs them.
fn realise(link_flags: &str, keys: &str) -> (Space, Drv) {
    let s = Space::new();
    s.write("main.c", "int f(void); int main(void) { return f(); }");
    s.write("f.c", "int f(void) { return 0; }");
    let link = "mkdir -p f/lib p/bin; cc -shared -fPIC f.c -o f/lib/libf.so; cc main.c -Lf/lib -lf -o p/bin/p";
    sh(s.dir(), &format!("{link} {link_flags}"));
    s.recipe(format!(
        "[source.f]\npath = '../f'\n[source.linked]\npath = '../p'\n\
         [build.p]\ntemplate = 'sh'\ninputs = {{ p = 'linked' }}\nscript = 'cp -r $p/bin $out'\n{keys}"
    ));
    let drv = s.drv("realise p");
    (s, drv)
}

#[test]
fn a_library_must_be_declared_and_the_error_gives_the_line() {
    let ((_a, bare), (_b, as_dep)) = (realise("", ""), realise("", "deps = ['f']"));
    bare.fails().says("`bin/p` needs `libf.so`").says(r#"host_libraries = ["libf.so"]"#);
    as_dep.fails().says(r#"add "f" to `runtime`"#);
    let (_s, from_host) = realise("", r#"host_libraries = ["libf.so"]"#);
    from_host.ok();
}

#[test]
fn a_program_runs_from_the_result_link() {
    let (s, drv) = realise("-Wl,-rpath,'$ORIGIN/../lib'", "runtime = ['f']");
    drv.ok();
    assert_eq!(sh(s.dir(), "result/bin/p && echo ran"), "ran\n");
}

#[test]
fn an_absolute_runpath_is_refused_unless_allowed() {
    for runpath in ["/opt/rocm/lib", "/build", "/in/p/lib", "/out/opt/rocm/lib"] {
        let (_s, drv) = realise(&format!("-Wl,-rpath,{runpath}"), "runtime = ['f']");
        drv.fails().says(format!("`bin/p` has the absolute RUNPATH `{runpath}`"));
    }
    for (runpath, keys) in [("/opt/rocm/lib", "allow_absolute_runpaths = true"), ("/include", "")] {
        let (_s, drv) = realise(&format!("-Wl,-rpath,{runpath}"), &format!("runtime = ['f']\n{keys}"));
        drv.ok();
    }
}
