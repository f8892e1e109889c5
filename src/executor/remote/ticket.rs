//! The two messages of a remote build: the ticket that asks for it, and the report that answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::derivation::{Build, Role, SYSTEM};
use crate::executor::{Error, Result};
use crate::tree::Hash;

/// This number is raised when the same ticket would build differently. A new field needs no new number, because
/// [`Ticket::parse`] refuses fields that it does not know.
const PROTOCOL: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct Ticket {
    /// The submitter's [`edition`] must be the node's.
    pub edition: String,
    pub name: String,
    pub key: Hash,
    pub build: Build,
    /// Each input has its role, its object and that object's name.
    pub inputs: Vec<(Role, Hash, String)>,
    pub jobs: usize,
    pub keep_failed: bool,
    pub command_cache: bool,
    pub command_cache_size: u64,
    /// The cache's URL may hold a password.
    pub cache: String,
    pub latency: Duration,
}

/// Returns what two programs must have in common to give one build the same result.
pub fn edition() -> String {
    format!("drv {} (protocol {PROTOCOL}) for {SYSTEM}", env!("CARGO_PKG_VERSION"))
}

impl Ticket {
    /// Refuses a ticket that this program does not understand in full. A field that was dropped unseen would give
    /// another result, which the submitter would record under the ticket's key.
    pub fn parse(written: &Value) -> Result<Self> {
        let there = written["edition"].as_str().unwrap_or("an unknown program");
        if there != edition() {
            return Err(Error::OtherProgram { here: edition(), there: there.into() });
        }
        let is_whole = |ticket: &Self| serde_json::to_value(ticket).is_ok_and(|understood| understood == *written);
        Self::deserialize(written).ok().filter(is_whole).ok_or_else(|| Error::OtherProgram {
            here: edition(),
            there: "a drv that describes builds with other fields".into(),
        })
    }
}

pub type Report = Result<Built, Fault>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Built {
    pub object: Hash,
    pub peak_memory: u64,
    pub took: Duration,
}

/// A fault is a node's error, as text.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fault {
    pub message: String,
    pub hint: Option<String>,
    pub has_log: bool,
    pub is_out_of_memory: bool,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            message: error.to_string(),
            hint: error.hint(),
            has_log: error.has_log(),
            is_out_of_memory: error.is_out_of_memory(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_understood_in_full_or_refused() {
        let ticket = Ticket {
            edition: edition(),
            name: "a".into(),
            key: Hash::of(b"key"),
            build: Build::default(),
            inputs: vec![(Role::Toolchain, Hash::of(b"root"), "root".into())],
            jobs: 1,
            keep_failed: false,
            command_cache: true,
            command_cache_size: 0,
            cache: "file:///cache".into(),
            latency: Duration::ZERO,
        };
        let written = serde_json::to_value(ticket).unwrap();
        assert_eq!(Ticket::parse(&written).unwrap().name, "a");

        let refusal = |edit: fn(&mut Value)| {
            let mut edited = written.clone();
            edit(&mut edited);
            Ticket::parse(&edited).err().unwrap().to_string()
        };
        assert!(refusal(|ticket| ticket["build"]["of_a_later_release"] = true.into()).contains("other fields"));
        assert!(refusal(|ticket| ticket["build"]["hints"]["later"] = 1.into()).contains("other fields"));
        assert!(refusal(|ticket| ticket["edition"] = "drv 0.1.0 for x86_64-linux".into()).contains("by drv 0.1.0 for"));
    }
}
