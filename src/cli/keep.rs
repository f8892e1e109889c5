//! `drv keep`

use super::{Context, Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _cx: &Context) -> Result<()> {
    Err(Error::new("not written yet"))
}

#[derive(clap::Args)]
pub struct UnkeepArgs {}

pub fn unkeep(_args: UnkeepArgs, _cx: &Context) -> Result<()> {
    Err(Error::new("not written yet"))
}
