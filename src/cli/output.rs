//! Data to standard output, and all else to standard error.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;

use console::style;
use indicatif::MultiProgress;

use super::Result;

/// Prints a line of data.
macro_rules! out {
    () => { out!("") };
    ($($text:tt)*) => { $crate::cli::output::line(format_args!($($text)*)) };
}

/// Prints a line for people, above any live progress.
macro_rules! note {
    ($($text:tt)*) => { $crate::cli::output::note(format_args!($($text)*)) };
}

/// The live lines at the foot of a terminal. Elsewhere they are hidden.
pub static LIVE: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whoever was reading standard output has had enough, as `head` does.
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

/// For much data, where a closed pipe ends the command. It must be flushed, or a full disk goes unreported.
pub fn stdout() -> BufWriter<Stdout> {
    BufWriter::with_capacity(64 << 10, Stdout(io::stdout()))
}

/// A reader that has gone is no reason to leave work undone, or to change the exit code.
pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn json(value: &impl serde::Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value).map_err(io::Error::other)?)
}

pub fn note(text: impl Display) {
    // One write, so that the lines of processes which share a terminal do not mix. Nobody may be listening.
    let line = format!("{text}\n");
    LIVE.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

pub fn warning(text: &str) {
    note!("{} {}", style("warning:").for_stderr().yellow().bold(), printable(text));
}

/// Text from a build, a server or an archive, without the control characters that would drive a terminal.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text).chars().filter(|&c| !c.is_control() || c == '\n' || c == '\t').collect()
}
