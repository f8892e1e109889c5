//! What a patch's diffs do to a tree.
//!
//! Mails are applied one after another. The diffs of one commit all start from the same tree, so that two files can swap
//! names and a file can become a directory. Diffs that were joined with no mail between them are applied one by one.

use std::collections::HashSet;
use std::mem::discriminant;

use bstr::{BStr, ByteSlice};

use super::Applied;
use super::commits::{first_group, is_one_commit};
use super::diff::{Change, Diff, Mode};
use super::error::Fault;
use super::text::Text;
use crate::limit;
use crate::tree::{Dir, File, Node, Sink, Source, Target, TreePath};

pub struct Patcher<'a> {
    tree: Dir,
    warnings: Vec<String>,
    source: &'a dyn Source,
    sink: &'a dyn Sink,
}

impl<'a> Patcher<'a> {
    pub fn new(tree: &Dir, source: &'a dyn Source, sink: &'a dyn Sink) -> Self {
        Self { tree: tree.clone(), warnings: Vec::new(), source, sink }
    }

    pub fn apply(mut self, mails: &[Vec<Diff>]) -> Result<Applied, Fault> {
        for diffs in mails {
            if is_one_commit(diffs, &self.tree) {
                self.apply_commit(diffs)?;
            } else {
                self.apply_joined(diffs)?;
            }
        }
        Ok(Applied { tree: self.tree, warnings: self.warnings })
    }

    fn apply_joined(&mut self, mut diffs: &[Diff]) -> Result<(), Fault> {
        let mut changed = HashSet::new();
        while !diffs.is_empty() {
            let group = first_group(diffs, &self.tree);
            for diff in group {
                // A copy takes its source from before its own commit, and nothing marks where that commit starts.
                if diff.change == Change::Copy && changed.contains(&diff.old.name()) && !self.has_old_blob(diff)? {
                    return Err(Fault::AmbiguousCopy(diff.place()));
                }
            }
            self.apply_commit(group)?;
            changed.extend(group.iter().map(|diff| diff.new.name()));
            diffs = &diffs[group.len()..];
        }
        Ok(())
    }

    fn has_old_blob(&self, diff: &Diff) -> Result<bool, Fault> {
        let node = checked_path(diff, diff.old.name())?.and_then(|path| self.tree.get(&path));
        Ok(diff.old.has_blob(&self.contents(node)?))
    }

    /// As in git, every result is worked out first. Then the old files are removed, and then the new ones are added.
    fn apply_commit(&mut self, diffs: &[Diff]) -> Result<(), Fault> {
        let freed: HashSet<_> = diffs.iter().filter(|diff| diff.removes_old()).map(|diff| diff.old.name()).collect();
        let mut removed = Vec::new();
        let mut written = Vec::new();
        for diff in diffs {
            let old = checked_path(diff, diff.old.name())?;
            let new = checked_path(diff, diff.new.name())?;
            let before = match &old {
                Some(old) => self.existing(diff, old)?,
                None => None,
            };
            if let Some(new) = &new
                && diff.adds_new()
                && !freed.contains(&diff.new.name())
                && self.tree.get(new).is_some_and(|node| node.as_dir().is_none())
            {
                return Err(diff.rejected(format!("it creates `{new}`, which exists")));
            }
            let after = self.result(diff, before, new.as_ref())?;
            removed.extend(old.filter(|_| diff.removes_old()));
            written.extend(new.zip(after).map(|(path, node)| (diff, path, node)));
        }
        for mut path in removed {
            // Git also removes the directories that become empty.
            while !has_entries(&self.tree, &path) && self.tree.remove(&path).is_some() {
                path.pop();
            }
        }
        for (diff, path, node) in written {
            if has_entries(&self.tree, &path) {
                return Err(diff.rejected(format!("`{path}` is a directory")));
            }
            self.tree.insert(&path, node).map_err(|error| diff.rejected(error))?;
        }
        Ok(())
    }

    /// Returns the entry that `diff` starts from, or `None` if the diff turns out to create the file.
    fn existing(&self, diff: &Diff, path: &TreePath) -> Result<Option<Node>, Fault> {
        let found = self.tree.get(path).cloned();
        if found.is_some() || diff.change == Change::EditOrCreate {
            return Ok(found);
        }
        // A wrong `strip` is the usual cause, so look one level down and one level up.
        let deeper = self.tree.entries().keys().map(|top| [top.clone()].into_iter().chain(path.names()).collect());
        let mut similar = deeper.chain([path.names().skip(1).collect::<TreePath>()]);
        Err(match similar.find(|similar| self.tree.get(similar).is_some()) {
            Some(similar) => diff.rejected(format!("the source has no such file, though it has `{similar}`")),
            None => diff.rejected("the source has no such file"),
        })
    }

    /// Returns the entry that `diff` makes of `before`, for the path `new`.
    fn result(&mut self, diff: &Diff, before: Option<Node>, new: Option<&TreePath>) -> Result<Option<Node>, Fault> {
        let found = before.as_ref().map(mode_of);
        let mut stated = [diff.old.mode, diff.new.mode].into_iter().flatten();
        if found.is_some_and(|found| stated.any(|mode| discriminant(&mode) != discriminant(&found))) {
            return Err(diff.rejected("the source has another kind of entry there"));
        }
        let mode = diff.new.mode.or(found).unwrap_or(Mode::File { executable: false });
        if mode == Mode::Submodule {
            return self.submodule(diff, before.as_ref()).map(Some);
        }
        let keeps_contents = diff.hunks.is_empty() && diff.binary.is_none() && new.is_some();
        if keeps_contents
            && let Some(Node::File(file)) = before
            && let Mode::File { executable } = mode
        {
            return Ok(Some(File { executable, ..file }.into()));
        }
        let contents = self.edit(diff, &self.contents(before.as_ref())?)?;
        match (new, mode) {
            (None, _) if contents.is_empty() => Ok(None),
            (None, _) => Err(diff.rejected("it deletes the file, which has more in it than the patch removes")),
            (Some(new), Mode::File { executable }) => {
                Ok(Some(self.sink.write(new, executable, &mut &contents[..])?.into()))
            }
            (Some(_), _) => Ok(Some(Node::Symlink(Target::new(contents).map_err(|error| diff.rejected(error))?))),
        }
    }

    /// A patch has only a submodule's commit hash, so drv can follow it only where the submodule is an empty directory.
    fn submodule(&mut self, diff: &Diff, before: Option<&Node>) -> Result<Node, Fault> {
        // Git would take the directory for a submodule, and silently drop the hunks.
        if diff.old.mode.or(diff.new.mode).is_none() && !diff.hunks.is_empty() {
            return Err(diff.rejected("it is a directory"));
        }
        if before.and_then(Node::as_dir).is_some_and(|dir| !dir.entries().is_empty()) {
            return Err(Fault::Submodule(diff.place()));
        }
        if diff.change != Change::Delete {
            self.warnings.push(format!("sets the submodule {}, whose files are not fetched", diff.place()));
        }
        Ok(Dir::default().into())
    }

    fn contents(&self, node: Option<&Node>) -> Result<Vec<u8>, Fault> {
        match node {
            Some(Node::File(file)) => {
                limit::PATCH_SIZE.check(file.size)?;
                Ok(self.source.read(file)?)
            }
            Some(Node::Symlink(target)) => Ok(target.as_bytes().into()),
            Some(Node::Dir(_)) | None => Ok(Vec::new()),
        }
    }

    fn edit(&mut self, diff: &Diff, old: &[u8]) -> Result<Vec<u8>, Fault> {
        if let Some(binary) = &diff.binary {
            return binary.apply(diff, old);
        }
        // Such a diff reads the same as an insertion at the top with no context, but far more often it adds a file.
        if !old.is_empty() && diff.change == Change::EditOrCreate {
            return Err(diff.rejected("it starts from an empty or missing file, and the source's file has lines"));
        }
        if diff.replaced_contents().is_some_and(|replaced| replaced.len() < old.len()) {
            return Err(diff.rejected("it replaces the whole file, which has more in it than the patch removes"));
        }
        let mut text = Text::new(old);
        for (index, hunk) in diff.hunks.iter().enumerate() {
            let fit = text.apply(hunk).map_err(|why| Fault::Rejected { place: diff.hunk_place(index), why })?;
            if fit.line != fit.gnu_line {
                self.warnings.push(format!(
                    "fits {} in several places; drv chose line {} as git does, and GNU patch would choose line {}",
                    diff.hunk_place(index),
                    fit.line,
                    fit.gnu_line
                ));
            }
        }
        Ok(text.into_bytes())
    }
}

fn checked_path(diff: &Diff, name: Option<&BStr>) -> Result<Option<TreePath>, Fault> {
    let Some(name) = name else { return Ok(None) };
    let path = TreePath::parse(name).map_err(|error| diff.rejected(error))?;
    if path.as_bytes() != name.as_bytes() || path.parts().any(|part| part.eq_ignore_ascii_case(b".git")) {
        return Err(diff.rejected(format!("`{name}` is not a path that git tracks")));
    }
    Ok(Some(path))
}

fn has_entries(tree: &Dir, path: &TreePath) -> bool {
    tree.get(path).and_then(Node::as_dir).is_some_and(|dir| !dir.entries().is_empty())
}

fn mode_of(node: &Node) -> Mode {
    match node {
        Node::File(file) => Mode::File { executable: file.executable },
        Node::Symlink(_) => Mode::Symlink,
        Node::Dir(_) => Mode::Submodule,
    }
}
