//! `drv push`

use super::{Context, Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _cx: &Context) -> Result<()> {
    Err(Error::new("not written yet"))
}

pub fn secret_key(_flag: Option<&std::path::Path>, _cx: &Context) -> Result<crate::cache::SecretKey> {
    Err(Error::new("not written yet"))
}
