//! The README's examples.

use crate::support::*;

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    include_str!("../README.md").split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

/// The arguments of each example command.
fn commands() -> Vec<&'static str> {
    let lines = blocks("sh").flat_map(str::lines);
    lines.filter_map(|line| line.strip_prefix("drv ").or(line.strip_prefix("cargo run --release -- "))).collect()
}

#[test]
#[ignore = "needs Debian's packages"]
fn the_commands_run() {
    let s = Space::real();
    s.write("my-checkout/CMakeLists.txt", "");
    assert_eq!(commands().len(), 9);
    for command in commands() {
        let command = command.replace("../my-checkout", "my-checkout").replace("s3://team/cache", "./cache");
        match command.split_whitespace().collect::<Vec<_>>()[..2] {
            // Its pins are out of any test's reach; `hrx::` rehearses the rest.
            ["realise", "hrx"] => _ = s.drv(command).env("DRV_OFFLINE", "1").fails().says("upstream-deps"),
            // The slow tests build HIP.
            ["realise", "hip"] => _ = s.drv(command).arg("--dry-run").ok(),
            // Other tests are using this store.
            ["gc", _] => _ = s.drv(command).arg("--dry-run").ok(),
            _ => _ = s.drv(command).ok(),
        }
    }
    assert!(s.path("result/lib/libhsakmt.so").exists());
}

#[test]
#[ignore = "needs Debian's packages"]
fn the_recipe_builds() {
    let s = Space::real();
    s.write("derivations/hello.toml", blocks("toml").next().unwrap());
    s.drv("realise hello").ok();
    assert_eq!(sh(s.dir(), "result/bin/hello && echo ran"), "ran\n");
}
