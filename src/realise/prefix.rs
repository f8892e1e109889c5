//! Closures as one tree: what a build finds at `$prefix`, and what `result` leads to.

use super::kind::{closure, directory};
use super::{Error, Result};
use crate::store::{Contents, Object, Record, Store};
use crate::tree::{self, Conflict, Dir, Hash, Node};
use crate::watch::Watch;

/// The merge is kept as an object, so that the next build with these dependencies starts at once.
pub fn prefix(store: &Store, objects: &[Hash], watch: &Watch) -> Result<Object> {
    let mut closure = closure(store, objects)?;
    if let [only] = &closure[..] {
        return Ok(only.clone());
    }
    let name = format!("{}-prefix", closure.last().map_or("empty", |object| &object.name));
    closure.sort_unstable_by_key(|object| object.hash);
    let key = Hash::tagged("drv prefix 1", &closure.iter().map(|object| object.hash).collect::<Vec<_>>());
    for record in store.records(&key)?.into_iter().filter(|record| record.built_here) {
        if let Some(object) = store.object(&record.object)? {
            return Ok(object);
        }
    }
    let mut staging = store.staging(watch)?;
    let tree = merge(store, &closure, 0, |object, tree| {
        staging.draw_on(object, &tree.clone().into());
        tree
    })?;
    let object = store.commit(staging.finish(tree.into())?, &name, &[])?;
    store.add_record(Record::built(key, object.hash, &name))?;
    Ok(object)
}

/// The same as a listing, with nothing written.
pub fn prefix_tree(store: &Store, objects: &[Hash]) -> Result<(Node, Contents)> {
    let (closure, mut contents) = (closure(store, objects)?, Contents::default());
    if let [only] = &closure[..] {
        let tree = store.listing(&only.hash)?;
        contents.add(only, &tree);
        return Ok((tree, contents));
    }
    let tree = merge(store, &closure, 0, |object, tree| {
        contents.add(object, &tree.clone().into());
        tree
    })?;
    Ok((tree.into(), contents))
}

/// Merges what `take` makes of each object's tree. The first `preferred` objects win conflicts.
pub(super) fn merge(
    store: &Store,
    objects: &[Object],
    preferred: usize,
    mut take: impl FnMut(&Object, Dir) -> Dir,
) -> Result<Dir> {
    let trees = objects.iter().map(|object| Ok(take(object, directory(store, object)?)));
    tree::merge(&trees.collect::<Result<Vec<_>>>()?, preferred).map_err(|Conflict { path, between }| Error::Conflict {
        path,
        between: between.map(|position| objects[position].name.clone()),
    })
}
