//! A search in the real source of ROCr.

use std::time::Instant;

use super::*;

/// Each commit edits one C++ file, in turn, and the 41st also changes what `hsa_init` returns.
const HISTORY: &str = r#"
    chmod -R u+w r; new r; save
    for n in $(seq 64); do
      file=$(LC_ALL=C ls src/core/runtime/*.cpp | sed -n "$((n % 16 + 1))p")
      echo "int drv_history_$n = $n;" >> "$file"
      [ $n != 41 ] || sed -i 's/return core::Runtime::runtime_singleton_->Acquire();/return HSA_STATUS_ERROR;/' src/core/runtime/hsa.cpp
      save
    done"#;

/// This prints the times that `docs/moving-pins.md` gives. It asserts counts, since a test is never timed.
#[test]
#[ignore = "builds ROCr several times"]
fn slow_a_search_of_64_commits_runs_fewer_commands_than_three_clean_builds() {
    let s = Space::real();
    sh(s.dir(), &format!("cp -r {:?} r", s.drv("realise rocr-src --no-link").ok().path()));
    // No earlier run on the shared store may have judged these commits.
    s.write("r/README.md", s.dir().display().to_string());
    let revs = git(&s, HISTORY);
    let revs: Vec<_> = revs.lines().collect();
    for (dir, rev) in [("old", revs[0]), ("new", revs[64])] {
        s.drv(format!("init --builtin {dir}")).ok();
        let file = format!("{dir}/derivations/rocm.toml");
        let debian = "debian = \"rocr-runtime\"\nsuite = \"trixie\"\nstrip = 1\ndebian_patches = true";
        s.write(&file, s.read(&file).replace(debian, &format!("git = {:?}\nrev = '{rev}'", s.path("r"))));
    }
    s.drv("test rocr-runtime").ok();
    sh(s.store(), "rm -rf commands");

    let start = Instant::now();
    let output = s.drv("bisect rocr-runtime --good old --bad new --json").ok();
    let search = start.elapsed();
    assert_eq!(output.json()["commit"], revs[41]);
    let counts = output.stderr.lines().filter(|line| line.starts_with("built rocr-runtime in "));
    let ran: Vec<usize> = counts
        .map(|line| line.split("replayed, ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap())
        .collect();
    assert!(ran.iter().sum::<usize>() < 3 * ran[0], "{ran:?}");

    let start = Instant::now();
    s.drv("realise rocr-runtime -f old/derivations --check").ok();
    eprintln!("the search took {search:.1?} and ran {ran:?} commands; a clean build took {:.1?}", start.elapsed());
}
