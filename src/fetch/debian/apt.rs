//! An apt of drv's own: the host's programs and transports, with private sources, keys and state, and no need of root.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use fs_err as fs;

use super::host;
use crate::fetch::download_dir::DownloadDir;
use crate::fetch::{Error, Fetcher, Result, program};
use crate::store::Scratch;
use crate::watch::Watch;

/// A choice must depend on the indexes alone, and not on the machine that makes it.
const FIXED: &str = r#"
APT::Architecture "amd64";
APT::Architectures { "amd64"; };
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
    /// Stands for `/etc/apt`, with the installed packages in `status`. Only its owner may enter: it may hold passwords.
    etc: Scratch,
    /// The indexes, which outlive the run.
    state: Option<DownloadDir>,
}

impl<'a> PrivateApt<'a> {
    pub fn new(fetcher: &'a Fetcher, watch: &Watch) -> Result<Self> {
        let settings = host::settings(watch).map_err(|error| {
            error
                .with_hint("only choosing packages needs apt: run `drv lock` on Debian or Ubuntu, and share `drv.lock`")
        })?;
        let apt = Self { fetcher, etc: fetcher.store.scratch()?, state: None };
        fs::set_permissions(apt.etc.path(), PermissionsExt::from_mode(0o700))?;
        for dir in ["apt.conf.d", "sources.list.d", "preferences.d", "trusted.gpg.d"] {
            fs::create_dir(apt.path(dir))?;
        }
        for path in &settings.keyrings {
            apt.trust(&path.to_string_lossy(), &fs::read(path).unwrap_or_default())?;
        }
        fs::write(apt.path("status"), "")?;
        let mut config = fs::File::create(apt.path("config"))?;
        write!(config, "{}{FIXED}", settings.transport)?;
        // These two are read before any option on the command line.
        let etc = apt.etc.path().to_str().filter(|etc| !etc.contains(['"', '\n'])).ok_or_else(|| {
            Error::refused("apt cannot work under the store's path", "use a `--store` whose path has no quotation mark")
        })?;
        writeln!(config, "Dir::Etc::Parts \"{etc}/apt.conf.d\";\nDir::Etc::Main \"{etc}/apt.conf\";")?;
        Ok(apt)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.etc.path().join(name)
    }

    /// apt tells a keyring's format by its name.
    pub fn trust(&self, name: &str, keyring: &[u8]) -> Result<()> {
        if let Some((_, format @ ("asc" | "gpg"))) = name.rsplit_once('.').filter(|_| !keyring.is_empty()) {
            fs::write(self.path(&format!("trusted.gpg.d/{}.{format}", blake3::hash(keyring))), keyring)?;
        }
        Ok(())
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = self.fetcher.apt_command(program);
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

    /// Takes `list` as the only sources, and checks the signatures of their indexes. A `dated` index may have expired.
    pub fn update(&mut self, list: &str, dated: bool, place: &str, watch: &Watch) -> Result<()> {
        self.state = None;
        // Indexes that one set of keys accepted say nothing to another.
        let mut keys =
            fs::read_dir(self.path("trusted.gpg.d"))?.flatten().map(|key| key.file_name()).collect::<Vec<_>>();
        keys.sort();
        let key = format!("{list} {keys:?}");
        let state = self.state.insert(DownloadDir::lock(self.fetcher.store, "apt", &key, watch)?);
        let is_new = !state.path().join("lists").exists();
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
        let mut update = self.command("apt-get");
        update.args(["update", "-qq", "-o", "APT::Update::Error-Mode=any", "--allow-releaseinfo-change"]);
        update.args(dated.then_some("-oAcquire::Check-Valid-Until=false"));
        program::run(&mut update, place, watch).map_err(|error| {
            let said = error.to_string();
            match ["NO_PUBKEY", "Missing key", "not signed"].iter().any(|words| said.contains(words)) {
                true => error.with_hint("install a current `debian-archive-keyring`, or give apt the mirror's own key"),
                false => error.with_hint("check the suite's name, or name another mirror under `[archives]`"),
            }
        })?;
        self.fetcher.apt.updated.lock().insert(key);
        Ok(())
    }
}
