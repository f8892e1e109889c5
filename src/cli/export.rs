//! `drv export`: a closure in a form that needs no drv.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::export::{Destination, Form, Format, Request, export};
use crate::realise::Session;
use crate::tree::TreePath;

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

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let session = args.realise.session(cx)?;
    let format = args.format(&session, cx)?;
    // The destination is checked before anything is built, so that a refusal comes at once.
    let stdout = Box::new(output::stdout());
    let mut destination = Destination::claim(&args.output, format.form(), args.force, session.store.dir(), stdout)?;
    let request = Request {
        names: &args.names,
        format,
        codec: Format::of(&args.output).and_then(Format::codec),
        prefix: args.prefix.as_ref(),
        base: args.base.as_deref(),
        no_references: args.no_references,
    };
    if export(&session, &request, &mut destination)?.lacks_local_files {
        note!("the recipes also name files of your own; take those along with the recipes and `drv.lock`");
    }
    match destination.finish()? {
        Some(path) if cx.json => output::json(&json!({ "path": path.to_string_lossy(), "format": format.name() })),
        Some(path) => out!("{}", path.display()),
        None => Ok(()),
    }
}

impl Args {
    /// Returns the format, and refuses flags that do not go with it.
    fn format(&self, session: &Session, cx: &Context) -> Result<Format> {
        let format = self.format.or(Format::of(&self.output)).ok_or_else(|| {
            let formats: Vec<_> = Format::value_variants().iter().map(|format| format.name()).collect();
            Error::usage(format!("the name `{}` does not tell the format", self.output.display()))
                .hint(format!("add `--format` with one of {}", formats.join(", ")))
        })?;
        let ending_misleads = match Format::of(&self.output) {
            Some(implied) => implied != format && !(format == Format::Therock && implied.codec().is_some()),
            None => self.output.extension().is_some_and(|ending| ending == "tar" || ending == "txz"),
        };
        if ending_misleads {
            let what = if format.form() == Form::Directory { "a directory" } else { "another kind of file" };
            return Err(Error::usage(format!("the format `{}` is {what}", format.name()))
                .hint(format!("the ending of `{}` would mislead; choose another", self.output.display())));
        }
        let from_recipes = matches!(format, Format::Spdx | Format::Sources);
        for name in &self.names {
            if from_recipes && session.store_path(name)?.is_some() {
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
