//! Staging a new object: its files are written one by one, and a listing then says where they belong.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use fs_err as fs;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::contents::open_checked;
use super::lay_out::{Origin, lay_out};
use crate::limit;
use crate::store::disk::fill::fill;
use crate::store::disk::folder::BATCH;
use crate::store::{Contents, Object, Result, Scratch, Store, disk, scan};
use crate::tree::{File, Hash, Node, Sink, Source, TreePath};
use crate::watch::Watch;

/// Files are written where they will probably lie, so that in the common case nothing is moved afterwards. No symlink
/// exists until all files do, so no path can lead out.
pub struct Staging<'a> {
    store: &'a Store,
    watch: Watch,
    root: Scratch,
    pub(super) bases: Contents,
    written: Mutex<Written>,
}

#[derive(Default)]
struct Written {
    in_place: HashMap<TreePath, File>,
    /// The files whose hinted place was taken or impossible.
    aside: Vec<(Scratch, File)>,
    by_hash: HashMap<Hash, PathBuf>,
    /// The files that were linked from the pool.
    pooled: HashSet<File>,
    /// The files that some thread has linked from the pool, or has begun to.
    claimed: HashSet<File>,
    bytes: u64,
    /// Some write failed, and what it left must not become part of the object.
    has_failed_write: bool,
}

/// A whole tree on the store's disk, ready for [`Store::commit`].
pub struct Staged {
    path: PathBuf,
    tree: Node,
    /// One path for each distinct file that is not in the pool yet.
    pub(super) fresh: Vec<(PathBuf, File)>,
    _scratch: Option<Scratch>,
}

impl Staged {
    /// `shared` says whether a file already shares its inode with another object, somewhere in this tree.
    fn new(path: &Path, tree: Node, shared: impl Fn(&File) -> bool) -> Self {
        let mut fresh = Vec::new();
        let mut seen = HashSet::new();
        tree.walk(|at, node| {
            if let Node::File(file) = node
                && file.size > 0
                && !shared(file)
                && seen.insert(*file)
            {
                fresh.push((at.under(path), *file));
            }
        });
        Self { path: path.into(), tree, fresh, _scratch: None }
    }

    fn owning(self, scratch: Scratch) -> Self {
        Self { _scratch: Some(scratch), ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn tree(&self) -> &Node {
        &self.tree
    }

    /// Makes every directory but the top one read-only.
    pub(super) fn seal_below(&self) -> io::Result<()> {
        let mut dirs = Vec::new();
        self.tree.walk(|path, node| {
            if node.as_dir().is_some() && !path.is_root() {
                dirs.push(path.under(&self.path));
            }
        });
        dirs.par_iter().with_min_len(BATCH).try_for_each(|dir| disk::seal_dir(dir))
    }
}

impl Store {
    pub fn staging(&self, watch: &Watch) -> Result<Staging<'_>> {
        let root = self.scratch_path()?;
        let watch = watch.clone();
        Ok(Staging { store: self, watch, root, bases: Contents::default(), written: Mutex::default() })
    }

    /// Moves in a file on the store's disk whose hash is known, such as a finished download, without reading it again.
    pub fn adopt_file(&self, path: &Path, file: File) -> Result<Staged> {
        let own = self.scratch_path()?;
        fs::rename(path, own.path())?;
        disk::seal_file(fs::File::open(own.path())?.file(), file.executable)?;
        Ok(Staged::new(own.path(), file.into(), |_| false).owning(own))
    }

    /// Stages a directory in place, such as a build's output. It is on the store's disk, and nothing writes to it now.
    pub fn adopt(&self, path: &Path, watch: &Watch) -> Result<Staged> {
        let tree = scan::sealing(path, watch, &|file, stat| {
            // Its other names may lie outside the output. Large equal files are linked again when they are committed.
            if stat.links > 1 {
                let copy = self.scratch_path()?;
                fs::copy(file.path(), copy.path())?;
                fs::rename(copy.path(), file.path())?;
            }
            Ok(())
        })?;
        Ok(Staged::new(path, tree, |_| false))
    }
}

impl Staging<'_> {
    /// Lets the listing name an object's files too. They are linked, not copied.
    pub fn draw_on(&mut self, object: &Object, tree: &Node) {
        self.bases.add(object, tree);
    }

    /// Takes `file` from the store, if any object has it. When this is true the file need not be written.
    pub fn reuse(&self, path: &TreePath, file: &File) -> io::Result<bool> {
        self.watch.check()?;
        if self.written.lock().pooled.contains(file) {
            return Ok(true);
        }
        if file.size == 0 || self.store.pool_path(file).symlink_metadata().is_err() {
            return Ok(false);
        }
        // Only one of two racing threads may link it, or two small files would be one inode.
        if !self.written.lock().claimed.insert(*file) {
            return Ok(false);
        }
        let Ok((aside, ())) = self.place(path, |target| self.store.link_from_pool(file, target, &self.watch)) else {
            self.written.lock().has_failed_write = true;
            return Ok(false);
        };
        self.register(path, aside, *file)?;
        self.written.lock().pooled.insert(*file);
        Ok(true)
    }

    /// Runs `create` on the hinted path, or failing that on a new one, which is returned.
    fn place<T>(&self, path: &TreePath, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<(Option<Scratch>, T)> {
        let target = path.under(self.root.path());
        let mut created = create(&target);
        if let Err(error) = &created
            && error.kind() == ErrorKind::NotFound
            && let Some(parent) = target.parent()
        {
            created = fs::create_dir_all(parent).and_then(|()| create(&target));
        }
        if let Ok(created) = created {
            return Ok((None, created));
        }
        let aside = self.store.scratch_path()?;
        let created = create(aside.path())?;
        Ok((Some(aside), created))
    }

    pub(super) fn create(&self, path: &TreePath, write: impl FnOnce(fs::File) -> io::Result<File>) -> io::Result<File> {
        let filled = self
            .place(path, |target| fs::File::create_new(target))
            .and_then(|(aside, target)| Ok((aside, write(target)?)));
        let (aside, file) = filled.inspect_err(|_| self.written.lock().has_failed_write = true)?;
        self.register(path, aside, file)?;
        Ok(file)
    }

    fn register(&self, path: &TreePath, aside: Option<Scratch>, file: File) -> io::Result<()> {
        let place = || aside.as_ref().map_or_else(|| path.under(self.root.path()), |aside| aside.path().into());
        let mut written = self.written.lock();
        written.by_hash.entry(file.hash).or_insert_with(place);
        match aside {
            Some(aside) => written.aside.push((aside, file)),
            None => _ = written.in_place.insert(path.clone(), file),
        }
        written.bytes += file.size;
        limit::UNPACKED_SIZE.check(written.bytes)?;
        Ok(limit::ENTRIES.check((written.in_place.len() + written.aside.len()) as u64)?)
    }

    /// Makes the tree that the listing describes.
    pub fn finish(self, tree: Node) -> Result<Staged> {
        let totals = tree.totals();
        limit::ENTRIES.check(totals.entries)?;
        limit::UNPACKED_SIZE.check(totals.bytes)?;
        let written = self.written.into_inner();
        let shared = |file: &File| written.pooled.contains(file) || self.bases.has(file);

        let in_listing = |(path, file): (&TreePath, &File)| tree.get(path).and_then(Node::as_file) == Some(file);
        let in_place = !written.has_failed_write && written.aside.is_empty() && written.in_place.iter().all(in_listing);
        let elsewhere = if in_place { None } else { Some(self.store.scratch_path()?) };
        let target = elsewhere.as_ref().unwrap_or(&self.root).path();

        // If the tree is laid out anew, each written file can be linked into it once.
        let mut spare = HashMap::<File, Vec<PathBuf>>::new();
        if !in_place {
            let placed = written.in_place.iter().map(|(path, file)| (path.under(self.root.path()), *file));
            for (path, file) in placed.chain(written.aside.iter().map(|(aside, file)| (aside.path().into(), *file))) {
                spare.entry(file).or_default().push(path);
            }
        }
        // A large file is linked to all of its paths, so no copy of it is ever made.
        let placed = written.in_place.iter().map(|(path, file)| (file, path));
        let linkable: HashMap<_, _> = placed.filter(|(file, _)| file.is_worth_linking()).collect();
        let mut taken = HashMap::<File, usize>::new();
        lay_out(&tree, target, &self.watch, |path, file| {
            if in_place && written.in_place.contains_key(path) {
                return Origin::InPlace;
            }
            if file.is_worth_linking() {
                let written_copy = || Some(linkable.get(file)?.under(self.root.path()));
                let in_base = if written.pooled.contains(file) { None } else { self.bases.path(file, 0) };
                if let Some(origin) = in_base.or_else(written_copy) {
                    return Origin::Link(origin);
                }
            }
            let nth = taken.entry(*file).and_modify(|nth| *nth += 1).or_default();
            let in_base = if written.pooled.contains(file) { None } else { self.bases.path(file, *nth) };
            match in_base.or_else(|| spare.get_mut(file)?.pop()) {
                Some(origin) if file.size > 0 => Origin::Link(origin),
                _ => Origin::Copy(written.by_hash.get(&file.hash).cloned().or_else(|| self.bases.bytes_of(file))),
            }
        })?;
        Ok(Staged::new(target, tree, shared).owning(elsewhere.unwrap_or(self.root)))
    }
}

impl Sink for Staging<'_> {
    fn write(&self, path: &TreePath, executable: bool, contents: &mut dyn Read) -> io::Result<File> {
        // One byte past the limit is enough to be refused.
        let room = limit::UNPACKED_SIZE.get().saturating_sub(self.written.lock().bytes).saturating_add(1);
        self.create(path, |target| fill(target, executable, &mut self.watch.stoppable(contents.take(room))))
    }
}

impl Source for Staging<'_> {
    fn open(&self, file: &File) -> io::Result<Box<dyn Read + Send + '_>> {
        let written = self.written.lock().by_hash.get(&file.hash).cloned();
        open_checked(written.or_else(|| self.bases.bytes_of(file)), file)
    }
}
