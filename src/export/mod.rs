//! Closures in forms that need no drv: a directory, an archive, an image, packages, or a bill of materials.

mod components;
mod destination;
mod error;
mod format;
mod spdx;

pub use destination::Destination;
pub use error::{Error, Result};
pub use format::{Form, Format};

use std::io::{self, BufReader, Read};

use crate::archive::{self, Codec, nar, oci, pack, slackware};
use crate::derivation::Action;
use crate::realise::Session;
use crate::store::{Contents, label};
use crate::tree::{File, Source, TreePath};
use crate::watch::Watch;
use components::Closure;

pub struct Request<'a> {
    pub names: &'a [String],
    pub format: Format,
    /// An artifact for TheRock is compressed with this.
    pub codec: Option<Codec>,
    /// The files lie below this path in an archive, an image or a package.
    pub prefix: Option<&'a TreePath>,
    /// An image lies on the root file system of this derivation.
    pub base: Option<&'a str>,
    pub no_references: bool,
}

#[derive(Default)]
pub struct Exported {
    /// The recipes also name the user's own files, which an export of sources does not hold.
    pub lacks_local_files: bool,
}

/// Realises what the request names, and writes it to `destination`.
pub fn export(session: &Session, request: &Request, destination: &mut Destination) -> Result<Exported> {
    match request.format {
        Format::Sources => return sources(session, request, destination),
        Format::Spdx => spdx::export(session, request.names, destination)?,
        Format::Oci | Format::Txz => in_components(session, request, destination)?,
        _ => as_one_tree(session, request, destination)?,
    }
    Ok(Exported::default())
}

fn as_one_tree(session: &Session, request: &Request, destination: &mut Destination) -> Result<()> {
    let closure = Closure::realise(session, request)?;
    with_progress(session, &closure, |source| match request.format {
        Format::Dir => archive::copy(&closure.dir()?, source, destination.dir()),
        Format::Nar => destination.write(|out| nar::write(&closure.tree, source, out)),
        Format::Therock => {
            let codec = request.codec.unwrap_or(Codec::Zstd);
            let default_stage = TreePath::parse(format!("drv/{}/stage", label(&closure.name)))?;
            let stage = request.prefix.filter(|prefix| !prefix.is_root()).unwrap_or(&default_stage);
            destination.write(|out| pack::therock(&closure.dir()?, stage, source, codec, out))
        }
        format => {
            let tree = closure.dir()?.placed_at(&request.prefix.cloned().unwrap_or_default());
            destination.write(|out| pack::tar(&tree, source, format.codec().unwrap_or(Codec::Zstd), out))
        }
    })
}

fn in_components(session: &Session, request: &Request, destination: &Destination) -> Result<()> {
    // The base comes first, so that a wrong one is reported before hours of building.
    let base = request.base.map(|name| components::base(session, name)).transpose()?;
    let mut closure = Closure::realise(session, request)?;
    let prefix = match request.prefix {
        Some(prefix) => prefix.clone(),
        None => closure.prefix()?,
    };
    let components = closure.components(session, &prefix)?;
    if request.format == Format::Txz {
        return with_progress(session, &closure, |source| slackware::write(&components, source, destination.dir()));
    }
    if let Some((base, object)) = &base {
        closure.contents.add(object, &base.tree.clone().into());
        closure.bytes += object.totals.bytes;
    }
    let image = oci::Image { title: &closure.name, prefix: &prefix, base: base.map(|(base, _)| base), components };
    with_progress(session, &closure, |source| oci::write(&image, source, destination.dir()))
}

/// Exports the pinned downloads. Nothing is built.
fn sources(session: &Session, request: &Request, destination: &Destination) -> Result<Exported> {
    let (graph, targets) = session.locked_graph(request.names)?;
    let mut downloads = graph.reach(&targets, |_| true);
    // A missing lock entry stands for downloads, so it must fail the run.
    downloads.retain(|&step| graph[step].action.is_download() || matches!(graph[step].action, Action::Unlocked { .. }));
    let outcome = session.run(&graph, &downloads)?;
    session.phase("exporting the sources", |watch| -> Result<()> {
        for &step in &downloads {
            watch.say(&graph[step].name);
            let object = outcome.object(session.store, step)?;
            let exported = session.fetcher.export(&graph[step].action, &object, destination.dir(), watch);
            exported.map_err(|cause| Error::Fetch(cause.into()))?;
        }
        Ok(())
    })?;
    let is_on_disk = |action: &Action| matches!(action, Action::Local(local) if local.embedded.is_none());
    Ok(Exported { lacks_local_files: graph.steps().any(|step| is_on_disk(&graph[step].action)) })
}

fn with_progress(
    session: &Session,
    closure: &Closure,
    write: impl FnOnce(&dyn Source) -> io::Result<()>,
) -> Result<()> {
    Ok(session.phase(&format!("exporting {}", closure.name), |watch| {
        watch.begin(0, closure.bytes);
        write(&Watched { contents: &closure.contents, watch })
    })?)
}

/// Reading stored files through this counts their bytes, and stops at an interruption.
struct Watched<'a> {
    contents: &'a Contents,
    watch: &'a Watch,
}

impl Source for Watched<'_> {
    fn open(&self, file: &File) -> io::Result<Box<dyn Read + Send + '_>> {
        let buffer = file.size.clamp(1, 256 << 10) as usize;
        Ok(Box::new(BufReader::with_capacity(buffer, self.watch.reader(self.contents.open(file)?))))
    }
}
