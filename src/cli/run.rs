//! `drv run`: a command, with a closure at its prefix.

use std::ffi::OsString;
use std::process::ExitStatus;

use super::flags::RealiseFlags;
use super::{Context, Error, Result};
use crate::realise::{Programs, View};
use crate::sandbox;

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
    let command = args.realise.session(cx)?.user_command(&args.names, &args.view.into(), args.command)?;
    exit_like(command.run(&cx.watch))
}

impl From<ViewFlags> for View {
    fn from(flags: ViewFlags) -> Self {
        let programs = match flags.toolchain {
            None => Programs::Host,
            Some(None) => Programs::OwnToolchain,
            Some(Some(name)) => Programs::Toolchain(name),
        };
        Self { prefix: flags.prefix, programs }
    }
}

/// Gives drv the exit status of the user's command, or the one that a shell gives when it cannot start a command.
pub fn exit_like(ended: std::result::Result<ExitStatus, sandbox::Error>) -> Result<()> {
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
