//! The log of a search: a line of JSON for each verdict. A search that was stopped goes on from its log.

use std::io::Write;
use std::path::PathBuf;

use fs_err as fs;
use serde::{Deserialize, Serialize};

use super::{Result, Verdict};
use crate::store::{self, Store};
use crate::tree::Hash;

/// This line ends the log of a search that is over. The next search starts afresh, since its judge may have changed.
const END: &str = "{\"end\":true}";

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    pub verdict: Verdict,
    /// This says what was tried, for people.
    pub what: String,
    /// These steps failed.
    pub failed: Vec<String>,
    /// This stands for the ids of what was tried.
    pub ids: String,
    /// This stands for the objects that were judged, if they could be built.
    pub objects: Option<String>,
    /// The same objects had been judged before.
    pub is_repeat: bool,
}

pub struct Log {
    pub path: PathBuf,
    pub trials: Vec<Trial>,
}

impl Log {
    pub fn open(store: &Store, search: &Hash, restart: bool) -> Result<Self> {
        let path = store.bisection_path(search)?;
        let text = store::if_present(fs::read_to_string(&path))?.unwrap_or_default();
        let is_over = restart || text.lines().any(|line| line == END);
        // A kill may have cut the last line short, and that trial is then repeated.
        let trials = text.lines().filter(|_| !is_over).filter_map(|line| serde_json::from_str(line).ok()).collect();
        let log = Self { path, trials };
        let lines: String = log.trials.iter().map(|trial| format!("{}\n", serde_json::json!(trial))).collect();
        fs::write(&log.path, lines)?;
        Ok(log)
    }

    pub fn add(&mut self, trial: Trial) -> Result<()> {
        self.append(&serde_json::json!(trial).to_string())?;
        self.trials.push(trial);
        Ok(())
    }

    pub fn end(&self) -> Result<()> {
        self.append(END)
    }

    pub fn steps(&self) -> usize {
        self.trials.iter().filter(|trial| !trial.is_repeat).count()
    }

    fn append(&self, line: &str) -> Result<()> {
        Ok(fs::OpenOptions::new()
            .append(true)
            .create(true)
            .open(&self.path)?
            .write_all(format!("{line}\n").as_bytes())?)
    }
}
