//! `drv log`

use std::io::{self, ErrorKind, Read, Write};

use serde_json::json;

use super::flags::RecipeFlags;
use super::{Context, Result, output};

/// Print a build's log, whether it succeeded, failed or is still running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv log libdrm | less")]
pub struct Args {
    /// The build
    name: String,

    /// A public key that the run believed, if its inputs came from a cache
    #[arg(long, value_name = "KEY")]
    trust: Vec<String>,

    #[command(flatten)]
    recipes: RecipeFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let (name, path) = args.recipes.offline_session(&args.trust, cx)?.log_of(&args.name)?;
    let mut log: Box<dyn Read> = match fs_err::File::open(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            note!("`{name}` printed nothing, was built elsewhere, or had its log collected");
            Box::new(io::empty())
        }
        log => Box::new(log?),
    };
    if cx.json {
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        return output::json(&json!({ "name": name, "log": String::from_utf8_lossy(&bytes) }));
    }
    let mut stdout = output::stdout();
    io::copy(&mut log, &mut stdout)?;
    Ok(stdout.flush()?)
}
