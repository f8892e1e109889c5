//! What the host's own apt knows: its mirror, how to reach it, and whose signatures to trust.

use std::path::PathBuf;
use std::process::Command;

use fs_err as fs;

use super::sources;
use crate::derivation::Pin;
use crate::fetch::receive::{Downloaded, Receiver};
use crate::fetch::{Error, Fetcher, Result, program};
use crate::http::redact;
use crate::limit;
use crate::watch::Watch;

const HELPER: &str = "/usr/lib/apt/apt-helper";
const KEYRINGS: [&str; 2] = ["debian-archive-keyring.gpg", "ubuntu-archive-keyring.gpg"];

/// Returns the paths at which the distributions' packages put their keyrings.
pub fn keyring_paths() -> impl Iterator<Item = String> {
    KEYRINGS.iter().map(|name| format!("/usr/share/keyrings/{name}"))
}

pub struct Settings {
    /// The proxies, certificates and passwords, in apt's syntax. Hooks, and options that accept an unsigned index, are
    /// left out.
    pub transport: String,
    pub keyrings: Vec<PathBuf>,
}

pub fn has_apt() -> bool {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    std::env::split_paths(&path).any(|dir| dir.join("apt-get").is_file())
}

/// Returns the keyrings in `~/.config/drv/keyrings`, which are trusted on any host.
pub fn user_keyrings() -> Vec<PathBuf> {
    xdg::BaseDirectories::with_prefix("drv").list_config_files("keyrings")
}

pub fn settings(watch: &Watch) -> Result<Settings> {
    let ask = |arguments: &[&str]| -> Result<String> {
        let output = program::run(program::command("apt-config").args(arguments), "apt's settings", watch)?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    };
    let paths = ask(&["shell", "A", "Dir::Etc::Trusted/f", "B", "Dir::Etc::TrustedParts/d"])?;
    let paths =
        shlex::split(&paths).unwrap_or_default().into_iter().filter_map(|word| word.get(2..).map(PathBuf::from));
    let keyrings = paths.flat_map(|path| match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => vec![path],
    });
    let keyrings = keyrings.chain(keyring_paths().map(PathBuf::from)).filter(|path| path.is_file()).collect();

    let starts = |line: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| line.to_lowercase().starts_with(prefix));
    let dump = ask(&["dump"])?;
    let kept = dump.lines().filter(|line| {
        starts(line, &["acquire::", "dir::etc::netrc", "dir::bin::methods"])
            && !starts(line, &["acquire::indextargets", "acquire::allow", "acquire::snapshots"])
    });
    Ok(Settings { transport: kept.flat_map(|line| [line, "\n"]).collect(), keyrings })
}

/// Whether apt could not reach the mirror at all.
pub fn got_no_answer(error: &Error) -> bool {
    let words = ["Could not connect to", "Unable to connect to", "Could not resolve", "Temporary failure resolving"];
    matches!(error, Error::Miss { why, .. } if words.iter().any(|words| why.contains(words)))
}

impl Fetcher<'_> {
    /// Returns the host's mirror of `archive`. There is none without apt, or with another distribution's sources.
    pub(super) fn host_mirror(&self, archive: &str, watch: &Watch) -> Option<&str> {
        let read = || sources::read(|| program::command("apt-get"), watch).unwrap_or_default();
        sources::mirror(self.apt.host.get_or_init(read), archive)
    }

    /// Prepares one of the host's apt programs, with the time-out and the certificates of drv's own client.
    pub(super) fn apt_command(&self, program: &str) -> Command {
        let mut command = program::command(program);
        // Root's downloads would go through the user `_apt`, who may not write in the store.
        command.args(["-o", "APT::Sandbox::User=root", "-o", "Acquire::Retries=2"]);
        let stall = self.retry_policy().stall.as_secs().max(1);
        command.args(["-o", &format!("Acquire::http::Timeout={stall}")]);
        if let Ok(authorities) = std::env::var("SSL_CERT_FILE") {
            command.args(["-o", &format!("Acquire::https::CaInfo={authorities}")]);
        }
        command
    }

    pub(in crate::fetch) fn download_with_apt(
        &self,
        url: &str,
        pin: Option<&Pin>,
        watch: &Watch,
    ) -> Result<Downloaded> {
        let scratch = self.store.scratch()?;
        let path = scratch.path().join("bytes");
        let mut helper = self.apt_command(HELPER);
        program::run(helper.args(["-qq", "download-file", url]).arg(&path), &redact(url), watch)?;
        let size = fs::metadata(&path)?.len();
        limit::DOWNLOAD_SIZE.check(size)?;
        // apt answers a `file:` URL with a link to the mirror's own file.
        if path.is_symlink() {
            return self.copy(&path, pin, watch);
        }
        watch.begin(size, size);
        Ok(Receiver::open(&path, pin, watch)?.finish().with_scratch(scratch))
    }
}
