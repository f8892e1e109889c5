//! The `[slurm]` table of the settings.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::executor::Error;
use crate::limit::{deserialize_duration, parse_duration};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub cache: Option<String>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub time_limit: Option<String>,
    pub args: Vec<String>,
    pub cores: NonZeroUsize,
    pub max_jobs: NonZeroUsize,
    pub resubmissions: u32,
    /// Each node keeps its store here. The path may name the job's environment variables.
    pub store: String,
    pub spool: PathBuf,
    /// An empty path stands for the running program.
    pub program: PathBuf,
    #[serde(deserialize_with = "deserialize_duration")]
    pub poll: Duration,
    /// A file that one machine wrote may take this long to appear on another.
    #[serde(deserialize_with = "deserialize_duration")]
    pub latency: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cache: None,
            partition: None,
            account: None,
            time_limit: None,
            args: Vec::new(),
            cores: const { NonZeroUsize::new(16).unwrap() },
            max_jobs: const { NonZeroUsize::new(64).unwrap() },
            resubmissions: 2,
            store: "/var/tmp/drv-$USER".into(),
            spool: PathBuf::new(),
            program: PathBuf::new(),
            poll: Duration::from_secs(10),
            // NFS caches a directory's attributes for up to `acdirmax`, which is a minute.
            latency: Duration::from_secs(65),
        }
    }
}

/// `args` may not hold these options of `sbatch`. Each group has its remedy.
const RESERVED: [(&[&str], &str); 4] = [
    (&["-p", "--partition"], "set `slurm.partition`, by which drv also learns the size of the nodes"),
    (&["-M", "--clusters"], "set `SLURM_CLUSTERS`, which `squeue` and `scancel` obey too"),
    (&["-J", "--job-name", "-D", "--chdir", "-o", "--output", "-e", "--error", "--requeue"], "drv sets that itself"),
    (&["-a", "--array", "-W", "--wait", "--wrap", "--test-only"], "a build is one plain batch job"),
];

impl Settings {
    /// Returns the options that every job is submitted with.
    pub(super) fn options(&self) -> Result<Vec<String>, Error> {
        for argument in &self.args {
            let option = if argument.starts_with("--") { argument.split('=').next() } else { argument.get(..2) };
            if let Some((_, remedy)) = RESERVED.iter().find(|(names, _)| names.contains(&option.unwrap_or_default())) {
                return Err(Error::Setting { key: "args", value: argument.clone(), remedy });
            }
        }
        let time = self.time_limit.as_deref().map(time_limit).transpose()?;
        let named = [("partition", &self.partition), ("account", &self.account), ("time", &time)];
        let named = named.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?.trim())));
        Ok(named.chain(self.args.iter().cloned()).collect())
    }

    /// `sbatch` refuses two ways of asking for memory in one job.
    pub(super) fn states_memory(&self) -> bool {
        self.args
            .iter()
            .any(|it| ["--mem", "--mem-per-cpu", "--mem-per-gpu"].contains(&it.split('=').next().unwrap_or(it)))
    }

    /// Returns the node's store as one shell word, in which only `$NAME` and `${NAME}` are expanded.
    pub(super) fn store_word(&self) -> Result<String, Error> {
        let remedy = "write an absolute path, in which `$NAME` or `${NAME}` is a variable of the job's";
        let unusable = || Error::Setting { key: "store", value: self.store.clone(), remedy };
        let store = Some(self.store.trim()).filter(|store| store.starts_with(['/', '$'])).ok_or_else(unusable)?;
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut pieces = store.split('$');
        let mut word = quoted(pieces.next().unwrap_or_default());
        for piece in pieces {
            let (name, rest) = match piece.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or_else(unusable)?,
                None => piece.split_at(piece.find(|c| !is_name(c)).unwrap_or(piece.len())),
            };
            if name.is_empty() || !name.chars().all(is_name) {
                return Err(unusable());
            }
            word += &format!("\"${{{name}:?}}\"{}", quoted(rest));
        }
        Ok(word)
    }
}

pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Accepts a duration in drv's notation or in one of Slurm's own.
fn time_limit(text: &str) -> Result<String, Error> {
    match parse_duration(text) {
        Ok(limit) => Ok(limit.as_secs().div_ceil(60).to_string()),
        Err(_) if text.trim().split([':', '-']).all(|part| part.parse::<u32>().is_ok()) => Ok(text.into()),
        Err(_) => {
            Err(Error::Setting { key: "time_limit", value: text.into(), remedy: "write it like `8h` or `8:00:00`" })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_time_limit_is_taken_in_either_notation() {
        for (text, expected) in [("8h", "480"), ("61s", "2"), ("2 days", "2880"), ("90", "90"), ("1-12:00", "1-12:00")]
        {
            assert_eq!(time_limit(text).unwrap(), expected);
        }
        assert!(["", "soon", "-5", "1::"].iter().all(|text| time_limit(text).is_err()));
    }

    #[test]
    fn the_shell_expands_only_variables_in_a_store() {
        let word = |store: &str| Settings { store: store.into(), ..Settings::default() }.store_word();
        let script = format!("printf %s {}", word("/it's `x` \\ é/${A}b/$A.*").unwrap());
        let output = Command::new("sh").args(["-c", &script]).env("A", "a  *").output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), "/it's `x` \\ é/a  *b/a  *.*");
        assert!(["/$(id)", "/${A:-x}", "/${A", "/x$", "relative", ""].iter().all(|store| word(store).is_err()));
    }
}
