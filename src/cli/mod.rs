//! The command line: a file a command, and all printing, progress and hints.

#[macro_use]
mod output;

mod bisect;
mod cache;
mod check;
mod completions;
mod context;
mod diff;
mod doctor;
mod dry_run;
mod error;
mod export;
mod flags;
mod forget;
mod gc;
mod graph;
mod hash;
mod hints;
mod import;
mod init;
mod job;
mod keep;
mod key;
mod list;
mod lock;
mod log;
mod progress;
mod push;
mod realise;
mod report;
mod roots;
mod run;
mod serve;
mod settings;
mod shell;
mod show;
mod test;
mod update;
mod verify;
mod why;
mod withdraw;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use context::Context;
use error::{Error, Result};

/// A content-addressed derivation store for building AMD's ROCm stack, with no root and no daemon
#[derive(Parser)]
#[command(name = "drv", version, max_term_width = 110, after_help = "Example:\n  drv realise rocm-thunk")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The store [default: $DRV_STORE, `store` in the settings, or ~/.local/share/drv/store]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    store: Option<PathBuf>,

    /// Print JSON, if the command is one that reports
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(alias = "realize")]
    Realise(realise::Args),
    Test(test::Args),
    Run(run::Args),
    Shell(shell::Args),
    Export(export::Args),

    List(list::Args),
    Show(show::Args),
    Graph(graph::Args),
    Log(log::Args),
    Why(why::Args),
    Diff(diff::Args),
    Bisect(bisect::Args),
    Report(report::Args),

    Gc(gc::Args),
    Roots(roots::Args),
    Keep(keep::Args),
    Unkeep(keep::UnkeepArgs),
    Forget(forget::Args),
    Verify(verify::Args),

    Push(push::Args),
    Serve(serve::Args),
    Cache(cache::Args),
    Key(key::Args),

    Init(init::Args),
    Lock(lock::Args),
    Update(update::Args),
    Hash(hash::Args),
    Import(import::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
    #[command(hide = true)]
    Job(job::Args),
}

impl Command {
    /// A command with no report refuses `--json`, which leaves a later release free to give it a meaning.
    fn reports(&self) -> bool {
        match self {
            Self::Run(_) | Self::Shell(_) | Self::Serve(_) | Self::Job(_) => false,
            Self::Init(_) | Self::Import(_) | Self::Completions(_) => false,
            Self::Cache(args) => args.reports(),
            _ => true,
        }
    }

    fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Realise(args) => realise::run(args, cx),
            Self::Test(args) => test::run(args, cx),
            Self::Run(args) => run::run(args, cx),
            Self::Shell(args) => shell::run(args, cx),
            Self::Export(args) => export::run(args, cx),
            Self::List(args) => list::run(args, cx),
            Self::Show(args) => show::run(args, cx),
            Self::Graph(args) => graph::run(args, cx),
            Self::Log(args) => log::run(args, cx),
            Self::Why(args) => why::run(args, cx),
            Self::Diff(args) => diff::run(args, cx),
            Self::Bisect(args) => bisect::run(args, cx),
            Self::Report(args) => report::run(args, cx),
            Self::Gc(args) => gc::run(args, cx),
            Self::Roots(args) => roots::run(args, cx),
            Self::Keep(args) => keep::run(args, cx),
            Self::Unkeep(args) => keep::unkeep(args, cx),
            Self::Forget(args) => forget::run(args, cx),
            Self::Verify(args) => verify::run(args, cx),
            Self::Push(args) => push::run(args, cx),
            Self::Serve(args) => serve::run(args, cx),
            Self::Cache(args) => cache::run(args, cx),
            Self::Key(args) => key::run(args, cx),
            Self::Init(args) => init::run(args, cx),
            Self::Lock(args) => lock::run(args, cx),
            Self::Update(args) => update::run(args, cx),
            Self::Hash(args) => hash::run(args, cx),
            Self::Import(args) => import::run(args, cx),
            Self::Doctor(args) => doctor::run(args, cx),
            Self::Completions(args) => completions::run(args, cx),
            Self::Job(args) => job::run(args, cx),
        }
    }
}

pub fn main() -> ExitCode {
    let Cli { command, store, json } = Cli::parse();
    if json && !command.reports() {
        return Error::usage("this command has no report to give as JSON").hint("leave out `--json`").conclude(None);
    }
    let cx = match Context::new(store, json) {
        Ok(cx) => cx,
        Err(error) => return error.conclude(None),
    };
    let result = command.run(&cx);
    let (store, signal) = cx.close();
    match (result, signal) {
        (Ok(()), _) => ExitCode::SUCCESS,
        (Err(error), Some(signal)) if !error.is_silent() => {
            note!("interrupted");
            // A shell stops its own loop only if drv dies of the signal.
            _ = signal_hook::low_level::emulate_default_handler(signal);
            ExitCode::FAILURE
        }
        (Err(error), _) => error.conclude(Some(&store)),
    }
}
