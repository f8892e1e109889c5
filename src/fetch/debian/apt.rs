//! Runs apt with private sources, keys and state, so that it needs no root and ignores the host's own choices.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;

use super::host;
use super::portable::PortableApt;
use super::release::Release;
use super::update::{IndexKind, KEY_HINT, Suite, Update};
use crate::fetch::download_dir::DownloadDir;
use crate::fetch::{Error, Fetcher, Result, program};
use crate::store::Scratch;
use crate::watch::Watch;

/// A choice must depend on the indexes alone, and not on the machine that makes it.
const FIXED: &str = r#"
APT::Architecture "amd64";
APT::Architectures { "amd64"; };
APT::Solver "internal";
APT::Install-Recommends "false";
APT::Get::Always-Include-Phased-Updates "true";
APT::Cmd::Pattern-Only "true";
Acquire::Languages "none";
Acquire::ForceHash "SHA256";
Acquire::PDiffs "false";
Acquire::GzipIndexes "false";
Debug::NoLocking "true";
"#;

pub struct PrivateApt<'a> {
    fetcher: &'a Fetcher<'a>,
    /// This directory replaces `/etc/apt`, and its `status` lists the installed packages. It may hold passwords, so only
    /// its owner may enter it.
    etc: Scratch,
    /// This directory holds the indexes, and outlives the run.
    state: Option<DownloadDir>,
    /// This is `None` if the host has apt.
    portable: Option<PortableApt>,
}

impl<'a> PrivateApt<'a> {
    pub fn new(fetcher: &'a Fetcher, watch: &Watch) -> Result<Self> {
        let mut apt = Self { fetcher, etc: fetcher.store.scratch()?, state: None, portable: None };
        fs::set_permissions(apt.etc.path(), PermissionsExt::from_mode(0o700))?;
        for dir in ["apt.conf.d", "sources.list.d", "preferences.d", "trusted.gpg.d"] {
            fs::create_dir(apt.path(dir))?;
        }
        let etc = apt.etc.path().to_str().filter(|etc| !etc.contains(['"', '\n'])).ok_or_else(|| {
            Error::refused("apt cannot work under the store's path", "use a `--store` whose path has no quotation mark")
        })?;
        let settings = if host::has_apt() {
            host::settings(watch)?
        } else {
            let portable = apt.portable.insert(PortableApt::install(fetcher, apt.etc.path(), watch)?);
            let keyrings = host::keyring_paths().map(PathBuf::from).chain([portable.keyring()]).collect();
            host::Settings { transport: PortableApt::settings(etc), keyrings }
        };
        for path in settings.keyrings.into_iter().chain(host::user_keyrings()) {
            apt.trust(&path.to_string_lossy(), &fs::read(&path).unwrap_or_default())?;
        }
        fs::write(apt.path("status"), "")?;
        let mut config = fs::File::create(apt.path("config"))?;
        write!(config, "{}{FIXED}", settings.transport)?;
        // apt reads these two before any option on the command line.
        writeln!(config, "Dir::Etc::Parts \"{etc}/apt.conf.d\";\nDir::Etc::Main \"{etc}/apt.conf\";")?;
        Ok(apt)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.etc.path().join(name)
    }

    /// Adds a keyring. Its extension is kept, because apt tells the format by it.
    pub fn trust(&self, name: &str, keyring: &[u8]) -> Result<()> {
        if let Some((_, format @ ("asc" | "gpg"))) = name.rsplit_once('.').filter(|_| !keyring.is_empty()) {
            fs::write(self.path(&format!("trusted.gpg.d/{}.{format}", blake3::hash(keyring))), keyring)?;
        }
        Ok(())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = match &self.portable {
            Some(portable) => portable.command(program),
            None => self.fetcher.apt_command(program),
        };
        command.env("APT_CONFIG", self.path("config"));
        let mut set = |option: &str, path: &Path| _ = command.arg("-o").arg(format!("{option}={}", path.display()));
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "sources.list.d"),
            ("Dir::Etc::Preferences", "preferences"),
            ("Dir::Etc::PreferencesParts", "preferences.d"),
            ("Dir::Etc::Trusted", "trusted.gpg"),
            ("Dir::Etc::TrustedParts", "trusted.gpg.d"),
            ("Dir::State::status", "status"),
            ("Dir::Cache::pkgcache", "pkgcache.bin"),
        ] {
            set(option, &self.path(name));
        }
        let state = self.state.as_ref().map_or(self.etc.path(), DownloadDir::path);
        for option in ["Dir::State", "Dir::Cache", "Dir::Log"] {
            set(option, state);
        }
        command.current_dir(self.etc.path());
        command
    }

    /// Returns the URL under which apt knows the suite.
    pub fn url_of(&self, suite: &Suite) -> String {
        if self.portable.is_some() { suite.placeholder_url() } else { suite.url.clone() }
    }

    fn sources_list(&self, suites: &[Suite], kind: IndexKind) -> String {
        let kind = if kind == IndexKind::Sources { "deb-src" } else { "deb" };
        // drv checks the signatures for the portable apt, before it writes the indexes.
        let options = if self.portable.is_some() { "[trusted=yes] " } else { "" };
        let line =
            |suite| format!("{kind} {options}{} {} {}\n", self.url_of(suite), suite.name, suite.components.join(" "));
        suites.iter().map(line).collect()
    }

    /// Returns the date of the newest index that [`Self::update`] has read.
    pub fn index_date(&self) -> Option<jiff::Timestamp> {
        let lists = fs::read_dir(self.state.as_ref()?.path().join("lists")).ok()?;
        let releases = lists.flatten().filter(|list| list.file_name().as_encoded_bytes().ends_with(b"Release"));
        releases.filter_map(|list| Release(fs::read_to_string(list.path()).ok()?).time("Date")).max()
    }

    /// Makes `suites` the only sources, downloads their indexes and checks their signatures. A `dated` index may have
    /// expired. `place` names the mirrors in messages.
    pub fn update(&mut self, suites: &[Suite], kind: IndexKind, dated: bool, place: &str, watch: &Watch) -> Result<()> {
        self.state = None;
        // The key includes the keyrings, because indexes that one set of keys accepted may not be trusted by another.
        let mut keys =
            fs::read_dir(self.path("trusted.gpg.d"))?.flatten().map(|key| key.file_name()).collect::<Vec<_>>();
        keys.sort();
        let list = self.sources_list(suites, kind);
        let key = format!("{list} {suites:?} {keys:?}");
        let state = self.state.insert(DownloadDir::lock(self.fetcher.store, "apt", &key, watch)?);
        let lists = state.path().join("lists");
        let is_new = !lists.exists();
        for dir in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(state.path().join(dir))?;
        }
        crate::store::remove_tree(&self.path("sources.list.d"))?;
        fs::create_dir(self.path("sources.list.d"))?;
        fs::write(self.path("sources.list"), list)?;
        if !is_new && self.fetcher.apt.updated.lock().contains(&key) {
            return Ok(());
        }
        watch.say(format!("reading the indexes of {place}"));
        match &self.portable {
            Some(apt) => {
                let keyrings = &self.path("trusted.gpg.d");
                let update = Update { fetcher: self.fetcher, apt, keyrings, lists: &lists, dated, watch };
                for suite in suites {
                    update.run(suite, kind)?;
                }
            }
            None => self.update_with_host_apt(dated, place, watch)?,
        }
        self.fetcher.apt.updated.lock().insert(key);
        Ok(())
    }

    fn update_with_host_apt(&self, dated: bool, place: &str, watch: &Watch) -> Result<()> {
        let mut update = self.command("apt-get");
        update.args(["update", "-qq", "-o", "APT::Update::Error-Mode=any", "--allow-releaseinfo-change"]);
        update.args(dated.then_some("-oAcquire::Check-Valid-Until=false"));
        program::run(&mut update, place, watch).map_err(|error| {
            let message = error.to_string();
            let lacks_key = ["NO_PUBKEY", "Missing key", "not signed"].iter().any(|words| message.contains(words));
            if lacks_key { error.with_hint(KEY_HINT) } else { error }
        })?;
        Ok(())
    }
}
