//! The flags that commands share, and what they come to once the settings are added.

use std::num::NonZeroU16;
use std::path::PathBuf;

use super::{Context, Result};
use crate::cache::{Caches, PublicKey};
use crate::fetch::{self, Fetcher};
use crate::limit::parse_size;
use crate::realise::{self, Realiser, slurm};
use crate::recipe::{self, Recipes};
use crate::sandbox;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Recipe options", about = None, long_about = None)]
pub struct RecipeFlags {
    /// A recipe, a manifest or a directory of recipes [default: the nearest `derivations`, else the built-in recipes]
    #[arg(short, long, value_name = "PATH")]
    pub file: Option<PathBuf>,

    /// Give a parameter another value; commas make a list
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment::<String>)]
    pub set: Vec<(String, String)>,

    /// Put local files in place of a derivation, or another file in place of an import's
    #[arg(long = "override", value_name = "NAME=PATH", value_parser = assignment::<PathBuf>)]
    pub overrides: Vec<(String, PathBuf)>,
}

fn assignment<T: for<'a> From<&'a str>>(text: &str) -> Result<(String, T), &'static str> {
    let (name, value) = text.split_once('=').ok_or("there is no `=` in it")?;
    Ok((name.trim().into(), value.into()))
}

impl RecipeFlags {
    pub fn read(&self, cx: &Context) -> Result<Recipes> {
        let Self { file, set, overrides } = self.clone();
        let options = recipe::Options { file, set, overrides, state_dir: cx.settings.state_dir.clone() };
        Ok(Recipes::load(&options, &cx.watch)?)
    }

    /// Reads the recipes, and says which they are.
    pub fn load(&self, cx: &Context) -> Result<Recipes> {
        let recipes = self.read(cx)?;
        note!("using {}", recipes.describe());
        Ok(recipes)
    }
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Build options", about = None, long_about = None)]
pub struct RealiseFlags {
    /// Job slots for all builds together [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroU16>,

    /// Memory for all builds together [default: what the machine or its cgroup has]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,

    /// After a failure, go on with all that does not depend on it
    #[arg(short, long)]
    pub keep_going: bool,

    /// Keep a failed build's directory, for `drv shell --build`
    #[arg(long)]
    pub keep_failed: bool,

    /// Refuse to resolve what `drv.lock` lacks
    #[arg(long)]
    pub locked: bool,

    /// Use only the store, and the mirrors and caches that are directories
    #[arg(long)]
    pub offline: bool,

    /// Look here first for downloads; a directory is searched by hash
    #[arg(long = "mirror", value_name = "DIR_OR_URL")]
    pub mirrors: Vec<String>,

    /// A binary cache to take results from, before those of the settings
    #[arg(long = "cache", value_name = "URL")]
    pub caches: Vec<String>,

    /// A public key whose records are believed
    #[arg(long, value_name = "KEY")]
    pub trust: Vec<String>,

    /// Where builds run; `slurm` goes by `[slurm]` in the settings
    #[arg(long, value_enum, value_name = "WHERE", default_value_t)]
    pub executor: Executor,

    #[command(flatten)]
    pub recipes: RecipeFlags,
}

#[derive(clap::ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum Executor {
    #[default]
    Local,
    Slurm,
}

impl RealiseFlags {
    pub fn is_offline(&self, cx: &Context) -> bool {
        self.offline || cx.settings.offline
    }

    pub fn jobs(&self, cx: &Context) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.jobs.or(cx.settings.jobs).map_or_else(cores, |jobs| jobs.get().into())
    }

    pub fn memory(&self, cx: &Context) -> u64 {
        self.memory.or(cx.settings.memory).unwrap_or_else(sandbox::memory_available)
    }

    pub fn fetcher<'a>(&self, cx: &'a Context) -> Result<Fetcher<'a>> {
        let options = fetch::Options {
            offline: self.is_offline(cx),
            mirrors: [&self.mirrors[..], &cx.settings.mirrors].concat(),
            archives: cx.settings.archives.clone(),
            snapshots: cx.settings.snapshots.clone(),
            stall: cx.settings.stall_timeout,
        };
        Ok(Fetcher::new(cx.store()?, options))
    }

    fn trusted(&self, cx: &Context) -> Result<Vec<PublicKey>> {
        self.trust.iter().chain(&cx.settings.trust).map(|key| Ok(key.parse()?)).collect()
    }

    fn caches(&self, cx: &Context) -> Result<Caches> {
        let urls = [&self.caches[..], &cx.settings.caches].concat();
        Ok(Caches::new(&urls, &self.trusted(cx)?, self.is_offline(cx), &cx.watch)?)
    }

    pub fn realiser<'a>(&self, cx: &'a Context) -> Result<Realiser<'a>> {
        Ok(Realiser {
            store: cx.store()?,
            fetcher: self.fetcher(cx)?,
            caches: self.caches(cx)?,
            trusted: self.trusted(cx)?,
            pusher: None,
            cluster: (self.executor == Executor::Slurm).then(|| slurm::Cluster::new(&cx.settings.slurm)).transpose()?,
            options: realise::Options {
                jobs: self.jobs(cx),
                memory: self.memory(cx),
                offline: self.is_offline(cx),
                keep_going: self.keep_going,
                keep_failed: self.keep_failed,
                ..realise::Options::default()
            },
        })
    }
}
