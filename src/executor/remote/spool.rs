//! The files through which a job and its submitter communicate, in a shared directory that only their user can write to.
//!
//! | in `SPOOL/BUILD/TOKEN` | from | what |
//! | --- | --- | --- |
//! | `ticket` | the submitter | what to build |
//! | `output` | Slurm | what drv itself printed on the node |
//! | `log` | the node | the build's log |
//! | `commands` | the node | what became of the build's cached commands, whose entries lie in a directory of `SPOOL` |
//! | `report` | the node | the result's hash, or why there is none |
//!
//! The hash comes back this way and only its bytes through the cache, so the cache need not be trusted and a node needs
//! no key. Each submission has its own token, so a job that was presumed lost cannot disturb the next.

use std::fs::{DirBuilder, Metadata, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use fs_err as fs;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ticket::{Report, Ticket};
use crate::builder::command_cache;
use crate::executor::{Error, Result};
use crate::store::remove_tree;
use crate::tree::{Hash, encoding};
use crate::watch::Watch;
use crate::{file, limit};

/// A submission of this age is removed, because nobody will come back for it.
const MAX_AGE: Duration = Duration::from_hours(30 * 24);
const MAX_OUTPUT_SHOWN: u64 = 2 << 10;

/// Makes a directory that only this user can write to, or checks that the existing one is private.
pub fn make_private(dir: &Path) -> Result<()> {
    let with_path =
        |cause: io::Error| io::Error::new(cause.kind(), format!("cannot make `{}`: {cause}", dir.display()));
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(with_path)?;
    let is_ours = |metadata: &Metadata| metadata.uid() == nix::unistd::geteuid().as_raw();
    let link = fs::symlink_metadata(dir)?;
    let target = fs::metadata(dir)?;
    if is_ours(&link) && is_ours(&target) && target.mode() & 0o022 == 0 {
        return Ok(());
    }
    Err(Error::NotPrivate(dir.into()))
}

/// Removes what killed runs left long ago.
pub fn sweep(spool: &Path) -> io::Result<()> {
    for entry in fs::read_dir(spool)?.flatten() {
        let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
        if age > Some(MAX_AGE) && entry.file_name().to_str().and_then(Hash::parse_short).is_some() {
            _ = remove_tree(&entry.path());
        }
    }
    Ok(())
}

/// A folder is the directory of one submission.
pub struct Folder(pub PathBuf);

impl Folder {
    /// Finds the submission that an earlier run left in `build`.
    pub fn find(build: &Path) -> Option<Self> {
        fs::read_dir(build).ok()?.flatten().map(|entry| Self(entry.path())).find(|it| it.0.join("ticket").exists())
    }

    /// Creates a submission in `build`, in place of any earlier one.
    pub fn create(build: &Path, ticket: &Ticket) -> Result<Self> {
        _ = remove_tree(build);
        make_private(build)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix("drv-").rand_bytes(10).permissions(Permissions::from_mode(0o700));
        let folder = Self(builder.tempdir_in(build)?.keep());
        folder.write("ticket", ticket)?;
        Ok(folder)
    }

    /// The token ends the job's name. Unlike the job's id, it is known before `sbatch` answers and is never reused.
    pub fn token(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// Returns the ticket as it was written, for [`Ticket::parse`].
    pub fn ticket(&self) -> io::Result<Value> {
        self.read("ticket")?.ok_or_else(|| io::Error::other(format!("`{}` holds no ticket", self.0.display())))
    }

    pub fn report(&self) -> io::Result<Option<Report>> {
        self.read("report")
    }

    pub fn write_report(&self, report: &Report) -> io::Result<()> {
        self.write("report", report)
    }

    /// Returns the spool that this submission lies in.
    pub fn spool(&self) -> Option<&Path> {
        self.0.parent()?.parent()
    }

    pub fn write_command_report(&self, report: &command_cache::Report) -> io::Result<()> {
        file::replace(&self.0.join("commands"), &encoding::encode(report), file::Options::PRIVATE)
    }

    /// A build needs no report of its commands, so one that cannot be read is only absent.
    pub fn command_report(&self) -> Option<command_cache::Report> {
        let mut bytes = Vec::new();
        self.open("commands").ok()??.read_to_end(&mut bytes).ok()?;
        encoding::decode(&bytes).ok()
    }

    pub fn log_path(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn output_path(&self) -> PathBuf {
        self.0.join("output")
    }

    /// Returns the end of what the job printed.
    pub fn output(&self) -> String {
        let tail = || {
            let Some(mut file) = self.open("output")? else { return Ok(Vec::new()) };
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_OUTPUT_SHOWN)))?;
            let mut bytes = Vec::new();
            file.take(MAX_OUTPUT_SHOWN).read_to_end(&mut bytes).map(|_| bytes)
        };
        tail().unwrap_or_default().to_str_lossy().into()
    }

    /// Adds to `copy` what it lacks of the log, and shows the latest line.
    pub fn relay_log(&self, copy: &Path, watch: &Watch) -> io::Result<()> {
        let Some(mut log) = self.open("log")? else { return Ok(()) };
        let mut copy = fs::File::options().create(true).append(true).open(copy)?;
        log.seek(SeekFrom::Start(copy.metadata()?.len()))?;
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = watch.stoppable(&mut log).read(&mut buffer)? {
            copy.write_all(&buffer[..count])?;
            if let Some(line) = buffer[..count].trim_end().rsplit(|byte| b"\r\n".contains(byte)).next() {
                watch.say(line.to_str_lossy());
            }
        }
        Ok(())
    }

    /// Removes the submission. What cannot be removed now is left to [`sweep`].
    pub fn remove(&self) {
        _ = self.0.parent().map(remove_tree);
    }

    fn open(&self, name: &str) -> io::Result<Option<fs::File>> {
        // Opening the directory makes an NFS client look again for a file that it remembers as absent.
        match fs::File::open(&self.0).and_then(|_| fs::File::open(self.0.join(name))) {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => Ok(None),
            file => file.map(Some),
        }
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        let Some(file) = self.open(name)? else { return Ok(None) };
        let damaged = |cause| io::Error::other(format!("`{}` cannot be read: {cause}", self.0.join(name).display()));
        serde_json::from_slice(&limit::RECIPE_SIZE.read(file)?).map(Some).map_err(damaged)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        file::replace(&self.0.join(name), &serde_json::to_vec_pretty(value)?, file::Options::PRIVATE)
    }
}
