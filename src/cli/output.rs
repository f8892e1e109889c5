//! Data to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;

use console::style;
use indicatif::MultiProgress;

use super::{Result, hints};

/// Prints a line of data.
macro_rules! out {
    () => { out!("") };
    ($($text:tt)*) => { $crate::cli::output::line(format_args!($($text)*)) };
}

/// Prints a line for people, above any live progress.
macro_rules! note {
    ($($text:tt)*) => { $crate::cli::output::note(format_args!($($text)*)) };
}

/// Live progress lines stand at the foot of a terminal, and are hidden elsewhere.
pub static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// The reader of standard output has closed it, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct Closed;

pub struct Stdout(io::Stdout);

fn marked(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::BrokenPipe { io::Error::new(error.kind(), Closed) } else { error }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(marked)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(marked)
    }
}

/// Returns a writer for much data. A closed pipe ends the command. Flush it, or a full disk goes unreported.
pub fn stdout() -> BufWriter<Stdout> {
    BufWriter::with_capacity(64 << 10, Stdout(io::stdout()))
}

/// Prints a line of data. A closed pipe is ignored, so that the work is finished and the exit code stays true.
pub fn line(text: impl Display) -> Result<()> {
    ignore_closed_pipe(writeln!(io::stdout(), "{text}"))
}

/// Prints a value as it is serialised, since the text may be far larger than the value. A closed pipe is ignored.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    let mut out = stdout();
    let written = serde_json::to_writer_pretty(&mut out, value).map_err(io::Error::from);
    ignore_closed_pipe(written.and_then(|()| writeln!(out)).and_then(|()| out.flush()))
}

fn ignore_closed_pipe(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn note(text: impl Display) {
    // A single write keeps the lines of processes that share a terminal from mixing. A closed stream is ignored.
    let line = format!("{text}\n");
    LIVE.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

pub fn warning(text: &str) {
    note!("{} {}", style("warning:").for_stderr().yellow().bold(), printable(&hints::with_flags(text)));
}

/// Removes the control characters with which text from a build, a server or an archive could drive a terminal.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).chars().filter(|&c| !c.is_control() || c == '\n' || c == '\t').collect()
}
