//! `drv import`: a recipe from another system's description.

use std::path::{Path, PathBuf};

use super::flags::RealiseFlags;
use super::{Context, Result};
use crate::recipe::import::pkgbuild::Pkgbuild;
use crate::recipe::import::{Imported, therock};
use crate::recipe::init;

/// Write a recipe from a TheRock run or a PKGBUILD
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv import pkgbuild half/PKGBUILD -o derivations/half.toml")]
pub struct Args {
    #[command(subcommand)]
    from: From,
    /// Write the recipe to this new file, not to standard output
    #[arg(long, short, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum From {
    Therock(TheRock),
    Pkgbuild(Box<Package>),
}

/// Pin every artifact of one of TheRock's CI runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv import therock --run 26672984641 --family gfx1151 -o derivations/therock.toml")]
struct TheRock {
    /// The run's id on GitHub
    #[arg(long, value_name = "ID")]
    run: u64,
    /// GPU families or targets, as the run's file names have them
    #[arg(long, value_name = "FAMILY", required = true, value_delimiter = ',')]
    family: Vec<String>,
    /// TheRock's list of artifacts, at the run's commit
    #[arg(long, value_name = "FILE", default_value = "BUILD_TOPOLOGY.toml")]
    topology: PathBuf,
    /// The run's `ID-linux` directory, or the one that holds it
    #[arg(long, value_name = "URL_OR_DIR", default_value = therock::NIGHTLY)]
    from: String,
}

/// Turn an Arch PKGBUILD into a build, evaluating it in the sandbox
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv import pkgbuild half/PKGBUILD --toolchain clang -o derivations/half.toml")]
struct Package {
    /// The PKGBUILD, or its directory
    #[arg(value_name = "FILE")]
    pkgbuild: PathBuf,
    /// What evaluates and builds it. It needs bash
    #[arg(long, value_name = "NAME", default_value = "gcc")]
    toolchain: String,
    #[command(flatten)]
    flags: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let file = args.output.as_deref();
    if let Some(file) = file {
        crate::store::refuse_inside_store(file)?;
        init::check_new(file)?;
    }
    let Imported { recipe, notes } = match &args.from {
        From::Therock(TheRock { run, family, topology, from }) => {
            let families: Vec<_> = family.iter().map(|name| name.trim().to_owned()).collect();
            let run = therock::Run { id: &run.to_string(), families: &families, from, topology };
            cx.progress("pinning the artifacts", |watch| therock::import(&run, watch))?
        }
        From::Pkgbuild(package) => pkgbuild(package, file, cx)?,
    };
    for note in notes {
        note!("note: {note}");
    }
    match file {
        None => out!("{}", recipe.trim_end())?,
        Some(file) => {
            init::write_new(vec![(file.into(), recipe.into())])?;
            note!("wrote `{}`", file.display());
        }
    }
    Ok(())
}

fn pkgbuild(Package { pkgbuild, toolchain, flags }: &Package, file: Option<&Path>, cx: &Context) -> Result<Imported> {
    let session = flags.session(cx)?;
    let mut recipes = session.recipes()?;
    let pkgbuild = Pkgbuild::declare(&mut recipes, pkgbuild, toolchain)?;
    let (graph, steps) = session.lock_and_lower(&mut recipes, std::slice::from_ref(&pkgbuild.evaluation))?;
    let evaluated = session.run_one(&graph, steps[0])?;
    Ok(pkgbuild.import(&recipes, &evaluated.path, file)?)
}
