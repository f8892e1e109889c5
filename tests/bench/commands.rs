//! `cargo bench --bench commands [-- [OPTION…] [BUILD…]]`: what one edited line costs with the command cache, beside a
//! clean build, ccache, and ninja in a kept build directory.
//!
//! Every side builds a checkout of the real sources in the build's own sandbox. `docs/command-cache.md` has the method
//! and the results. No ratio decides the exit code.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use fs_err as fs;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// Each row is a built-in build, its source, and the file that is edited.
const PROJECTS: [(&str, &str, &str); 4] = [
    ("rocr-runtime", "rocr-src", "src/core/runtime/signal.cpp"),
    ("rocm-thunk", "thunk-src", "src/events.c"),
    ("hip-runtime", "hip-runtime-src", "hipamd/src/hip_error.cpp"),
    ("rocrand", "rocrand-src", "library/src/rocrand.cpp"),
];

/// The edit adds a symbol, so that the object and the library really change.
const EDIT: &str = r#"echo "int drv_benchmark_$turn = 1;" >> "checkout/$file""#;
const REALISE: &str = r#"drv realise "$name" --override "$source=checkout" --no-link --json"#;
const SHELL: &str = r#"drv shell --build "$name" --override "$source=checkout""#;

const CHECK_OUT: &str = r#"
    cp -r "$(drv realise "$source" --no-link)" checkout
    chmod -R u+w checkout
    test -f "checkout/$file"
    drv shell --build "$name" --override "$source=checkout" -- true"#;

/// ccache is Debian 12's, like the toolchains. It lies with its cache in the one directory that outlasts a sandbox.
const GET_CCACHE: &str = r#"
    echo 'toolchain.ccache.packages = ["ccache"]' > ccache.toml
    root=$(drv realise -f ccache.toml ccache --no-link)
    mkdir -p ccache/.ccache
    cp -L "$root/usr/bin/ccache" "$root"/usr/lib/*/libhiredis.so* ccache/.ccache
    cat > ccache/.ccache/build <<'END'
export CCACHE_DIR=/build/.ccache/cache LD_LIBRARY_PATH=/build/.ccache MAKEFLAGS=-j$jobs
for language in C CXX HIP; do export CMAKE_${language}_COMPILER_LAUNCHER=/build/.ccache/ccache; done
/build/.ccache/ccache --zero-stats
sh -eu /drv/script
/build/.ccache/ccache --print-stats > /build/.ccache/statistics
END"#;

/// The recipe's own script configures the directory, with ninja in the place of make.
const SET_UP_NINJA: &str = r#"
    mkdir -p ninja/.bin
    printf '#!/bin/sh\nexec ninja\n' > ninja/.bin/make
    chmod +x ninja/.bin/make
    printf 'CMAKE_GENERATOR=Ninja PATH=/build/.bin:$PATH sh -eu /drv/script || test -f build.ninja\nninja\n' > ninja/.bin/build"#;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Side {
    Clean,
    Empty,
    Edit,
    Ccache,
    Ninja,
    Killed,
    Colleague,
}

#[derive(Parser)]
struct Args {
    #[arg(value_parser = PROJECTS.map(|(name, ..)| name), default_values = ["rocr-runtime", "rocm-thunk"])]
    builds: Vec<String>,

    /// Measure each side so many times, and take the median
    #[arg(long, default_value = "3")]
    rounds: std::num::NonZeroUsize,

    /// Leave out these sides
    #[arg(long, value_delimiter = ',')]
    skip: Vec<Side>,

    /// Use this store, which has the toolchains and dependencies. `empty` and `killed` remove its cached commands [default: a new one]
    #[arg(long)]
    store: Option<PathBuf>,

    /// Cargo passes this flag.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy)]
struct Timing {
    wall: f64,
    cpu: f64,
}

struct Bench<'a> {
    dir: PathBuf,
    store: &'a Path,
    project: (&'a str, &'a str, &'a str),
    turn: u64,
    timings: Vec<(Side, Timing)>,
}

fn children_cpu_seconds() -> f64 {
    // drv leaves its idle helpers to end by themselves. This process adopts them, and with them the builds' CPU time.
    while nix::sys::wait::wait().is_ok() {}
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

impl Bench<'_> {
    fn shell(&self, script: &str) -> Command {
        let (name, source, file) = self.project;
        let drv = std::env::var_os("DRV_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_drv").into());
        let mut command = Command::new("sh");
        command.args(["-euc", &format!("drv() {{ \"$program\" \"$@\"; }}\n{script}")]).current_dir(&self.dir);
        command.envs([("name", name), ("source", source), ("file", file)]).env("turn", self.turn.to_string());
        command.env("program", drv).env("DRV_STORE", self.store).env("XDG_STATE_HOME", &self.dir);
        command.stdin(Stdio::null());
        command
    }

    /// Runs a script, and returns what it printed.
    fn run(&self, script: &str) -> String {
        let output = self.shell(script).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(output.status.success(), "in {}, this failed:\n{script}\n{stdout}{stderr}", self.dir.display());
        stdout
    }

    fn edit(&mut self) {
        self.turn += 1;
        self.run(EDIT);
    }

    fn time(&mut self, side: Side, script: &str) -> String {
        let cpu_before = children_cpu_seconds();
        let start = Instant::now();
        let printed = self.run(script);
        let timing = Timing { wall: start.elapsed().as_secs_f64(), cpu: children_cpu_seconds() - cpu_before };
        eprintln!("{}, {}: {:.2} s, with {:.2} s of CPU", self.project.0, title(side), timing.wall, timing.cpu);
        self.timings.push((side, timing));
        printed
    }

    /// Times `drv realise`, and returns how many commands it replayed and how many it ran.
    fn time_realise(&mut self, side: Side, flags: &str) -> [u64; 2] {
        let result: serde_json::Value = serde_json::from_str(&self.time(side, &format!("{REALISE} {flags}"))).unwrap();
        let counts = &result["commands"][self.project.0];
        eprintln!("  {counts}");
        ["replayed", "ran"].map(|key| counts[key].as_u64().expect("the build must run"))
    }

    fn forget_commands(&self) {
        self.run(r#"rm -rf "$DRV_STORE/commands""#);
    }

    fn entry_count(&self) -> u64 {
        fs::read_dir(self.store.join("commands")).map_or(0, |keys| keys.count() as u64)
    }

    /// Kills a build once four fifths of its commands have ended, and times the rest.
    fn kill_and_resume(&mut self, commands: u64) {
        self.forget_commands();
        let script = format!("exec \"$program\" {} > /dev/null 2>&1", REALISE.trim_start_matches("drv "));
        let mut drv = self.shell(&script).spawn().unwrap();
        while self.entry_count() < commands * 4 / 5 {
            assert!(drv.try_wait().unwrap().is_none(), "the build ended before it could be killed");
            std::thread::sleep(Duration::from_millis(20));
        }
        drv.kill().and_then(|()| drv.wait()).unwrap();
        self.time_realise(Side::Killed, "");
    }

    /// Times an edit in a new store, which has the toolchain and the dependencies but no command.
    fn edit_as_colleague(&mut self) {
        let key = self.run("rm -rf key cache; drv key generate benchmark --out key");
        self.run(r#"drv push "$name" --override "$source=checkout" --to ./cache --key key --build-inputs --commands"#);
        let flags = format!("--store colleague-{} --cache ./cache --trust {}", self.turn, key.trim());
        self.run(&format!("{SHELL} {flags} -- true"));
        self.edit();
        let [replayed, _] = self.time_realise(Side::Colleague, &flags);
        assert!(replayed > 0);
        self.run("chmod -R u+w colleague-*; rm -rf colleague-*");
    }

    /// Times an edit with a full ccache and an empty build directory.
    fn edit_with_ccache(&mut self) {
        let build = format!("rm -rf ccache/*; {SHELL} --dir ccache -- sh -eu .ccache/build");
        if !self.dir.join("ccache").exists() {
            self.run(&format!("{GET_CCACHE}\n{build}"));
        }
        self.edit();
        self.time(Side::Ccache, &build);
        self.run(r"grep -q '^direct_cache_hit\s[1-9]' ccache/.ccache/statistics");
    }

    fn edit_with_ninja(&mut self) {
        let build = format!("{SHELL} --dir ninja -- ninja");
        if !self.dir.join("ninja").exists() {
            self.run(&format!("{SET_UP_NINJA}\n{SHELL} --dir ninja -- sh -eu .bin/build"));
        }
        self.edit();
        assert!(self.time(Side::Ninja, &build).contains("Linking"));
    }

    fn measure(&mut self, rounds: usize, wanted: impl Fn(Side) -> bool) {
        self.run(CHECK_OUT);
        for _ in 0..rounds {
            self.edit();
            if wanted(Side::Empty) {
                self.forget_commands();
                self.time_realise(Side::Empty, "");
            } else {
                self.run(REALISE);
            }
            self.edit();
            let [replayed, ran] = self.time_realise(Side::Edit, "");
            assert!(replayed > 0);
            if wanted(Side::Clean) {
                // The second build of `--check` is a clean build, and must give the path that the cache gave.
                self.time(Side::Clean, &format!("{REALISE} --check"));
            }
            if wanted(Side::Ccache) {
                self.edit_with_ccache();
            }
            if wanted(Side::Killed) {
                self.edit();
                self.kill_and_resume(replayed + ran);
            }
            if wanted(Side::Ninja) {
                self.edit_with_ninja();
            }
            if wanted(Side::Colleague) {
                self.edit_as_colleague();
            }
        }
    }

    fn median(&self, side: Side) -> Option<Timing> {
        let of = |part: fn(&Timing) -> f64| {
            let mut values: Vec<_> =
                self.timings.iter().filter(|(it, _)| *it == side).map(|(_, it)| part(it)).collect();
            values.sort_by(f64::total_cmp);
            values.get(values.len() / 2).copied()
        };
        Some(Timing { wall: of(|timing| timing.wall)?, cpu: of(|timing| timing.cpu)? })
    }

    fn print(&self) {
        for &side in Side::value_variants() {
            let Some(Timing { wall, cpu }) = self.median(side) else { continue };
            let ratios =
                self.median(Side::Clean).map(|clean| format!("{:.3} | {:.3}", wall / clean.wall, cpu / clean.cpu));
            let ratios = ratios.unwrap_or(" | ".into());
            println!("| `{}` | {} | {wall:.2} s | {cpu:.2} s | {ratios} |", self.project.0, title(side));
        }
    }
}

fn title(side: Side) -> &'static str {
    match side {
        Side::Clean => "a clean build",
        Side::Empty => "an empty command cache",
        Side::Edit => "one edited line",
        Side::Ccache => "the same with ccache",
        Side::Ninja => "the same with ninja in a kept directory",
        Side::Killed => "the rest of a build killed at 80%",
        Side::Colleague => "one edited line in a colleague's store",
    }
}

fn main() {
    let args = Args::parse();
    nix::sys::prctl::set_child_subreaper(true).unwrap();
    let base = std::env::var_os("DRV_TEST_DIR").unwrap_or("/var/tmp".into());
    let dir = tempfile::Builder::new().prefix("drv-bench-").tempdir_in(base).unwrap().keep();
    let store = args.store.map_or_else(|| dir.join("store"), |store| std::path::absolute(store).unwrap());
    println!("| build | side | wall time | CPU time | wall ÷ clean | CPU ÷ clean |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for project in PROJECTS.into_iter().filter(|(name, ..)| args.builds.iter().any(|wanted| wanted == name)) {
        // A store that is used again must not have seen these edits.
        let turn = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let mut bench = Bench { dir: dir.join(project.0), store: &store, project, turn, timings: Vec::new() };
        fs::create_dir(&bench.dir).unwrap();
        bench.measure(args.rounds.get(), |side| !args.skip.contains(&side));
        bench.print();
    }
    // After a failure the directory stays, as evidence.
    assert!(
        Command::new("sh").args(["-euc", r#"chmod -R u+w "$0"; rm -rf "$0""#]).arg(&dir).status().unwrap().success()
    );
}
