//! Seeded fuzzing for unit tests: random choices, mutation of bytes, and trees on disk for the real tools to work on.
//!
//! Round N always makes the same choices. `DRV_FUZZ_SECONDS` keeps a test going for that long, and `DRV_FUZZ_SEED`
//! names its first round.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::tree::{Dir, Memory, Name, Node, Sink, Source, Target, TreePath};

/// A round that takes this long has hung, however loaded the machine is.
const ROUND_TIMEOUT: Duration = Duration::from_secs(120);

/// Runs `count` rounds, and fails with the seed of one that panics or hangs.
pub fn rounds(count: u64, mut round: impl FnMut(&mut Rng) + Send + 'static) {
    let setting = |name| env::var(name).map_or(0, |text| text.parse().expect(name));
    let first = setting("DRV_FUZZ_SEED");
    let end = Instant::now() + Duration::from_secs(setting("DRV_FUZZ_SECONDS"));
    let (announce, seeds) = mpsc::channel();
    let worker = thread::spawn(move || {
        for seed in (first..).take_while(|seed| seed - first < count || Instant::now() < end) {
            announce.send(seed).unwrap();
            round(&mut Rng(blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof()));
        }
    });
    let mut seed = first;
    loop {
        match seeds.recv_timeout(ROUND_TIMEOUT) {
            Ok(next) => seed = next,
            Err(RecvTimeoutError::Timeout) => panic!("DRV_FUZZ_SEED={seed} hangs"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    assert!(worker.join().is_ok(), "DRV_FUZZ_SEED={seed} fails");
    println!("{} rounds", seed - first + 1);
}

pub struct Rng(blake3::OutputReader);

impl Rng {
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.0.fill(&mut bytes);
        bytes
    }

    pub fn below(&mut self, bound: usize) -> usize {
        usize::from_le_bytes(self.bytes(size_of::<usize>()).try_into().unwrap()) % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Returns `original` with a few bytes changed, runs cut out or repeated, or numbers made extreme.
    pub fn mutate(&mut self, original: &[u8]) -> Vec<u8> {
        const EXTREMES: [&[u8]; 8] =
            [b"0", b"\n", b"\0\0\0\0", b"77777777777", b"18446744073709551615", b"-1", &[0xff; 8], b"\xff\xff\xff\x7f"];
        let mut bytes = original.to_vec();
        for _ in 0..=self.below(4) {
            let at = self.below(bytes.len() + 1);
            let until = |length: usize| at..bytes.len().min(at + length);
            let (range, with) = match self.below(12) {
                0 => (at..bytes.len(), Vec::new()),
                1 => (until(self.below(64)), Vec::new()),
                2 => (at..at, bytes[until(self.below(600))].to_vec()),
                3 => (until(1), self.pick(&EXTREMES).to_vec()),
                4..8 => {
                    let extreme = self.pick(&EXTREMES);
                    (until(extreme.len()), extreme.to_vec())
                }
                _ => (until(1), self.bytes(1)),
            };
            bytes.splice(range, with);
        }
        bytes
    }
}

/// Makes a tree from pairs of a path and a text. The text `-> TARGET` is a symlink, and `/` is a directory. Any other
/// text is a file's contents, and the file is executable if they start with `#!`.
pub fn tree(rows: &[(&str, &str)], memory: &Memory) -> Dir {
    let mut root = Dir::default();
    for (path, text) in rows {
        let path = TreePath::parse(path).unwrap();
        let node = match text.strip_prefix("-> ") {
            Some(target) => Node::Symlink(Target::new(target).unwrap()),
            None if *text == "/" => Dir::default().into(),
            None => memory.write(&path, text.starts_with("#!"), &mut text.as_bytes()).unwrap().into(),
        };
        root.insert(&path, node).unwrap();
    }
    root
}

pub fn to_disk(tree: &Dir, memory: &Memory, at: &Path) {
    Node::from(tree.clone()).walk(|path, node| {
        let path = at.join(path.as_path());
        match node {
            Node::Dir(_) => fs::create_dir_all(path).unwrap(),
            Node::Symlink(target) => symlink(target.as_path(), path).unwrap(),
            Node::File(file) => {
                fs::write(&path, memory.read(file).unwrap()).unwrap();
                fs::set_permissions(path, PermissionsExt::from_mode(if file.executable { 0o755 } else { 0o644 }))
                    .unwrap();
            }
        }
    });
}

pub fn from_disk(at: &Path, memory: &Memory) -> Dir {
    let entries = fs::read_dir(at).unwrap().map(Result::unwrap).map(|entry| {
        let path = entry.path();
        let metadata = entry.metadata().unwrap();
        let node = if metadata.is_dir() {
            from_disk(&path, memory).into()
        } else if metadata.is_symlink() {
            Node::Symlink(Target::new(fs::read_link(path).unwrap().as_os_str().as_bytes()).unwrap())
        } else {
            let executable = metadata.permissions().mode() & 0o100 != 0;
            memory.write(&TreePath::default(), executable, &mut fs::File::open(path).unwrap()).unwrap().into()
        };
        (Name::new(entry.file_name().as_bytes()).unwrap(), node)
    });
    entries.collect()
}

/// Runs a tool in `dir`, without the user's settings. Git does not look for a repository above `dir`.
pub fn attempt(dir: &Path, program: &str, arguments: &[impl AsRef<OsStr>]) -> Output {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(dir).env_clear().envs(env::vars_os().filter(|(name, _)| name == "PATH"));
    command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap());
    command.output().expect(program)
}

/// Runs a tool that must succeed, and returns its standard output.
pub fn run(dir: &Path, program: &str, arguments: &[impl AsRef<OsStr>]) -> Vec<u8> {
    let output = attempt(dir, program, arguments);
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
