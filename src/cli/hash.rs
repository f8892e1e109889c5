//! `drv hash`

use std::io;
use std::path::Path;

use serde_json::json;

use super::{Context, Error, Result, output};
use crate::archive::digest;
use crate::derivation::{Format, PinHasher, Unpack};
use crate::fetch::Fetcher;
use crate::store;
use crate::watch::Watch;

/// Print the pin of a URL, a file or a directory, to paste into a recipe
///
/// That is `sha256` for a file, and `tree_hash` for a directory or an unpacked archive.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv hash https://example.org/zlib-1.3.1.tar.gz")]
pub struct Args {
    /// What to hash
    #[arg(value_name = "URL_OR_PATH")]
    place: String,

    /// Print Nix's hash of a path, as `nix hash path` does
    #[arg(long, conflicts_with = "tree")]
    nar: bool,

    /// Print the `tree_hash` of what an archive unpacks to
    #[arg(long)]
    tree: bool,

    /// As `strip` in the recipe
    #[arg(long, value_name = "N", default_value_t = 0, requires = "tree")]
    strip: usize,

    /// As `format = "therock"` in the recipe
    #[arg(long, requires = "tree")]
    therock: bool,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let (key, value) = cx.progress("hashing", |watch| {
        if !args.place.contains("://") {
            return of_path(&args, args.place.as_ref(), cx, watch);
        }
        let (download, pin) =
            Fetcher::new(cx.store()?, cx.settings.fetch_options()).unpinned(args.place.trim(), watch)?;
        if args.nar || args.tree { of_path(&args, download.path(), cx, watch) } else { Ok(("sha256", pin.hex())) }
    })?;
    if cx.json { output::json(&json!({ key: value })) } else { out!("{value}") }
}

/// Returns the JSON key of the hash that the flags ask for, and that hash.
fn of_path(args: &Args, path: &Path, cx: &Context, watch: &Watch) -> Result<(&'static str, String)> {
    if args.nar {
        return Ok(("nar_hash", digest::nar_hash(path, &store::exactly(path, watch)?)?));
    }
    let unreadable = |cause| Error::new(format!("cannot read `{}`: {cause}", path.display()));
    if path.metadata().map_err(unreadable)?.is_dir() {
        if args.strip > 0 || args.therock {
            return Err(Error::usage("`--strip` and `--therock` are for an archive, and this is a directory"));
        }
        return Ok(("tree_hash", cx.store()?.scan(path, watch)?.hash().to_string()));
    }
    if args.tree {
        let how = Unpack { strip: args.strip, format: if args.therock { Format::TheRock } else { Format::Auto } };
        return Ok(("tree_hash", digest::tree_hash(path, &how, watch)?.to_string()));
    }
    let mut sha256 = PinHasher::sha256();
    io::copy(&mut watch.reader(fs_err::File::open(path)?), &mut sha256)?;
    Ok(("sha256", sha256.finish().hex()))
}
