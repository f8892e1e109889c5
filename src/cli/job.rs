//! `drv job`

use super::{Context, Error, Result, gc};
use crate::executor::remote;

/// Build the ticket in the current directory, as each batch job of `--executor slurm` does
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv job --store /var/tmp/drv-$USER")]
pub struct Args {}

pub fn run(_args: Args, cx: &Context) -> Result<()> {
    if !remote::work(&std::env::current_dir()?, &cx.settings.store, &cx.watch)? {
        // The submitter prints the reason, which it has from the report.
        return Err(Error::exit(1));
    }
    gc::keep_within_limit(cx)
}
