//! The closure that is exported, as one tree and as the components that it came from.

use std::io;

use super::{Error, Request, Result};
use crate::archive::Component;
use crate::builder::prefix;
use crate::derivation::{About, Action, Build, Graph, Role, Step};
use crate::realise::{Realised, Session};
use crate::store::{Contents, Object};
use crate::tree::{Dir, Name, Node, TreePath};

pub struct Closure {
    pub name: String,
    pub tree: Node,
    pub contents: Contents,
    /// An export reads this many bytes in all.
    pub bytes: u64,
    realised: Realised,
}

impl Closure {
    pub fn realise(session: &Session, request: &Request) -> Result<Self> {
        let store = session.store;
        let realised = session.realise(request.names)?;
        let (tree, contents) = match &realised.objects[..] {
            [only] if request.no_references => {
                let tree = store.listing(&only.hash)?;
                let contents = Contents::of(only, &tree);
                (tree, contents)
            }
            _ => prefix::listing(store, &realised.hashes())?,
        };
        Ok(Self { name: realised.name(0).into(), bytes: tree.totals().bytes, tree, contents, realised })
    }

    /// Returns the tree as a directory. A single file is put into one.
    pub fn dir(&self) -> io::Result<Dir> {
        if let Node::Dir(dir) = &self.tree {
            return Ok(dir.clone());
        }
        let usual = match self.realised.targets[0].step().map(|step| &self.realised.graph[step].action) {
            Some(Action::Fetch { download, .. }) => Name::new(&download.file_name).ok(),
            _ => None,
        };
        let name = usual.map_or_else(|| Name::new(crate::store::label(&self.name)), Ok)?;
        Ok(Dir::from_iter([(name, self.tree.clone())]))
    }

    /// Returns the steps whose files the closure has, inputs first. A merge has no references, so only the graph knows them.
    fn steps(&self) -> Vec<Step> {
        self.realised.graph.reach(&self.realised.steps(), Role::is_component)
    }

    /// Returns the prefix that the closure was built for.
    pub fn prefix(&self) -> Result<TreePath> {
        let prefix = self.steps().into_iter().rev().find_map(|step| match &self.realised.graph[step].action {
            Action::Build(build) => Some(&build.prefix[..]),
            Action::Toolchain | Action::Image(_) => Some("/"),
            _ => None,
        });
        Ok(TreePath::parse(prefix.unwrap_or(Build::DEFAULT_PREFIX).trim_start_matches('/'))?)
    }

    /// Each entry goes to the first component that has it, so together they are exactly the tree, at `prefix`.
    pub fn components(&self, session: &Session, prefix: &TreePath) -> Result<Vec<Component>> {
        let Realised { graph, targets, objects, .. } = &self.realised;
        let store = session.store;
        let steps = self.steps();
        let mut holders = Vec::<(String, About, Object)>::new();
        if !steps.is_empty() {
            // A merge from a cache comes without the objects that it was made from.
            let outcome = session.run(graph, &steps)?;
            for step in steps {
                let about = About { version: version(graph, step), ..graph[step].about.clone() };
                holders.push((graph[step].name.clone(), about, outcome.object(store, step)?));
            }
        }
        let stored =
            targets.iter().zip(objects).filter(|(target, _)| target.step().is_none()).map(|(_, object)| object.hash);
        let stored = store.closure(&stored.collect::<Vec<_>>())?.into_iter().flatten();
        holders.extend(stored.map(|object| (object.name.clone(), About::default(), object)));

        let mut left = self.dir()?;
        let mut components = Vec::new();
        let last = holders.len();
        for (number, (name, about, object)) in (1..).zip(holders) {
            let tree = match store.listing(&object.hash)? {
                _ if number == last => std::mem::take(&mut left),
                Node::Dir(own) => take_common(&mut left, &own),
                _ => continue,
            };
            if !tree.entries().is_empty() {
                components.push(Component { name, about, hash: object.hash, tree: tree.placed_at(prefix) });
            }
        }
        Ok(components)
    }
}

/// Realises the root file system that an image lies on.
pub fn base(session: &Session, name: &str) -> Result<(Component, Object)> {
    if name.contains(':') && !std::path::Path::new(name).exists() {
        return Err(Error::BaseIsNoName(name.into()));
    }
    let realised = session.realise(&[name.into()])?;
    let object = realised.objects[0].clone();
    let Node::Dir(tree) = session.store.listing(&object.hash)? else {
        return Err(Error::BaseIsAFile(name.into()));
    };
    Ok((Component { name: realised.name(0).into(), about: About::default(), hash: object.hash, tree }, object))
}

/// Returns a derivation's own version, or else its source's.
pub fn version(graph: &Graph, step: Step) -> Option<String> {
    let is_source = |role: &Role| match role {
        Role::Input(key) => key == "src",
        role => matches!(role, Role::Base | Role::Archive),
    };
    let mut lineage = std::iter::successors(Some(step), |&step| graph[step].inputs_as(is_source).next());
    let (found, version) = lineage.find_map(|step| Some((step, graph[step].about.version.as_deref()?)))?;
    if found == step || !matches!(&graph[found].action, Action::Fetch { download, .. } if download.pool.is_some()) {
        return Some(version.into());
    }
    // Of Debian's `EPOCH:UPSTREAM-REVISION`, only the middle describes the source.
    let version = version.split_once(':').map_or(version, |(_, rest)| rest);
    Some(version.rsplit_once('-').map_or(version, |(upstream, _)| upstream).into())
}

/// Moves out of `left` the entries that `own` has too.
fn take_common(left: &mut Dir, own: &Dir) -> Dir {
    let common = own.entries().iter().filter_map(|(name, node)| {
        let entries = left.entries_mut();
        match (entries.get_mut(name)?, node) {
            (Node::Dir(below), Node::Dir(own)) if !below.entries().is_empty() => {
                let taken = take_common(below, own);
                if below.entries().is_empty() {
                    entries.remove(name);
                }
                (!taken.entries().is_empty()).then(|| (name.clone(), taken.into()))
            }
            (found, node) if found == node => entries.remove_entry(name),
            _ => None,
        }
    });
    common.collect()
}
