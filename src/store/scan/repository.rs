//! Asking git what a checkout tracks and ignores.
//!
//! The checkout may be a stranger's, so only two commands are used. Neither reads a file's contents or writes the index,
//! so no filter or hook runs. The file system monitor and the fetching of missing objects are turned off.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use bstr::ByteSlice;
use fs_err as fs;
use parking_lot::Mutex;

use crate::store::disk;

/// A pipe holds at least this much, so a request of this size can be written before any answer is read.
const MAX_REQUEST_BYTES: usize = 4096;

pub struct Repository {
    pub work_tree: PathBuf,
    git_dir: PathBuf,
    /// The tracked paths are sorted. They are listed only once something is ignored.
    tracked: OnceLock<io::Result<Vec<Vec<u8>>>>,
    check_ignore: Mutex<Option<CheckIgnore>>,
}

/// A running `git check-ignore`, which answers for one path after another.
struct CheckIgnore {
    process: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Repository {
    /// Returns the repository whose top directory is `dir`. A `.git` that leads to no repository gives `None`.
    pub fn at(dir: &Path) -> Option<Self> {
        // In a submodule or a linked work tree, `.git` is a file that names the real directory.
        let git_dir = path_in_file(dir, ".git", "gitdir: ").unwrap_or_else(|| dir.join(".git"));
        git_dir.join("HEAD").symlink_metadata().ok()?;
        Some(Self { work_tree: dir.into(), git_dir, tracked: OnceLock::new(), check_ignore: Mutex::new(None) })
    }

    /// Returns the file of ignore rules that the repository has besides its `.gitignore` files.
    pub fn exclude_file(&self) -> PathBuf {
        path_in_file(&self.git_dir, "commondir", "").unwrap_or_else(|| self.git_dir.clone()).join("info/exclude")
    }

    /// Checks whether git tracks `path` or anything below it.
    pub fn tracks(&self, path: &Path) -> io::Result<bool> {
        let tracked = self.tracked.get_or_init(|| self.list_tracked());
        let tracked = tracked.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let file = self.relative(path);
        let dir = [file, b"/"].concat();
        let first_from = |start: &[u8]| tracked.get(tracked.partition_point(|path| &path[..] < start));
        Ok(first_from(file).is_some_and(|next| next == file)
            || first_from(&dir).is_some_and(|next| next.starts_with(&dir)))
    }

    /// Returns the positions of the `names` in `dir` that the ignore rules match, whether or not they are tracked.
    pub fn ignored(&self, dir: &Path, names: &[&OsStr]) -> io::Result<Vec<usize>> {
        // The leading `./` keeps git from reading a name that starts with `:` as a special pathspec.
        let request = |name: &&OsStr| [b"./", self.relative(&dir.join(name)), b"\0"].concat();
        let requests: Vec<_> = names.iter().map(request).collect();
        let mut slot = self.check_ignore.lock();
        let running = match &mut *slot {
            Some(running) => running,
            none => none.insert(self.start_check_ignore()?),
        };
        running.ask(&requests).map_err(|_| {
            // Git's own message was discarded, because nobody reads it while git runs. A broken repository fails
            // `ls-files` too, which gives the reason.
            let stopped = || io::Error::other(format!("`git check-ignore` failed in `{}`", dir.display()));
            self.list_tracked().err().unwrap_or_else(stopped)
        })
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a [u8] {
        path.strip_prefix(&self.work_tree).unwrap_or(path).as_os_str().as_bytes()
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = Command::new("git");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"GIT_")) {
            git.env_remove(name);
        }
        git.current_dir(&self.work_tree).env("GIT_DIR", &self.git_dir).env("GIT_WORK_TREE", &self.work_tree);
        git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "").env("GIT_FLUSH", "1");
        git.args(["-c", "core.fsmonitor=false", "-c", "safe.directory=*"]);
        // The user's own settings must not give one checkout different trees on two machines.
        git.args(["-c", "core.excludesFile=/dev/null", "-c", "core.ignoreCase=false"]);
        git.args(arguments);
        git
    }

    fn list_tracked(&self) -> io::Result<Vec<Vec<u8>>> {
        let output = self.git(&["ls-files", "-z"]).output();
        let output = output.map_err(disk::failed("run `git ls-files` in", &self.work_tree))?;
        if !output.status.success() {
            let message = output.stderr.trim().as_bstr();
            let dir = self.work_tree.display();
            return Err(io::Error::other(format!("`git ls-files` failed in `{dir}`: {message}")));
        }
        let mut paths: Vec<_> = output.stdout.split_str("\0").map(Vec::from).collect();
        paths.sort();
        Ok(paths)
    }

    fn start_check_ignore(&self) -> io::Result<CheckIgnore> {
        // With the index, git would search all of it once for each path.
        let mut git = self.git(&["check-ignore", "--no-index", "--stdin", "-z", "--verbose", "--non-matching"]);
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = git.spawn().map_err(disk::failed("run `git check-ignore` in", &self.work_tree))?;
        let requests = process.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let answers = BufReader::new(process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(CheckIgnore { process, requests, answers })
    }
}

impl CheckIgnore {
    /// Returns the positions of the ignored paths among `requests`.
    fn ask(&mut self, requests: &[Vec<u8>]) -> io::Result<Vec<usize>> {
        let longest = requests.iter().map(Vec::len).max().unwrap_or(1);
        let mut is_ignored = Vec::new();
        for batch in requests.chunks((MAX_REQUEST_BYTES / longest).max(1)) {
            self.requests.write_all(&batch.concat())?;
            for _ in batch {
                let _file = self.read_field()?;
                let _line = self.read_field()?;
                let pattern = self.read_field()?;
                let _path = self.read_field()?;
                is_ignored.push(!pattern.is_empty() && !pattern.starts_with(b"!"));
            }
        }
        Ok((0..requests.len()).filter(|&position| is_ignored[position]).collect())
    }

    fn read_field(&mut self) -> io::Result<Vec<u8>> {
        let mut field = Vec::new();
        self.answers.read_until(0, &mut field)?;
        if field.pop() == Some(0) { Ok(field) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

impl Drop for CheckIgnore {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Reads a file in `dir` that holds a path after `prefix`. The path may be relative to `dir`.
fn path_in_file(dir: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let file = Some(dir.join(name)).filter(|file| file.is_file())?;
    let text = fs::read(file).ok()?;
    Some(dir.join(OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii_end())))
}
