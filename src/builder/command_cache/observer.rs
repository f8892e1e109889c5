//! Attends to a running command: answers each system call that the kernel reports, and passes on what it prints.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::recorder::Recorder;
use super::seccomp::Listener;
use super::streams::Blocking;
use super::{Uncacheable, system_calls};

/// The last thread of a command may leave the filter just after the launcher has reaped its process.
const EXIT_GRACE: Duration = Duration::from_millis(100);
const PIPE_SIZE: usize = 64 << 10;
/// This many reads empty a pipe that has been enlarged to the usual limit of 1 MiB, and find its end.
const MAX_LATE_ROUNDS: usize = 18;

/// A relay copies one of the command's outputs from drv's pipe to the pipe that the command inherited.
struct Relay {
    number: i32,
    from: File,
    to: File,
}

pub struct Observer<'a> {
    /// This is `None` once every process of the command has gone.
    listener: Option<Listener>,
    relays: Vec<Relay>,
    /// Once the command is found uncacheable, its calls are only let through.
    recording: Result<Recorder<'a>, Uncacheable>,
    /// The first process that is heard from is the command's own, and `--ignore-sizes` covers it.
    ignore_sizes: bool,
    buffer: Vec<u8>,
}

impl<'a> Observer<'a> {
    pub fn new(
        recorder: Recorder<'a>,
        listener: Listener,
        pipes: Vec<OwnedFd>,
        outputs: Vec<(i32, File)>,
        ignore_sizes: bool,
    ) -> Self {
        let relays = pipes.into_iter().zip(outputs).map(|(from, (number, to))| Relay { number, from: from.into(), to });
        Self {
            listener: Some(listener),
            relays: relays.collect(),
            recording: Ok(recorder),
            ignore_sizes,
            buffer: vec![0; PIPE_SIZE],
        }
    }

    /// Ends the recording. What the command's processes do from now on is only let through.
    pub fn take_recording(&mut self) -> Result<Recorder<'a>, Uncacheable> {
        std::mem::replace(&mut self.recording, Err(Uncacheable::new("it has ended")))
    }

    fn give_up(&mut self, reason: Uncacheable) {
        if self.recording.is_ok() {
            self.recording = Err(reason);
        }
    }

    fn record(&mut self, step: impl FnOnce(&mut Recorder<'a>, &[u8]) -> Result<(), Uncacheable>) {
        if let Ok(recorder) = &mut self.recording
            && let Err(reason) = step(recorder, &self.buffer)
        {
            self.give_up(reason);
        }
    }

    fn is_finished(&self) -> bool {
        self.listener.is_none() && self.relays.is_empty()
    }

    /// Serves the command until `signal` is readable.
    pub fn serve_until(&mut self, signal: BorrowedFd) -> io::Result<()> {
        while !self.serve_once(Some(signal), PollTimeout::NONE)? {}
        Ok(())
    }

    /// Passes on the last output of a command that has exited, and checks that it has left no process behind.
    pub fn drain(&mut self) -> io::Result<()> {
        let deadline = Instant::now() + EXIT_GRACE;
        // A slow reader can use up the time while the pipes still hold output.
        let mut late_rounds = 0;
        while !self.is_finished() && late_rounds < MAX_LATE_ROUNDS {
            let left = deadline.saturating_duration_since(Instant::now());
            late_rounds += usize::from(left.is_zero());
            self.serve_once(None, PollTimeout::try_from(left).unwrap_or(PollTimeout::ZERO))?;
        }
        if !self.is_finished() {
            self.give_up(Uncacheable::new("it leaves a process behind"));
        }
        Ok(())
    }

    /// Serves the processes that the command has left behind, until they or the build end.
    pub fn serve_remaining(&mut self, build_ended: BorrowedFd) -> io::Result<()> {
        while !self.is_finished() && !self.serve_once(Some(build_ended), PollTimeout::NONE)? {}
        Ok(())
    }

    /// Waits for something to do and does it. Tells whether `signal` is readable.
    fn serve_once(&mut self, signal: Option<BorrowedFd>, timeout: PollTimeout) -> io::Result<bool> {
        let pipes = self.relays.iter().map(|relay| relay.from.as_fd());
        let descriptors = pipes.chain(self.listener.as_ref().map(AsFd::as_fd)).chain(signal);
        let mut polled: Vec<_> = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut polled, timeout) {
            Err(Errno::EINTR) => return Ok(false),
            result => result?,
        };
        let mut events: Vec<_> = polled.iter().map(|fd| fd.revents().unwrap_or(PollFlags::POLLERR)).collect();
        let is_signalled = signal.is_some() && events.pop().is_some_and(|events| !events.is_empty());
        if self.listener.is_some()
            && let Some(events) = events.pop()
        {
            if events.contains(PollFlags::POLLIN) {
                self.answer_call()?;
            } else if events.contains(PollFlags::POLLHUP) {
                self.listener = None;
            }
        }
        for (index, events) in events.iter().enumerate().rev() {
            if !events.is_empty() {
                self.relay(index)?;
            }
        }
        Ok(is_signalled)
    }

    fn answer_call(&mut self) -> io::Result<()> {
        let Some(listener) = &self.listener else { return Ok(()) };
        let Some(call) = listener.receive()? else { return Ok(()) };
        if let Err(errno) = system_calls::restart_after_child_signals(&call) {
            self.give_up(errno.into());
        }
        let is_covered = std::mem::take(&mut self.ignore_sizes);
        self.record(|recorder, _| {
            if is_covered {
                recorder.ignores_sizes_for = Some(call.process);
            }
            system_calls::record(recorder, &call)
        });
        match &self.listener {
            Some(listener) => Ok(listener.resume(&call)?),
            None => Ok(()),
        }
    }

    fn relay(&mut self, index: usize) -> io::Result<()> {
        let relay = &mut self.relays[index];
        let number = relay.number;
        let count = relay.from.read(&mut self.buffer)?;
        let is_passed_on = Blocking(&relay.to).write_all(&self.buffer[..count]).is_ok();
        if count == 0 || !is_passed_on {
            // Closing drv's pipe passes a broken pipe on to the command.
            self.relays.remove(index);
        }
        if !is_passed_on {
            self.give_up(Uncacheable::new("its output was closed before it ended"));
        }
        self.record(|recorder, buffer| recorder.streams.keep_printed(number, &buffer[..count]));
        Ok(())
    }
}
