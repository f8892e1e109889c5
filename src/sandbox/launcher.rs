//! A small, confined process that makes one sandbox after another, and drv's handle on it.
//!
//! A fork of the launcher copies only a few pages, and holds none of drv's locks. The slow steps (executing drv,
//! compiling the seccomp filter, making a network namespace) run once for each launcher, not once for each build.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sched::{CloneFlags, clone};
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use parking_lot::Mutex;

use super::error::{Refusal, Stage};
use super::wire::{self, Report, Request, Terminal};
use super::{Error, Result, confine, init};

/// drv runs as a launcher when this is its `argv[0]`.
pub const NAME: &str = "drv-sandbox";
const INIT_STACK: usize = 8 << 20;

static IDLE: Mutex<Vec<Launcher>> = Mutex::new(Vec::new());

/// Dropping a launcher ends its sandbox, and waits until every process in it is gone.
pub struct Launcher {
    process: Child,
    socket: UnixStream,
}

impl Launcher {
    pub fn start(request: &Request, stdio: [BorrowedFd; 3]) -> Result<Self> {
        let idle = if request.terminal == Terminal::Detached { IDLE.lock().pop() } else { None };
        if let Some(launcher) = idle
            && wire::send(&launcher.socket, request, &stdio).is_ok()
        {
            return Ok(launcher);
        }
        let launcher = Self::spawn(request.terminal).map_err(Stage::Namespaces.to("start its helper process"))?;
        wire::send(&launcher.socket, request, &stdio)?;
        Ok(launcher)
    }

    fn spawn(terminal: Terminal) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // This link still works after the program's file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0(NAME).env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        if terminal == Terminal::Detached {
            // Ctrl-C must reach only drv, which then stops its builds in an orderly way.
            command.process_group(0).stderr(Stdio::null());
        }
        Ok(Self { process: command.spawn()?, socket })
    }

    /// Returns a descriptor that becomes readable once the command has ended.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Waits for the command, and returns its status and peak memory.
    pub fn wait(&self) -> Result<(ExitStatus, u64)> {
        match wire::receive(&self.socket)? {
            Some((Report::Ended { wait_status, peak_memory }, _)) => {
                Ok((ExitStatus::from_raw(wait_status), peak_memory))
            }
            Some((Report::Refused(refusal), _)) => Err(refusal.into()),
            Some((Report::Lost, _)) | None => Err(Error::Lost),
        }
    }

    /// Keeps the launcher for the next build.
    pub fn release(self) {
        IDLE.lock().push(self);
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // The helpers exit when the socket closes. The kernel closes it too if drv is killed.
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.process.wait();
    }
}

/// Runs as the launcher's `main`: it serves requests until drv hangs up.
pub fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let confined = confine::confine();
    let mut stack = vec![0; INIT_STACK];
    while let Some((request, stdio)) = wire::receive(&socket)? {
        match confined.clone().and_then(|()| launch(&request, &stdio, &socket, &mut stack)) {
            Ok(WaitStatus::Exited(_, 0)) => {}
            Ok(_) => wire::send(&socket, &Report::Lost, &[])?,
            Err(refusal) => wire::send(&socket, &Report::Refused(refusal), &[])?,
        }
    }
    Ok(())
}

fn launch(request: &Request, stdio: &[OwnedFd], socket: &UnixStream, stack: &mut [u8]) -> Result<WaitStatus, Refusal> {
    confine::renew_used_network()?;
    // Init reports by itself, so that drv need not wait while the kernel takes the mounts apart.
    let init = Box::new(|| {
        let report = init::run(request, stdio, socket.as_fd()).unwrap_or_else(Report::Refused);
        wire::send(socket, &report, &[]).is_err().into()
    });
    let namespaces = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    // SAFETY: this process has one thread, and the child gets a copy of its memory with an ample stack.
    let init = unsafe { clone(init, stack, namespaces, Some(Signal::SIGCHLD as i32)) }
        .map_err(Stage::Namespaces.to("make mount, PID and IPC namespaces"))?;
    waitpid(init, None).map_err(Stage::Namespaces.to("wait for its PID 1"))
}
