//! Gathering a set of patches, and applying it. As in quilt, a set is the patches and a `series` file that lists them.

use bstr::ByteSlice;

use super::{Error, Job, Result, debian_source, directory, pick};
use crate::derivation::{PatchFile, Role};
use crate::limit;
use crate::patch::{self, Patch};
use crate::store::{Contents, Object, Staged, Staging, Store};
use crate::text::{some_of, without_bom};
use crate::tree::{Dir, File, Name, Node, Sink, Source, TreePath};
use crate::watch::Watch;

const SERIES: &str = "series";

pub fn gather(store: &Store, job: &Job, files: &[PatchFile], watch: &Watch) -> Result<Staged> {
    let mut staging = store.staging(watch)?;
    let mut patches = Vec::new();
    for (PatchFile { name, path }, holder) in
        files.iter().zip(job.objects(store, |role| matches!(role, Role::Patch(_)))?)
    {
        let tree = store.listing(&holder.hash)?;
        staging.draw_on(&holder, &tree);
        if let Some(packaging) = debian_source::quilt_packaging(&tree, path, &staging)? {
            for (listed, bytes) in debian_source::quilt_patches(packaging, &holder, &staging, watch)? {
                let name = Name::new(listed.as_bytes().replace("/", "-"))?;
                let file = staging.write(&TreePath::default().join(&name), false, &mut &bytes[..])?;
                patches.push((name, file, Patch::DEFAULT_STRIP));
            }
            continue;
        }
        let file = file_at(&holder, &tree, path)?;
        if path.parts().next_back() != Some(SERIES.as_bytes()) {
            patches.push((Name::new(name)?, file, Patch::DEFAULT_STRIP));
            continue;
        }
        let listed =
            listed(&read(&staging, &file)?).map_err(|line| Error::Series { series: path.to_string(), line })?;
        for (listed, strip) in listed {
            let path: TreePath = path.parent().unwrap_or_default().names().chain(listed.names()).collect();
            patches.push((Name::new(listed.as_bytes().replace("/", "-"))?, file_at(&holder, &tree, &path)?, strip));
        }
    }
    let mut set = Dir::default();
    let mut series = Vec::new();
    for (position, (mut name, file, strip)) in patches.into_iter().enumerate() {
        while set.entries().contains_key(&name) || name.as_bytes() == SERIES.as_bytes() {
            name = Name::new([format!("{}-", position + 1).as_bytes(), name.as_bytes()].concat())?;
        }
        series.extend(name.as_bytes());
        if strip != Patch::DEFAULT_STRIP {
            series.extend(format!(" -p{strip}").bytes());
        }
        series.push(b'\n');
        set.entries_mut().insert(name, File { executable: false, ..file }.into());
    }
    let path = TreePath::parse(SERIES)?;
    set.insert(&path, staging.write(&path, false, &mut &series[..])?.into())?;
    Ok(staging.finish(set.into())?)
}

/// Applies the patches of a set in order, and passes each one's name and warnings, or its error, to `judge`. If that
/// accepts an error, the patch is left out. Returns the tree before and after.
pub fn apply_each(
    store: &Store,
    [base, set]: [&Object; 2],
    staging: &mut Staging,
    watch: &Watch,
    mut judge: impl FnMut(&str, Result<Vec<String>, patch::Error>) -> Result<()>,
) -> Result<[Dir; 2]> {
    let original = directory(store, base)?;
    staging.draw_on(base, &original.clone().into());
    let patches = store.listing(&set.hash)?;
    let contents = Contents::of(set, &patches);
    let read = |name: &[u8]| read(&contents, &file_at(set, &patches, &TreePath::parse(name)?)?);
    let mut tree = original.clone();
    for line in read(SERIES.as_bytes())?.lines() {
        watch.check()?;
        let (name, strip) = series_entry(line, &patches);
        let patch = Patch { name: &name.to_str_lossy(), bytes: &read(name)?, strip };
        let warnings = patch.apply(&tree, staging, staging).map(|applied| {
            tree = applied.tree;
            applied.warnings
        });
        judge(patch.name, warnings)?;
    }
    Ok([original, tree])
}

pub fn apply(store: &Store, job: &Job, watch: &Watch) -> Result<Staged> {
    let inputs = [&job.object(store, Role::Base)?, &job.object(store, Role::Patches)?];
    let mut staging = store.staging(watch)?;
    let [original, tree] = apply_each(store, inputs, &mut staging, watch, |_, warnings| {
        for warning in warnings.map_err(|error| Error::Patch(error.into()))? {
            watch.warn(format!("in `{}`, {warning}", job.name));
        }
        Ok(())
    })?;
    let stale = patch::stale_files(&original, &tree, &staging)?;
    if !stale.is_empty() {
        let files = some_of(stale.iter().map(|(target, source)| format!("`{target}` (from `{source}`)")), 5);
        let name = job.name;
        watch.warn(format!(
            "the patches of `{name}` change the sources of generated files that it ships: {files}. All files have one \
             time, so make will not regenerate them; remove them in the patch or in the build's script"
        ));
    }
    Ok(staging.finish(tree.into())?)
}

/// Splits a line of a set's own `series` into a name and its `-p` option. The name may contain spaces.
fn series_entry<'a>(line: &'a [u8], set: &Node) -> (&'a [u8], usize) {
    let is_name = set.as_dir().is_some_and(|set| set.entries().contains_key(line));
    if !is_name
        && let Some((name, option)) = line.rsplit_once_str(" ")
        && let Some(strip) = strip_option(option)
    {
        return (name, strip);
    }
    (line, Patch::DEFAULT_STRIP)
}

fn strip_option(option: &[u8]) -> Option<usize> {
    option.strip_prefix(b"-p")?.to_str().ok()?.parse::<u8>().ok().map(usize::from)
}

fn file_at(holder: &Object, tree: &Node, path: &TreePath) -> Result<File> {
    let name = || if path.is_root() { holder.name.clone() } else { format!("{}:{path}", holder.name) };
    pick::part(holder, tree, path)?.as_file().copied().ok_or_else(|| Error::NotAFile(name()))
}

fn read(source: &dyn Source, file: &File) -> Result<Vec<u8>> {
    Ok(limit::PATCH_SIZE.read(source.open(file)?)?)
}

/// Returns the patches that a quilt series lists, each with its `-p` option. The error is the number of a line that has
/// a bad path or another option.
fn listed(series: &[u8]) -> Result<Vec<(TreePath, usize)>, usize> {
    let mut patches = Vec::new();
    for (line, number) in without_bom(series).lines().zip(1usize..) {
        let mut words = line.fields().take_while(|word| !word.starts_with(b"#"));
        let Some(path) = words.next() else { continue };
        let mut strip = Patch::DEFAULT_STRIP;
        for option in words {
            strip = strip_option(option).ok_or(number)?;
        }
        patches.push((TreePath::parse(path).map_err(|_| number)?, strip));
    }
    Ok(patches)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_is_read_as_quilt_reads_it() {
        let names = listed(b"\xef\xbb\xbf# why\r\n a.patch -p1 # too\r\n\r\nsub/b#1.patch -p0").unwrap();
        let names: Vec<_> = names.iter().map(|(path, strip)| format!("{path} {strip}")).collect();
        assert_eq!(names, ["a.patch 1", "sub/b#1.patch 0"]);
        assert_eq!(listed(b"a.patch\nb.patch -R\n"), Err(2));
        assert_eq!(listed(b"../a.patch"), Err(1));
    }
}
