//! The flags that commands share, and the options that they come to once the settings are added.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;

use super::{Context, Result};
use crate::derivation::{Graph, Step};
use crate::limit::parse_size;
use crate::realise::{self, Session};
use crate::recipe::{self, Recipes};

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
    fn options(&self, cx: &Context) -> recipe::Options {
        let Self { file, set, overrides } = self.clone();
        recipe::Options { file, set, overrides, state_dir: cx.settings.state_dir.clone(), ..Default::default() }
    }

    /// Returns the graph of `names`, for a command that only reads recipes and so needs no session.
    pub fn graph(&self, cx: &Context, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        let recipes = Recipes::load(&self.options(cx), &cx.watch)?;
        note!("using {}", recipes.describe());
        Ok(recipes.graph(names, cx.store()?, &cx.watch)?)
    }

    /// Returns the options that the settings give a session on these recipes. `trust` adds keys to the settings' own.
    pub fn session_options(&self, trust: &[String], cx: &Context) -> Result<realise::Options> {
        let settings = &cx.settings;
        Ok(realise::Options {
            recipes: self.options(cx),
            fetch: settings.fetch_options(),
            caches: settings.caches.clone(),
            trust: settings.trust_with(trust, None)?,
            slurm: None,
            jobs: settings.jobs(),
            memory: settings.memory(),
            locked: false,
            keep_going: false,
            keep_failed: false,
            no_build: false,
            command_cache: settings.command_cache(),
            command_cache_size: settings.command_cache_size(),
        })
    }

    /// Returns a session for a command that looks only at what is on this machine.
    pub fn offline_session<'a>(&self, trust: &[String], cx: &'a Context) -> Result<Session<'a>> {
        let mut options = self.session_options(trust, cx)?;
        options.fetch.offline = true;
        cx.session(options)
    }
}

#[derive(clap::Args)]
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

    /// Run every command of a build, and replay none
    #[arg(long)]
    pub no_command_cache: bool,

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

    /// Believe a cache only where so many trusted keys signed the same result. Above 1, each must have built it
    #[arg(long, value_name = "N")]
    pub require_signatures: Option<NonZeroUsize>,

    /// Fail, and name what would be built, rather than run a build
    #[arg(long)]
    pub no_build: bool,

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
    pub fn session<'a>(&self, cx: &'a Context) -> Result<Session<'a>> {
        cx.session(self.options(cx)?)
    }

    pub fn options(&self, cx: &Context) -> Result<realise::Options> {
        let mut options = self.recipes.session_options(&self.trust, cx)?;
        options.fetch.offline |= self.offline;
        options.fetch.mirrors.splice(..0, self.mirrors.iter().cloned());
        options.caches.splice(..0, self.caches.iter().cloned());
        Ok(realise::Options {
            trust: cx.settings.trust_with(&self.trust, self.require_signatures)?,
            no_build: self.no_build,
            slurm: (self.executor == Executor::Slurm).then(|| cx.settings.slurm.clone()),
            jobs: self.jobs.map_or(options.jobs, |jobs| jobs.get().into()),
            memory: self.memory.unwrap_or(options.memory),
            locked: self.locked,
            keep_going: self.keep_going,
            keep_failed: self.keep_failed,
            command_cache: options.command_cache && !self.no_command_cache,
            ..options
        })
    }
}
