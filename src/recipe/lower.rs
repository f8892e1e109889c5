//! Lowers declarations to a graph. Local files are scanned, and lock entries become downloads.

mod locked;

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::catalog::{Declaration, Head, Work};
use super::place::{Place, built_in_files};
use super::simple_patches::applies_only_simple_patches;
use super::{Error, Recipes, Result};
use crate::derivation::{Action, Derivation, Graph, Input, Local, Pin, Step};
use crate::store::Store;
use crate::tree::{Dir, File, Node, TreePath};
use crate::watch::Watch;

struct Lowering<'a> {
    recipes: &'a Recipes,
    store: &'a Store,
    watch: &'a Watch,
    graph: Graph,
    /// Toolchains share the packages that they have in common.
    packages: HashMap<Pin, Step>,
}

/// Returns the graph of `reached`, which must be in topological order, and the step of each of `targets`.
pub fn lower(
    recipes: &Recipes,
    reached: &[usize],
    targets: &[usize],
    store: &Store,
    watch: &Watch,
) -> Result<(Graph, Vec<Step>)> {
    let mut lowering = Lowering { recipes, store, watch, graph: Graph::default(), packages: HashMap::new() };
    lowering.graph.project = match &recipes.place {
        Place::BuiltIn(_) => "<built-in>".into(),
        place if place.is_dir() => place.identity().to_string(),
        place => place.identity().parent().to_string(),
    };
    let mut steps = vec![None; recipes.catalog.declarations.len()];
    for &index in reached {
        watch.check()?;
        let declaration = &recipes.catalog.declarations[index];
        let inputs = declaration.inputs.iter().zip(&recipes.links.inputs[index]);
        let inputs = inputs.filter_map(|((role, _), &input)| Some(Input { role: role.clone(), step: steps[input]? }));
        steps[index] = Some(lowering.add(declaration, inputs.collect())?);
    }
    Ok((lowering.graph, targets.iter().filter_map(|&index| steps[index]).collect()))
}

impl Lowering<'_> {
    fn add(&mut self, Declaration { head, work, .. }: &Declaration, mut inputs: Vec<Input>) -> Result<Step> {
        let mut about = head.about.clone();
        let action = match work {
            Work::Known(action) => Action::clone(action),
            Work::Files(place) => Action::Local(self.scan(head, place)?),
            Work::PackageList { toolchain } => {
                // The toolchain was an input only so that the graph would hold it, and drv would lock it.
                inputs.clear();
                self.package_list(*toolchain)
            }
            Work::Locked { entry, query, part } => match self.recipes.entry(entry, query) {
                Some(entry) => self.locked(head, entry, part, &mut inputs, &mut about)?,
                None => locked::unlocked(part),
            },
        };
        let name = head.name.clone();
        let origin = head.at.to_string();
        let mut derivation =
            Derivation { origin, about, internal: head.internal, ..Derivation::new(name, action, inputs) };
        derivation.has_simple_patches = applies_only_simple_patches(&self.graph, &derivation);
        Ok(self.graph.add(derivation))
    }

    /// Lists the locked packages of a toolchain as `dpkg-query -W` would. An overridden toolchain has none.
    fn package_list(&self, toolchain: usize) -> Action {
        let mut lines = Vec::new();
        if let Work::Locked { entry, query, .. } = &self.recipes.catalog.declarations[toolchain].work {
            let Some(entry) = self.recipes.entry(entry, query) else { return Action::Unlocked { kind: "path" } };
            lines.extend(entry.files.iter().map(|file| format!("{}\t{}\n", file.name, file.version)));
        }
        lines.sort();
        Action::Local(in_memory(Path::new("packages"), lines.concat().into_bytes()))
    }

    fn scan(&self, head: &Head, place: &Place) -> Result<Local> {
        let missing = |cause| {
            (head.at.error(format!("cannot read `{place}`: {cause}")))
                .with_hint("a path in a recipe is relative to the recipe's own file")
        };
        match place {
            Place::BuiltIn(path) => built_in(path).ok_or_else(|| missing(std::io::ErrorKind::NotFound.into())),
            Place::Disk(path) => {
                let path = path.canonicalize().map_err(missing)?;
                let scanned = self.recipes.scanned.lock().remove(&path);
                let tree = scanned.map_or_else(|| self.store.scan(&path, self.watch), Ok).map_err(|cause| {
                    Error::Scan { name: head.name.clone(), origin: head.at.to_string(), cause: cause.into() }
                })?;
                Ok(Local { path, tree, embedded: None })
            }
        }
    }
}

/// Returns a local input whose bytes are in memory. `path` is used only in messages.
pub fn in_memory(path: &Path, bytes: Vec<u8>) -> Local {
    Local { path: path.into(), tree: File::of(&bytes, false).into(), embedded: Some(vec![bytes]) }
}

/// Returns the built-in file or directory at `path` as a local input.
fn built_in(path: &Path) -> Option<Local> {
    let files: HashMap<_, _> = built_in_files(path).into_iter().collect();
    if let Some(bytes) = files.get(Path::new("")) {
        return Some(in_memory(path, bytes.to_vec()));
    }
    let mut dir = Dir::default();
    for (path, bytes) in &files {
        dir.insert(&TreePath::parse(path.as_os_str().as_bytes()).ok()?, File::of(bytes, false).into()).ok()?;
    }
    let tree = Node::from(dir);
    let contents = tree.files().iter().map(|(path, _)| files[path.as_path()].to_vec()).collect();
    (!files.is_empty()).then(|| Local { path: path.into(), tree, embedded: Some(contents) })
}
