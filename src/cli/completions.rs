//! `drv completions`

use std::io::Write;
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Context, Result, output};

/// Print a shell's completions, or write the manual pages
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drv completions bash > ~/.local/share/bash-completion/completions/drv\n  \
                        drv completions --man ~/.local/share/man/man1")]
pub struct Args {
    /// The shell to complete for
    #[arg(required_unless_present = "man")]
    shell: Option<Shell>,

    /// Write `drv.1`, and a page for each command, into this directory
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn run(args: Args, _: &Context) -> Result<()> {
    if let Some(dir) = args.man {
        crate::store::refuse_inside_store(&dir.join("drv.1"))?;
        fs_err::create_dir_all(&dir)?;
        clap_mangen::generate_to(Cli::command(), dir)?;
    }
    // The script goes through memory, because the generator panics when a pipe closes.
    let mut script = Vec::new();
    if let Some(shell) = args.shell {
        clap_complete::generate(shell, &mut Cli::command(), "drv", &mut script);
    }
    let mut stdout = output::stdout();
    stdout.write_all(&script)?;
    Ok(stdout.flush()?)
}
