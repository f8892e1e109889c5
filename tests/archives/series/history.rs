//! Random trees, and random histories of them.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use bstr::{BString, ByteSlice};

use crate::support::Rng;

pub const FILE: u32 = 0o100644;
pub const EXECUTABLE: u32 = 0o100755;
pub const SYMLINK: u32 = 0o120000;

const PATHS: [&[u8]; 10] =
    [b"a", b"b.c", b"d", b"d/e", b"d/f/g", b"two words/x y", b"caf\xc3\xa9", b"tab\t\"quote\"", b"d/\xff", b"z\\z"];

/// Each path has git's mode and the contents.
pub type Tree = BTreeMap<BString, (u32, BString)>;

pub struct History {
    /// The tree before the first commit, and the tree after each commit.
    pub trees: Vec<Tree>,
    /// The tree that is patched. It is the first tree, or that tree with other edits so that hunks move or fail.
    pub base: Tree,
}

struct Generator<'a> {
    rng: &'a mut Rng,
    /// GNU diff cannot describe modes, symlinks or binary files.
    is_text_only: bool,
}

impl History {
    pub fn random(rng: &mut Rng, is_text_only: bool) -> Self {
        let mut generator = Generator { rng, is_text_only };
        let mut tree = Tree::new();
        while tree.len() < 4 {
            generator.add(&mut tree);
        }
        let mut base = tree.clone();
        if generator.rng.below(3) == 0 {
            for (_, contents) in base.values_mut().filter(|(mode, text)| *mode != SYMLINK && !text.contains(&0)) {
                *contents = generator.edited(contents, 1);
            }
        }
        let length = 2 + generator.rng.below(4);
        let mut trees = vec![tree.clone()];
        while trees.len() < length {
            for _ in 0..=generator.rng.below(3) {
                generator.change(&mut tree);
            }
            if trees.last() != Some(&tree) {
                trees.push(tree.clone());
            }
        }
        // Git can refuse its own patch for this, so only an unedited base has a known result.
        if trees.windows(2).any(|pair| turns_symlink_into_directory(&pair[0], &pair[1])) {
            base = trees[0].clone();
        }
        Self { trees, base }
    }
}

fn is_below(path: &[u8], dir: &[u8]) -> bool {
    path.strip_prefix(dir).is_some_and(|rest| rest.starts_with(b"/"))
}

fn turns_symlink_into_directory(old: &Tree, new: &Tree) -> bool {
    old.iter().any(|(link, (mode, _))| *mode == SYMLINK && new.keys().any(|path| is_below(path, link)))
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.below(choices.len())].clone()
    }

    /// Many lines repeat, so that a hunk can fit in several places, and some look like parts of a patch.
    fn lines(&mut self, most: usize) -> Vec<Vec<u8>> {
        let odd = ["x\n", "x\n", "x\n", "\n", "z\r\n", "-- a/b\n", "++ b/b\n", "@@ -1 +1 @@\n", "- \n", "From x\n"];
        let count = self.rng.below(most + 1);
        let line =
            |_| if self.rng.below(2) == 0 { self.pick(&odd).into() } else { format!("{}\n", self.rng.below(99)) };
        (0..count).map(line).map(String::into_bytes).collect()
    }

    fn edited(&mut self, contents: &[u8], edits: usize) -> BString {
        let mut lines: Vec<Vec<u8>> = contents.lines_with_terminator().map(Vec::from).collect();
        for _ in 0..edits {
            let start = self.rng.below(lines.len() + 1);
            let end = lines.len().min(start + self.rng.below(2));
            lines.splice(start..end, self.lines(2));
        }
        let mut contents = lines.concat();
        contents.pop_if(|_| self.rng.below(12) == 0);
        contents.into()
    }

    fn add(&mut self, tree: &mut Tree) {
        let entry = match self.rng.below(8) {
            0 if !self.is_text_only => (SYMLINK, self.pick(&["a", "d", "../x"]).into()),
            1 if !self.is_text_only => (FILE, [vec![0], self.lines(99).concat()].concat().into()),
            2 if !self.is_text_only => (EXECUTABLE, self.lines(40).concat().into()),
            _ => (FILE, self.lines(40).concat().into()),
        };
        self.put_anywhere(tree, entry);
    }

    /// Replaces whatever is in the way, so that a file can become a directory and a directory a file.
    fn put_anywhere(&mut self, tree: &mut Tree, entry: (u32, BString)) {
        let path = self.pick(&PATHS);
        tree.retain(|other, _| !is_below(other, path) && !is_below(path, other));
        tree.insert(path.into(), entry);
    }

    fn change(&mut self, tree: &mut Tree) {
        let paths: Vec<_> = tree.keys().cloned().collect();
        if paths.len() < 2 {
            return self.add(tree);
        }
        let path = self.pick(&paths);
        let (mode, contents) = tree[&path].clone();
        let edits = 1 + self.rng.below(3);
        let edited = if mode == SYMLINK { "elsewhere".into() } else { self.edited(&contents, edits) };
        match self.rng.below(14) {
            0 | 1 => self.add(tree),
            2 => _ = tree.remove(&path),
            3..=5 => {
                tree.remove(&path);
                let contents = self.pick(&[contents, edited]);
                self.put_anywhere(tree, (mode, contents));
            }
            6 => {
                tree.insert(path, (mode, edited));
                self.put_anywhere(tree, (mode, contents));
            }
            7 => {
                let other = tree.insert(self.pick(&paths), (mode, contents)).unwrap();
                tree.insert(path, other);
            }
            8 if mode != SYMLINK && !self.is_text_only => _ = tree.insert(path, (mode ^ 0o111, contents)),
            _ => _ = tree.insert(path, (mode, edited)),
        }
    }
}

pub fn write(tree: &Tree, dir: &Path) {
    for (path, (mode, contents)) in tree {
        let path = dir.join(OsStr::from_bytes(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if *mode == SYMLINK {
            symlink(OsStr::from_bytes(contents), path).unwrap();
        } else {
            fs::write(&path, contents).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(mode & 0o777)).unwrap();
        }
    }
}

pub fn read(dir: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in fs::read_dir(dir).into_iter().flatten().map(Result::unwrap) {
        let name = BString::from(entry.file_name().as_bytes());
        let metadata = entry.metadata().unwrap();
        if metadata.is_dir() {
            let below = read(&entry.path()).into_iter();
            tree.extend(below.map(|(path, entry)| ([&name[..], b"/", &path[..]].concat().into(), entry)));
        } else if metadata.is_symlink() {
            tree.insert(name, (SYMLINK, fs::read_link(entry.path()).unwrap().as_os_str().as_bytes().into()));
        } else {
            let mode = if metadata.permissions().mode() & 0o100 == 0 { FILE } else { EXECUTABLE };
            tree.insert(name, (mode, fs::read(entry.path()).unwrap().into()));
        }
    }
    tree
}
