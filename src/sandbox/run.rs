//! Runs a build's script in a sandbox, and watches over it from outside.

use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::launcher::Launcher;
use super::slots::{self, Loan};
use super::spec::JOBSERVER_FIFO;
use super::wire::Request;
use super::{Error, Result, Spec, memory, scratch};
use crate::derivation::{Build, Jobserver};
use crate::watch::{TICK, Watch};

/// What a pipe holds, so that one read empties it.
const PIPE_SIZE: usize = 64 << 10;
const LONGEST_LINE_SHOWN: usize = 400;

pub struct Usage {
    /// Of all the build's processes together.
    pub peak_memory: u64,
}

/// Returns once no process of the build is left.
pub fn run(spec: &Spec, log: &mut dyn Write, watch: &Watch) -> Result<Usage> {
    scratch::lay_out(spec, watch)?;
    let loan = match &spec.jobserver {
        Some((slots, Jobserver::Fds | Jobserver::Fifo)) => {
            scratch::make_directory(&spec.in_scratch("/drv"))?;
            Some(slots.lend(&spec.in_scratch(JOBSERVER_FIFO))?)
        }
        _ => None,
    };
    let usage = execute(&spec.request()?, loan, log, watch)?;
    scratch::check_output(spec)?;
    Ok(usage)
}

/// Takes every step of making a sandbox in `dir`, an empty directory on the store's disk, and runs nothing in it.
pub fn probe(dir: &Path) -> Result<()> {
    if statvfs(dir)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(Error::NoExec(dir.into()));
    }
    let spec =
        Spec { toolchain: dir.into(), scratch: dir.into(), prefix: Build::DEFAULT_PREFIX.into(), ..Spec::default() };
    let watch = Watch::default();
    scratch::lay_out(&spec, &watch)?;
    execute(&Request { command: Vec::new(), ..spec.request()? }, None, &mut io::sink(), &watch).map(drop)
}

fn execute(request: &Request, loan: Option<Loan>, log: &mut dyn Write, watch: &Watch) -> Result<Usage> {
    let (pipe, writer) = io::pipe()?;
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut output = Output { pipe, buffer: vec![0; PIPE_SIZE], line: Vec::new() };
    // Not the host's `/dev/null`, whose mode a build of root's could change through the descriptor.
    let (nothing, _) = io::pipe()?;
    let kills_before = memory::oom_kills();
    // `writer` stays open here, so the pipe is never at its end: the report alone says when the build is over.
    let launcher = Launcher::start(request, [nothing.as_fd(), writer.as_fd(), writer.as_fd()])?;
    loop {
        let patience = if loan.is_some() { slots::TURN } else { TICK };
        let [ended, wrote] = readable([launcher.ended(), output.pipe.as_fd()], patience)?;
        watch.check()?;
        if ended {
            break;
        }
        if wrote {
            output.copy(log, watch)?;
        }
        loan.iter().for_each(Loan::rotate);
    }
    while output.copy(log, watch)? {}
    let ran_out = || memory::oom_kills() > kills_before;
    let (status, peak_memory) = launcher.wait()?;
    launcher.release();
    match status.success() {
        true => Ok(Usage { peak_memory }),
        false if ran_out() => Err(Error::OutOfMemory { status, peak_memory }),
        false => Err(Error::Failed { status, peak_memory }),
    }
}

/// Waits until one of them is, for at most `patience`.
pub(super) fn readable<const N: usize>(descriptors: [BorrowedFd; N], patience: Duration) -> Result<[bool; N]> {
    let mut polled = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    match poll(&mut polled, PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled.map(|fd| fd.any() != Some(false))),
        Err(errno) => Err(errno.into()),
    }
}

struct Output {
    pipe: PipeReader,
    buffer: Vec<u8>,
    /// The start of the line that is being written.
    line: Vec<u8>,
}

impl Output {
    /// Logs what has been written, and shows its last line. False if there was nothing.
    fn copy(&mut self, log: &mut dyn Write, watch: &Watch) -> io::Result<bool> {
        let count = match self.pipe.read(&mut self.buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            count => count?,
        };
        log.write_all(&self.buffer[..count])?;
        self.line.extend(&self.buffer[..count]);
        let lines =
            || self.line.rsplit(|byte| b"\r\n".contains(byte)).map(|line| &line[..line.len().min(LONGEST_LINE_SHOWN)]);
        if let Some(latest) = lines().find(|line| !line.trim().is_empty()) {
            watch.say(latest.to_str_lossy());
        }
        self.line = lines().next().unwrap_or_default().to_vec();
        Ok(true)
    }
}
