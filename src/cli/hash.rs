//! `drv hash`

use std::io;
use std::path::{Path, PathBuf};

use data_encoding::{BASE64, HEXLOWER};
use serde_json::json;

use super::flags::RealiseFlags;
use super::{Context, Error, Result, output};
use crate::archive::{self, nar};
use crate::derivation::{Format, PinHasher, Unpack};
use crate::tree::{File, Node, Sink, Source, TreePath};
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
        let (download, pin) = RealiseFlags::default().fetcher(cx)?.unpinned(args.place.trim(), watch)?;
        if args.nar || args.tree { of_path(&args, download.path(), cx, watch) } else { Ok(("sha256", pin.hex())) }
    })?;
    if cx.json { output::json(&json!({ key: value })) } else { out!("{value}") }
}

fn of_path(args: &Args, path: &Path, cx: &Context, watch: &Watch) -> Result<(&'static str, String)> {
    let mut sha256 = PinHasher::sha256();
    let unreadable = |cause| Error::new(format!("cannot read `{}`: {cause}", path.display()));
    if args.nar {
        let tree = crate::store::exactly(path, watch)?;
        nar::write(&tree, &OnDisk::new(path, &tree), &mut sha256)?;
        let digest = HEXLOWER.decode(sha256.finish().hex().as_bytes()).map_err(Error::new)?;
        return Ok(("nar_hash", format!("sha256-{}", BASE64.encode(&digest))));
    }
    let tree = if path.metadata().map_err(unreadable)?.is_dir() {
        if args.strip > 0 || args.therock {
            return Err(Error::usage("`--strip` and `--therock` are for an archive, and this is a directory"));
        }
        cx.store()?.scan(path, watch)?
    } else if args.tree {
        let how = Unpack { strip: args.strip, format: if args.therock { Format::TheRock } else { Format::Auto } };
        archive::unpack(path, &how, &Nowhere, watch)?.into()
    } else {
        io::copy(&mut watch.reader(fs_err::File::open(path)?), &mut sha256)?;
        return Ok(("sha256", sha256.finish().hex()));
    };
    Ok(("tree_hash", tree.hash().to_string()))
}

/// Hashes contents, and keeps none.
struct Nowhere;

impl Sink for Nowhere {
    fn write(&self, _: &TreePath, executable: bool, contents: &mut dyn io::Read) -> io::Result<File> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(contents)?;
        Ok(File { hash: hasher.finalize().into(), size: hasher.count(), executable })
    }
}

/// The files of a user's tree, where they lie.
struct OnDisk(std::collections::HashMap<File, PathBuf>);

impl OnDisk {
    fn new(root: &Path, tree: &Node) -> Self {
        let place = |path: TreePath| path.under(root);
        Self(tree.files().into_iter().map(|(path, file)| (file, place(path))).collect())
    }
}

impl Source for OnDisk {
    fn open(&self, file: &File) -> io::Result<Box<dyn io::Read + Send + '_>> {
        Ok(Box::new(fs_err::File::open(self.0.get(file).ok_or(io::ErrorKind::NotFound)?)?))
    }
}
