//! The good and the bad end of a search, each as a graph.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Error, PROJECT, Result};
use crate::derivation::{Action, Derivation, Graph, Input, Local, Role, Step};
use crate::fetch::WorkTree;
use crate::realise::run::Run;
use crate::realise::{Session, StorePath, recipes_at};
use crate::recipe::{self, Recipes};
use crate::sandbox;

pub struct End {
    pub graph: Graph,
    pub target: Step,
    pub tests: Vec<Step>,
    /// The recipes of a git revision lie here for as long as the search lasts.
    pub work_tree: Option<WorkTree>,
}

pub struct Ends<'a> {
    pub session: &'a Session<'a>,
    pub name: &'a str,
    pub with_tests: bool,
}

impl Ends<'_> {
    /// `text` is some recipes, a manifest, a store path, a result link, a git revision or another derivation.
    pub fn resolve(&self, text: &str) -> Result<End> {
        let Session { options, store, watch, .. } = self.session;
        let own = &options.recipes;
        if let Some(file) = recipes_at(text) {
            return self.of_file(file);
        }
        if let Some(path) = StorePath::parse(text) {
            return self.of_result(&path);
        }
        let dir =
            own.file.as_deref().and_then(|file| file.ancestors().find(|dir| dir.is_dir())).unwrap_or(Path::new("."));
        let is_derivation = Recipes::load(own, watch).is_ok_and(|recipes| recipes.declares(text));
        match WorkTree::commit(dir, text, watch) {
            Some(_) if is_derivation => Err(Error::Ambiguous(text.into())),
            Some(commit) => {
                let work_tree = WorkTree::check_out(store, dir, &commit, watch)?;
                let file = own.file.as_deref().map(|file| work_tree.locate(file)).transpose()?;
                let here = work_tree.locate(Path::new("."))?;
                // The revision may not have the current directory yet.
                let dir = here.ancestors().find(|dir| dir.is_dir()).unwrap_or(&here).into();
                let options = recipe::Options { file, dir, ..own.clone() };
                Ok(End { work_tree: Some(work_tree), ..self.of_recipes(&options, self.name)? })
            }
            None if is_derivation => self.of_recipes(own, text),
            None => Err(Error::UnknownEnd(text.into())),
        }
    }

    /// A manifest that does not declare the name itself takes the place of the one that the name is built from.
    fn of_file(&self, file: PathBuf) -> Result<End> {
        let Session { options, watch, .. } = self.session;
        let mut alone = recipe::Options { file: Some(file.clone()), ..options.recipes.clone() };
        if file.is_file()
            && !Recipes::load(&alone, watch)?.declares(self.name)
            && let Some(import) = Recipes::load(&options.recipes, watch)?.manifest_import(self.name)
        {
            alone = options.recipes.clone();
            alone.overrides.push((import.into(), file));
        }
        self.of_recipes(&alone, self.name)
    }

    fn of_recipes(&self, options: &recipe::Options, name: &str) -> Result<End> {
        let mut recipes = Recipes::load(options, self.session.watch)?;
        let mut names = vec![name.to_owned()];
        if self.with_tests {
            names.extend(recipes.tests(&names)?);
        }
        let (graph, mut tests) = self.session.lock_and_lower(&mut recipes, &names)?;
        if let Some(step) = graph.steps().find(|&step| graph.id(step).is_none()) {
            return Err(Error::Unlocked(graph[step].name.clone()));
        }
        let target = tests.remove(0);
        if sandbox::check_gpu_access().is_err() {
            tests.retain(|&test| !graph[test].action.needs_gpu());
        }
        Ok(End { graph, target, tests, work_tree: None })
    }

    /// Makes a graph of the saved run that made an object, or that made the closure behind a result link.
    fn of_result(&self, path: &StorePath) -> Result<End> {
        let store = self.session.store;
        let mut wanted = vec![path.hash];
        for root in store
            .roots()?
            .into_iter()
            .filter(|root| root.target.as_ref().is_some_and(|(hash, _)| hash.leading() == path.hash))
        {
            wanted.extend(root.objects.iter().map(|object| object.leading()));
        }
        for journal in store.journals()?.into_iter().filter(|journal| journal.project != PROJECT) {
            for entry in journal.runs.iter().rev() {
                let Some(run) = store.past_run::<Run>(&journal.project, &entry.run)? else { continue };
                let is_wanted = |&index: &usize| {
                    run.has_made(index) && run.results[index].object.is_some_and(|it| wanted.contains(&it.leading()))
                };
                if let Some(target) = (0..run.results.len()).rfind(is_wanted) {
                    let graph = self.restore(&run, target).ok_or_else(|| Error::FilesGone(path.text.clone()))?;
                    let target = graph.step(graph.steps().len() - 1);
                    return Ok(End { graph, target, tests: Vec::new(), work_tree: None });
                }
            }
        }
        Err(Error::NoRun(path.text.clone()))
    }

    /// Returns the graph of one vertex of a run. A run keeps no URL, so those come from today's recipes.
    fn restore(&self, run: &Run, target: usize) -> Option<Graph> {
        let store = self.session.store;
        let vertices = &run.outline.vertices;
        let today = self.session.graph(&[self.name.into()]).map(|(graph, _)| graph).unwrap_or_default();
        let by_id: HashMap<_, _> = today.steps().map(|step| (today.id(step), &today[step])).collect();
        let by_name: HashMap<_, _> = today.steps().map(|step| (&today[step].name, &today[step])).collect();
        let paths = run.outline.paths_to(&[target]);
        let mut graph = Graph::default();
        let mut steps = HashMap::new();
        for (index, vertex) in vertices.iter().enumerate().filter(|(index, _)| paths.reaches(*index)) {
            let action = match by_id.get(&vertex.id) {
                Some(same) => same.action.clone(),
                None if vertex.kind == "path" => {
                    let object = store.object(&run.results[index].object?).ok()??;
                    Action::Local(Local { tree: store.listing(&object.hash).ok()?, path: object.path, embedded: None })
                }
                None => vertex.shape.as_ref()?.action(by_name.get(&vertex.name).map(|like| &like.action))?,
            };
            let inputs =
                vertex.inputs.iter().map(|(role, input)| Some(Input { role: Role::parse(role)?, step: steps[input] }));
            let mut derivation = Derivation::new(&vertex.name, action, inputs.collect::<Option<_>>()?);
            derivation.origin.clone_from(&vertex.origin);
            derivation.about.version.clone_from(&vertex.release);
            derivation.internal = vertex.internal;
            steps.insert(index, graph.add(derivation));
        }
        Some(graph)
    }
}
