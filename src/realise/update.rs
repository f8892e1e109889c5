//! `drv update`: moving a pin, and finding out what follows from that before any file is written.

use std::time::Duration;

use serde::Serialize;

use super::run::StepState;
use super::{Result, Session, kind};
use crate::derivation::{Action, Graph, Role, Step};
use crate::fetch::Fetched;
use crate::limit;
use crate::recipe::{self, Edits, Movable, Recipes, WantedDownload};
use crate::store::{Object, Record};

/// hrx-system lists its own downloads in this file.
const CMAKE_LOCK: &str = "MODULE.cmake.lock";

pub struct Update {
    /// These edits are not saved yet.
    pub edits: Edits,
    pub patches: Vec<PatchStatus>,
    pub downloads: Vec<WantedDownload>,
    pub rebuilds: Vec<Rebuild>,
}

#[derive(Serialize)]
pub struct PatchStatus {
    pub source: String,
    pub name: String,
    pub status: Fit,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fit {
    Applies,
    /// The source has the patch's changes already.
    Upstream,
    Fails,
}

pub struct Rebuild {
    pub name: String,
    /// Its last build in this store took this long.
    pub took: Option<Duration>,
}

impl Session<'_> {
    pub fn update(&self, name: &str, to: Option<&str>) -> Result<Update> {
        let old = self.recipes_for(&[name.into()])?;
        let pin = old.movable(name, to)?;
        let mut edits = Edits::default();
        let title = format!("moving {}", pin.step);
        let fetched = self.phase(&title, |watch| old.move_pin(&pin, to, &self.fetcher, &mut edits, watch))?;
        let mut new = self.edited_recipes(&edits)?;
        if pin.is_locked {
            let image = pin
                .image
                .as_ref()
                .map(|image| new.graph(std::slice::from_ref(image), self.store, self.watch))
                .transpose()?;
            self.with_image(image.as_ref().map(|(graph, steps)| (graph, steps[0])), |base| {
                self.phase(&title, |watch| new.move_lock_entry(&pin, base, &self.fetcher, &mut edits, watch))
            })??;
            new = self.edited_recipes(&edits)?;
        }
        let (graph, dependants) = new.graph(&new.dependants(&pin)?, self.store, self.watch)?;
        let has_moved = to.is_some() || fetched.is_some() || pin.is_locked;
        if let Some((fetched, step)) = fetched.zip(graph.find(&pin.step)) {
            self.keep_download(&graph, step, fetched)?;
        }

        let mut update = Update { edits, patches: Vec::new(), downloads: Vec::new(), rebuilds: Vec::new() };
        let tree = pin.tree.as_ref().and_then(|tree| graph.find(tree));
        // Accepting an edited patch must work with no network, and so with no source to try it on.
        match tree.map(|tree| self.run_one(&graph, tree)) {
            Some(Ok(tree)) => {
                update.patches = self.try_patches(&graph, &dependants)?;
                if let Some(lock) = read_cmake_lock(&tree).filter(|_| to.is_some()) {
                    let old_lock = self.present_tree(&old, &pin).and_then(|tree| read_cmake_lock(&tree));
                    update.downloads = new.wanted_downloads(&pin, old_lock.as_deref(), &lock)?;
                }
            }
            Some(Err(error)) if has_moved => return Err(error),
            Some(Err(_)) => {
                self.watch.warn(format!("the patches were not tried, because `{}` cannot be had", pin.step))
            }
            None => {}
        }
        update.rebuilds = self.rebuilds(&graph, &dependants)?;
        self.watch.check()?;
        Ok(update)
    }

    fn edited_recipes(&self, edits: &Edits) -> Result<Recipes> {
        Ok(Recipes::load(&recipe::Options { edits: edits.clone(), ..self.options.recipes.clone() }, self.watch)?)
    }

    /// Stores the file that was downloaded to learn its pin, so that it is not downloaded again.
    fn keep_download(&self, graph: &Graph, step: Step, Fetched { staged, url }: Fetched) -> Result<()> {
        let Some(key) = graph[step].shape(|_| None).map(|shape| shape.key()) else { return Ok(()) };
        let object = self.store.commit(staged, &graph[step].name, &[])?;
        self.store.note_urls(&key, url.as_slice())?;
        self.store.add_own_record(Record::built(key, object.hash, &graph[step].name), &[], &[])?;
        Ok(())
    }

    /// Returns the pin's tree in these recipes, if the store has it.
    fn present_tree(&self, recipes: &Recipes, pin: &Movable) -> Option<Object> {
        let (graph, steps) = recipes.graph(pin.tree.as_slice(), self.store, self.watch).ok()?;
        self.store.object(&self.dry_run(&graph, &steps).ok()?.hash(steps[0])?).ok()?
    }

    /// Tries each patch of each source that comes from the pin with no build in between.
    fn try_patches(&self, graph: &Graph, dependants: &[Step]) -> Result<Vec<PatchStatus>> {
        let mut statuses = Vec::<PatchStatus>::new();
        let mut broken = Vec::new();
        for &step in dependants.iter().filter(|&&step| matches!(graph[step].action, Action::Patch)) {
            let Some((base, set)) = graph[step].input(&Role::Base).zip(graph[step].input(&Role::Patches)) else {
                continue;
            };
            let is_in_the_way =
                |input: &Step| matches!(graph[*input].action, Action::Build(_)) || broken.contains(input);
            let source = &graph[step].name;
            if !dependants.contains(&base) || graph.reach(&[base, set], |_| true).iter().any(is_in_the_way) {
                self.watch.warn(format!("the patches of `{source}` were not tried, since other work must come first"));
                continue;
            }
            let outcome = self.run(graph, &[base, set])?;
            let inputs = [&outcome.object(self.store, base)?, &outcome.object(self.store, set)?];
            kind::patch::apply_each(
                self.store,
                inputs,
                &mut self.store.staging(self.watch)?,
                self.watch,
                |name, result| {
                    let (status, reason) = match result {
                        Ok(_) => (Fit::Applies, None),
                        Err(error) if error.is_already_applied() => (Fit::Upstream, None),
                        Err(error) => (Fit::Fails, Some(error.to_string())),
                    };
                    broken.extend((status != Fit::Applies).then_some(step));
                    statuses.push(PatchStatus { source: source.clone(), name: name.into(), status, reason });
                    Ok(())
                },
            )?;
        }
        Ok(statuses)
    }

    fn rebuilds(&self, graph: &Graph, dependants: &[Step]) -> Result<Vec<Rebuild>> {
        let builds: Vec<_> = dependants.iter().copied().filter(|&step| graph[step].action.is_build()).collect();
        let predicted = self.dry_run(graph, &builds)?;
        let costs = self.store.costs()?;
        let runs = |step: &Step| {
            matches!(predicted[*step].state, StepState::WillRun | StepState::MayRun | StepState::Unlocked)
        };
        let names = builds.into_iter().filter(runs).map(|step| &graph[step].name);
        Ok(names.map(|name| Rebuild { name: name.clone(), took: costs.get(name).map(|cost| cost.duration) }).collect())
    }
}

fn read_cmake_lock(tree: &Object) -> Option<String> {
    let path = Some(tree.path.join(CMAKE_LOCK)).filter(|path| !path.is_symlink())?;
    Some(String::from_utf8_lossy(&limit::RECIPE_SIZE.read(std::fs::File::open(path).ok()?).ok()?).into())
}
