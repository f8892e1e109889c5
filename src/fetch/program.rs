//! Running `git` and `apt` so that they ask nothing, stop when drv does, and use drv's proxy.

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
use crate::http::{lend_proxy, redact};
use crate::limit::show_duration;
use crate::watch::{TICK, Watch};

/// How many of its last lines a failure shows.
const LINES: usize = 12;
const LINE_LENGTH: usize = 1000;
const LAST_WORDS: Duration = Duration::from_secs(2);

pub const STALLED: &str = "stalled for";

pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    lend_proxy(&mut command);
    // With no controlling terminal not even ssh can prompt, and the session is one group to kill.
    let detach = || Ok(setsid().and_then(|_| nix::sys::prctl::set_pdeathsig(Signal::SIGKILL))?);
    // SAFETY: the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(detach) };
    command
}

/// The standard output of `command`. Its failure is a miss at `place`, in its own words.
pub fn run(command: &mut Command, place: &str, watch: &Watch) -> Result<Vec<u8>> {
    stream(command, place, Duration::MAX, watch, |output| {
        let mut bytes = Vec::new();
        output.read_to_end(&mut bytes)?;
        Ok(bytes)
    })
}

/// Lets `consume` read the output as it comes. The program is ended once it has reported nothing for `silence`.
pub fn stream<T: Send>(
    command: &mut Command,
    place: &str,
    silence: Duration,
    watch: &Watch,
    consume: impl FnOnce(&mut BufReader<ChildStdout>) -> Result<T> + Send,
) -> Result<T> {
    let mut child = command.spawn().map_err(|error| not_started(command, place, &error))?;
    let (Some(output), Some(errors)) = (child.stdout.take(), child.stderr.take()) else {
        return Err(io::Error::from(ErrorKind::BrokenPipe).into());
    };
    let (report, reports) = crossbeam_channel::unbounded();
    // Not scoped: a connection that ssh keeps for later holds this pipe open.
    thread::spawn(move || relay(errors, &report));
    thread::scope(|scope| {
        let consumer = scope.spawn(move || consume(&mut BufReader::with_capacity(256 << 10, output)));
        let mut said = Vec::new();
        let ended = listen(&mut child, &reports, &mut said, place, silence, watch);
        if ended.is_err() {
            // It may have ended by itself.
            _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
        }
        let status = child.wait()?;
        let consumed = super::joined(consumer);
        ended?;
        match consumed {
            // A reader that gave up has broken the pipe, and its own reason is the cause.
            Err(error) if said.is_empty() || !matches!(error, Error::Miss { .. }) => Err(error),
            _ if status.success() => consumed,
            _ if said.is_empty() => {
                Err(Error::miss(place, format!("`{}` ended with {status}", command.get_program().display())))
            }
            _ => Err(Error::miss(place, said.join("\n  "))),
        }
    })
}

/// Follows what the program reports until it ends, and keeps the last lines.
fn listen(
    child: &mut Child,
    reports: &Receiver<Report>,
    said: &mut Vec<String>,
    place: &str,
    silence: Duration,
    watch: &Watch,
) -> Result<()> {
    let mut heard = Instant::now();
    loop {
        watch.check()?;
        match reports.recv_timeout(TICK) {
            Ok(Report::Progress(line)) => watch.say(line),
            Ok(Report::Line(line)) => said.push(line),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => match child.try_wait()? {
                // A failure's last words may still be on their way.
                Some(status) if status.success() || heard.elapsed() > LAST_WORDS => return Ok(()),
                None if heard.elapsed() > silence => {
                    return Err(Error::miss(place, format!("{STALLED} {}", show_duration(silence))));
                }
                _ => continue,
            },
        }
        heard = Instant::now();
        said.drain(..said.len().saturating_sub(LINES));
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
            line.extend((line.len() < LINE_LENGTH).then_some(byte));
            continue;
        }
        let text = tidy(&std::mem::take(&mut line).to_str_lossy());
        // A meter overwrites itself after a carriage return, but ssh ends its messages with one too.
        let is_meter = byte == b'\r' && (text.contains('%') || text.contains(" objects: "));
        if is_meter || text.ends_with("done.") {
            _ = report.send(Report::Progress(text));
        } else if !text.is_empty() {
            _ = report.send(Report::Line(text));
        }
    }
}

/// A server chooses some of these words, and a URL among them may hold a password.
fn tidy(line: &str) -> String {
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
