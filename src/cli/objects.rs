//! The way from the names on a command line to present objects.

use std::path::Path;

use super::flags::{RealiseFlags, RecipeFlags};
use super::progress::Display;
use super::{Context, Error, Result};
use crate::derivation::{Action, Graph, Step};
use crate::realise::{How, Outcome, Realiser};
use crate::recipe::{Recipes, Unlocked};
use crate::store::{Contents, Object};
use crate::text::counted;
use crate::tree::{Hash, Short, Source};
use crate::watch::Watch;

/// What some names came to.
pub struct Realised {
    pub graph: Graph,
    /// For each name its step, unless it was a store path.
    pub steps: Vec<Option<Step>>,
    pub objects: Vec<Object>,
    /// The store paths among the names that came from a cache.
    pub pulled: Vec<String>,
    pub outcome: Outcome,
}

/// The two parts of `HASH-NAME`.
pub type StoreName = (Short, String);

/// Those of a store path, of its last part, or of what a symlink leads to.
pub fn store_path(text: &str) -> Option<StoreName> {
    let path = Path::new(text.trim().trim_end_matches('/'));
    split(path).or_else(|| split(&path.is_symlink().then(|| path.canonicalize().ok())??))
}

/// No derivation's name has this form.
pub fn is_path(text: &str) -> bool {
    text.starts_with(['.', '/']) || text.ends_with('/')
}

fn split(path: &Path) -> Option<StoreName> {
    let (hash, name) = path.file_name()?.to_str()?.split_once('-')?;
    Some((Hash::parse_short(hash)?, name.to_owned()))
}

impl RecipeFlags {
    /// As [`store_path`], where a derivation may be meant. That wins over a link, which `./` then names.
    pub fn store_path(&self, cx: &Context, text: &str) -> Result<Option<StoreName>> {
        match store_path(text) {
            None if is_path(text) => Err(Error::new(format!("`{text}` is neither a store path nor a result link"))
                .hint("a derivation goes by its name, and `-f` names its recipe")),
            Some(_) if !is_path(text) && split(text.as_ref()).is_none() && self.read(cx)?.declares(text) => Ok(None),
            stored => Ok(stored),
        }
    }

    /// What `names` reach, with the step of each. Nothing is resolved.
    pub fn graph(&self, cx: &Context, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        Ok(self.load(cx)?.graph(names, cx.store()?, &cx.watch)?)
    }
}

impl RealiseFlags {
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
        let (mut stored, mut pulled) = (Vec::new(), Vec::new());
        for name in names {
            let path = self.recipes.store_path(cx, name)?;
            stored.push(path.map(|path| obtain(cx, realiser, name, path, &mut pulled)).transpose()?);
        }
        let derived: Vec<_> = names.iter().zip(&stored).filter(|(_, it)| it.is_none()).map(|it| it.0.clone()).collect();
        let (graph, targets) = if derived.is_empty() { Default::default() } else { self.graph(cx, &derived)? };
        let outcome = succeeded(attempt(cx, realiser, &graph, &targets)?)?;
        let (mut targets, mut steps, mut objects) = (targets.into_iter(), Vec::new(), Vec::new());
        for stored in stored {
            let step = if stored.is_none() { targets.next() } else { None };
            objects.extend(stored.map(Ok).or_else(|| Some(outcome.object(realiser.store, step?))).transpose()?);
            steps.push(step);
        }
        Ok(Realised { graph, steps, objects, pulled, outcome })
    }
}

/// The object that `text` is the store path of, from the store or a cache. The latter is noted in `pulled`.
fn obtain(
    cx: &Context,
    realiser: &Realiser,
    text: &str,
    (short, name): StoreName,
    pulled: &mut Vec<String>,
) -> Result<Object> {
    let (store, caches) = (realiser.store, &realiser.caches);
    let mut found = None;
    if let Some(hash) = store.find(&short)?.or_else(|| caches.find(&short)) {
        found = match store.closure(&[hash])? {
            Some(mut closure) => closure.pop(),
            None => {
                pulled.push(text.into());
                let pull = |watch: &Watch| caches.pull(store, &hash, &name, None, watch);
                cx.progress(format!("pulling {name}"), pull)?.inspect(|_| note!("pulled {name}"))
            }
        };
    }
    let Some(object) = found else {
        let looked = if caches.is_empty() { "the store" } else { "the store or in a cache" };
        return Err(Error::new(format!("`{text}` is not in {looked}"))
            .hint("name a cache that has it with `--cache URL`, or realise the derivation that made it"));
    };
    Ok(store.labelled(&object, &name, &cx.watch)?)
}

/// A run, with its progress and its failures shown.
pub fn attempt(cx: &Context, realiser: &Realiser, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
    let mut display = Display::new(graph, realiser.store);
    let outcome = realiser.run(graph, steps, &cx.watch, &mut |event| display.show(event))?;
    drop(display);
    if !steps.is_empty()
        && let Err(cause) = crate::realise::run::remember(realiser.store, graph, steps, &outcome)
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
