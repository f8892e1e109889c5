//! What became of each cached command of a build. The last report of each name is kept beside the builds' logs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::connection::Request;
use crate::store::{self, CommandEntry, Store};
use crate::tree::{Hash, Short};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub replayed: usize,
    pub ran: usize,
    pub uncacheable: usize,
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} replayed, {} ran", self.replayed, self.ran)?;
        if self.uncacheable > 0 {
            write!(f, ", {} uncacheable", self.uncacheable)?;
        }
        Ok(())
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Replayed,
    /// The command ran, because its key had no entry and no earlier build explains why.
    New,
    /// The command ran, and this is the first thing that had changed.
    Ran(String),
    /// The command ran and got no entry, for this reason.
    Uncacheable(String),
}

#[derive(Serialize, Deserialize)]
pub struct Command {
    /// This is the hash of the arguments and the directory, by which the next build finds the same command.
    identity: Hash,
    /// This is a position in the report's environments.
    environment: usize,
    /// A replayed command's arguments are not kept.
    pub arguments: Vec<BString>,
    pub directory: BString,
    pub outcome: Outcome,
    pub took: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct EntryName {
    key: [u8; 20],
    pub hash: Hash,
}

impl EntryName {
    pub fn of(entry: &CommandEntry) -> Self {
        Self { key: entry.key.0, hash: entry.hash }
    }

    pub fn key(&self) -> Short {
        Short(self.key)
    }
}

/// These are the entries that one build used, which `push --commands` sends.
#[derive(Serialize, Deserialize)]
pub struct UsedEntries {
    pub bundle_key: Hash,
    pub entries: Vec<EntryName>,
}

impl UsedEntries {
    fn note_key(build_key: &Hash) -> Hash {
        Hash::tagged("drv used commands 1", build_key)
    }

    pub fn load(store: &Store, build_key: &Hash) -> Option<Self> {
        store.read_command_note(&Self::note_key(build_key))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    toolchain: Hash,
    pub(super) bundle_key: Hash,
    pub(super) entries: Vec<EntryName>,
    environments: Vec<Vec<BString>>,
    #[serde(skip)]
    environment_positions: HashMap<Hash, usize>,
    pub commands: Vec<Command>,
    pub counts: Counts,
}

impl Report {
    pub(super) fn new(toolchain: Hash, bundle_key: Hash) -> Self {
        Self {
            toolchain,
            bundle_key,
            entries: Vec::new(),
            environments: Vec::new(),
            environment_positions: HashMap::new(),
            commands: Vec::new(),
            counts: Counts::default(),
        }
    }

    fn note_key(name: &str) -> Hash {
        Hash::tagged("drv command report 1", &name)
    }

    /// Returns the report of the last build of this name that used the launcher.
    pub fn load(store: &Store, name: &str) -> Option<Self> {
        store.read_command_note(&Self::note_key(name))
    }

    pub(super) fn save(&self, store: &Store, name: &str, build_key: &Hash) -> store::Result<()> {
        // A build with the cache off uses no entry, and must not hide those of an earlier one.
        if !self.entries.is_empty() {
            let used = UsedEntries { bundle_key: self.bundle_key, entries: self.entries.clone() };
            store.write_command_note(&UsedEntries::note_key(build_key), &used)?;
        }
        store.write_command_note(&Self::note_key(name), self)
    }

    pub(super) fn add(
        &mut self,
        request: &Request,
        directory: &BString,
        outcome: Outcome,
        took: Duration,
        entry: Option<&CommandEntry>,
    ) {
        match outcome {
            Outcome::Replayed => self.counts.replayed += 1,
            Outcome::New | Outcome::Ran(_) => self.counts.ran += 1,
            Outcome::Uncacheable(_) => self.counts.uncacheable += 1,
        }
        self.entries.extend(entry.map(EntryName::of));
        let environment_hash = Hash::tagged("drv command environment 1", &request.environment);
        let environment = *self.environment_positions.entry(environment_hash).or_insert_with(|| {
            self.environments.push(request.environment.clone());
            self.environments.len() - 1
        });
        self.commands.push(Command {
            identity: Hash::tagged("drv command line 1", &(&request.arguments, directory)),
            environment,
            arguments: if outcome == Outcome::Replayed { Vec::new() } else { request.arguments.clone() },
            directory: directory.clone(),
            outcome,
            took,
        });
    }

    /// Compares each command whose key had no entry with the previous build's, to say which part of the key is new.
    pub(super) fn explain_new_keys(&mut self, store: &Store, name: &str) {
        if self.commands.iter().all(|command| command.outcome != Outcome::New) {
            return;
        }
        let Some(previous) = Self::load(store, name) else { return };
        let earlier: HashMap<_, _> = previous.commands.iter().map(|command| (command.identity, command)).collect();
        for command in self.commands.iter_mut().filter(|command| command.outcome == Outcome::New) {
            let change = match earlier.get(&command.identity) {
                _ if previous.toolchain != self.toolchain => Some("the toolchain changed".into()),
                None => Some("its command line is new".into()),
                Some(earlier) => previous
                    .environments
                    .get(earlier.environment)
                    .and_then(|old| changed_variable(old, &self.environments[command.environment])),
            };
            if let Some(change) = change {
                command.outcome = Outcome::Ran(change);
            }
        }
    }
}

fn changed_variable(old: &[BString], new: &[BString]) -> Option<String> {
    fn by_name(environment: &[BString]) -> BTreeMap<&[u8], &[u8]> {
        environment.iter().filter_map(|variable| variable.split_once_str("=")).collect()
    }
    let old = by_name(old);
    let new = by_name(new);
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let name = names.into_iter().find(|name| old.get(*name) != new.get(*name))?;
    Some(format!("the variable `{}` changed", name.as_bstr()))
}
