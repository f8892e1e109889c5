//! A session holds what one command needs to get from names to objects: the store, the caches and an executor.

use std::path::Path;
use std::slice;

use super::fallbacks::Realiser;
use super::run::{self, Outcome, StepState};
use super::target::{Realised, Resolved, StorePath, Target, is_path};
use super::{Error, Event, Product, Result, damage, dry_run, schedule};
use crate::builder::command_cache::{self, CommandCache};
use crate::builder::prefix;
use crate::cache::{Caches, Pushed, Pusher, Trust};
use crate::derivation::{Action, Graph, Step};
use crate::executor::slurm::{self, Slurm};
use crate::executor::{Executor, Local};
use crate::fetch::{self, Fetcher};
use crate::recipe::{self, Recipes, Unlocked};
use crate::store::{Contents, Object, Record, Store};
use crate::tree::{Dir, Hash, Source};
use crate::watch::Watch;

pub struct Options {
    pub recipes: recipe::Options,
    pub fetch: fetch::Options,
    pub caches: Vec<String>,
    pub trust: Trust,
    /// With these settings, builds run on a cluster.
    pub slurm: Option<slurm::Settings>,
    pub jobs: usize,
    pub memory: u64,
    /// A missing lock entry is an error, and is not resolved.
    pub locked: bool,
    pub keep_going: bool,
    pub keep_failed: bool,
    /// A run that needs a build fails. Tests still run.
    pub no_build: bool,
    pub command_cache: bool,
    pub command_cache_size: u64,
}

pub struct Session<'a> {
    pub store: &'a Store,
    pub fetcher: Fetcher<'a>,
    pub options: Options,
    pub watch: &'a Watch,
    /// A pusher uploads each build's result as soon as it is there.
    pub pusher: Option<Pusher>,
    /// A run with nothing to do skips the check of a large closure, which would take most of its time.
    pub skips_large_idle_checks: bool,
    pub commands: CommandCache,
    pub(super) caches: Caches,
    executor: Box<dyn Executor>,
    pub(super) on_event: Box<dyn Fn(Event) + 'a>,
}

impl<'a> Session<'a> {
    pub fn new(
        store: &'a Store,
        options: Options,
        watch: &'a Watch,
        on_event: Box<dyn Fn(Event) + 'a>,
    ) -> Result<Self> {
        let fetcher = Fetcher::new(store, options.fetch.clone());
        let caches = Caches::new(&options.caches, options.trust.clone(), options.fetch.offline, watch)?;
        let executor: Box<dyn Executor> = match &options.slurm {
            Some(settings) => Box::new(Slurm::new(settings)?),
            None => Box::new(Local { jobs: options.jobs, memory: options.memory }),
        };
        let commands = CommandCache::new(options.command_cache, options.command_cache_size);
        Ok(Self {
            store,
            fetcher,
            options,
            commands,
            watch,
            pusher: None,
            skips_large_idle_checks: false,
            caches,
            executor,
            on_event,
        })
    }

    /// Makes the closure of each name present. A derivation runs if it must, and a store path may come from a cache.
    pub fn realise(&self, names: &[String]) -> Result<Realised> {
        self.realise_resolved(self.resolve_and_lock(names)?)
    }

    pub(super) fn realise_resolved(&self, resolved: Resolved) -> Result<Realised> {
        let mut pulled = Vec::new();
        for target in &resolved.targets {
            if let Target::Object(path) = target
                && self.pull_if_absent(path)?
            {
                pulled.push(path.text.clone());
            }
        }
        let outcome = self.run(&resolved.graph, &resolved.steps())?;
        let mut objects = Vec::new();
        for target in &resolved.targets {
            objects.push(match target {
                Target::Step(step) => outcome.object(self.store, *step)?,
                Target::Object(path) => path.find(self.store, self.watch)?.ok_or_else(|| self.not_found(path))?,
            });
        }
        Ok(Realised { graph: resolved.graph, targets: resolved.targets, objects, pulled, outcome })
    }

    /// Tells derivations from store paths, and makes the graph of the derivations. Nothing is fetched or built.
    pub fn resolve(&self, names: &[String]) -> Result<Resolved> {
        self.resolve_with(names, |names| self.graph(names))
    }

    /// Works like [`resolve`](Self::resolve), but first fills in what the lock lacks.
    pub(super) fn resolve_and_lock(&self, names: &[String]) -> Result<Resolved> {
        self.resolve_with(names, |names| self.locked_graph(names))
    }

    fn resolve_with(
        &self,
        names: &[String],
        make_graph: impl FnOnce(&[String]) -> Result<(Graph, Vec<Step>)>,
    ) -> Result<Resolved> {
        let paths = names.iter().map(|name| self.store_path(name)).collect::<Result<Vec<_>>>()?;
        let derivations: Vec<_> =
            names.iter().zip(&paths).filter(|(_, path)| path.is_none()).map(|(name, _)| name.clone()).collect();
        // Store paths alone need no recipes.
        let (graph, steps) = if derivations.is_empty() { Default::default() } else { make_graph(&derivations)? };
        let mut steps = steps.into_iter().map(Target::Step);
        let targets = paths.into_iter().filter_map(|path| path.map(Target::Object).or_else(|| steps.next()));
        Ok(Resolved { graph, targets: targets.collect() })
    }

    /// Returns `None` if `name` means a derivation. A derivation wins over a result link, which `./NAME` then names.
    pub fn store_path(&self, name: &str) -> Result<Option<StorePath>> {
        let path = StorePath::parse(name);
        if is_path(name) {
            return path.map(Some).ok_or_else(|| Error::NotAStorePath(name.into()));
        }
        let is_link = path.is_some() && StorePath::parse_literal(name).is_none();
        if is_link && self.read_recipes()?.declares(name) {
            return Ok(None);
        }
        Ok(path)
    }

    pub(super) fn read_recipes(&self) -> Result<Recipes> {
        Ok(Recipes::load(&self.options.recipes, self.watch)?)
    }

    /// Reads the recipes, and says which they are.
    pub fn recipes(&self) -> Result<Recipes> {
        self.recipes_for(&[])
    }

    /// Reads the recipes, and says which they are and which hrx-rs, if any, `names` are built from.
    pub(super) fn recipes_for(&self, names: &[String]) -> Result<Recipes> {
        let recipes = self.read_recipes()?;
        (self.on_event)(Event::Recipes(&recipes.describe_for(names)));
        Ok(recipes)
    }

    /// Returns the graph that some derivations need, and the step of each. The lock is left as it is.
    pub fn graph(&self, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        self.lower(&self.recipes_for(names)?, names)
    }

    /// Works like [`graph`](Self::graph), but first fills in what the lock lacks.
    pub fn locked_graph(&self, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        self.lock_and_lower(&mut self.recipes_for(names)?, names)
    }

    fn lower(&self, recipes: &Recipes, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        Ok(self.phase("reading local files", |watch| recipes.graph(names, self.store, watch))?)
    }

    /// Resolves the lock entries that `names` need and the lock lacks, and returns their graph.
    pub fn lock_and_lower(&self, recipes: &mut Recipes, names: &[String]) -> Result<(Graph, Vec<Step>)> {
        let (graph, steps) = self.lower(recipes, names)?;
        recipes.check_choices(&graph)?;
        let unlocked = recipes.unlocked(&graph);
        if !unlocked.is_empty() && self.options.locked {
            return Err(Error::NotLocked(unlocked.iter().map(|entry| format!("`{}`", entry.name)).collect()));
        }
        // An offline run reports the missing entries later, together with the missing downloads.
        if unlocked.is_empty() || self.options.fetch.offline {
            return Ok((graph, steps));
        }
        if !self.options.no_build && graph.steps().any(|step| matches!(graph[step].action, Action::Build(_))) {
            self.executor.probe(self.store, self.watch)?;
        }
        for Unlocked { name, base } in unlocked {
            self.lock_entry(recipes, &name, base.map(|base| (&graph, base)))?;
        }
        self.lower(recipes, names)
    }

    /// Resolves the lock entry that the step `name` needs. Its packages go on top of `image`, if there is one.
    pub fn lock_entry(&self, recipes: &mut Recipes, name: &str, image: Option<(&Graph, Step)>) -> Result<()> {
        self.with_image(image, |base| {
            self.phase(&format!("locking {name}"), |watch| recipes.lock(name, base, &self.fetcher, watch))
        })??;
        (self.on_event)(Event::Locked(name));
        Ok(())
    }

    /// Gives `work` the files of an image, if there is one.
    pub(super) fn with_image<T>(
        &self,
        image: Option<(&Graph, Step)>,
        work: impl FnOnce(Option<(&Dir, &dyn Source)>) -> T,
    ) -> Result<T> {
        let mut base = None;
        if let Some((graph, step)) = image {
            let image = self.run_one(graph, step)?;
            let tree = self.store.listing(&image.hash)?;
            base = Some((Contents::of(&image, &tree), tree));
        }
        Ok(work(base.as_ref().and_then(|(contents, tree)| Some((tree.as_dir()?, contents as &dyn Source)))))
    }

    /// Makes the closures of `steps` present, and fails if any step does.
    pub fn run(&self, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        let attempt = || self.attempt(&self.realiser(), graph, steps)?.into_success();
        let mut outcome = attempt()?;
        // A target that was edited in the store has now been set aside, and another run makes it again.
        while !self.check_targets(steps, &outcome)? {
            outcome = damage::with_earlier_work(attempt()?, outcome);
        }
        Ok(outcome)
    }

    /// Works like [`run`](Self::run), but goes on after a step has failed, and returns the failures in the outcome.
    pub fn try_run(&self, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        self.attempt(&Realiser { keep_going: true, ..self.realiser() }, graph, steps)
    }

    pub fn run_one(&self, graph: &Graph, step: Step) -> Result<Object> {
        self.run(graph, &[step])?.object(self.store, step)
    }

    /// Runs the scheduler and saves the run. A step that fails is part of the outcome, and is no error here.
    pub(super) fn attempt(&self, realiser: &Realiser, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        if self.options.fetch.offline {
            self.check_offline(realiser, graph, steps)?;
        }
        if realiser.no_build {
            return self.attempt_without_builds(realiser, graph, steps);
        }
        self.schedule_and_save(realiser, graph, steps)
    }

    pub(super) fn schedule_and_save(&self, realiser: &Realiser, graph: &Graph, steps: &[Step]) -> Result<Outcome> {
        let outcome = schedule::run(realiser, graph, steps, self.watch, &self.on_event);
        (self.on_event)(Event::RunEnded);
        let outcome = outcome?;
        for failure in outcome.failures.iter().filter(|failure| failure.kept.is_some()) {
            // On a full disk this fails, and the directory is then open to every project.
            _ = self.store.note_failed_project(&graph[failure.step].name, &graph.project);
        }
        if !steps.is_empty()
            && let Err(cause) = run::save(self.store, graph, steps, &outcome)
        {
            self.watch.warn(format!("`drv why` and `drv report` will not know of this run: {cause}"));
        }
        self.watch.check()?;
        Ok(outcome)
    }

    /// Fails if the run is sure to need the network, so that the user does not learn this after hours of building.
    fn check_offline(&self, realiser: &Realiser, graph: &Graph, steps: &[Step]) -> Result<()> {
        let outcome = dry_run::run(realiser, graph, steps, self.watch)?;
        let is_missing = |&step: &Step| {
            let action = &graph[step].action;
            match outcome[step].state {
                StepState::Unlocked => matches!(action, Action::Unlocked { .. }),
                StepState::WillRun | StepState::MayRun => {
                    action.is_download() && !self.fetcher.is_available_offline(action, self.watch)
                }
                _ => false,
            }
        };
        let missing: Vec<_> = graph.steps().filter(is_missing).collect();
        if missing.iter().all(|&step| outcome[step].state == StepState::MayRun) {
            return Ok(());
        }
        Err(Error::missing(graph, &missing))
    }

    pub(super) fn realiser(&self) -> Realiser<'_> {
        Realiser {
            store: self.store,
            fetcher: &self.fetcher,
            caches: &self.caches,
            commands: &self.commands,
            executor: &*self.executor,
            pusher: self.pusher.as_ref(),
            jobs: self.options.jobs,
            offline: self.options.fetch.offline,
            keep_going: self.options.keep_going,
            keep_failed: self.options.keep_failed,
            no_build: self.options.no_build,
            rebuild: Default::default(),
            vary: false,
        }
    }

    /// Makes the closure of a store path present, and returns whether it had to be pulled.
    fn pull_if_absent(&self, path: &StorePath) -> Result<bool> {
        let hash = self.store.find(&path.hash)?.or_else(|| self.caches.find(&path.hash));
        let hash = hash.ok_or_else(|| self.not_found(path))?;
        if self.store.check_closure(&[hash], self.watch)? {
            return Ok(false);
        }
        self.pull(&hash, &path.name)?.ok_or_else(|| self.not_found(path))?;
        (self.on_event)(Event::Pulled(&path.name));
        Ok(true)
    }

    pub(super) fn pull(&self, hash: &Hash, name: &str) -> Result<Option<Object>> {
        Ok(self.phase(&format!("pulling {name}"), |watch| self.caches.pull(self.store, hash, name, None, watch))?)
    }

    fn not_found(&self, path: &StorePath) -> Error {
        Error::NotStored { path: path.text.clone(), has_caches: !self.caches.is_empty() }
    }

    /// Makes `link` lead to a product's closure as one prefix, and makes it a root.
    pub fn link(&self, Product { object, downloads, .. }: &Product, link: &Path) -> Result<()> {
        let closure = slice::from_ref(&object.hash);
        let mut merged = if object.references.is_empty() {
            object.clone()
        } else {
            self.phase("merging the closure", |watch| prefix::object(self.store, closure, watch))?
        };
        let is_linked = link.read_link().is_ok_and(|target| target == merged.path);
        if !is_linked || damage::is_small(slice::from_ref(&merged)) {
            merged =
                self.store.labelled(&prefix::checked(self.store, closure, self.watch)?, &merged.name, self.watch)?;
        }
        Ok(self.store.add_link(link, &merged, closure, downloads)?)
    }

    /// Uploads the closures of `objects`, and the records that lead a reader to them.
    pub fn push(&self, pusher: &Pusher, objects: &[Hash], records: &[Record]) -> Result<Pushed> {
        Ok(self.phase("pushing", |watch| pusher.push(self.store, objects, records, watch))?)
    }

    /// Uploads a signed bundle of the cached commands that each build of `outcome` used.
    pub fn push_commands(&self, pusher: &Pusher, outcome: &Outcome) -> Result<Pushed> {
        self.phase("pushing commands", |watch| {
            let mut bundles = Vec::new();
            for record in outcome.records() {
                bundles.extend(command_cache::bundle(self.store, &record.name, &record.key, watch)?);
            }
            if bundles.is_empty() {
                watch
                    .warn("`--commands` has nothing to push, because this store has no cached command of these builds");
            }
            let objects: Vec<_> = bundles.iter().map(|record| record.object).collect();
            Ok(pusher.push(self.store, &objects, &bundles, watch)?)
        })
    }

    /// Does slow work that is no part of a run, and lets the caller show its progress.
    pub fn phase<T>(&self, title: &str, work: impl FnOnce(&Watch) -> T) -> T {
        let watch = self.watch.child();
        (self.on_event)(Event::PhaseStarted { title, watch: &watch });
        let result = work(&watch);
        (self.on_event)(Event::PhaseEnded);
        result
    }
}
