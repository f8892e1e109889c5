//! Running the sides of a job, and reporting them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use bytesize::ByteSize;
use fs_err as fs;
use nix::libc;

/// One way of doing a job: three shell scripts, of which the middle one is timed. What it prints is in `out` and `err`.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub before: &'a str,
    pub run: &'a str,
    pub check: &'a str,
}

pub fn side<'a>(run: &'a str, check: &'a str) -> Side<'a> {
    Side { before: "", run, check }
}

impl<'a> Side<'a> {
    pub fn after(self, before: &'a str) -> Self {
        Self { before, ..self }
    }
}

/// Scripts find `$data`, which lasts, `$job`, which lasts for one job, and `$round`. Unless they say otherwise, drv
/// and Nix have new stores in the working directory.
pub struct Bench {
    dir: PathBuf,
    pub rounds: usize,
    /// What is read before each turn, so that no side pays for what the kernel happened to evict.
    pub warm: &'static str,
    turns: usize,
}

/// Nix and the floors' tools are Debian's, fetched by drv. They run on their own C library, so any host will do.
const PEERS: &str = r#"
    cd "$data"
    cat > peers.toml <<'END'
toolchain.peers = { suite = "trixie", packages = ["nix-bin", "busybox-static", "bubblewrap", "ninja-build", "b3sum", "zstd"] }
END
    ln -s "$(drv realise -f peers.toml peers --store "$data/peers-store" --no-link)" "$data/peers"
    libs=$data/peers/usr/lib/$(uname -m)-linux-gnu
    wrap() {
        printf '#!/bin/sh\nexec %s --library-path %s --argv0 %s %s %s "$@"\n' \
            "$(echo "$libs"/ld-linux*)" "$libs" "$1" "$data/peers/usr/bin/$2" "${3:-}" > "$data/bin/$1"
        chmod +x "$data/bin/$1"
    }
    for name in nix nix-store nix-build; do wrap $name nix "--option build-hook ''"; done
    for name in bwrap ninja b3sum zstd; do wrap $name $name; done
    mkdir -p "$data/shell/bin"
    cp "$data/peers/usr/bin/busybox" "$data/shell/bin/sh"
    cat > "$data/nix.conf" <<END
experimental-features = nix-command
substituters =
build-users-group =
sandbox = true
sandbox-fallback = false
sandbox-paths = /bin/sh=$data/shell/bin/sh
max-jobs = $(nproc)
END
    nix --version >&2
    cp -rL "$(rustc --print sysroot)" "$data/binaries"
    rm -rf "$data/binaries/share"
    du -sh "$data/binaries" | cut -f1 | sed 's/$/ of binaries/' >&2
"#;

impl Bench {
    pub fn new(rounds: usize) -> Self {
        let base = std::env::var_os("DRV_TEST_DIR").unwrap_or("/var/tmp".into());
        let dir = tempfile::Builder::new().prefix("drv-bench-").tempdir_in(base).unwrap().keep();
        let bench = Self { dir, rounds, warm: "", turns: 0 };
        fs::create_dir_all(bench.dir.join("data/bin")).unwrap();
        fs::create_dir(bench.job()).unwrap();
        let drv = std::env::var_os("DRV_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_drv").into());
        fs::copy(drv, bench.dir.join("data/bin/drv")).unwrap();
        bench.prepare(PEERS);
        bench
    }

    pub fn job(&self) -> PathBuf {
        self.dir.join("job")
    }

    pub fn write(&self, path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
        let path = self.job().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn shell(&self, dir: &Path, script: &str) -> Command {
        let (mut command, data) = (Command::new("sh"), self.dir.join("data"));
        command.args(["-euc", script]).current_dir(dir).stdin(Stdio::null());
        command.env("PATH", format!("{}/bin:{}", data.display(), std::env::var("PATH").unwrap()));
        command.env("data", &data).env("job", self.job()).env("round", self.turns.to_string());
        command.env("DRV_STORE", dir.join("store")).env("DRV_CONFIG", "/dev/null").env("XDG_CACHE_HOME", dir);
        command.env("NIX_REMOTE", format!("local?root={}/nix", dir.display())).env("NIX_CONF_DIR", &data);
        command.env("NIX_USER_CONF_FILES", "").env_remove("LD_LIBRARY_PATH");
        command
    }

    fn run(&self, dir: &Path, script: &str) {
        let status = self.shell(dir, script).stdout(Stdio::null()).status().unwrap();
        assert!(status.success(), "in {}, this failed:\n{script}", dir.display());
    }

    /// Runs a script in `$job`, untimed.
    pub fn prepare(&self, script: &str) {
        self.run(&self.job(), script);
    }

    /// Nothing is removed between rounds, since a file system is slower for a while after many deletions.
    pub fn clear(&mut self) {
        self.warm = "";
        self.run(
            &self.dir,
            "chmod -R u+w job; find job -type f -print0 | xargs -0 -r -P 16 rm; rm -rf job; mkdir job; sync",
        );
    }

    /// Seconds, and the peak memory of the largest process.
    fn turn(&mut self, side: &Side) -> (f64, u64) {
        self.turns += 1;
        let dir = self.job().join(format!("turn-{}", self.turns));
        fs::create_dir(&dir).unwrap();
        self.run(&dir, &format!("{}\nsync", side.before));
        if !self.warm.is_empty() {
            self.run(&dir, &format!("find {} -type f -exec cat {{}} +", self.warm));
        }
        let [out, err] = ["out", "err"].map(|name| std::fs::File::create(dir.join(name)).unwrap());
        let start = Instant::now();
        let pid = self.shell(&dir, side.run).stdout(out).stderr(err).spawn().map(|child| child.id()).unwrap();
        // SAFETY: `rusage` is plain integers, both pointers are to live locals, and nothing else waits for the child.
        let (status, usage) = unsafe {
            let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
            libc::wait4(pid as i32, &mut status, 0, &mut usage);
            (status, usage)
        };
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(status, 0, "{}\n{}", side.run, fs::read_to_string(dir.join("err")).unwrap());
        self.run(&dir, side.check);
        (seconds, usage.ru_maxrss as u64 * 1024)
    }

    /// Returns the median time of one side alone.
    pub fn median(&mut self, side: &Side) -> f64 {
        Summary::of((0..self.rounds).map(|_| self.turn(side)).collect()).unwrap().median
    }

    /// Prints the job's row.
    pub fn compare(&mut self, title: &str, drv: Side, nix: Option<Side>, floor: Option<(&str, Side)>) {
        let sides = [Some(drv), nix, floor.map(|(_, side)| side)];
        let mut turns: [Vec<_>; 3] = Default::default();
        for round in 0..self.rounds {
            for nth in (0..3).map(|nth| (nth + round) % 3) {
                turns[nth].extend(sides[nth].map(|side| self.turn(&side)));
            }
        }
        let [drv, nix, bare] = turns.map(Summary::of);
        let time = |side: &Option<Summary>| side.as_ref().map(Summary::time).unwrap_or_default();
        let ratio = |a: &Option<Summary>, b: &Option<Summary>| {
            a.as_ref().zip(b.as_ref()).map(|(a, b)| format!("{:.2}×", a.median / b.median)).unwrap_or_default()
        };
        let peaks: Vec<_> = [&drv, &nix].into_iter().flatten().map(|side| ByteSize(side.peak).to_string()).collect();
        let floor = floor.map(|(name, _)| format!("{} `{name}`", time(&bare))).unwrap_or_default();
        let cells =
            [title.into(), time(&drv), time(&nix), ratio(&nix, &drv), floor, ratio(&drv, &bare), peaks.join(", ")];
        println!("| {} |", cells.join(" | "));
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        // After a failure the directory is evidence.
        if !std::thread::panicking() {
            self.run(&self.dir, r#"chmod -R u+w .; rm -rf "$PWD""#);
        }
    }
}

struct Summary {
    median: f64,
    /// Half the range, as a share of the median. One round has none.
    spread: Option<f64>,
    peak: u64,
}

impl Summary {
    fn of(mut turns: Vec<(f64, u64)>) -> Option<Self> {
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (count, range) = (turns.len(), turns.last()?.0 - turns[0].0);
        let median = (turns[(count - 1) / 2].0 + turns[count / 2].0) / 2.0;
        Some(Self {
            median,
            spread: (count > 1).then(|| range / 2.0 / median),
            peak: turns.iter().map(|turn| turn.1).max()?,
        })
    }

    fn time(&self) -> String {
        let spread = self.spread.map(|spread| format!(" ±{:.0}%", spread * 100.0)).unwrap_or_default();
        format!("{:.*} s{spread}", if self.median < 1.0 { 3 } else { 2 }, self.median)
    }
}
