//! What a patch's diffs do to a tree.
//!
//! As in git, every diff is worked out first, then all old files go, then all new ones come. So two files can swap
//! names, and a file can become a directory. An edit sees earlier diffs' results; a rename or a copy sees the original.

use std::collections::HashMap;
use std::mem::discriminant;

use bstr::{BString, ByteSlice};

use super::Fault;
use super::hunk::Text;
use super::parse::{Change, Diff, Mode};
use crate::limit;
use crate::tree::{Dir, File, Node, Sink, Source, Target, TreePath};

/// What the diffs so far say of a path.
enum State {
    Leaving,
    Gone,
    Written(Node),
}

struct Work<'a> {
    original: &'a Dir,
    states: HashMap<TreePath, State>,
    source: &'a dyn Source,
    sink: &'a dyn Sink,
}

pub fn apply(original: &Dir, diffs: &[Diff], source: &dyn Source, sink: &dyn Sink) -> Result<Dir, Fault> {
    let mut work = Work { original, states: HashMap::new(), source, sink };
    let paths = diffs.iter().map(|diff| Ok((path(diff, &diff.old.name)?, path(diff, &diff.new.name)?)));
    let paths = paths.collect::<Result<Vec<_>, Fault>>()?;
    let leaves = |diff: &Diff| matches!(diff.change, Change::Delete | Change::Rename);
    for (diff, (old, _)) in diffs.iter().zip(&paths) {
        work.states.extend(old.clone().filter(|_| leaves(diff)).map(|old| (old, State::Leaving)));
    }

    let (mut tree, mut written) = (original.clone(), Vec::new());
    for (diff, (old, new)) in diffs.iter().zip(paths) {
        let node = work.result(diff, old.as_ref(), new.as_ref())?;
        if let Some((new, node)) = new.zip(node) {
            work.states.insert(new.clone(), State::Written(node.clone()));
            written.push((diff, new, node));
        }
        match old {
            Some(old) if leaves(diff) => {
                remove_with_emptied_parents(&mut tree, old.clone());
                work.states.insert(old, State::Gone);
            }
            Some(old) if diff.change != Change::Copy && !has_entries(&tree, &old) => _ = tree.remove(&old),
            _ => {}
        }
    }
    for (diff, path, node) in written {
        match (has_entries(&tree, &path), &node) {
            // A submodule's files stay as they are.
            (true, Node::Dir(_)) => {}
            (true, _) => return Err(rejected(diff, format!("`{path}` is a directory"))),
            (false, _) => _ = tree.insert(&path, node).map_err(|error| rejected(diff, error))?,
        }
    }
    Ok(tree)
}

fn rejected(diff: &Diff, why: impl ToString) -> Fault {
    Fault::Rejected { place: diff.whole(), why: why.to_string() }
}

fn path(diff: &Diff, name: &Option<BString>) -> Result<Option<TreePath>, Fault> {
    let Some(name) = name else { return Ok(None) };
    let path = TreePath::parse(name).map_err(|error| rejected(diff, error))?;
    if path.as_bytes() != name.as_bytes() || path.parts().any(|part| part.eq_ignore_ascii_case(b".git")) {
        return Err(rejected(diff, format!("`{name}` is not a path that git tracks")));
    }
    Ok(Some(path))
}

fn has_entries(tree: &Dir, path: &TreePath) -> bool {
    tree.get(path).and_then(Node::as_dir).is_some_and(|dir| !dir.entries().is_empty())
}

fn remove_with_emptied_parents(tree: &mut Dir, mut path: TreePath) {
    while !has_entries(tree, &path) && tree.remove(&path).is_some() {
        path.pop();
    }
}

fn mode_of(node: &Node) -> Mode {
    match node {
        Node::File(file) => Mode::File { executable: file.executable },
        Node::Symlink(_) => Mode::Symlink,
        Node::Dir(_) => Mode::Submodule,
    }
}

impl Work<'_> {
    /// What `diff` leaves at `new`.
    fn result(&self, diff: &Diff, old: Option<&TreePath>, new: Option<&TreePath>) -> Result<Option<Node>, Fault> {
        let before = old.map(|old| self.before(diff, old)).transpose()?.flatten();
        if let Some(new) = new
            && (before.is_none() || matches!(diff.change, Change::Rename | Change::Copy))
            && !matches!(self.states.get(new), Some(State::Leaving | State::Gone))
            && self.original.get(new).is_some_and(|node| node.as_dir().is_none())
        {
            return Err(rejected(diff, format!("it creates `{new}`, which exists")));
        }

        let found = before.map(mode_of);
        let mode = diff.new.mode.or(found).unwrap_or(Mode::File { executable: false });
        let expected = [diff.old.mode, diff.new.mode].into_iter().flatten();
        if found.is_some_and(|found| expected.into_iter().any(|mode| discriminant(&mode) != discriminant(&found))) {
            return Err(rejected(diff, "the source has another kind of entry there"));
        }
        let contents = match (before, mode) {
            // Git takes the directory for a submodule, and drops the hunks without a word.
            (_, Mode::Submodule) if diff.old.mode.or(diff.new.mode).is_none() && !diff.hunks.is_empty() => {
                return Err(rejected(diff, "it is a directory"));
            }
            // Only git's index records a submodule's commit.
            (_, Mode::Submodule) => return Ok(Some(Dir::default().into())),
            (Some(Node::File(file)), Mode::File { executable })
                if diff.hunks.is_empty() && diff.binary.is_none() && new.is_some() =>
            {
                return Ok(Some(File { executable, ..*file }.into()));
            }
            (Some(Node::File(file)), _) => {
                limit::PATCH_SIZE.check(file.size)?;
                edit(diff, &self.source.read(file)?)?
            }
            (Some(Node::Symlink(target)), _) => edit(diff, target.as_bytes())?,
            _ => edit(diff, b"")?,
        };
        match (new, mode) {
            (None, _) if contents.is_empty() => Ok(None),
            (None, _) => Err(rejected(diff, "it deletes the file, which has more in it than the patch removes")),
            (Some(new), Mode::File { executable }) => {
                Ok(Some(self.sink.write(new, executable, &mut &contents[..])?.into()))
            }
            (Some(_), _) => Ok(Some(Node::Symlink(Target::new(contents).map_err(|error| rejected(diff, error))?))),
        }
    }

    /// What `diff` starts from; `None` if it turns out to create the file.
    fn before(&self, diff: &Diff, path: &TreePath) -> Result<Option<&Node>, Fault> {
        match self.states.get(path).filter(|_| !matches!(diff.change, Change::Rename | Change::Copy)) {
            Some(State::Written(node)) => Ok(Some(node)),
            Some(State::Gone) => Err(rejected(diff, "an earlier part of the patch has renamed or deleted it")),
            Some(State::Leaving) | None => match self.original.get(path) {
                None if diff.change != Change::EditOrCreate => Err(rejected(diff, self.missing(path))),
                found => Ok(found),
            },
        }
    }

    /// A wrong `strip` is the usual cause, so look one level up and one level down.
    fn missing(&self, path: &TreePath) -> String {
        let deeper = self.original.entries().keys().map(|top| [top.clone()].into_iter().chain(path.names()).collect());
        let mut near = deeper.chain([path.names().skip(1).collect::<TreePath>()]);
        match near.find(|near| self.original.get(near).is_some()) {
            Some(near) => format!("the source has no such file, though it has `{near}`"),
            None => "the source has no such file".into(),
        }
    }
}

fn edit(diff: &Diff, old: &[u8]) -> Result<Vec<u8>, Fault> {
    if let Some(binary) = &diff.binary {
        return binary.apply(diff, old);
    }
    let mut text = Text::new(old);
    for (index, hunk) in diff.hunks.iter().enumerate() {
        text.apply(hunk).map_err(|why| Fault::Rejected { place: diff.place(index), why })?;
    }
    Ok(text.into_bytes())
}
