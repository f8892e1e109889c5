//! `drv export`

use super::{Context, Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _cx: &Context) -> Result<()> {
    Err(Error::new("not written yet"))
}
