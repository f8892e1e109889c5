//! `drv init`: a first directory of recipes.

use std::path::PathBuf;

use super::{Context, Result};
use crate::recipe::{DIRECTORY, init};

/// Write a first recipe, or the built-in ones, into `derivations/`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv init && drv realise hello\n  drv init --builtin && git add derivations")]
pub struct Args {
    /// The project that gets the directory [default: the current one]
    dir: Option<PathBuf>,
    /// Write the built-in recipes, with their lock and all that has been resolved for them here
    #[arg(long)]
    builtin: bool,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let dir = args.dir.unwrap_or_default().join(DIRECTORY);
    crate::store::refuse_inside_store(&dir)?;
    let written = if args.builtin { init::built_in(&dir, &cx.settings.state_dir)? } else { init::starter(&dir)? };
    for file in written {
        out!("{}", file.display())?;
    }
    note!("in that project, `drv list` shows the names and `drv realise NAME` builds one");
    Ok(())
}
