//! Two sets of recipes or two manifests compared: what moved, and what would rebuild. Nothing is fetched or locked.

use std::collections::HashMap;

use super::{Cause, Side, causes};
use crate::derivation::{Action, Graph, Local};
use crate::realise::run::{Run, Vertex};
use crate::store::{Result, Store};

pub struct RecipeDiff {
    /// The causes name vertices of this outline of the new recipes.
    pub new: Run,
    pub causes: Vec<Cause>,
    pub added: Vec<String>,
    pub removed: Vec<String>,
    pub rebuilt: Vec<String>,
    /// This derivation lacks its lock entry, so its packages were not compared. There may be more such.
    pub unlocked: Option<String>,
}

impl RecipeDiff {
    pub fn between(store: &Store, old_graph: &Graph, new_graph: &Graph) -> Result<Self> {
        let old_run = Run::not_started(old_graph);
        let new_run = Run::not_started(new_graph);
        let old = &old_run.outline.vertices[..];
        let new = &new_run.outline.vertices[..];
        let old_names: HashMap<_, _> = declared(old).collect();
        let new_names: HashMap<_, _> = declared(new).collect();
        let pairs: Vec<_> = declared(new).filter_map(|(name, index)| Some([*old_names.get(name)?, index])).collect();

        // A manifest is also a derivation. It differs whenever a pin does, which matters only if it is built from.
        let is_manifest = |step| matches!(&new_graph[step].action, Action::Local(Local { embedded: Some(_), .. }));
        let is_manifest: Vec<_> = new_graph.steps().map(is_manifest).collect();
        let compared: Vec<_> = pairs.iter().copied().filter(|&[_, index]| !is_manifest[index]).collect();
        let sides = [Side { run: &old_run, graph: Some(old_graph) }, Side { run: &new_run, graph: Some(new_graph) }];
        let causes = causes(store, sides, &compared)?;

        // Ids say what would rebuild. A step with no id lacks a lock entry, and counts if a cause lies below it.
        let affected = affected_by(&causes, new);
        let rebuilt = pairs.iter().filter(|&&[o, n]| old[o].id != new[n].id || (new[n].id.is_none() && affected[n]));
        let only_in = |vertices, others: &HashMap<_, _>| {
            declared(vertices).filter(|(name, _)| !others.contains_key(name)).map(|(name, _)| name.to_owned()).collect()
        };
        Ok(Self {
            added: only_in(new, &old_names),
            removed: only_in(old, &new_names),
            rebuilt: rebuilt.map(|&[_, index]| new[index].name.clone()).collect(),
            unlocked: old.iter().chain(new).find(|vertex| vertex.id.is_none()).map(|vertex| vertex.name.clone()),
            causes,
            new: new_run,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty() && self.rebuilt.is_empty()
    }
}

/// Returns, for each vertex, whether a cause lies in it or in something that it needs.
fn affected_by(causes: &[Cause], vertices: &[Vertex]) -> Vec<bool> {
    let mut affected = vec![false; vertices.len()];
    for &vertex in causes.iter().flat_map(|cause| &cause.vertices) {
        affected[vertex] = true;
    }
    for (index, vertex) in vertices.iter().enumerate() {
        affected[index] |= vertex.inputs.iter().any(|&(_, input)| affected[input]);
    }
    affected
}

fn declared(vertices: &[Vertex]) -> impl Iterator<Item = (&str, usize)> {
    vertices.iter().zip(0..).filter(|(vertex, _)| !vertex.internal).map(|(vertex, index)| (vertex.name.as_str(), index))
}
