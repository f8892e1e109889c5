//! The bare repository that drv keeps for each URL, so that the next commit costs only what has changed.
//!
//! `refs/drv/COMMIT` says that a commit's whole tree is there, and tells a server what need not be sent.

use std::io::{self, BufRead, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use fs_err as fs;

use super::tree_row::TreeRow;
use crate::derivation::Git;
use crate::fetch::download_dir::DownloadDir;
use crate::fetch::place::Place;
use crate::fetch::{Error, Result, program};
use crate::http::redact;
use crate::limit;
use crate::store::{Store, remove_tree};
use crate::tree::TreePath;
use crate::watch::Watch;

/// These variables are set when drv runs from a hook or `git rebase --exec`. They describe another repository.
pub const FOREIGN_VARIABLES: [&str; 12] = [
    "GIT_CONFIG",
    "GIT_GRAFT_FILE",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_NAMESPACE",
    "GIT_DEFAULT_HASH",
    "GIT_DEFAULT_REF_FORMAT",
];

const SETTINGS: [&str; 8] = [
    "init.defaultObjectFormat=sha1",
    "init.defaultRefFormat=files",
    "core.hooksPath=/dev/null",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
    // Objects stay in packs, because git syncs packs to disk but not loose objects.
    "fetch.unpackLimit=1",
    "pack.compression=6",
];

pub struct Repository<'a> {
    dir: DownloadDir,
    pub git: &'a Git,
    pub watch: &'a Watch,
}

impl<'a> Repository<'a> {
    pub fn open(store: &Store, git: &'a Git, watch: &'a Watch) -> Result<Self> {
        let key = format!("{} {}", redact(&git.url), git.rev.len());
        Ok(Self { dir: DownloadDir::lock(store, "git", &key, watch)?, git, watch })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn place(&self) -> String {
        redact(&self.git.url)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut git = program::command("git");
        for name in FOREIGN_VARIABLES {
            git.env_remove(name);
        }
        git.env("GIT_DIR", self.dir.path()).env("GIT_NO_REPLACE_OBJECTS", "1");
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        git
    }

    pub fn run(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        program::run(&mut self.command(arguments), &self.place(), self.watch)
    }

    /// Runs git with `input` as its standard input, and lets `consume` read its output.
    pub fn filter<T: Send>(
        &self,
        arguments: &[&str],
        input: &[u8],
        consume: impl FnOnce(&mut dyn BufRead) -> Result<T> + Send,
    ) -> Result<T> {
        let mut file = tempfile::tempfile_in(self.dir.path())?;
        file.write_all(input)?;
        file.rewind()?;
        let mut git = self.command(arguments);
        program::stream(git.stdin(file), &self.place(), Duration::MAX, self.watch, |output| consume(output))
    }

    pub fn reference(&self) -> String {
        format!("refs/drv/{}", self.git.rev)
    }

    pub fn has_commit(&self) -> bool {
        self.path("HEAD").exists() && self.run(&["rev-parse", "--verify", "--quiet", &self.reference()]).is_ok()
    }

    /// Creates the repository if there is none, and removes the temporary and lock files of a git that was killed.
    pub fn prepare(&self) -> Result<()> {
        let packs = self.path("objects/pack").read_dir().into_iter().flatten().flatten();
        let unfinished = packs.filter(|pack| pack.file_name().as_encoded_bytes().starts_with(b"tmp_"));
        let locks = ["shallow", "config", "HEAD", "packed-refs", &self.reference()].map(|name| format!("{name}.lock"));
        for leftover in unfinished.map(|pack| pack.path()).chain(locks.map(|name| self.path(&name))) {
            remove_tree(&leftover)?;
        }
        let format = (self.git.rev.len() == 64).then_some("--object-format=sha256");
        let arguments: Vec<_> = ["init", "--quiet", "--bare", "--template="].into_iter().chain(format).collect();
        if self.run(&arguments).is_err() {
            // The repository is damaged, so start again with an empty directory.
            self.discard()?;
            self.run(&arguments)?;
        }
        Ok(())
    }

    pub fn discard(&self) -> Result<()> {
        self.dir.clear()
    }

    /// Creates the commit's reference. Fails unless the repository holds the commit's whole tree.
    pub fn mark_complete(&self) -> Result<()> {
        let rev = self.git.rev.as_str();
        self.run(&["rev-list", "--objects", "--no-walk", "--quiet", &format!("{rev}^{{commit}}"), "--"])?;
        self.run(&["update-ref", &self.reference(), rev]).map(drop)
    }

    /// Imports a mirror's pack. git hashes each object in it, so a pack that holds the commit holds the right bytes.
    pub fn import(&self, pack: &Path, place: &Place) -> Result<()> {
        self.prepare()?;
        let mut index = self.command(&["index-pack", "--stdin"]);
        program::run(index.stdin(fs::File::open(pack)?.into_file()), &place.to_string(), self.watch)?;
        let marked = self.run(&["rev-parse", "--verify", &format!("{}^{{commit}}", self.git.rev)]).and_then(|commit| {
            fs::OpenOptions::new().append(true).create(true).open(self.path("shallow"))?.write_all(&commit)?;
            self.mark_complete()
        });
        marked.map_err(|error| match error {
            Error::Miss { .. } => Error::miss(place, format!("it does not hold all of the commit {}", self.git.rev)),
            other => other,
        })
    }

    /// Writes the commit as a pack. Every object is recompressed without deltas, so the bytes do not depend on what else
    /// the repository holds.
    pub fn pack(&self, out: &mut (dyn Write + Send)) -> Result<()> {
        let objects = self.run(&["rev-list", "--objects", "--no-walk", "--no-object-names", &self.git.rev, "--"])?;
        let arguments = ["pack-objects", "--quiet", "--stdout", "--window=0", "--no-reuse-object"];
        self.filter(&arguments, &objects, |pack| Ok(io::copy(&mut self.watch.reader(pack), out)?)).map(drop)
    }

    /// Lists the commit's files, links and submodules, with `at` before each path.
    pub fn list(&self, at: &TreePath) -> Result<Vec<TreeRow>> {
        self.filter(&["ls-tree", "-r", "-z", "--long", "--full-tree", &self.git.rev], b"", |output| {
            let mut entries = Vec::new();
            let mut bytes = 0_u64;
            for row in output.split(0) {
                let entry = TreeRow::parse(&row?, at)?;
                bytes = bytes.saturating_add(entry.size);
                entries.push(entry);
                limit::ENTRIES.check(entries.len() as u64)?;
                limit::UNPACKED_SIZE.check(bytes)?;
            }
            Ok(entries)
        })
    }
}
