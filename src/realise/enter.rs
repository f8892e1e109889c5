//! The sandboxes that a user enters: a closure at its prefix for `run` and `shell`, or a build's for `shell --build`.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::path::PathBuf;
use std::slice;

use super::{Error, Result, Session};
use crate::builder::{self, Job, prefix};
use crate::derivation::{Action, Build, Derivation, Graph, Input, Role, Step};
use crate::sandbox::{BuildShell, Mount, Spec, UserCommand};
use crate::store::{self, FailedBuild, Object, Scratch};
use crate::tree::Hash;

/// A view says what a user's command sees.
pub struct View {
    /// The closure appears here. By default it appears at the prefix that it was built for.
    pub prefix: Option<String>,
    pub programs: Programs,
}

/// Where a user's command gets the programs and libraries that are not in the closure.
pub enum Programs {
    Host,
    /// They come from the toolchain that built the closure.
    OwnToolchain,
    Toolchain(String),
}

pub struct BuildShellOptions {
    /// An empty command stands for an interactive shell.
    pub command: Vec<OsString>,
    /// `/build` is kept in this directory, and the user's own checkouts are mounted live.
    pub dir: Option<PathBuf>,
    /// The directory of a failed build is not used.
    pub fresh: bool,
}

/// A build's sandbox, ready to be entered.
pub struct BuildSandbox {
    pub name: String,
    pub shell: BuildShell,
    pub spec: Spec,
    /// The sandbox opens on the directory that a failed build left.
    pub resumes_failure: bool,
    _scratch: Scratch,
    _failed: Option<FailedBuild>,
}

impl Session<'_> {
    /// Realises `names`, and prepares a command that sees their closures. An empty `command` is the user's shell.
    pub fn user_command(&self, names: &[String], view: &View, command: Vec<OsString>) -> Result<UserCommand> {
        let realised = self.realise(names)?;
        self.command_on(&realised.graph, &realised.steps(), &realised.hashes(), names, view, command)
    }

    /// Prepares a command that sees the closures of `objects`, which are present. `steps` made some of them.
    pub fn command_on(
        &self,
        graph: &Graph,
        steps: &[Step],
        objects: &[Hash],
        names: &[String],
        view: &View,
        command: Vec<OsString>,
    ) -> Result<UserCommand> {
        let tree = prefix::checked(self.store, objects, self.watch)?;
        let builds: Vec<_> = steps.iter().filter_map(|&step| nearest_build(graph, step)).collect();
        let toolchain: Option<Object> = match &view.programs {
            Programs::Host => None,
            Programs::Toolchain(name) => self.realise(slice::from_ref(name))?.objects.pop(),
            Programs::OwnToolchain => {
                let step = builds.first().and_then(|&(step, _)| graph[step].input(&Role::Toolchain));
                Some(self.run_one(graph, step.ok_or_else(|| Error::NoToolchain(names[0].clone()))?)?)
            }
        };
        if let Some(file) = toolchain.iter().chain([&tree]).find(|object| !object.path.is_dir()) {
            return Err(Error::NotATree(file.name.clone()));
        }
        let built_for: BTreeSet<_> = builds.iter().map(|(_, build)| build.prefix.as_str()).collect();
        let prefix = match (&view.prefix, &Vec::from_iter(built_for)[..]) {
            (Some(prefix), _) => std::path::absolute(prefix)?.components().collect::<PathBuf>().display().to_string(),
            (None, []) => Build::DEFAULT_PREFIX.into(),
            (None, [only]) => (*only).into(),
            (None, [one, other, ..]) => return Err(Error::TwoPrefixes((*one).into(), (*other).into())),
        };
        let toolchain = toolchain.map(|toolchain| toolchain.path);
        Ok(UserCommand { tree: tree.path, prefix, toolchain, command, label: names.join(" ") })
    }

    /// Realises the inputs of the build `name`, and prepares its sandbox.
    pub fn build_sandbox(&self, name: &str, options: BuildShellOptions) -> Result<BuildSandbox> {
        let (graph, steps) = self.locked_graph(&[name.into()])?;
        let mut derivation = graph[steps[0]].clone();
        let name = derivation.name.clone();
        let Action::Build(build) = derivation.action.clone() else { return Err(Error::NotABuild(name)) };
        let mut live = Vec::new();
        if let Some(dir) = &options.dir {
            store::refuse_inside_store(&dir.join("build"))?;
            fs_err::create_dir_all(dir)?;
            live = self.take_live_inputs(&graph, &build, &mut derivation);
        }
        let outcome = self.run(&graph, &Vec::from_iter(derivation.inputs_as(|_| true)))?;
        let shape = derivation.shape(|input| outcome.hash(input)).ok_or_else(|| Error::NotABuild(name.clone()))?;
        let job = Job::new(&derivation, shape.key(), |input| outcome.hash(input));

        let scratch = self.store.scratch()?;
        let may_resume = options.dir.is_none() && !options.fresh;
        let failed = if may_resume { self.own_failure(&name, &graph.project)? } else { None };
        let resumes_failure = failed.is_some();
        let dir = failed.as_ref().map_or(scratch.path(), |failed| &failed.path);
        let (spec, _) = builder::sandbox_spec(self.store, &job, &build, dir, self.watch)?;
        let spec = Spec { jobs: self.options.jobs, ..spec };
        // A label holds nothing that a shell would expand in its prompt.
        let prompt = format!("[{}] $PWD $ ", store::label(&name));
        let shell = BuildShell { command: options.command, prompt, build_dir: options.dir, live };
        Ok(BuildSandbox { name, shell, spec, resumes_failure, _scratch: scratch, _failed: failed })
    }

    /// Opens the directory that a build left when it failed, unless it is another project's build of the same name.
    fn own_failure(&self, name: &str, project: &str) -> Result<Option<FailedBuild>> {
        let failed = self.store.open_failed(name)?;
        if let Some(FailedBuild { project: Some(other), .. }) = &failed
            && other != project
        {
            self.watch
                .warn(format!("the kept directory of `{name}` is from another project, `{other}`, and is not used"));
            return Ok(None);
        }
        Ok(failed)
    }

    /// Replaces the inputs that are the user's own files with mounts, so that an edit copies nothing into the store.
    fn take_live_inputs(&self, graph: &Graph, build: &Build, derivation: &mut Derivation) -> Vec<Mount> {
        let mut live = Vec::new();
        derivation.inputs.retain(|Input { role, step }| {
            let Role::Input(key) = role else { return true };
            let Some(path) = self.own_files(graph, *step) else { return true };
            live.push(Mount { key: key.clone(), path, writable: build.writable.contains(key) });
            false
        });
        live
    }

    fn own_files(&self, graph: &Graph, step: Step) -> Option<PathBuf> {
        let base = || self.own_files(graph, graph[step].input(&Role::Base)?);
        match &graph[step].action {
            Action::Local(local) if local.embedded.is_none() => Some(local.path.clone()),
            Action::Select(part) => Some(base()?.join(part.as_path())),
            Action::Patch => {
                let path = base()?;
                let name = &graph[step].name;
                self.watch.warn(format!(
                    "`{}` is not live, as `{name}` patches it; override `{name}` itself",
                    path.display()
                ));
                None
            }
            _ => None,
        }
    }
}

/// Returns the step itself if it is a build, or else the nearest build whose files are in its closure.
fn nearest_build(graph: &Graph, step: Step) -> Option<(Step, &Build)> {
    let mut pending = VecDeque::from([step]);
    let mut seen = BTreeSet::new();
    while let Some(step) = pending.pop_front() {
        if let Action::Build(build) = &graph[step].action {
            return Some((step, build));
        }
        pending.extend(graph[step].inputs_as(Role::supplies_files).filter(|&part| seen.insert(part)));
    }
    None
}
