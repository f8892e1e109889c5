//! The parts of `dpkg-source -x` that are more than unpacking one tarball and applying a series.

use bstr::ByteSlice;
use fs_err as fs;

use super::{Error, Job, Result, directory};
use crate::derivation::{DebianSource, Role, Unpack};
use crate::patch::Patch;
use crate::store::{Object, Staged, Staging, Store};
use crate::tree::{Dir, Name, Node, Sink, Source, TreePath};
use crate::watch::Watch;
use crate::{archive, limit};

/// A diff cannot carry modes, so dpkg-source makes this one file executable.
const RULES_MODE: &[u8] = b"diff --git a/debian/rules b/debian/rules\nold mode 100644\nnew mode 100755\n";

pub fn make(store: &Store, job: &Job, step: &DebianSource, watch: &Watch) -> Result<Staged> {
    let mut staging = store.staging(watch)?;
    let tree = match step {
        DebianSource::Components { names, in_top_dir } => {
            let base = job.object(store, Role::Base)?;
            let mut tree = directory(store, &base)?;
            staging.draw_on(&base, &tree.clone().into());
            let top = top_dir(&tree).filter(|_| *in_top_dir).map(|(name, _)| name.clone());
            for (name, tarball) in names.iter().zip(job.objects(store, |role| matches!(role, Role::File(_)))?) {
                let path: TreePath = top.iter().cloned().chain([Name::new(name)?]).collect();
                tree.insert(&path, unpack(&tarball, &staging, watch)?.into())?;
            }
            tree
        }
        DebianSource::Packaging => packaging(store, job, &staging, watch)?,
        DebianSource::DiffSeries => {
            let mut patches = vec![(TreePath::parse("debian.diff")?, read_diff(&job.object(store, Role::Archive)?)?)];
            let packaging = directory(store, &job.object(store, Role::Patches)?)?;
            if packaging.get(&TreePath::parse("rules")?).is_some() {
                patches.push((TreePath::parse("debian-rules-mode.diff")?, RULES_MODE.into()));
            }
            series_of(patches, &staging)?
        }
    };
    Ok(staging.finish(tree.into())?)
}

fn top_dir(tree: &Dir) -> Option<(&Name, &Dir)> {
    let (name, node) = tree.entries().first_key_value().filter(|_| tree.entries().len() == 1)?;
    Some((name, node.as_dir()?))
}

/// dpkg-source drops a tarball's top directory if there is exactly one.
fn unpack(tarball: &Object, staging: &Staging, watch: &Watch) -> Result<Dir> {
    let tree = archive::unpack(&tarball.path, &Unpack::default(), staging, watch)?;
    Ok(top_dir(&tree).map_or(&tree, |(_, inside)| inside).clone())
}

fn read_diff(diff: &Object) -> Result<Vec<u8>> {
    Ok(limit::PATCH_SIZE.read(flate2::read::MultiGzDecoder::new(fs::File::open(&diff.path)?))?)
}

/// Returns the `debian` directory of a native package, or the one that a package in format 1.0 gets from its diff.
fn packaging(store: &Store, job: &Job, staging: &Staging, watch: &Watch) -> Result<Dir> {
    let archive = job.object(store, Role::Archive)?;
    let tree = match job.objects(store, |role| *role == Role::Base)?.pop() {
        None => unpack(&archive, staging, watch)?,
        Some(upstream) => {
            let tree = unpack(&upstream, staging, watch)?;
            let diff = Patch { name: &archive.name, bytes: &read_diff(&archive)?, strip: Patch::DEFAULT_STRIP };
            // The step that patches the source applies this diff too, and gives its warnings.
            diff.apply(&tree, staging, staging).map_err(|error| Error::Patch(error.into()))?.tree
        }
    };
    let path = TreePath::parse("debian")?;
    let found = tree.get(&path).and_then(Node::as_dir).cloned();
    let mut dir = found.ok_or(Error::NoSuchPath { object: archive.name, path })?;
    if let Some(Node::File(rules)) = dir.entries_mut().get_mut(&Name::new("rules")?) {
        rules.executable = true;
    }
    Ok(dir)
}

fn read(dir: &Dir, path: &[u8], contents: &dyn Source) -> Result<Option<Vec<u8>>> {
    let Some(Node::File(file)) = dir.resolve(path).and_then(|path| dir.get(&path)) else { return Ok(None) };
    Ok(Some(limit::PATCH_SIZE.read(contents.open(file)?)?))
}

/// Debian's tarball may also replace binary files of the upstream tree, which no patch can express.
fn warn_of_binaries(packaging: &Dir, contents: &dyn Source, name: &str, watch: &Watch) -> Result<()> {
    let list = read(packaging, b"source/include-binaries", contents)?.unwrap_or_default();
    for path in list.lines().map(<[u8]>::trim_ascii) {
        if !path.is_empty() && !path.starts_with(b"#") && !path.starts_with(b"debian/") {
            watch.warn(format!("the binary file `{}` of `{name}` is no patch, and is left out", path.as_bstr()));
        }
    }
    Ok(())
}

/// Returns `tree` if it is the `debian` directory of a package in the format 3.0 (quilt), and `path` is its series.
pub fn quilt_packaging<'a>(tree: &'a Node, path: &TreePath, contents: &dyn Source) -> Result<Option<&'a Dir>> {
    let Some(dir) = tree.as_dir().filter(|_| path.as_bytes() == b"patches/series") else { return Ok(None) };
    let format = read(dir, b"source/format", contents)?.unwrap_or_default();
    Ok((format.trim_ascii() == b"3.0 (quilt)").then_some(dir))
}

/// Returns the patches that dpkg-source applies. It prefers `debian.series`, needs no series at all, and ignores a
/// line's options.
pub fn quilt_patches(
    dir: &Dir,
    packaging: &Object,
    staging: &Staging,
    watch: &Watch,
) -> Result<Vec<(TreePath, Vec<u8>)>> {
    warn_of_binaries(dir, staging, &packaging.name, watch)?;
    let series = match read(dir, b"patches/debian.series", staging)? {
        Some(series) => series,
        None => read(dir, b"patches/series", staging)?.unwrap_or_default(),
    };
    let mut patches = Vec::new();
    for name in series.lines().filter_map(|line| line.fields().next()).filter(|name| !name.starts_with(b"#")) {
        let path = TreePath::parse([b"patches/", name].concat())?;
        let Some(patch) = read(dir, path.as_bytes(), staging)? else {
            return Err(Error::NoSuchPath { object: packaging.name.clone(), path });
        };
        if !patch.is_empty() {
            patches.push((TreePath::parse(name)?, delete_emptied_files(&patch)));
        }
    }
    Ok(patches)
}

/// dpkg-source runs `patch -E`, which deletes a file that a patch leaves empty. This makes the patch say so itself.
fn delete_emptied_files(patch: &[u8]) -> Vec<u8> {
    let mut lines: Vec<&[u8]> = patch.lines_with_terminator().collect();
    for index in 0..lines.len().saturating_sub(2) {
        if let [old, new, hunk, ..] = lines[index..]
            && old.starts_with(b"--- ")
            && new.starts_with(b"+++ ")
            && !new.starts_with(b"+++ /dev/null")
            && hunk.starts_with(b"@@ -1")
            && hunk.contains_str(" +0,0 @@")
        {
            lines[index + 1] = b"+++ /dev/null\n";
        }
    }
    lines.concat()
}

/// Returns a directory with the patches and a `series` that lists them. Empty patches are left out.
fn series_of(patches: Vec<(TreePath, Vec<u8>)>, staging: &Staging) -> Result<Dir> {
    let mut dir = Dir::default();
    let mut series = Vec::new();
    for (path, patch) in patches.into_iter().filter(|(_, patch)| !patch.is_empty()) {
        dir.insert(&path, staging.write(&path, false, &mut &patch[..])?.into())?;
        series.extend([path.as_bytes(), b"\n"].concat());
    }
    let path = TreePath::parse("series")?;
    dir.insert(&path, staging.write(&path, false, &mut &series[..])?.into())?;
    Ok(dir)
}
