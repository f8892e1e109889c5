//! `drv cache`

mod compare;
pub mod config;
mod upkeep;

use std::time::Duration;

use super::{Context, Result};
use crate::cache::upkeep::Policy;
use crate::limit::{parse_duration, parse_size};

/// Choose the binary caches to read, and look after one
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv cache add https://cache.example.org --trust \"$(cat ci.pub)\"")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a cache, or keys to trust, to the settings
    #[command(after_help = "Example:\n  drv cache add https://cache.example.org --trust \"$(cat ci.pub)\"")]
    Add {
        /// The cache, which is tried after those already there
        #[arg(required_unless_present = "trust")]
        url: Option<String>,
        /// A public key whose records are believed, from any cache
        #[arg(long, value_name = "KEY")]
        trust: Vec<String>,
    },
    /// Show the caches and the trusted keys
    #[command(after_help = "Example:\n  drv cache list --json")]
    List,
    /// Remove caches or trusted keys from the settings
    #[command(after_help = "Example:\n  drv cache remove https://cache.example.org ci.example.org-1")]
    Remove {
        /// A cache's URL, a public key or a key's name
        #[arg(required = true, value_name = "URL_OR_KEY")]
        entries: Vec<String>,
    },
    /// Say what a cache holds
    #[command(after_help = "Example:\n  drv cache info s3://team-cache")]
    Info {
        /// The cache
        url: String,
    },
    /// Say who signed what for each build, and which files differ where builders disagree
    #[command(after_help = "Example:\n  drv cache compare s3://team-cache https://second.example.org rocm")]
    Compare(Box<compare::Args>),
    /// Read all of a cache, and check every record and byte
    #[command(after_help = "Example:\n  drv cache verify file:///srv/cache --repair")]
    Verify {
        /// The cache
        url: String,
        /// Remove what is damaged, so that the next push sends it again
        #[arg(long)]
        repair: bool,
    },
    /// Remove old objects and unused data from a cache
    #[command(after_help = "Example:\n  drv cache gc file:///srv/cache --older-than 90d --max-size 500G")]
    Gc {
        /// The cache
        url: String,
        /// Remove what nobody has pushed for this long
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        older_than: Option<Duration>,
        /// Keep the latest closures that fit in this size
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
        /// Say what would go, and change nothing
        #[arg(short = 'n', long)]
        dry_run: bool,
    },
}

impl Args {
    pub fn reports(&self) -> bool {
        !matches!(self.command, Command::Add { .. } | Command::Remove { .. })
    }
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    match args.command {
        Command::Add { url, trust } => config::add(url.as_deref(), &trust, cx),
        Command::List => config::list(cx),
        Command::Remove { entries } => config::remove(&entries, cx),
        Command::Info { url } => upkeep::info(&url, cx),
        Command::Compare(args) => compare::run(*args, cx),
        Command::Verify { url, repair } => upkeep::verify(&url, repair, cx),
        Command::Gc { url, older_than, max_size, dry_run } => {
            upkeep::gc(&url, Policy { older_than, max_size }, dry_run, cx)
        }
    }
}
