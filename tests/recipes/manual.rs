//! The examples of `docs/recipes.md`.

use super::*;

fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = include_str!("../../docs/recipes.md").split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// All the examples as one directory of recipes, with the files that they name.
fn examples() -> Space {
    let s = Space::new();
    for (number, block) in blocks("toml").iter().enumerate() {
        s.write(format!("derivations/{number}.toml"), block);
    }
    s.write("derivations/hrx/release-inputs.json", crate::hrx::MANIFEST);
    s.write("derivations/patches/fix.patch", "");
    s.write("my-checkout/file", "");
    s
}

/// Runs the first example's commands, and compares what they print.
fn follow(s: &Space, flags: &str) {
    let console = blocks("console")[0];
    let [realise, cat, expected] = console.lines().collect::<Vec<_>>()[..] else { panic!("{console}") };
    s.drv(format!("{} {flags}", realise.strip_prefix("$ drv").unwrap())).ok();
    assert_eq!(sh(s.dir(), cat.strip_prefix("$ ").unwrap()).trim_end(), expected);
}

#[test]
fn every_example_is_a_valid_recipe() {
    let names = ids(&examples(), "");
    for name in ["greeting", "notes", "thunk-src/patches", "device-libs-src", "ubuntu", "thunk", "sdk", "pins/image"] {
        assert!(names.contains_key(name), "{name}");
    }
}

#[test]
fn the_first_example_runs_on_the_hosts_shell() {
    follow(&examples(), &format!("--offline --override 'shell={}'", host_toolchain(&[]).display()));
}

#[test]
#[ignore = "needs Debian's packages"]
fn the_first_example_runs_as_written() {
    let s = Space::real();
    s.write("derivations/first.toml", blocks("toml")[0]);
    follow(&s, "");
    assert!(s.read("derivations/drv.lock").contains("[locked.shell]"));
}
