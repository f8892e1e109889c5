//! `drv shell`: the user's shell with closures at their prefix, or a shell in a build's sandbox.

use std::ffi::OsString;
use std::path::PathBuf;

use super::flags::RealiseFlags;
use super::run::{ViewFlags, exit_like};
use super::{Context, Error, Result};
use crate::realise::BuildShellOptions;
use crate::sandbox::SCRIPT;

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
    let Args { names, command, build, dir, fresh, view, realise } = args;
    if !build {
        let command = realise.session(cx)?.user_command(&names, &view.into(), command)?;
        return exit_like(command.run(&cx.watch));
    }
    let [name] = &names[..] else {
        return Err(Error::usage("`--build` takes one name").hint("put `--` before a command"));
    };
    let sandbox = realise.session(cx)?.build_sandbox(name, BuildShellOptions { command, dir, fresh })?;
    if sandbox.resumes_failure {
        note!("this is the directory of a failed build of `{}`; `--fresh` starts from nothing", sandbox.name);
    }
    if sandbox.shell.command.is_empty() {
        note!("`sh -eux {SCRIPT}` runs the build; nothing made here enters the store");
    }
    let ended = sandbox.shell.enter(&sandbox.spec, &cx.watch);
    // The scratch directory is removed first, because `exit_like` may end this process by a signal.
    drop(sandbox);
    exit_like(ended)
}
