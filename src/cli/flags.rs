//! The flags that commands share, and the way from them to present objects.

use std::num::NonZeroU16;
use std::path::PathBuf;

use super::context::store_path;
use super::markup::counted;
use super::progress::Display;
use super::{Context, Error, Result};
use crate::cache::{Caches, PublicKey};
use crate::derivation::{Action, Graph, Step};
use crate::fetch::{self, Fetcher};
use crate::limit::parse_size;
use crate::realise::{self, How, Outcome, Realiser, explain, slurm};
use crate::recipe::{self, Recipes, Unlocked};
use crate::sandbox;
use crate::store::{Contents, Object};
use crate::tree::Source;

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
    pub fn options(&self, cx: &Context) -> recipe::Options {
        let Self { file, set, overrides } = self.clone();
        recipe::Options { file, set, overrides, state_dir: cx.settings.state_dir.clone() }
    }

    pub fn load(&self, cx: &Context) -> Result<Recipes> {
        let recipes = Recipes::load(&self.options(cx), &cx.watch)?;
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
    #[arg(long, value_enum, default_value_t)]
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

/// What some names came to.
pub struct Realised {
    pub graph: Graph,
    /// For each name its step, unless it was a store path.
    pub steps: Vec<Option<Step>>,
    pub objects: Vec<Object>,
    pub outcome: Outcome,
}

impl RealiseFlags {
    pub fn is_offline(&self, cx: &Context) -> bool {
        self.offline || cx.settings.offline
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

    pub fn caches(&self, cx: &Context) -> Result<Caches> {
        let urls = [&self.caches[..], &cx.settings.caches].concat();
        Ok(Caches::new(&urls, &self.trusted(cx)?, self.is_offline(cx), &cx.watch)?)
    }

    pub fn realiser<'a>(&self, cx: &'a Context) -> Result<Realiser<'a>> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Realiser {
            store: cx.store()?,
            fetcher: self.fetcher(cx)?,
            caches: self.caches(cx)?,
            trusted: self.trusted(cx)?,
            pusher: None,
            cluster: (self.executor == Executor::Slurm).then(|| slurm::Cluster::new(&cx.settings.slurm)).transpose()?,
            options: realise::Options {
                jobs: self.jobs.or(cx.settings.jobs).map_or_else(cores, |jobs| usize::from(jobs.get())),
                memory: self.memory.or(cx.settings.memory).unwrap_or_else(sandbox::memory_available),
                offline: self.is_offline(cx),
                keep_going: self.keep_going,
                keep_failed: self.keep_failed,
                ..realise::Options::default()
            },
        })
    }

    /// What `names` reach, with the step of each. What the lock lacks is resolved first, unless the run is offline.
    pub fn graph(&self, cx: &Context, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        self.locked_graph(cx, &mut self.recipes.load(cx)?, names)
    }

    pub fn locked_graph(&self, cx: &Context, recipes: &mut Recipes, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        let store = cx.store()?;
        let read = |recipes: &Recipes| cx.progress("reading local files", |watch| recipes.graph(names, store, watch));
        let (graph, steps) = read(recipes)?;
        let unlocked = recipes.unlocked(&graph);
        if unlocked.is_empty() || (self.is_offline(cx) && !self.locked) {
            return Ok((graph, steps));
        }
        if self.locked {
            let names: Vec<_> = unlocked.iter().map(|entry| format!("`{}`", entry.name)).collect();
            return Err(Error::new(format!(
                "`drv.lock` has no entry for {}, and `--locked` is given",
                names.join(", ")
            ))
            .hint("run `drv lock`, and commit the result"));
        }
        if graph.steps().any(|step| matches!(graph[step].action, Action::Build(_))) {
            self.realiser(cx)?.probe(&cx.watch)?;
        }
        for Unlocked { name, base } in unlocked {
            self.lock(cx, recipes, &name, base.map(|base| (&graph, base)))?;
        }
        Ok(read(recipes)?)
    }

    /// Resolves the lock entry that the step `name` needs. `image` is what its packages go on top of.
    pub fn lock(&self, cx: &Context, recipes: &mut Recipes, name: &str, image: Option<(&Graph, Step)>) -> Result<()> {
        let store = cx.store()?;
        let mut base = None;
        if let Some((graph, step)) = image {
            let image = self.run(cx, graph, &[step])?.object(store, step)?;
            let tree = store.listing(&image.hash)?;
            base = Some((Contents::of(&image, &tree), tree));
        }
        let base = base.as_ref().and_then(|(contents, tree)| Some((tree.as_dir()?, contents as &dyn Source)));
        let fetcher = self.fetcher(cx)?;
        cx.progress(format!("locking {name}"), |watch| recipes.lock(name, base, &fetcher, watch))?;
        note!("locked {name}");
        Ok(())
    }

    /// Makes the closures of `steps` present.
    pub fn run(&self, cx: &Context, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        succeeded(attempt(cx, &self.realiser(cx)?, graph, steps)?)
    }

    /// What `run` would do.
    pub fn survey(&self, cx: &Context, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        let outcome = self.realiser(cx)?.survey(graph, steps, &cx.watch)?;
        cx.watch.check()?;
        Ok(outcome)
    }

    /// Realises derivations by name, and takes store paths, `HASH-NAME`s and result links from the store or a cache.
    pub fn objects(&self, cx: &Context, names: &[String]) -> Result<Realised> {
        self.objects_through(cx, &self.realiser(cx)?, names)
    }

    pub fn objects_through(&self, cx: &Context, realiser: &Realiser, names: &[String]) -> Result<Realised> {
        let stored = names.iter().map(|name| pull(cx, realiser, name)).collect::<Result<Vec<_>>>()?;
        let derived: Vec<_> = names.iter().zip(&stored).filter(|(_, it)| it.is_none()).map(|it| it.0.clone()).collect();
        let (graph, targets) = if derived.is_empty() { Default::default() } else { self.graph(cx, &derived)? };
        let outcome = succeeded(attempt(cx, realiser, &graph, &targets)?)?;
        let (mut targets, mut steps, mut objects) = (targets.into_iter(), Vec::new(), Vec::new());
        for stored in stored {
            let step = if stored.is_none() { targets.next() } else { None };
            objects.extend(stored.map(Ok).or_else(|| Some(outcome.object(realiser.store, step?))).transpose()?);
            steps.push(step);
        }
        Ok(Realised { graph, steps, objects, outcome })
    }
}

/// As [`store_path`], of a name to realise. There a bare word is a derivation's name, unless it is `result`.
pub fn named_object(text: &str) -> Option<([u8; 20], String)> {
    let is_word_for_link =
        !text.contains('/') && !text.starts_with("result") && std::path::Path::new(text).is_symlink();
    store_path(text).filter(|_| !is_word_for_link)
}

/// The object of a name that has the form of a store path.
fn pull(cx: &Context, realiser: &Realiser, text: &str) -> Result<Option<Object>> {
    let Some((short, name)) = named_object(text) else { return Ok(None) };
    let (store, caches) = (realiser.store, &realiser.caches);
    let mut found = None;
    if let Some(hash) = store.find(&short)?.or_else(|| caches.find(&short)) {
        found = match store.closure(&[hash])? {
            Some(mut closure) => closure.pop(),
            None => {
                let pulled =
                    cx.progress(format!("pulling {name}"), |watch| caches.pull(store, &hash, &name, None, watch))?;
                pulled.inspect(|_| note!("pulled {name}"))
            }
        };
    }
    let Some(object) = found else {
        let looked = if caches.is_empty() { "the store" } else { "the store or in a cache" };
        return Err(Error::new(format!("`{text}` is not in {looked}"))
            .hint("name a cache that has it with `--cache URL`, or realise the derivation that made it"));
    };
    Ok(Some(store.labelled(&object, &name, &cx.watch)?))
}

/// A run, with its progress and its failures shown.
pub fn attempt(cx: &Context, realiser: &Realiser, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
    let mut display = Display::new(graph, realiser.store);
    let outcome = realiser.run(graph, steps, &cx.watch, &mut |event| display.show(event))?;
    drop(display);
    if !steps.is_empty()
        && let Err(cause) = explain::remember(realiser.store, graph, steps, &outcome)
    {
        cx.watch.warn(format!("`drv why` and `drv report` will not know of this run: {cause}"));
    }
    cx.watch.check()?;
    Ok(outcome)
}

pub fn succeeded(outcome: Outcome) -> Result<Outcome> {
    let blocked = outcome.steps.iter().filter(|fate| fate.how == How::Blocked).count();
    match (outcome.failures.len(), blocked) {
        (0, _) => return Ok(outcome),
        (1, 0) => {}
        (failed, blocked) => note!("{} failed, and {blocked} did not run", counted(failed, "step")),
    }
    Err(Error::exit(1))
}
