//! Compiles the launcher `/drv/cached`, and rebuilds drv when a built-in recipe is added, changed or removed.

use std::path::PathBuf;

const LAUNCHER: &str = "src/sandbox/tools/cached.c";

fn main() {
    println!("cargo::rerun-if-changed=derivations");
    println!("cargo::rerun-if-changed={LAUNCHER}");
    let program = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets `OUT_DIR`")).join("cached");
    // Only the compiler is taken from the environment. A distribution's `CFLAGS` would ask for a C library's support.
    let compiler = cc::Build::new().get_compiler();
    let status = std::process::Command::new(compiler.path())
        .args(["-std=c11", "-O2", "-ffreestanding", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"])
        .args(["-fno-pie", "-static", "-nostdlib", "-s", LAUNCHER, "-o"])
        .arg(program)
        .status()
        .expect("drv needs a C compiler");
    assert!(status.success(), "`{LAUNCHER}` did not compile");
}
