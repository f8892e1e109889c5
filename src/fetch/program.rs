//! Runs external programs such as `git` so that they never prompt, stop when drv does, and use drv's proxy.

use std::ffi::OsStr;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, setsid};

use super::{Error, Result};
use crate::http::{pass_proxy_to, redact};
use crate::limit::show_duration;
use crate::watch::{TICK, Watch};

/// How many of the last lines of standard error a failure shows.
const MAX_LINES: usize = 12;
const MAX_LINE_LENGTH: usize = 1000;
/// How long to wait for more of standard error after the program has failed.
const STDERR_GRACE: Duration = Duration::from_secs(2);

pub const STALLED: &str = "stalled for";

pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    pass_proxy_to(&mut command);
    // A new session has no controlling terminal, so even ssh cannot prompt. It is also one process group to kill.
    let detach = || Ok(setsid().and_then(|_| nix::sys::prctl::set_pdeathsig(Signal::SIGKILL))?);
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(detach) };
    command
}

/// Returns the standard output of `command`. A failure becomes a miss at `place` that quotes standard error.
pub fn run(command: &mut Command, place: &str, watch: &Watch) -> Result<Vec<u8>> {
    stream(command, place, Duration::MAX, watch, |output| {
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

/// Streams standard output to `consume`. The program is killed if standard error stays silent for `stall_timeout`.
pub fn stream<T: Send>(
    command: &mut Command,
    place: &str,
    stall_timeout: Duration,
    watch: &Watch,
    consume: impl FnOnce(&mut BufReader<ChildStdout>) -> Result<T> + Send,
) -> Result<T> {
    let mut child = command.spawn().map_err(|error| not_started(command, place, &error))?;
    let (Some(output), Some(errors)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(io::Error::from(ErrorKind::BrokenPipe).into());
    };
    let (report, reports) = crossbeam_channel::unbounded();
    // This thread is not scoped, because a persistent ssh connection can hold the pipe open after the program exits.
    thread::spawn(move || relay(errors, &report));
    thread::scope(|scope| {
        let consumer = scope.spawn(move || consume(&mut BufReader::with_capacity(256 << 10, output)));
        let mut last_lines = Vec::new();
        let ended = monitor(&mut child, &reports, &mut last_lines, place, stall_timeout, watch);
        if ended.is_err() {
            // The program may have exited already, so an error here is ignored.
            _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        }
        let status = child.wait()?;
        let consumed = super::joined(consumer);
        ended?;
        match consumed {
            // If the consumer failed, it closed the pipe. Its error is the cause, and the program's is a consequence.
            Err(error) if last_lines.is_empty() || !matches!(error, Error::Miss { .. }) => Err(error),
            _ if status.success() => consumed,
            _ if last_lines.is_empty() => {
                Err(Error::miss(place, format!("`{}` ended with {status}", command.get_program().display())))
            }
            _ => Err(Error::miss(place, last_lines.join("\n  "))),
        }
    })
}

/// Shows the program's progress until it exits, and keeps the last lines of its standard error.
fn monitor(
    child: &mut Child,
    reports: &Receiver<Report>,
    last_lines: &mut Vec<String>,
    place: &str,
    stall_timeout: Duration,
    watch: &Watch,
) -> Result<()> {
    let mut last_report = Instant::now();
    let mut failed_at = None;
    loop {
        watch.check()?;
        match reports.recv_timeout(TICK) {
            Ok(Report::Progress(line)) => watch.say(line),
            Ok(Report::Line(line)) => last_lines.push(line),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => match child.try_wait()? {
                // After a failure, the error message may still be in the pipe.
                Some(status)
                    if status.success() || failed_at.get_or_insert_with(Instant::now).elapsed() > STDERR_GRACE =>
                {
                    return Ok(());
                }
                None if last_report.elapsed() > stall_timeout => {
                    return Err(Error::miss(place, format!("{STALLED} {}", show_duration(stall_timeout))));
                }
                _ => continue,
            },
        }
        last_report = Instant::now();
        last_lines.drain(..last_lines.len().saturating_sub(MAX_LINES));
    }
}

enum Report {
    Progress(String),
    Line(String),
}

fn relay(errors: impl Read, report: &Sender<Report>) {
    let mut line = Vec::new();
    for byte in BufReader::new(errors).bytes().map_while(Result::ok).chain([b'\n']) {
        if !matches!(byte, b'\r' | b'\n') {
            if line.len() < MAX_LINE_LENGTH {
                line.push(byte);
            }
            continue;
        }
        let text = sanitise(&std::mem::take(&mut line).to_str_lossy());
        // A progress meter ends its lines with a carriage return. So do ssh's messages, so the text is checked too.
        let is_meter = byte == b'\r' && (text.contains('%') || text.contains(" objects: "));
        if is_meter || text.ends_with("done.") {
            _ = report.send(Report::Progress(text));
        } else if !text.is_empty() {
            _ = report.send(Report::Line(text));
        }
    }
}

/// Removes control characters, which a server could inject, and the passwords in URLs.
fn sanitise(line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().map(redact).collect();
    words.join(" ").replace(char::is_control, "")
}

fn not_started(command: &Command, place: &str, error: &io::Error) -> Error {
    let program = command.get_program().display();
    match error.kind() {
        ErrorKind::NotFound => {
            Error::miss(place, format!("`{program}` is not installed")).with_hint(format!("install `{program}`"))
        }
        _ => Error::miss(place, format!("`{program}` did not start: {error}")),
    }
}
