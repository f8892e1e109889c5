//! Closures merged into one tree. A build finds such a tree at `$prefix`, and `result` leads to one.

use super::{Error, Result};
use crate::store::{Contents, Object, Record, Store};
use crate::tree::{self, Conflict, Dir, Hash, Node};
use crate::watch::Watch;

/// Merges the closures of `objects`. The merge is stored, so the next build with these dependencies starts at once.
pub fn object(store: &Store, objects: &[Hash], watch: &Watch) -> Result<Object> {
    let mut closure = store.require_closure(objects)?;
    if let [only] = &closure[..] {
        return Ok(only.clone());
    }
    let name = format!("{}-prefix", closure.last().map_or("empty", |object| &object.name));
    closure.sort_unstable_by_key(|object| object.hash);
    let hashes: Vec<_> = closure.iter().map(|object| object.hash).collect();
    let key = Hash::tagged("drv prefix 1", &hashes);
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
    store.add_record_with_inputs(Record::built(key, object.hash, &name), &hashes)?;
    Ok(object)
}

/// Works like [`object`], but checks the files first. A merge that was edited is made again.
pub fn checked(store: &Store, objects: &[Hash], watch: &Watch) -> Result<Object> {
    store.require_intact(&store.require_closure(objects)?, watch)?;
    let merged = object(store, objects, watch)?;
    if store.check(std::slice::from_ref(&merged), watch)? { Ok(merged) } else { object(store, objects, watch) }
}

/// Merges the closures of `objects` in memory, and returns the listing with a way to read its files.
pub fn listing(store: &Store, objects: &[Hash]) -> Result<(Node, Contents)> {
    let closure = store.require_closure(objects)?;
    let mut contents = Contents::default();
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

/// Merges the part of each object's tree that `select` returns. The first `preferred` objects win conflicts.
pub fn merge(
    store: &Store,
    objects: &[Object],
    preferred: usize,
    mut select: impl FnMut(&Object, Dir) -> Dir,
) -> Result<Dir> {
    let mut trees = Vec::new();
    for object in objects {
        trees.push(select(object, directory(store, object)?));
    }
    tree::merge(&trees, preferred).map_err(|Conflict { path, between }| Error::Conflict {
        path,
        between: between.map(|position| objects[position].name.clone()),
    })
}

/// Returns the listing of an object that must be a directory.
pub fn directory(store: &Store, object: &Object) -> Result<Dir> {
    match store.listing(&object.hash)? {
        Node::Dir(dir) => Ok(dir),
        _ => Err(Error::NotADirectory(object.name.clone())),
    }
}
