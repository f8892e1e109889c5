//! `drv export`: a closure in a form that needs no drv.

mod components;
mod destination;
mod spdx;

use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::archive::{self, Codec, nar, oci, pack, slackware};
use crate::derivation::Action;
use crate::store::{Contents, label};
use crate::tree::{File, Source, TreePath};
use crate::watch::Watch;
use components::Closure;
use destination::{Destination, Form};

/// Write a closure as a directory, an archive, an image or packages
///
/// The same closure always gives the same bytes. An export appears whole or not at all.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv export rocm -o rocm.tar.zst\n  drv export rocm --format dir -o ~/rocm")]
pub struct Args {
    /// Derivations, store paths or result links
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// What to write [default: by the ending of PATH]
    #[arg(long)]
    format: Option<Format>,
    /// Where to write it; `-` is standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// Replace what is at PATH, be it a file or a whole directory
    #[arg(long)]
    force: bool,
    /// Where the files lie in an archive, image or package
    #[arg(long, value_name = "DIR", value_parser = |text: &str| TreePath::parse(text.trim_start_matches('/')))]
    prefix: Option<TreePath>,
    /// The image or toolchain that an `oci` export lies on
    #[arg(long, value_name = "NAME")]
    base: Option<String>,
    /// Leave out what NAME references
    #[arg(long)]
    no_references: bool,
    #[command(flatten)]
    realise: RealiseFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A plain copy, as one prefix
    Dir,
    /// That prefix as a tar, with zstd
    #[value(name = "tar.zst")]
    TarZst,
    /// With gzip
    #[value(name = "tar.gz")]
    TarGz,
    /// With xz
    #[value(name = "tar.xz")]
    TarXz,
    /// An artifact for TheRock's tools
    Therock,
    /// An OCI image layout, with a layer for each large component
    Oci,
    /// A directory of Slackware packages, one a component
    Txz,
    /// Nix's archive format
    Nar,
    /// A bill of materials, in SPDX 2.3 JSON
    Spdx,
    /// Every pinned download, as a folder that `--mirror` reads
    Sources,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let endings = [
            (".tar.zst", Self::TarZst),
            (".tar.gz", Self::TarGz),
            (".tgz", Self::TarGz),
            (".tar.xz", Self::TarXz),
            (".nar", Self::Nar),
            (".spdx.json", Self::Spdx),
        ];
        endings.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, format)| format)
    }

    fn form(self) -> Form {
        match self {
            Self::Dir | Self::Oci | Self::Txz | Self::Sources => Form::Directory,
            Self::TarZst | Self::TarGz | Self::TarXz | Self::Therock | Self::Nar => Form::Binary,
            Self::Spdx => Form::Text,
        }
    }

    fn codec(self) -> Option<Codec> {
        match self {
            Self::TarZst => Some(Codec::Zstd),
            Self::TarGz => Some(Codec::Gzip),
            Self::TarXz => Some(Codec::Xz),
            _ => None,
        }
    }

    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let format = args.format(cx)?;
    // Before anything is built, so that a refusal comes at once.
    let destination = Destination::claim(&args.output, format.form(), args.force, cx.store()?.dir())?;
    match format {
        Format::Sources => sources(&args, &destination, cx)?,
        Format::Spdx => spdx::export(&args, &destination, cx)?,
        Format::Oci | Format::Txz => in_components(&args, format, &destination, cx)?,
        _ => as_one_tree(&args, format, &destination, cx)?,
    }
    match destination.finish()? {
        Some(path) if cx.json => output::json(&json!({ "path": path.to_string_lossy(), "format": format.name() })),
        Some(path) => out!("{}", path.display()),
        None => Ok(()),
    }
}

impl Args {
    fn format(&self, cx: &Context) -> Result<Format> {
        let format = self.format.or(Format::of(&self.output)).ok_or_else(|| {
            let formats: Vec<_> = Format::value_variants().iter().map(|format| format.name()).collect();
            Error::usage(format!("the name `{}` does not tell the format", self.output.display()))
                .hint(format!("add `--format` with one of {}", formats.join(", ")))
        })?;
        let is_belied = match Format::of(&self.output) {
            Some(implied) => implied != format && !(format == Format::Therock && implied.codec().is_some()),
            None => self.output.extension().is_some_and(|ending| ending == "tar" || ending == "txz"),
        };
        if is_belied {
            let what = if format.form() == Form::Directory { "a directory" } else { "another kind of file" };
            return Err(Error::usage(format!("the format `{}` is {what}", format.name()))
                .hint(format!("the ending of `{}` would mislead; choose another", self.output.display())));
        }
        let from_recipes = matches!(format, Format::Spdx | Format::Sources);
        for name in &self.names {
            if from_recipes && self.realise.recipes.store_path(cx, name)?.is_some() {
                return Err(Error::usage(format!(
                    "`{name}` is a store path, which does not say what it was made from"
                ))
                .hint(format!("the format `{}` takes the names of derivations", format.name())));
            }
        }
        if cx.json && self.output == Path::new("-") {
            return Err(Error::usage("`--json` and `-o -` cannot both have standard output"));
        }
        for (flag, is_misplaced) in [
            ("--base", self.base.is_some() && format != Format::Oci),
            ("--prefix", self.prefix.is_some() && (from_recipes || matches!(format, Format::Dir | Format::Nar))),
            ("--no-references", self.no_references && from_recipes),
        ] {
            if is_misplaced {
                return Err(Error::usage(format!("`{flag}` means nothing for the format `{}`", format.name())));
            }
        }
        if self.no_references && self.names.len() > 1 {
            return Err(Error::usage("`--no-references` takes one name").hint("join several with a `[merge]`"));
        }
        Ok(format)
    }
}

fn as_one_tree(args: &Args, format: Format, destination: &Destination, cx: &Context) -> Result<()> {
    let closure = Closure::realise(args, cx)?;
    with_progress(&closure, cx, |source| match format {
        Format::Dir => archive::copy(&closure.dir()?, source, destination.dir()),
        Format::Nar => destination.write(|out| nar::write(&closure.tree, source, out)),
        Format::Therock => {
            let codec = Format::of(&args.output).and_then(Format::codec).unwrap_or(Codec::Zstd);
            let own = TreePath::parse(format!("drv/{}/stage", label(&closure.name)))?;
            let stage = args.prefix.clone().filter(|prefix| !prefix.is_root()).unwrap_or(own);
            destination.write(|out| pack::therock(&closure.dir()?, &stage, source, codec, out))
        }
        _ => {
            let tree = closure.dir()?.placed_at(&args.prefix.clone().unwrap_or_default());
            destination.write(|out| pack::tar(&tree, source, format.codec().unwrap_or(Codec::Zstd), out))
        }
    })
}

fn in_components(args: &Args, format: Format, destination: &Destination, cx: &Context) -> Result<()> {
    // The base comes first, so that a wrong one is told before hours of building.
    let base = args.base.as_ref().map(|name| components::base(name, args, cx)).transpose()?;
    let mut closure = Closure::realise(args, cx)?;
    let prefix = args.prefix.clone().map_or_else(|| closure.prefix(), Ok)?;
    let components = closure.components(args, &prefix, cx)?;
    if format == Format::Txz {
        return with_progress(&closure, cx, |source| slackware::write(&components, source, destination.dir()));
    }
    let base = base.map(|(base, object)| {
        closure.contents.add(&object, &base.tree.clone().into());
        closure.bytes += object.totals.bytes;
        base
    });
    let image = oci::Image { title: &closure.name, prefix: &prefix, base, components };
    with_progress(&closure, cx, |source| oci::write(&image, source, destination.dir()))
}

/// Builds nothing: only the downloads are realised.
fn sources(args: &Args, destination: &Destination, cx: &Context) -> Result<()> {
    let (graph, targets) = args.realise.graph(cx, &args.names)?;
    let mut downloads = graph.reach(&targets, |_| true);
    // A missing lock entry stands for downloads, so it must fail the run.
    downloads.retain(|&step| graph[step].action.is_download() || matches!(graph[step].action, Action::Unlocked { .. }));
    let (outcome, fetcher) = (args.realise.run(cx, &graph, &downloads)?, args.realise.fetcher(cx)?);
    cx.progress("exporting the sources", |watch| -> Result<()> {
        for &step in &downloads {
            watch.say(&graph[step].name);
            fetcher.export(&graph[step].action, &outcome.object(cx.store()?, step)?, destination.dir(), watch)?;
        }
        Ok(())
    })?;
    let is_on_disk = |action: &Action| matches!(action, Action::Local(local) if local.embedded.is_none());
    if graph.steps().any(|step| is_on_disk(&graph[step].action)) {
        note!("the recipes also name files of your own; take those along with the recipes and `drv.lock`");
    }
    Ok(())
}

fn with_progress(closure: &Closure, cx: &Context, write: impl FnOnce(&dyn Source) -> io::Result<()>) -> Result<()> {
    Ok(cx.progress(format!("exporting {}", closure.name), |watch| {
        watch.begin(0, closure.bytes);
        write(&Counted { contents: &closure.contents, watch })
    })?)
}

/// Stored files, with the progress of reading them and a way to stop.
struct Counted<'a> {
    contents: &'a Contents,
    watch: &'a Watch,
}

impl Source for Counted<'_> {
    fn open(&self, file: &File) -> io::Result<Box<dyn Read + Send + '_>> {
        let buffer = file.size.clamp(1, 256 << 10) as usize;
        Ok(Box::new(BufReader::with_capacity(buffer, self.watch.reader(self.contents.open(file)?))))
    }
}
