//! Turns a lock entry into downloads, and into the step that makes a toolchain or a source of them.

use super::Lowering;
use crate::derivation::{About, Action, DebianSource, Derivation, Input, Merge, PatchFile, Role, Step, Unpack};
use crate::recipe::catalog::Head;
use crate::recipe::error::listed;
use crate::recipe::lock::{LockEntry, Locked, Part};
use crate::recipe::source_package::Packaging;
use crate::recipe::syntax::document::Text;
use crate::recipe::{Error, Result};
use crate::tree::TreePath;

const PACKAGING_TARBALL: Unpack = Unpack { strip: 1, format: crate::derivation::Format::Auto };

/// Returns the action of a step whose entry the lock lacks.
///
/// A step that takes an archive gets the usual action. That archive is unlocked too, unless `--override` replaced it.
pub fn unlocked(part: &Part) -> Action {
    match part {
        Part::Packages => Action::Unlocked { kind: "toolchain" },
        Part::Debs(_) => Action::Unlocked { kind: "merge" },
        Part::MainArchive | Part::PackagingArchive => Action::Unlocked { kind: "fetch" },
        Part::Tree { unpack, .. } => Action::Unpack(*unpack),
        Part::Packaging => Action::Unpack(PACKAGING_TARBALL),
        Part::Patches(files) => Action::Patches(files.clone()),
    }
}

fn main_tarball<'a>(head: &Head, entry: &'a LockEntry) -> Result<&'a Locked> {
    entry.main_tarball().ok_or_else(|| head.at.error(format!("the source package of `{}` has no tarball", head.name)))
}

impl Lowering<'_> {
    /// Returns the step's action, and adds the inputs and the version that come from the entry.
    pub(super) fn locked(
        &mut self,
        head: &Head,
        entry: &LockEntry,
        part: &Part,
        inputs: &mut Vec<Input>,
        about: &mut About,
    ) -> Result<Action> {
        let mut fetch = |file: &Locked| {
            about.version.get_or_insert_with(|| file.version.clone());
            entry.fetch(file)
        };
        Ok(match (part, entry.packaging()) {
            (Part::Packages, _) => {
                for (position, file) in entry.files.iter().enumerate() {
                    inputs.push(Input { role: Role::Package(position), step: self.download(head, entry, file) });
                }
                Action::Toolchain
            }
            (Part::Debs(unpack), _) => {
                for file in &entry.files {
                    about.version.get_or_insert_with(|| file.version.clone());
                    let archive = Input { role: Role::Archive, step: self.download(head, entry, file) };
                    let step = self.add_part(head, &file.name, Action::Unpack(*unpack), vec![archive]);
                    inputs.push(Input { role: Role::From, step });
                }
                Action::Merge(Merge::default())
            }
            (Part::MainArchive, _) | (Part::PackagingArchive, Packaging::Native) => fetch(main_tarball(head, entry)?),
            (Part::PackagingArchive, Packaging::Tarball(file) | Packaging::Diff(file)) => fetch(file),
            (Part::Tree { unpack, components }, _) => self.tree(head, entry, *unpack, components.as_deref(), inputs)?,
            (Part::Packaging, Packaging::Tarball(_)) => Action::Unpack(PACKAGING_TARBALL),
            (Part::Packaging, Packaging::Diff(_)) => {
                inputs.push(Input { role: Role::Base, step: self.download(head, entry, main_tarball(head, entry)?) });
                Action::DebianSource(DebianSource::Packaging)
            }
            (Part::Packaging, Packaging::Native) => Action::DebianSource(DebianSource::Packaging),
            (Part::Patches(files), _) => self.patches(head, entry, files.clone(), inputs)?,
        })
    }

    /// Only the format 3.0 (quilt) has its series in the `debian` directory. For the others, a further step makes one.
    fn patches(
        &mut self,
        head: &Head,
        entry: &LockEntry,
        mut files: Vec<PatchFile>,
        inputs: &mut Vec<Input>,
    ) -> Result<Action> {
        let (action, diff) = match entry.packaging() {
            Packaging::Tarball(_) => return Ok(Action::Patches(files)),
            Packaging::Diff(file) => (Action::DebianSource(DebianSource::DiffSeries), Some(file)),
            Packaging::Native => (Action::Patches(Vec::new()), None),
        };
        let mut series_inputs = vec![Input { role: Role::Patches, step: inputs.remove(0).step }];
        if let Some(file) = diff {
            series_inputs.push(Input { role: Role::Archive, step: self.download(head, entry, file) });
        }
        inputs.insert(0, Input { role: Role::Patch(0), step: self.add_part(head, "debian", action, series_inputs) });
        files[0].path = TreePath::parse("series").map_err(|error| head.at.error(error))?;
        Ok(Action::Patches(files))
    }

    /// Lowers a source's unpatched tree: the main tarball, with the chosen components in it.
    fn tree(
        &mut self,
        head: &Head,
        entry: &LockEntry,
        unpack: Unpack,
        chosen: Option<&[Text]>,
        inputs: &mut Vec<Input>,
    ) -> Result<Action> {
        let mut components: Vec<_> = entry.components().collect();
        if let Some(chosen) = chosen {
            if let Some(unknown) = chosen.iter().find(|wanted| components.iter().all(|(name, _)| *name != wanted.text))
            {
                return Err(no_component(unknown, entry));
            }
            components.retain(|(name, _)| chosen.iter().any(|wanted| wanted.text == *name));
        }
        if components.is_empty() {
            return Ok(Action::Unpack(unpack));
        }
        let archive = inputs.extract_if(.., |input| input.role == Role::Archive).collect();
        inputs.push(Input { role: Role::Base, step: self.add_part(head, "main", Action::Unpack(unpack), archive) });
        for (position, (_, file)) in components.iter().enumerate() {
            inputs.push(Input { role: Role::File(position), step: self.download(head, entry, file) });
        }
        let names = components.iter().map(|(name, _)| name.to_string()).collect();
        Ok(Action::DebianSource(DebianSource::Components { names, in_top_dir: unpack.strip == 0 }))
    }

    fn download(&mut self, head: &Head, entry: &LockEntry, file: &Locked) -> Step {
        *self.packages.entry(file.pin).or_insert_with(|| {
            self.graph.add(Derivation {
                origin: head.at.to_string(),
                about: About { version: Some(file.version.clone()), ..About::default() },
                internal: true,
                ..Derivation::new(file.file_name(), entry.fetch(file), Vec::new())
            })
        })
    }

    fn add_part(&mut self, head: &Head, part: &str, action: Action, inputs: Vec<Input>) -> Step {
        let step = Derivation::new(format!("{}/{part}", head.name), action, inputs);
        self.graph.add(Derivation { origin: head.at.to_string(), internal: true, ..step })
    }
}

fn no_component(name: &Text, entry: &LockEntry) -> Error {
    let known: Vec<_> = entry.components().map(|(name, _)| name).collect();
    let hint =
        if known.is_empty() { "it has only its main tarball".into() } else { format!("it has {}", listed(known)) };
    name.at.error(format!("the source package has no component `{}`", name.text)).with_hint(hint)
}
