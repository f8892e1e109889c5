//! The closure that is exported, as one tree and as the components that it came from.

use std::io;

use super::Args;
use crate::archive::Component;
use crate::cli::objects::Realised;
use crate::cli::{Context, Error, Result};
use crate::derivation::{About, Action, Build, Graph, Role, Step};
use crate::realise::prefix_tree;
use crate::store::{Contents, Object};
use crate::tree::{Dir, Name, Node, TreePath};

pub struct Closure {
    pub name: String,
    pub tree: Node,
    pub contents: Contents,
    /// What an export reads in all.
    pub bytes: u64,
    realised: Realised,
}

impl Closure {
    pub fn realise(args: &Args, cx: &Context) -> Result<Self> {
        let (realised, store) = (args.realise.objects(cx, &args.names)?, cx.store()?);
        let (tree, contents) = match &realised.objects[..] {
            [only] if args.no_references => {
                let tree = store.listing(&only.hash)?;
                let contents = Contents::of(only, &tree);
                (tree, contents)
            }
            objects => prefix_tree(store, &objects.iter().map(|object| object.hash).collect::<Vec<_>>())?,
        };
        Ok(Self { name: name_of(&realised), bytes: tree.totals().bytes, tree, contents, realised })
    }

    /// A lone file is given a directory to lie in.
    pub fn dir(&self) -> io::Result<Dir> {
        if let Node::Dir(dir) = &self.tree {
            return Ok(dir.clone());
        }
        let usual = match self.realised.steps[0].map(|step| &self.realised.graph[step].action) {
            Some(Action::Fetch { download, .. }) => Name::new(&download.file_name).ok(),
            _ => None,
        };
        let name = usual.map_or_else(|| Name::new(crate::store::label(&self.name)), Ok)?;
        Ok(Dir::from_iter([(name, self.tree.clone())]))
    }

    /// The steps whose files it has, inputs first. A merge has no references, so only the graph knows them.
    fn steps(&self) -> Vec<Step> {
        let targets: Vec<_> = self.realised.steps.iter().flatten().copied().collect();
        self.realised.graph.reach(&targets, |role| matches!(role, Role::Runtime | Role::From | Role::Prefer(_)))
    }

    /// Where it was built to lie.
    pub fn prefix(&self) -> Result<TreePath> {
        let prefix = self.steps().into_iter().rev().find_map(|step| match &self.realised.graph[step].action {
            Action::Build(build) => Some(&build.prefix[..]),
            Action::Toolchain | Action::Image(_) => Some("/"),
            _ => None,
        });
        Ok(TreePath::parse(prefix.unwrap_or(Build::DEFAULT_PREFIX).trim_start_matches('/'))?)
    }

    /// Each entry goes to the first component that has it, so together they are exactly the tree, at `prefix`.
    pub fn components(&self, args: &Args, prefix: &TreePath, cx: &Context) -> Result<Vec<Component>> {
        let (Realised { graph, steps: targets, objects, .. }, store) = (&self.realised, cx.store()?);
        let steps = self.steps();
        let mut holders = Vec::<(String, About, Object)>::new();
        if !steps.is_empty() {
            // A merge from a cache comes without the objects that it was made from.
            let outcome = args.realise.run(cx, graph, &steps)?;
            for step in steps {
                let about = About { version: version(graph, step), ..graph[step].about.clone() };
                holders.push((graph[step].name.clone(), about, outcome.object(store, step)?));
            }
        }
        let stored = targets.iter().zip(objects).filter(|(step, _)| step.is_none()).map(|(_, object)| object.hash);
        let stored = store.closure(&stored.collect::<Vec<_>>())?.into_iter().flatten();
        holders.extend(stored.map(|object| (object.name.clone(), About::default(), object)));

        let (mut left, mut components, last) = (self.dir()?, Vec::new(), holders.len());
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

/// The root file system under an image.
pub fn base(name: &str, args: &Args, cx: &Context) -> Result<(Component, Object)> {
    const HINT: &str =
        "`--base` takes the name of a `[toolchain]`, which may be just `image = \"REPOSITORY@sha256:…\"`";
    if name.contains(':') && !std::path::Path::new(name).exists() {
        return Err(Error::usage(format!("`{name}` is not the name of a derivation")).hint(HINT));
    }
    let realised = args.realise.objects(cx, &[name.into()])?;
    let object = realised.objects[0].clone();
    let Node::Dir(tree) = cx.store()?.listing(&object.hash)? else {
        return Err(Error::new(format!("`{name}` is one file, not a root file system")).hint(HINT));
    };
    Ok((Component { name: name_of(&realised), about: About::default(), hash: object.hash, tree }, object))
}

/// The derivation's own name where there is one, because an object's label depends on who made it first.
fn name_of(realised: &Realised) -> String {
    realised.steps[0].map_or(&realised.objects[0].name, |step| &realised.graph[step].name).clone()
}

/// A derivation's own version, or else its source's.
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
