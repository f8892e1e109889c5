//! The kinds of derivation, each with its attributes. `shape.rs` says which of them are hashed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Pin;
use crate::tree::{Hash, Node, TreePath};

#[derive(Clone, Debug)]
pub enum Action {
    /// One file, as it is.
    Fetch {
        pin: Pin,
        download: Download,
    },
    /// An archive that is pinned by what it unpacks to, so a forge may recompress it.
    FetchTree {
        tree_hash: Hash,
        download: Download,
        unpack: Unpack,
    },
    Git(Git),
    Image(Image),
    Local(Local),
    /// Takes [`Archive`](super::Role::Archive).
    Unpack(Unpack),
    /// A file or directory of [`Base`](super::Role::Base).
    Select(TreePath),
    /// A directory that has each [`File`](super::Role::File) at its path.
    Files(Vec<TreePath>),
    /// The patches as one tree, with a `series` file for their order. Takes one [`Patch`](super::Role::Patch) each.
    Patches(Vec<PatchFile>),
    /// Applies [`Patches`](super::Role::Patches) to [`Base`](super::Role::Base).
    Patch,
    /// Installs each [`Package`](super::Role::Package) on [`Base`](super::Role::Base), or on an empty root.
    Toolchain,
    Build(Arc<Build>),
    Merge(Merge),
    /// Stands for a toolchain or a Debian source that `drv.lock` lacks. It has no id and cannot run.
    Unlocked {
        kind: &'static str,
    },
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Fetch { .. } => "fetch",
            Self::FetchTree { .. } => "fetch-tree",
            Self::Git(_) => "git",
            Self::Image(_) => "image",
            Self::Local(_) => "path",
            Self::Unpack(_) => "unpack",
            Self::Select(_) => "select",
            Self::Files(_) => "files",
            Self::Patches(_) => "patches",
            Self::Patch => "patch",
            Self::Toolchain => "toolchain",
            Self::Build(_) => "build",
            Self::Merge(_) => "merge",
            Self::Unlocked { kind } => kind,
        }
    }

    /// The upstream hash, commit or digest, in lower-case hex. Exactly the downloads have one.
    pub fn pin(&self) -> Option<String> {
        match self {
            Self::Fetch { pin, .. } => Some(pin.hex()),
            Self::FetchTree { tree_hash, .. } => Some(tree_hash.to_string()),
            Self::Git(git) => Some(git.rev.clone()),
            Self::Image(image) => Some(image.digest.hex()),
            _ => None,
        }
    }

    pub fn is_download(&self) -> bool {
        matches!(self, Self::Fetch { .. } | Self::FetchTree { .. } | Self::Git(_) | Self::Image(_))
    }

    /// Where a download is said to lie, for people to read. It may hold credentials.
    pub fn locations(&self) -> Vec<String> {
        match self {
            Self::Fetch { download, .. } | Self::FetchTree { download, .. } => {
                download.urls.iter().cloned().chain(download.pool.iter().map(|file| file.path.clone())).collect()
            }
            Self::Git(git) => vec![git.url.clone()],
            Self::Image(image) => vec![format!("{}@sha256:{}", image.repository, image.digest.hex())],
            _ => Vec::new(),
        }
    }
}

/// Where a file may be found. None of it is hashed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Download {
    /// `http`, `https` or `file`, tried in order.
    pub urls: Vec<String>,
    /// Its usual name, in mirrors and exports.
    pub file_name: String,
    pub size: Option<u64>,
    pub pool: Option<PoolFile>,
}

/// A file of a distribution's archive, which any of its mirrors may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolFile {
    /// `debian`, `debian-security` or `ubuntu`.
    pub archive: String,
    /// `pool/main/z/zlib/…`
    pub path: String,
    /// A time at which the snapshot archive had it, as `20260909T000000Z`.
    pub snapshot: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Git {
    pub url: String,
    /// A full commit hash, in lower-case hex.
    pub rev: String,
    pub submodules: Submodules,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Submodules {
    #[default]
    None,
    /// Nested ones too.
    All,
    Only(BTreeSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// `docker.io/library/ubuntu`
    pub repository: String,
    pub digest: Pin,
}

/// A user's own file or directory, as it was when the graph was made.
#[derive(Clone, Debug)]
pub struct Local {
    pub path: PathBuf,
    pub tree: Node,
    /// The bytes of each file, in the order of a walk, when they are embedded in the binary and so lie at no path.
    pub embedded: Option<Vec<Vec<u8>>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unpack {
    pub strip: usize,
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Any tar, zip or deb, told apart by content.
    #[default]
    Auto,
    /// A TheRock artifact, flattened.
    TheRock,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatchFile {
    /// Its file name in the set.
    pub name: String,
    /// Where it lies in its input; the root if that is a file. A file called `series` stands for all that it lists.
    pub path: TreePath,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub script: String,
    pub prefix: String,
    pub env: BTreeMap<String, String>,
    /// The parameters that it names, with their values as the script sees them.
    pub params: BTreeMap<String, String>,
    /// The keys of the inputs that get a private writable view.
    pub writable: BTreeSet<String>,
    pub host_libraries: BTreeSet<String>,
    pub allow_absolute_runpaths: bool,
    pub hints: Hints,
}

impl Build {
    pub const DEFAULT_PREFIX: &str = "/opt/rocm";
}

impl Default for Build {
    fn default() -> Self {
        Self {
            script: String::new(),
            prefix: Self::DEFAULT_PREFIX.into(),
            env: BTreeMap::new(),
            params: BTreeMap::new(),
            writable: BTreeSet::new(),
            host_libraries: BTreeSet::new(),
            allow_absolute_runpaths: false,
            hints: Hints::default(),
        }
    }
}

/// What a build needs of the machine, in bytes. None of it is hashed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hints {
    pub jobserver: Jobserver,
    pub memory: Option<u64>,
    pub memory_per_job: Option<u64>,
    pub scratch: Option<u64>,
}

/// How a build's tools take job slots from the shared pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Jobserver {
    /// They do not: the build holds `$jobs` slots while it runs.
    #[default]
    None,
    Fds,
    Fifo,
}

/// Globs, matched against a file's whole path. No `include` means all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Merge {
    pub include: BTreeSet<String>,
    pub exclude: BTreeSet<String>,
}
