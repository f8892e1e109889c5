//! `drv key`

use std::path::PathBuf;

use serde_json::json;

use super::{Context, Result, output, withdraw};
use crate::cache::SecretKey;
use crate::store;

/// Make the keys that sign what is pushed to a cache, and withdraw one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv key generate ci.example.org-1 --out ci.key")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a new secret key, and print its public key
    #[command(after_help = "Example:\n  drv key generate ci.example.org-1 --out ci.key")]
    Generate {
        /// Tells people whose key it is
        name: String,
        /// The file to write, which must not exist
        #[arg(long, short, value_name = "FILE")]
        out: PathBuf,
    },
    /// Print the public key of a secret one
    #[command(after_help = "Example:\n  drv key public ci.key")]
    Public {
        /// The secret key [default: the one that `drv push` would use]
        file: Option<PathBuf>,
    },
    /// Stop trusting a key, and forget what the store holds on its word alone and what was built on that
    #[command(after_help = "Example:\n  drv key withdraw ci.example.org-1 --dry-run")]
    Withdraw(withdraw::Args),
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    let key = match args.command {
        Command::Generate { name, out } => {
            store::refuse_inside_store(&out)?;
            SecretKey::generate(&name, &out)?
        }
        Command::Public { file } => super::push::secret_key(file.as_deref(), cx)?,
        Command::Withdraw(args) => return withdraw::run(args, cx),
    };
    if cx.json { output::json(&json!({ "public_key": key.public().to_string() })) } else { out!("{}", key.public()) }
}
