//! The kinds of derivation, each with its attributes. `shape.rs` says which of them are hashed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Pin;
use crate::tree::{Hash, Node, TreePath};

#[derive(Clone, Debug)]
pub enum Action {
    /// Downloads one file and leaves it unchanged.
    Fetch {
        pin: Pin,
        download: Download,
    },
    /// Downloads and unpacks an archive. The pin is the hash of the unpacked tree, so a forge may recompress it.
    FetchTree {
        tree_hash: Hash,
        download: Download,
        unpack: Unpack,
    },
    Git(Git),
    Image(Image),
    Local(Local),
    /// Unpacks the [`Archive`](super::Role::Archive) input.
    Unpack(Unpack),
    /// Selects one file or directory of the [`Base`](super::Role::Base) input.
    Select(TreePath),
    /// Makes a directory that has each [`File`](super::Role::File) input at its path.
    Files(Vec<TreePath>),
    /// Gathers the [`Patch`](super::Role::Patch) inputs into one tree, with a `series` file that gives their order.
    Patches(Vec<PatchFile>),
    /// Applies [`Patches`](super::Role::Patches) to [`Base`](super::Role::Base).
    Patch,
    /// Installs each [`Package`](super::Role::Package) on [`Base`](super::Role::Base), or on an empty root.
    Toolchain,
    DebianSource(DebianSource),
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
            Self::DebianSource(_) => "debian-source",
            Self::Build(_) if self.is_test() => "test",
            Self::Build(_) => "build",
            Self::Merge(_) => "merge",
            Self::Unlocked { kind } => kind,
        }
    }

    /// The version of this kind, which is hashed into its record keys but not into its ids.
    ///
    /// Raise it only when drv gave a wrong result, and for that kind alone. Every store and cache then misses for the kind.
    pub fn version(&self) -> u32 {
        match self {
            Self::Fetch { .. } => 1,
            Self::FetchTree { .. } => 1,
            Self::Git(_) => 1,
            Self::Image(_) => 1,
            Self::Local(_) => 1,
            Self::Unpack(_) => 1,
            Self::Select(_) => 1,
            Self::Files(_) => 1,
            // Version 1 read the series of a Debian package as quilt does, and not as dpkg-source does.
            Self::Patches(files) if files.iter().any(|file| file.path.as_bytes() == b"patches/series") => 2,
            Self::Patches(_) => 1,
            // Version 1 lost edits in mailboxes, misplaced hunks with no context, and ignored unknown parts.
            Self::Patch => 2,
            Self::Toolchain => 2,
            Self::DebianSource(_) => 1,
            Self::Build(_) => 1,
            Self::Merge(_) => 1,
            Self::Unlocked { .. } => 1,
        }
    }

    /// Returns the upstream hash, commit or digest in lower-case hex. Every download has one, and no other action does.
    pub fn pin(&self) -> Option<String> {
        match self {
            Self::Fetch { pin, .. } => Some(pin.hex()),
            Self::FetchTree { tree_hash, .. } => Some(tree_hash.to_string()),
            Self::Git(git) => Some(git.rev.clone()),
            Self::Image(image) => Some(image.digest.hex()),
            _ => None,
        }
    }

    /// Returns whether this is a `[build]`, and not a test.
    pub fn is_build(&self) -> bool {
        matches!(self, Self::Build(build) if build.purpose == Purpose::Build)
    }

    pub fn is_test(&self) -> bool {
        matches!(self, Self::Build(build) if build.purpose != Purpose::Build)
    }

    /// The result of such a test depends on hardware that is no part of its inputs, so it is never recorded.
    pub fn needs_gpu(&self) -> bool {
        matches!(self, Self::Build(build) if build.purpose == Purpose::GpuTest)
    }

    pub fn is_download(&self) -> bool {
        matches!(self, Self::Fetch { .. } | Self::FetchTree { .. } | Self::Git(_) | Self::Image(_))
    }

    /// Returns the locations of a download, for display. They may contain credentials.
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

/// The places where a file may be found. No field is hashed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Download {
    /// These `http`, `https` or `file` URLs are tried in order.
    pub urls: Vec<String>,
    /// The file has this name in mirrors and exports.
    pub file_name: String,
    pub size: Option<u64>,
    pub pool: Option<PoolFile>,
}

/// A file of a distribution's archive, which any of its mirrors may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolFile {
    /// The archive is `debian`, `debian-security` or `ubuntu`.
    pub archive: String,
    /// The path is relative to the archive's root, as in `pool/main/z/zlib/…`.
    pub path: String,
    /// The snapshot archive had the file at this time, which is written as `20260909T000000Z`.
    pub snapshot: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Git {
    pub url: String,
    /// The revision is a full commit hash, in lower-case hex.
    pub rev: String,
    pub submodules: Submodules,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Submodules {
    #[default]
    None,
    /// All submodules are fetched, including nested ones.
    All,
    Only(BTreeSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The repository includes its registry, as in `docker.io/library/ubuntu`.
    pub repository: String,
    pub digest: Pin,
}

/// A user's own file or directory, as it was when the graph was made.
#[derive(Clone, Debug)]
pub struct Local {
    pub path: PathBuf,
    pub tree: Node,
    /// A built-in source is embedded in the binary and has no path on disk. These are its files' bytes, in walk order.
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
    /// The archive is a tar, zip or deb, and its content says which.
    #[default]
    Auto,
    /// The archive is a TheRock artifact, which is flattened.
    TheRock,
}

/// A step of `dpkg-source -x` that no other kind can express.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DebianSource {
    /// Unpacks each [`File`](super::Role::File) into [`Base`](super::Role::Base), as the directory of that name. With
    /// `in_top_dir`, the base still has its tarball's top directory, and they go inside it.
    Components { names: Vec<String>, in_top_dir: bool },
    /// Takes the `debian` directory out of [`Archive`](super::Role::Archive). That is a native package's tarball, or a
    /// diff against the tarball [`Base`](super::Role::Base).
    Packaging,
    /// Makes a series of the compressed diff [`Archive`](super::Role::Archive).
    DiffSeries,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatchFile {
    /// The patch has this file name in the set.
    pub name: String,
    /// The patch is at this path in its input. The path is the root if the input is a file.
    /// A file called `series` stands for all the patches that it lists.
    pub path: TreePath,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub script: String,
    pub prefix: String,
    pub env: BTreeMap<String, String>,
    /// The build names these parameters. The values are those that the script sees.
    pub params: BTreeMap<String, String>,
    /// The inputs with these keys get a private writable view.
    pub writable: BTreeSet<String>,
    pub host_libraries: BTreeSet<String>,
    pub allow_absolute_runpaths: bool,
    pub purpose: Purpose,
    pub hints: Hints,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Build,
    /// A test has no output, and sees `/sys`.
    Test,
    /// A GPU test also sees the GPU's devices.
    GpuTest,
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
            purpose: Purpose::Build,
            hints: Hints::default(),
        }
    }
}

/// The resources that a build needs, with sizes in bytes. No field is hashed.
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
    /// The tools use no jobserver, so the build holds `$jobs` slots while it runs.
    #[default]
    None,
    Fds,
    Fifo,
}

/// The filters of a merge. Each glob is matched against a file's whole path. An empty `include` includes every file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Merge {
    pub include: BTreeSet<String>,
    pub exclude: BTreeSet<String>,
    /// With these globs, only the files that match, the libraries that those load, and `include` are kept.
    pub needed_by: BTreeSet<String>,
}
