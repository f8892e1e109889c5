//! An archive as a tree: the one that GNU tar, unzip, `dpkg-deb -x` or TheRock's flattening would leave.

use std::cell::OnceCell;
use std::io::{Read, Seek};
use std::path::Path;

use bstr::ByteSlice;

use super::assembly::{Assembly, linked};
use super::intake::{self, Intake, Item, Kind, Member, Privileged, StoredMember};
use super::sniff::{self, Container};
use super::tar::{self, Ending};
use super::{Error, Result, deb, zip};
use crate::derivation::{Format, Unpack};
use crate::tree::{Dir, Node, Sink, TreePath, read_full};
use crate::watch::Watch;

/// An artifact's first entry, which lists the stage directories that the others lie in.
pub const THEROCK_MANIFEST: &str = "artifact_manifest.txt";
/// This is enough for a thousand stages. The limit matters because every entry is compared with each stage.
const MAX_MANIFEST_BYTES: u64 = 64 << 10;

pub fn unpack(file: &Path, how: &Unpack, sink: &dyn Sink, watch: &Watch) -> Result<Dir> {
    let (container, input) = open(file, watch)?;
    let privileged = if let Container::Deb = container { Privileged::Drop } else { Privileged::Refuse };
    let layout = Layout { strip: how.strip, stages: OnceCell::new() };
    let flatten = how.format == Format::TheRock;

    let mut first_left_out = None;
    let read = |intake: &mut Intake| {
        entries(container, input, watch, &mut |entry| {
            if flatten && layout.stages.get().is_none() {
                return layout.read_stages(entry);
            }
            let path = layout.place(&entry.name)?;
            if path.is_none() && !matches!(entry.kind, Kind::Dir) {
                first_left_out.get_or_insert_with(|| entry.name.clone());
            }
            intake.take(entry, path)
        })
    };
    let mut tree = Assembly::default();
    // `staged` is an artifact before flattening. A hard link finds its target there even if another stage has that path.
    let mut staged = Assembly::default();
    intake::run(sink, watch, privileged, read, |StoredMember { name, path, item }| {
        let node = match item {
            Item::Node(node) => node,
            Item::HardLink(target) => {
                let found = match flatten {
                    true => TreePath::parse(&target).ok().and_then(|path| staged.root.get(&path)),
                    false => layout.place(&target).ok().flatten().and_then(|path| tree.root.get(&path)),
                };
                linked(&name, &target, found)?
            }
        };
        if flatten {
            staged.put(&name, &parse(&name)?, node.clone())?;
        }
        match tree.put(&name, &path, node)? {
            Some(Node::Dir(lost)) if !lost.entries().is_empty() => {
                Err(Error::refused(&name, "an earlier directory of that name has entries"))
            }
            _ => Ok(()),
        }
    })?;

    if flatten && layout.stages.get().is_none() {
        return Err(Error::NotAnArtifact);
    }
    match first_left_out {
        Some(_) if tree.root.entries().is_empty() => return Err(Error::NothingAfterStrip(how.strip)),
        Some(name) => watch.warn(format!("`strip = {}` leaves out files such as `{}`", how.strip, name.as_bstr())),
        None => {}
    }
    tree.finish()
}

/// Opens an archive, and starts reporting progress through its bytes.
pub fn open(file: &Path, watch: &Watch) -> Result<(Container, fs_err::File)> {
    let mut input = fs_err::File::open(file)?;
    let mut head = [0; tar::BLOCK];
    let count = read_full(&mut input, &mut head)?;
    input.rewind()?;
    watch.begin(0, input.metadata()?.len());
    Ok((sniff::container(&head[..count]), input))
}

fn entries(
    container: Container,
    input: fs_err::File,
    watch: &Watch,
    visit: &mut dyn FnMut(Member) -> Result<()>,
) -> Result<()> {
    match container {
        Container::Tar(codec) => tar::read(codec, watch.reader(input), Ending::Marked, visit),
        Container::Zip => zip::read(input, watch, visit),
        Container::Deb => match deb::read(input, "data.tar", watch, visit)? {
            true => Ok(()),
            false => Err(Error::Damaged("the package has no `data.tar`".into())),
        },
    }
}

fn parse(name: &[u8]) -> Result<TreePath> {
    TreePath::parse(name).map_err(|error| Error::invalid_entry(name, error))
}

/// The rules that map an entry's name to its path in the tree.
struct Layout {
    strip: usize,
    /// Only a TheRock artifact has stages.
    stages: OnceCell<Vec<TreePath>>,
}

impl Layout {
    fn read_stages(&self, manifest: Member) -> Result<()> {
        let Kind::File { size, contents, .. } = manifest.kind else { return Err(Error::NotAnArtifact) };
        if manifest.name != THEROCK_MANIFEST.as_bytes() {
            return Err(Error::NotAnArtifact);
        }
        if size > MAX_MANIFEST_BYTES {
            return Err(Error::refused(&manifest.name, "it is longer than 64 KiB"));
        }
        let mut text = Vec::new();
        contents.take(size).read_to_end(&mut text).map_err(Error::decoding)?;
        let stages =
            text.lines().map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).map(parse).collect::<Result<_>>()?;
        self.stages.get_or_init(|| stages);
        Ok(())
    }

    /// Returns the path for an entry's name, or `None` if nothing is left of the name.
    fn place(&self, name: &[u8]) -> Result<Option<TreePath>> {
        let mut path = parse(name)?;
        if let Some(stages) = self.stages.get() {
            path = match stages.iter().find_map(|stage| path.strip_prefix(stage)) {
                Some(inside) => inside,
                None if stages.iter().any(|stage| stage.strip_prefix(&path).is_some()) => return Ok(None),
                None => return Err(Error::refused(name, format!("it lies in no stage of `{THEROCK_MANIFEST}`"))),
            };
        }
        if self.strip > 0 {
            // Parts are stripped from the name as it is written, because GNU tar counts a leading `.` as a part.
            let written = if self.stages.get().is_some() { path.as_bytes() } else { name };
            let parts: Vec<_> = written.split_str("/").filter(|part| !part.is_empty()).skip(self.strip).collect();
            path = parse(&parts.join(&b'/'))?;
        }
        Ok(Some(path).filter(|path| !path.is_root()))
    }
}
