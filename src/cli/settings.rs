//! Settings: flags, then `DRV_*`, then the user's `config.toml`. See `docs/commands.md`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::ErrorKind;
use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::{Error, Result};
use crate::builder::command_cache::CommandCache;
use crate::cache::Trust;
use crate::executor::slurm;
use crate::http::redact;
use crate::limit::{self, deserialize_duration, parse_duration, parse_size};
use crate::{fetch, sandbox};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The settings were read from this file, which need not exist.
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    pub state_dir: PathBuf,
    pub store: PathBuf,
    jobs: Option<NonZeroU16>,
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,
    #[serde(deserialize_with = "size")]
    pub max_size: Option<u64>,
    command_cache: Option<bool>,
    #[serde(deserialize_with = "size")]
    command_cache_size: Option<u64>,
    pub offline: bool,
    pub mirrors: Vec<String>,
    pub caches: Vec<String>,
    pub trust: Vec<String>,
    require_signatures: Option<NonZeroUsize>,
    pub key: Option<PathBuf>,
    #[serde(deserialize_with = "duration")]
    pub stall_timeout: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub retry_timeout: Option<Duration>,
    pub archives: BTreeMap<String, Vec<String>>,
    pub snapshots: BTreeMap<String, String>,
    pub slurm: slurm::Settings,
    limits: BTreeMap<String, Amount>,
}

#[derive(Deserialize)]
struct Amount(#[serde(deserialize_with = "size")] Option<u64>);

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        number => number.to_string(),
    };
    parse_size(&text).map(Some).map_err(de::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    deserialize_duration(deserializer).map(Some)
}

/// An empty variable counts as unset.
fn variable<T, E: Display>(name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let parsed = parse(value.to_string_lossy().trim());
    parsed.map(Some).map_err(|cause| Error::usage(format!("`{name}` cannot be used: {cause}")))
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(Into::into)
}

fn words(text: &str) -> Result<Vec<String>, &'static str> {
    shlex::split(text).ok_or("a quote is not closed")
}

fn pairs(text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let pair = |word: &String| word.split_once('=').map(|(archive, url)| (archive.into(), url.into()));
    words(text)?.iter().map(pair).collect::<Option<_>>().ok_or("write it as `debian=URL ubuntu=URL`")
}

fn flag(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write `1` or `0`"),
    }
}

impl Settings {
    pub fn load(store: Option<PathBuf>) -> Result<Self> {
        let xdg = xdg::BaseDirectories::with_prefix("drv");
        let file = path_variable("DRV_CONFIG").or_else(|| xdg.get_config_file("config.toml")).unwrap_or_default();
        let mut settings = Self::read(&file)?;
        settings.anchor_paths(file.parent().unwrap_or(&file));
        settings.take_variables()?;

        let own = Some(settings.store).filter(|store| !store.as_os_str().is_empty());
        let store = store.or_else(|| path_variable("DRV_STORE")).or(own).or_else(|| xdg.get_data_file("store"));
        settings.store = store.ok_or_else(|| Error::usage("there is no home directory").hint("pass `--store DIR`"))?;
        settings.state_dir = xdg.get_state_home().unwrap_or_else(|| settings.store.clone());
        if settings.slurm.spool.as_os_str().is_empty() {
            settings.slurm.spool = settings.state_dir.join("slurm");
        }
        settings.file = file;
        settings.apply_limits()?;
        Ok(settings)
    }

    pub fn jobs(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.jobs.map_or_else(cores, |jobs| jobs.get().into())
    }

    pub fn memory(&self) -> u64 {
        self.memory.unwrap_or_else(sandbox::memory_available)
    }

    pub fn command_cache(&self) -> bool {
        self.command_cache.unwrap_or(true)
    }

    pub fn command_cache_size(&self) -> u64 {
        self.command_cache_size.unwrap_or(CommandCache::DEFAULT_MAX_SIZE)
    }

    /// Returns the policy of trust, with the keys and the number that flags give.
    pub fn trust_with(&self, keys: &[String], required: Option<NonZeroUsize>) -> Result<Trust> {
        let keys = keys.iter().chain(&self.trust).map(|key| key.parse()).collect::<Result<Vec<_>, _>>()?;
        Ok(Trust::new(keys, required.or(self.require_signatures)))
    }

    pub fn fetch_options(&self) -> fetch::Options {
        fetch::Options {
            offline: self.offline,
            mirrors: self.mirrors.clone(),
            archives: self.archives.clone(),
            snapshots: self.snapshots.clone(),
            stall: self.stall_timeout,
            retry_timeout: self.retry_timeout,
        }
    }

    fn read(file: &Path) -> Result<Self> {
        let unusable = |cause: &dyn Display| {
            // The error quotes the line, in which a URL may hold a password.
            let cause: String = cause.to_string().split_inclusive(['"', '\'', ' ', '\n']).map(redact).collect();
            Error::new(format!("the settings in `{}` cannot be used: {}", file.display(), cause.trim_end()))
                .hint("mend that file, and save it as UTF-8; every key is optional")
        };
        match std::fs::File::open(file).and_then(|file| limit::RECIPE_SIZE.read(file)) {
            Ok(bytes) => toml::from_slice(&bytes).map_err(|cause| unusable(&cause)),
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Self::default()),
            Err(cause) => Err(unusable(&cause)),
        }
    }

    /// A path in the file is relative to the file, or starts with `~/`.
    fn anchor_paths(&mut self, dir: &Path) {
        let anchor = |path: &Path| match (path.strip_prefix("~"), std::env::home_dir()) {
            (Ok(below), Some(home)) => home.join(below),
            _ => dir.join(path),
        };
        let slurm::Settings { spool, program, cache, .. } = &mut self.slurm;
        for path in [&mut self.store, spool, program]
            .into_iter()
            .chain(&mut self.key)
            .filter(|path| !path.as_os_str().is_empty())
        {
            *path = anchor(path);
        }
        for place in self.mirrors.iter_mut().chain(&mut self.caches).chain(cache).filter(|place| !place.contains("://"))
        {
            *place = anchor(place.trim().as_ref()).display().to_string();
        }
    }

    fn take_variables(&mut self) -> Result<()> {
        self.jobs = variable("DRV_JOBS", str::parse)?.or(self.jobs);
        self.memory = variable("DRV_MEMORY", parse_size)?.or(self.memory);
        self.max_size = variable("DRV_MAX_SIZE", parse_size)?.or(self.max_size);
        self.command_cache = variable("DRV_COMMAND_CACHE", flag)?.or(self.command_cache);
        self.command_cache_size = variable("DRV_COMMAND_CACHE_SIZE", parse_size)?.or(self.command_cache_size);
        self.require_signatures = variable("DRV_REQUIRE_SIGNATURES", str::parse)?.or(self.require_signatures);
        self.offline = variable("DRV_OFFLINE", flag)?.unwrap_or(self.offline);
        self.stall_timeout = variable("DRV_STALL_TIMEOUT", parse_duration)?.or(self.stall_timeout);
        self.retry_timeout = variable("DRV_RETRY_TIMEOUT", parse_duration)?.or(self.retry_timeout);
        self.key = path_variable("DRV_KEY").or(self.key.take());
        for (name, list) in
            [("DRV_MIRRORS", &mut self.mirrors), ("DRV_CACHES", &mut self.caches), ("DRV_TRUST", &mut self.trust)]
        {
            if let Some(words) = variable(name, words)? {
                *list = words;
            }
        }
        let slurm::Settings { cache, partition, account, time_limit, args, .. } = &mut self.slurm;
        for (key, text) in
            [("CACHE", cache), ("PARTITION", partition), ("ACCOUNT", account), ("TIME_LIMIT", time_limit)]
        {
            *text = variable(&format!("DRV_SLURM_{key}"), str::parse)?.or(text.take());
        }
        if let Some(words) = variable("DRV_SLURM_ARGS", words)? {
            *args = words;
        }
        if let Some(archives) = variable("DRV_ARCHIVES", pairs)? {
            self.archives.clear();
            for (archive, url) in archives {
                self.archives.entry(archive).or_default().push(url);
            }
        }
        if let Some(snapshots) = variable("DRV_SNAPSHOTS", |text| pairs(if text == "off" { "*=off" } else { text }))? {
            self.snapshots = snapshots.into_iter().collect();
        }
        Ok(())
    }

    fn apply_limits(&mut self) -> Result<()> {
        for limit in limit::ALL {
            let in_file = self.limits.remove(limit.key).and_then(|amount| amount.0);
            if let Some(value) = variable(&limit.variable(), parse_size)?.or(in_file) {
                limit.set(value);
            }
        }
        let Some(unknown) = self.limits.keys().next() else { return Ok(()) };
        let known = limit::ALL.map(|limit| format!("`{}`", limit.key)).join(", ");
        Err(Error::new(format!("`limits.{unknown}` in `{}` is no limit", self.file.display()))
            .hint(format!("there are {known}")))
    }
}
