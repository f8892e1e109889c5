//! `drv run`: a command, with a closure at its prefix.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;

use super::flags::RealiseFlags;
use super::objects::Realised;
use super::{Context, Error, Result};
use crate::derivation::{Action, Build, Graph, Role, Step};
use crate::realise;
use crate::sandbox::{self, UserCommand};

/// Run a command with a closure at its prefix, /opt/rocm
///
/// Only that command sees it there. Your files, network and devices stay as they are, and no root is needed.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  drv run rocm -- numactl --hardware")]
pub struct Args {
    /// Derivations, store paths or result links
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    realise: RealiseFlags,
}

#[derive(clap::Args)]
pub struct ViewFlags {
    /// Where the closure appears [default: the prefix that it was built for]
    #[arg(long, value_name = "DIR")]
    prefix: Option<String>,
    /// Use the programs and libraries of the closure's toolchain, or of NAME, in place of the host's
    #[arg(long, value_name = "NAME", require_equals = true)]
    toolchain: Option<Option<String>>,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    args.view.visit(cx, &args.realise, &args.names, args.command)
}

impl ViewFlags {
    /// An empty `command` is the user's shell.
    pub fn visit(&self, cx: &Context, flags: &RealiseFlags, names: &[String], command: Vec<OsString>) -> Result<()> {
        let Realised { graph, steps, objects, .. } = flags.objects(cx, names)?;
        let hashes: Vec<_> = objects.iter().map(|object| object.hash).collect();
        let tree = realise::prefix(cx.store()?, &hashes, &cx.watch)?;
        let builds: Vec<_> = steps.iter().filter_map(|&step| nearest_build(&graph, step?)).collect();
        let toolchain = match &self.toolchain {
            None => None,
            Some(Some(name)) => flags.objects(cx, std::slice::from_ref(name))?.objects.pop(),
            Some(None) => {
                let step =
                    builds.first().and_then(|&(step, _)| graph[step].input(&Role::Toolchain)).ok_or_else(|| {
                        Error::new(format!("`{}` has no toolchain that drv knows of", names[0]))
                            .hint("name one, as in `--toolchain=NAME`")
                    })?;
                Some(flags.run(cx, &graph, &[step])?.object(cx.store()?, step)?)
            }
        };
        if let Some(file) = toolchain.iter().chain([&tree]).find(|object| !object.path.is_dir()) {
            return Err(Error::new(format!("`{}` is a single file, and not a tree", file.name)));
        }
        let visit = UserCommand {
            tree: tree.path,
            prefix: self.prefix(builds.iter().map(|(_, build)| build.prefix.as_str()).collect())?,
            toolchain: toolchain.map(|toolchain| toolchain.path),
            command,
            label: names.join(" "),
        };
        pass_on(visit.run(&cx.watch))
    }

    fn prefix(&self, built_for: BTreeSet<&str>) -> Result<String> {
        match (&self.prefix, &Vec::from_iter(built_for)[..]) {
            (Some(prefix), _) => {
                Ok(std::path::absolute(prefix)?.components().collect::<PathBuf>().display().to_string())
            }
            (None, []) => Ok(Build::DEFAULT_PREFIX.into()),
            (None, [only]) => Ok((*only).into()),
            (None, [one, other, ..]) => Err(Error::new(format!("these were built for both `{one}` and `{other}`"))
                .hint("choose where they appear with `--prefix`")),
        }
    }
}

/// The step itself if it is a build, else the nearest build whose files are in its closure.
fn nearest_build(graph: &Graph, step: Step) -> Option<(Step, &Build)> {
    let (mut pending, mut seen) = (VecDeque::from([step]), BTreeSet::new());
    while let Some(step) = pending.pop_front() {
        if let Action::Build(build) = &graph[step].action {
            return Some((step, build));
        }
        let parts = graph[step].inputs_as(|role| matches!(role, Role::From | Role::Base | Role::Runtime));
        pending.extend(parts.filter(|&part| seen.insert(part)));
    }
    None
}

/// Ends drv as the user's command ended, or as a shell does that cannot start one.
pub fn pass_on(ended: std::result::Result<ExitStatus, sandbox::Error>) -> Result<()> {
    match ended {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::exit(sandbox::end_like(status))),
        Err(error) => {
            let Some(code) = error.command_status() else { return Err(error.into()) };
            Error::from(error).print(None);
            Err(Error::exit(code))
        }
    }
}
