//! A set of patches, and its application. A set is its files beside a `series` that lists them, as quilt has it.

use bstr::ByteSlice;

use super::{Error, Job, Result, directory, pick};
use crate::derivation::{PatchFile, Role};
use crate::store::{Contents, Object, Staged, Store};
use crate::text::without_bom;
use crate::tree::{Dir, File, Name, Node, Sink, Source, TreePath};
use crate::watch::Watch;
use crate::{limit, patch};

const SERIES: &str = "series";

pub fn gather(store: &Store, job: &Job, files: &[PatchFile], watch: &Watch) -> Result<Staged> {
    let (mut staging, mut patches) = (store.staging(watch)?, Vec::new());
    for (PatchFile { name, path }, holder) in
        files.iter().zip(job.objects(store, |role| matches!(role, Role::Patch(_)))?)
    {
        let tree = store.listing(&holder.hash)?;
        staging.draw_on(&holder, &tree);
        let file = file_at(&holder, &tree, path)?;
        if path.parts().next_back() != Some(SERIES.as_bytes()) {
            patches.push((Name::new(name)?, file));
            continue;
        }
        let listed =
            listed(&read(&staging, &file)?).map_err(|line| Error::Series { series: path.to_string(), line })?;
        for listed in listed {
            let path: TreePath = path.parent().unwrap_or_default().names().chain(listed.names()).collect();
            patches.push((Name::new(listed.as_bytes().replace("/", "-"))?, file_at(&holder, &tree, &path)?));
        }
    }
    let (mut set, mut series) = (Dir::default(), Vec::new());
    for (position, (mut name, file)) in patches.into_iter().enumerate() {
        while set.entries().contains_key(&name) || name.as_bytes() == SERIES.as_bytes() {
            name = Name::new([format!("{}-", position + 1).as_bytes(), name.as_bytes()].concat())?;
        }
        series.extend([name.as_bytes(), b"\n"].concat());
        set.entries_mut().insert(name, File { executable: false, ..file }.into());
    }
    let path = TreePath::parse(SERIES)?;
    set.insert(&path, staging.write(&path, false, &mut &series[..])?.into())?;
    Ok(staging.finish(set.into())?)
}

pub fn apply(store: &Store, job: &Job, watch: &Watch) -> Result<Staged> {
    let (base, set) = (job.object(store, Role::Base)?, job.object(store, Role::Patches)?);
    let (mut tree, mut staging) = (directory(store, &base)?, store.staging(watch)?);
    staging.draw_on(&base, &tree.clone().into());
    let patches = store.listing(&set.hash)?;
    let contents = Contents::of(&set, &patches);
    let read = |name: &[u8]| read(&contents, &file_at(&set, &patches, &TreePath::parse(name)?)?);
    for name in read(SERIES.as_bytes())?.lines() {
        watch.check()?;
        let applied = patch::apply(&mut tree, &name.to_str_lossy(), &read(name)?, &staging, &staging);
        applied.map_err(|error| Error::Patch(error.into()))?;
    }
    Ok(staging.finish(tree.into())?)
}

fn file_at(holder: &Object, tree: &Node, path: &TreePath) -> Result<File> {
    let name = || if path.is_root() { holder.name.clone() } else { format!("{}:{path}", holder.name) };
    pick::part(holder, tree, path)?.as_file().copied().ok_or_else(|| Error::NotAFile(name()))
}

fn read(source: &dyn Source, file: &File) -> Result<Vec<u8>> {
    Ok(limit::PATCH_SIZE.read(source.open(file)?)?)
}

/// The patches that a quilt series lists, or the number of a line that says more than drv can follow.
fn listed(series: &[u8]) -> Result<Vec<TreePath>, usize> {
    let series = without_bom(series);
    let lines = series.lines().zip(1..).filter_map(|(line, number)| {
        let mut words = line.fields().take_while(|word| !word.starts_with(b"#"));
        let path = TreePath::parse(words.next()?).ok().filter(|_| words.all(|option| option == b"-p1"));
        Some(path.ok_or(number))
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_is_read_as_quilt_reads_it() {
        let names = listed(b"\xef\xbb\xbf# why\r\n a.patch -p1 # too\r\n\r\nsub/b#1.patch").unwrap();
        assert_eq!(names.iter().map(TreePath::to_string).collect::<Vec<_>>(), ["a.patch", "sub/b#1.patch"]);
        assert_eq!(listed(b"a.patch\nb.patch -p0\n"), Err(2));
        assert_eq!(listed(b"../a.patch"), Err(1));
    }
}
