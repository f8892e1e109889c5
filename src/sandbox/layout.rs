//! A description of a root file system: a base tree, and what is grafted onto it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use bstr::BString;
use fs_err as fs;
use serde::{Deserialize, Serialize};

/// The kernel follows at most this many symlinks in one path.
const MAX_SYMLINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    ReadOnly,
    /// The tree is writable and belongs to drv, so mount points may be made in it.
    Scratch,
    /// The tree is mounted as the host has it, with all the mounts below it.
    Host,
}

/// Paths are `OsString`s because serde takes a `PathBuf` only if it is UTF-8.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Content {
    /// The place keeps whatever the enclosing tree has there.
    #[default]
    Inherited,
    Empty,
    Bind(OsString, Access),
    File(String),
    /// The place holds an executable file with these bytes.
    Program(BString),
    Symlink(OsString),
    Proc,
    Sysfs,
    SharedMemory,
    Terminals,
}

impl Content {
    pub fn bind(path: impl AsRef<Path>, access: Access) -> io::Result<Self> {
        Ok(Self::Bind(fs::canonicalize(path)?.into(), access))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    pub content: Content,
    pub grafts: BTreeMap<OsString, Layout>,
}

impl Layout {
    pub fn new(base: &Path, access: Access) -> io::Result<Self> {
        Ok(Self { content: Content::bind(base, access)?, grafts: BTreeMap::new() })
    }

    /// Puts `content` at `path`, in place of whatever is there, even a symlink. Symlinks on the way are followed.
    pub fn graft(&mut self, path: impl AsRef<Path>, content: Content) {
        let path = path.as_ref();
        let parent = self.resolve(path.parent().unwrap_or(path));
        let mut place = self;
        for name in parent.iter().skip(1).chain(path.file_name()) {
            place = place.grafts.entry(name.into()).or_default();
        }
        place.content = content;
    }

    /// Mounts the tree `source` at `prefix`, hiding what the base has there. If that would hide the shell, as at
    /// `/usr`, the tree's entries are laid over the base's instead.
    pub fn graft_prefix(&mut self, prefix: &Path, source: Option<&Path>) -> io::Result<()> {
        let place = self.resolve(prefix);
        match (self.holds_system(&place), source) {
            (true, Some(source)) => self.overlay(&place, source)?,
            (true, None) => {}
            (false, Some(source)) => self.graft(prefix, Content::bind(source, Access::ReadOnly)?),
            (false, None) => self.graft(prefix, Content::Empty),
        }
        Ok(())
    }

    /// Returns where [`Self::graft_prefix`] mounts `prefix`, unless it lays the prefix over the base.
    pub fn prefix_mount_point(&self, prefix: &Path) -> Option<PathBuf> {
        let mount_point = self.resolve(prefix.parent()?).join(prefix.file_name()?);
        (!self.holds_system(&self.resolve(prefix))).then_some(mount_point)
    }

    fn holds_system(&self, place: &Path) -> bool {
        ["/bin", "/bin/sh", "/lib", "/lib64"].iter().any(|path| self.resolve(path.as_ref()).starts_with(place))
    }

    fn overlay(&mut self, place: &Path, source: &Path) -> io::Result<()> {
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let path = place.join(entry.file_name());
            let resolved = self.resolve(&path);
            if kind.is_dir() && self.in_base(&resolved).is_some_and(|below| below.is_dir()) {
                self.overlay(&resolved, &entry.path())?;
            } else if kind.is_symlink() {
                self.graft(path, Content::Symlink(fs::read_link(entry.path())?.into()));
            } else {
                self.graft(path, Content::bind(entry.path(), Access::ReadOnly)?);
            }
        }
        Ok(())
    }

    pub fn base_has(&self, path: &Path) -> bool {
        self.in_base(&self.resolve(path)).is_some_and(|below| below.exists())
    }

    /// Returns the absolute path that `path` leads to, reading the base's symlinks as they will be read inside.
    fn resolve(&self, path: &Path) -> PathBuf {
        let mut links_left = MAX_SYMLINKS;
        self.walk("/".into(), path, &mut links_left).unwrap_or_else(|| path.into())
    }

    fn walk(&self, mut place: PathBuf, path: &Path, links_left: &mut usize) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::Normal(name) => {
                    let next = place.join(name);
                    place = match self.in_base(&next).and_then(|below| below.read_link().ok()) {
                        Some(target) => {
                            *links_left = links_left.checked_sub(1)?;
                            self.walk(place, &target, links_left)?
                        }
                        None => next,
                    };
                }
                Component::ParentDir => _ = place.pop(),
                Component::RootDir => place = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        Some(place)
    }

    /// Returns the host's path of the base's entry for `path`, unless a graft hides that entry.
    fn in_base(&self, path: &Path) -> Option<PathBuf> {
        let Content::Bind(base, _) = &self.content else { return None };
        let path = path.strip_prefix("/").ok()?;
        let mut place = self;
        for name in path {
            let Some(graft) = place.grafts.get(name) else { break };
            if !matches!(graft.content, Content::Inherited) {
                return None;
            }
            place = graft;
        }
        Some(Path::new(base).join(path))
    }
}
