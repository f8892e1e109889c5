//! `drv shell`: the user's shell with closures at their prefix, or a shell in a build's sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use super::flags::RealiseFlags;
use super::run::{ViewFlags, pass_on};
use super::{Context, Error, Result};
use crate::derivation::{Action, Derivation, Graph, Input, Role, Step};
use crate::realise;
use crate::sandbox::{BuildShell, Mount, SCRIPT, Spec};
use crate::store;

/// Open a shell with closures at their prefix, or in a build's sandbox
#[derive(clap::Args)]
#[command(after_help = "Example:
  drv shell rocm
  drv shell --build rocm-thunk --override thunk-src=../thunk --dir ../thunk-build -- make")]
pub struct Args {
    /// Derivations, store paths or result links
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Runs in place of the shell
    #[arg(last = true)]
    command: Vec<OsString>,
    /// Enter the sandbox in which NAME is built, on the directory that --keep-failed kept if there is one
    #[arg(long, conflicts_with_all = ["prefix", "toolchain"])]
    build: bool,
    /// Keep /build in DIR between runs, and show your own checkouts live
    #[arg(long, value_name = "DIR", requires = "build")]
    dir: Option<PathBuf>,
    /// Leave a failed build's directory aside
    #[arg(long, requires = "build")]
    fresh: bool,
    #[command(flatten)]
    view: ViewFlags,
    #[command(flatten)]
    realise: RealiseFlags,
}

pub fn run(args: Args, cx: &Context) -> Result<()> {
    match (args.build, &args.names[..]) {
        (false, names) => args.view.visit(cx, &args.realise, names, args.command),
        (true, [_]) => enter_build(args, cx),
        (true, _) => Err(Error::usage("`--build` takes one name").hint("put `--` before a command")),
    }
}

fn enter_build(args: Args, cx: &Context) -> Result<()> {
    let (store, (mut graph, steps)) = (cx.store()?, args.realise.graph(cx, &args.names)?);
    let mut derivation = graph[steps[0]].clone();
    let name = derivation.name.clone();
    if !matches!(derivation.action, Action::Build(_)) {
        return Err(Error::usage(format!("`{name}` is not a build")).hint("`drv list` shows each derivation's kind"));
    }
    let mut live = Vec::new();
    if let Some(dir) = &args.dir {
        fs_err::create_dir_all(dir)?;
        live = take_live_inputs(cx, &graph, &mut derivation);
    }
    let inputs: Vec<_> = derivation.inputs_as(|_| true).collect();
    let outcome = args.realise.run(cx, &graph, &inputs)?;
    let step = graph.add(derivation);

    let (new, failed) = (store.scratch()?, store.failed_path(&name));
    let resume = args.dir.is_none() && !args.fresh && failed.exists();
    if resume {
        note!("this is the directory of a failed build of `{name}`; `--fresh` starts from nothing");
    }
    let spec =
        realise::build_spec(store, &graph, step, &outcome, if resume { &failed } else { new.path() }, &cx.watch)?;
    if args.command.is_empty() {
        note!("`sh -eux {SCRIPT}` runs the build; nothing made here enters the store");
    }
    // A label holds nothing that a shell would expand in its prompt.
    let prompt = format!("[{}] $PWD $ ", store::label(&name));
    let session = BuildShell { command: args.command, prompt, build_dir: args.dir, live };
    let ended = session.enter(&Spec { jobs: args.realise.jobs(cx), ..spec }, &cx.watch);
    drop(new);
    pass_on(ended)
}

/// Takes out the inputs that are the user's own files, so that an edit copies nothing into the store.
fn take_live_inputs(cx: &Context, graph: &Graph, derivation: &mut Derivation) -> Vec<Mount> {
    let Derivation { action: Action::Build(build), inputs, .. } = derivation else { return Vec::new() };
    let mut live = Vec::new();
    inputs.retain(|Input { role, step }| {
        let Role::Input(key) = role else { return true };
        let Some(path) = own_files(cx, graph, *step) else { return true };
        live.push(Mount { key: key.clone(), path, writable: build.writable.contains(key) });
        false
    });
    live
}

fn own_files(cx: &Context, graph: &Graph, step: Step) -> Option<PathBuf> {
    let base = || own_files(cx, graph, graph[step].input(&Role::Base)?);
    match &graph[step].action {
        Action::Local(local) if local.embedded.is_none() => Some(local.path.clone()),
        Action::Select(part) => Some(base()?.join(part.as_path())),
        Action::Patch => {
            let (path, name) = (base()?, &graph[step].name);
            cx.watch
                .warn(format!("`{}` is not live, as `{name}` patches it; override `{name}` itself", path.display()));
            None
        }
        _ => None,
    }
}
