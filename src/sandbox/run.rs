//! Runs a build's script in a sandbox, and supervises it from outside.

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
use super::slots::{self, BuildJobserver};
use super::spec::JOBSERVER_FIFO;
use super::wire::Request;
use super::{Error, Result, Spec, memory, scratch};
use crate::derivation::{Build, Jobserver};
use crate::watch::{TICK, Watch};

/// This is the capacity of a pipe, so one read empties it.
const PIPE_SIZE: usize = 64 << 10;
const LONGEST_LINE_SHOWN: usize = 400;

pub struct Usage {
    /// This is the peak of all the build's processes together.
    pub peak_memory: u64,
}

/// Runs the build's script, and returns once no process of the build is left.
pub fn run(spec: &Spec, log: &mut dyn Write, watch: &Watch) -> Result<Usage> {
    scratch::lay_out(spec, watch)?;
    let jobserver = match &spec.jobserver {
        Some((slots, Jobserver::Fds | Jobserver::Fifo)) => {
            scratch::make_directory(&spec.in_scratch("/drv"))?;
            Some(slots.start_jobserver(&spec.in_scratch(JOBSERVER_FIFO))?)
        }
        _ => None,
    };
    let usage = execute(&spec.request()?, jobserver, log, watch)?;
    scratch::check_output(spec)?;
    Ok(usage)
}

/// Makes a sandbox in `dir`, an empty directory on the store's disk, and runs nothing in it.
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

fn execute(request: &Request, jobserver: Option<BuildJobserver>, log: &mut dyn Write, watch: &Watch) -> Result<Usage> {
    let (pipe, writer) = io::pipe()?;
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut output = Output { pipe, buffer: vec![0; PIPE_SIZE], line: Vec::new() };
    // Standard input is an empty pipe. A build run by root could change the mode of the host's `/dev/null` through a
    // descriptor.
    let (nothing, _) = io::pipe()?;
    let kills_before = memory::oom_kills();
    // `writer` stays open here, so the pipe never reaches end of file. Only init's report says that the build is over.
    let launcher = Launcher::start(request, [nothing.as_fd(), writer.as_fd(), writer.as_fd()])?;
    loop {
        let timeout = if jobserver.is_some() { slots::OFFER_INTERVAL } else { TICK };
        let [ended, wrote] = readable([launcher.ended(), output.pipe.as_fd()], timeout)?;
        watch.check()?;
        if ended {
            break;
        }
        if wrote {
            output.copy(log, watch)?;
        }
        if let Some(jobserver) = &jobserver {
            jobserver.offer_free_slots();
        }
    }
    while output.copy(log, watch)? {}
    let (status, peak_memory) = launcher.wait()?;
    launcher.release();
    if status.success() {
        Ok(Usage { peak_memory })
    } else if memory::oom_kills() > kills_before {
        Err(Error::OutOfMemory { status, peak_memory })
    } else {
        Err(Error::Failed { status, peak_memory })
    }
}

/// Waits until one of the descriptors is readable, for at most `timeout`, and tells which are.
pub(super) fn readable<const N: usize>(descriptors: [BorrowedFd; N], timeout: Duration) -> Result<[bool; N]> {
    let mut polled = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    match poll(&mut polled, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(Errno::EINTR) => Ok(polled.map(|fd| fd.any() != Some(false))),
        Err(errno) => Err(errno.into()),
    }
}

struct Output {
    pipe: PipeReader,
    buffer: Vec<u8>,
    /// This holds the start of the line that the build is writing.
    line: Vec<u8>,
}

impl Output {
    /// Logs what the build has written, and shows its last line. Returns false if there was nothing to read.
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
