//! The ways of making an object, one for each kind of derivation.

pub mod build;
mod linkage;
mod merge;
mod patch;
mod pick;
mod toolchain;

pub use build::{Share, build_spec};

use std::time::Duration;

use super::{Error, Realiser, Result};
use crate::archive;
use crate::derivation::{Action, Derivation, Role, Step};
use crate::store::{self, Object, Staged, Store};
use crate::tree::{Dir, Hash, Node};
use crate::watch::Watch;

/// A derivation with its inputs' objects. It needs no graph, so it can travel to another machine.
#[derive(Clone)]
pub struct Job<'a> {
    pub name: &'a str,
    pub action: &'a Action,
    pub key: Hash,
    pub inputs: Vec<(Role, Hash)>,
    /// What a build is given of the machine.
    pub share: Share,
}

pub struct Made {
    pub object: Hash,
    pub peak_memory: u64,
    /// The recipe's URL that met the pin.
    pub url: Option<String>,
    /// In a cluster's queue, which is no part of what the step takes.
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

    pub fn hashes(&self, wanted: impl Fn(&Role) -> bool) -> Vec<Hash> {
        self.inputs.iter().filter(|(role, _)| wanted(role)).map(|&(_, hash)| hash).collect()
    }

    fn objects(&self, store: &Store, wanted: impl Fn(&Role) -> bool) -> Result<Vec<Object>> {
        self.hashes(wanted).iter().map(|hash| object(store, hash)).collect()
    }

    fn object(&self, store: &Store, role: Role) -> Result<Object> {
        let absent = || store::Error::Absent(format!("that is the {role} of `{}`", self.name)).into();
        self.objects(store, |other| *other == role)?.pop().ok_or_else(absent)
    }

    pub fn references(&self) -> Vec<Hash> {
        self.hashes(|role| *role == Role::Runtime)
    }
}

pub fn make(realiser: &Realiser, job: &Job, watch: &Watch) -> Result<Made> {
    let store = realiser.store;
    let mut url = None;
    let staged = match job.action {
        Action::Fetch { .. } | Action::FetchTree { .. } | Action::Git(_) | Action::Image(_) => {
            let failed =
                |cause: crate::fetch::Error| Error::Download { cause: cause.into(), caches: realiser.caches.urls() };
            let fetched = realiser.fetcher.fetch(job.action, watch).map_err(failed)?;
            url = fetched.url;
            fetched.staged
        }
        Action::Local(local) => store.import(local, watch)?,
        Action::Unpack(how) => {
            let staging = store.staging(watch)?;
            let tree = archive::unpack(&file(job.object(store, Role::Archive)?)?.path, how, &staging, watch)?;
            staging.finish(tree.into())?
        }
        Action::Select(path)
            if path.is_root()
                && job.references().is_empty()
                && job.object(store, Role::Base)?.references.is_empty() =>
        {
            return Ok(Made::from(job.object(store, Role::Base)?));
        }
        Action::Select(path) => pick::select(store, job, path, watch)?,
        Action::Files(paths) => pick::files(store, job, paths, watch)?,
        Action::Patches(files) => patch::gather(store, job, files, watch)?,
        Action::Patch => patch::apply(store, job, watch)?,
        Action::Toolchain => toolchain::install(store, job, watch)?,
        Action::Merge(merge) => merge::merge(store, job, merge, watch)?,
        Action::Build(build) if let Some(cluster) = &realiser.cluster => {
            return cluster.build(realiser, job, build, watch);
        }
        Action::Build(build) => {
            return build::make(store, job, build, &store.log_path(&job.key), realiser.options.keep_failed, watch);
        }
        Action::Unlocked { .. } => return Err(Error::Missing(vec![format!("\n  `{}`", job.name)])),
    };
    Ok(Made { url, ..commit(store, job, staged)? })
}

fn commit(store: &Store, job: &Job, staged: Staged) -> Result<Made> {
    Ok(store.commit(staged, job.name, &job.references())?.into())
}

fn object(store: &Store, hash: &Hash) -> Result<Object> {
    Ok(store.object(hash)?.ok_or_else(|| store::Error::Absent(hash.short()))?)
}

pub fn closure(store: &Store, objects: &[Hash]) -> Result<Vec<Object>> {
    let absent = || store::Error::Absent(objects.iter().map(Hash::short).collect::<Vec<_>>().join(" or "));
    Ok(store.closure(objects)?.ok_or_else(absent)?)
}

pub fn directory(store: &Store, object: &Object) -> Result<Dir> {
    match store.listing(&object.hash)? {
        Node::Dir(dir) => Ok(dir),
        _ => Err(Error::NotADirectory(object.name.clone())),
    }
}

fn file(object: Object) -> Result<Object> {
    if object.path.is_file() { Ok(object) } else { Err(Error::NotAFile(object.name)) }
}
