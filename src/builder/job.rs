//! The unit of work: a derivation with the objects of its inputs, and what came of running it.

use std::time::Duration;

use crate::derivation::{Action, Derivation, Role, Step};
use crate::sandbox::Slots;
use crate::store::{Error, Object, Result, Staged, Store};
use crate::tree::Hash;

/// A job needs no graph, so it can be sent to another machine.
#[derive(Clone)]
pub struct Job<'a> {
    pub name: &'a str,
    pub action: &'a Action,
    /// The result is recorded under this key.
    pub key: Hash,
    pub inputs: Vec<(Role, Hash)>,
    pub share: Share,
}

/// A share is the part of the machine that a build may use.
#[derive(Clone, Default)]
pub struct Share {
    pub jobs: usize,
    /// The build may borrow more jobserver tokens from this pool.
    pub pool: Option<Slots>,
    /// Directories list their entries in another order, for `--check --vary`.
    pub shuffle: bool,
}

/// The result of a job.
pub struct Made {
    pub object: Hash,
    pub peak_memory: u64,
    /// A download came from this one of the recipe's URLs.
    pub url: Option<String>,
    /// The job spent this long in a cluster's queue, which does not count toward its duration.
    pub waited: Duration,
}

impl From<Object> for Made {
    fn from(object: Object) -> Self {
        Self { object: object.hash, peak_memory: 0, url: None, waited: Duration::ZERO }
    }
}

impl<'a> Job<'a> {
    pub fn new(derivation: &'a Derivation, key: Hash, hash_of: impl Fn(Step) -> Option<Hash>) -> Self {
        let inputs = derivation.inputs.iter().filter_map(|input| Some((input.role.clone(), hash_of(input.step)?)));
        let Derivation { name, action, .. } = derivation;
        Self { name, action, key, inputs: inputs.collect(), share: Share::default() }
    }

    /// Returns the hashes of the inputs whose role `wanted` accepts.
    pub fn hashes(&self, wanted: impl Fn(&Role) -> bool) -> Vec<Hash> {
        self.inputs.iter().filter(|(role, _)| wanted(role)).map(|&(_, hash)| hash).collect()
    }

    pub fn objects(&self, store: &Store, wanted: impl Fn(&Role) -> bool) -> Result<Vec<Object>> {
        self.hashes(wanted).iter().map(|hash| store.require(hash)).collect()
    }

    pub fn object(&self, store: &Store, role: Role) -> Result<Object> {
        let absent = || Error::Absent(format!("that is the {role} of `{}`", self.name));
        self.objects(store, |other| *other == role)?.pop().ok_or_else(absent)
    }

    /// Returns the objects that the result needs at run time.
    pub fn references(&self) -> Vec<Hash> {
        self.hashes(|role| *role == Role::Runtime)
    }

    /// Adds the job's output to the store.
    pub fn commit(&self, store: &Store, output: Staged) -> Result<Made> {
        Ok(store.commit(output, self.name, &self.references())?.into())
    }
}
