//! The location of a recipe's file, which is either on disk or embedded in the binary.

use std::fmt;
use std::io;
use std::path::{Component, Path, PathBuf};

use include_dir::{DirEntry, include_dir};

use crate::limit;

static BUILT_IN: include_dir::Dir = include_dir!("$CARGO_MANIFEST_DIR/derivations");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Disk(PathBuf),
    /// The path is relative to the directory of the built-in recipes.
    BuiltIn(PathBuf),
}

impl Place {
    pub fn built_in() -> Self {
        Self::BuiltIn(PathBuf::new())
    }

    pub fn path(&self) -> &Path {
        let (Self::Disk(path) | Self::BuiltIn(path)) = self;
        path
    }

    pub fn join(&self, relative: impl AsRef<Path>) -> Self {
        let mut path = self.path().to_owned();
        for part in relative.as_ref().components() {
            match part {
                Component::CurDir => {}
                // On disk only the kernel knows where `..` leads, since a symlink may come before it.
                Component::ParentDir if matches!(self, Self::BuiltIn(_)) && path.pop() => {}
                part => path.push(part),
            }
        }
        match self {
            Self::Disk(_) if path.as_os_str().is_empty() => Self::Disk(".".into()),
            Self::Disk(_) => Self::Disk(path),
            Self::BuiltIn(_) => Self::BuiltIn(path),
        }
    }

    pub fn parent(&self) -> Self {
        let parent = self.path().parent().unwrap_or(self.path()).to_owned();
        if let Self::Disk(_) = self { Self::Disk(parent) } else { Self::BuiltIn(parent) }
    }

    pub fn is_dir(&self) -> bool {
        match self {
            Self::Disk(path) => path.is_dir(),
            Self::BuiltIn(path) => path.as_os_str().is_empty() || BUILT_IN.get_dir(path).is_some(),
        }
    }

    pub fn exists(&self) -> bool {
        match self {
            Self::Disk(path) => path.exists(),
            Self::BuiltIn(path) => BUILT_IN.contains(path),
        }
    }

    /// Returns the canonical location, which is equal for any two paths to the same file.
    pub fn identity(&self) -> Self {
        match self {
            Self::Disk(path) => Self::Disk(path.canonicalize().unwrap_or_else(|_| path.clone())),
            Self::BuiltIn(_) => self.clone(),
        }
    }

    pub fn has_extension(&self, wanted: &str) -> bool {
        self.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        match self {
            Self::Disk(path) => limit::RECIPE_SIZE.read(std::fs::File::open(path)?),
            Self::BuiltIn(path) => Ok(BUILT_IN.get_file(path).ok_or(io::ErrorKind::NotFound)?.contents().into()),
        }
    }

    /// Lists the recipes that this place stands for: those of a directory, or else the file itself.
    pub fn recipe_files(&self) -> io::Result<Vec<Self>> {
        if self.is_dir() { self.files_with_extension("toml") } else { Ok(vec![self.clone()]) }
    }

    /// Lists this directory's `*.EXTENSION` files by name. Hidden files are skipped, since editors and macOS create them.
    pub fn files_with_extension(&self, extension: &str) -> io::Result<Vec<Self>> {
        let mut paths: Vec<PathBuf> = match self {
            Self::Disk(dir) => std::fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
            Self::BuiltIn(dir) => {
                BUILT_IN.get_dir(dir).unwrap_or(&BUILT_IN).files().map(|file| file.path().into()).collect()
            }
        };
        paths.sort();
        let names = paths.iter().filter_map(|path| path.file_name());
        let places = names.filter(|name| !name.as_encoded_bytes().starts_with(b".")).map(|name| self.join(name));
        Ok(places.filter(|place| place.has_extension(extension) && !place.is_dir()).collect())
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Disk(path) => path.display().fmt(f),
            Self::BuiltIn(path) => write!(f, "<built-in>/{}", path.display()),
        }
    }
}

/// Finds `name` in `dir` or its nearest ancestor. An empty `dir` is the current directory, and gives a relative path.
pub fn nearest(dir: &Path, name: &str, wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
    let depth = std::env::current_dir().ok()?.join(dir).ancestors().count();
    (0..depth).map(|up| dir.join("../".repeat(up)).join(name)).find(|path| wanted(path))
}

/// Lists the built-in files at or below `under`, each with its path relative to `under` and its contents.
pub fn built_in_files(under: &Path) -> Vec<(&'static Path, &'static [u8])> {
    let mut files = Vec::new();
    let mut pending = Vec::from_iter(BUILT_IN.entries());
    while let Some(entry) = pending.pop() {
        match entry {
            DirEntry::Dir(dir) => pending.extend(dir.entries()),
            DirEntry::File(file) => {
                if let Ok(path) = file.path().strip_prefix(under) {
                    files.push((path, file.contents()));
                }
            }
        }
    }
    files.sort();
    files
}
