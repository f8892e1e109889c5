//! The messages between drv and one run of `/drv/cached`, whose source is `src/sandbox/tools/cached.c`.
//!
//! Numbers are `u32`. The launcher sends a request, and drv answers with a verdict. If that is to observe the command,
//! the launcher's child sends the filter's listener, the launcher sends the wait status, and drv sends one last byte.

use std::io::{self, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use bstr::BString;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sockopt};

use super::process::Process;
use super::seccomp::{self, Listener};
use super::streams::{Shape, Streams};

/// The kernel passes a program at most 6 MiB of arguments and variables.
const MAX_TEXT_LENGTH: u32 = 8 << 20;

pub struct Request {
    /// The launcher has its end of the connection under this number.
    pub socket: i32,
    pub ignore_sizes: bool,
    pub arguments: Vec<BString>,
    pub environment: Vec<BString>,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Run = 0,
    Observe = 1,
    Replayed = 2,
    Failed = 3,
}

/// This says what the launcher puts in the place of standard output or error.
#[derive(Clone, Copy, PartialEq)]
enum Redirection {
    Keep = 0,
    OwnPipe = 1,
    StdoutPipe = 2,
}

pub enum Submission {
    /// The pipes are the reading ends of those that the launcher put in the place of the outputs.
    Observed { listener: Listener, pipes: Vec<OwnedFd> },
    /// The kernel refused the filter, and the command runs without it.
    Refused(Errno),
}

pub struct Connection(pub UnixStream);

impl Connection {
    pub fn peer(&self) -> io::Result<Process> {
        Ok(Process(getsockopt(&self.0, sockopt::PeerCredentials)?.pid()))
    }

    fn read_numbers<const N: usize>(&self) -> io::Result<[u32; N]> {
        let mut numbers = [[0; 4]; N];
        (&self.0).read_exact(numbers.as_flattened_mut())?;
        Ok(numbers.map(u32::from_ne_bytes))
    }

    pub fn read_request(&self) -> io::Result<Request> {
        let [socket, ignore_sizes, argument_count, text_length] = self.read_numbers()?;
        if text_length > MAX_TEXT_LENGTH {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut text = vec![0; text_length as usize];
        (&self.0).read_exact(&mut text)?;
        let mut strings = text.strip_suffix(&[0]).unwrap_or(&text).split(|&byte| byte == 0).map(BString::from);
        Ok(Request {
            socket: socket.cast_signed(),
            ignore_sizes: ignore_sizes != 0,
            arguments: strings.by_ref().take(argument_count as usize).collect(),
            environment: strings.collect(),
        })
    }

    pub fn answer(&self, verdict: Verdict) -> io::Result<()> {
        (&self.0).write_all([verdict as u32, 0, 0, 0].map(u32::to_ne_bytes).as_flattened())
    }

    /// Has the launcher start the command under the filter.
    pub fn start_observing(&self, streams: &Streams) -> io::Result<Submission> {
        let shapes = streams.shapes();
        let redirection = |number: usize| match shapes[number] {
            (_, Shape::OutputPipe) => Redirection::OwnPipe,
            (_, Shape::SameAsStdout) if *shapes[1].1 == Shape::OutputPipe => Redirection::StdoutPipe,
            _ => Redirection::Keep,
        };
        let filter = seccomp::filter();
        let header = [Verdict::Observe as u32, redirection(1) as u32, redirection(2) as u32, filter.len() as u32];
        (&self.0).write_all(&[header.map(u32::to_ne_bytes).as_flattened(), filter.as_flattened()].concat())?;

        let mut errno = [0; 4];
        let mut space = nix::cmsg_space!([RawFd; 3]);
        let mut buffers = [IoSliceMut::new(&mut errno)];
        let message = recvmsg::<()>(self.0.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
        let mut descriptors = Vec::new();
        if let Some(ControlMessageOwned::ScmRights(raw)) = message.cmsgs()?.next() {
            // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
            descriptors.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
        if message.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if descriptors.is_empty() {
            return Ok(Submission::Refused(Errno::from_raw(i32::from_ne_bytes(errno))));
        }
        Ok(Submission::Observed { listener: Listener::new(descriptors.remove(0)), pipes: descriptors })
    }

    pub fn read_status(&self) -> io::Result<ExitStatus> {
        let [status] = self.read_numbers()?;
        Ok(ExitStatus::from_raw(status.cast_signed()))
    }

    /// Lets the launcher exit.
    pub fn release(&self) -> io::Result<()> {
        (&self.0).write_all(&[0])
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
