//! A sandbox's PID 1: it starts the command, reaps orphans, measures memory, and leaves nothing running.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgrp, setpgid, tcsetpgrp};

use super::error::{Refusal, Stage};
use super::spec::{BUILD, JOBSERVER_FDS, JOBSERVER_FIFO};
use super::wire::{Report, Request, Terminal};
use super::{memory, mounts, shuffle};
use crate::derivation::Jobserver;

const SAMPLE_MILLISECONDS: u8 = 100;

/// Makes the sandbox and runs the command in it. The descriptor `drv` becomes readable when drv hangs up or dies.
pub fn run(request: &Request, stdio: &[OwnedFd], drv: BorrowedFd) -> Result<Report, Refusal> {
    if request.terminal == Terminal::Detached {
        leave_terminal().map_err(Stage::Namespaces.to("leave the terminal"))?;
    }
    mounts::enter(&request.layout)?;
    give_up_privileges().map_err(Stage::Namespaces.to("drop its capabilities"))?;
    let Some(program) = request.command.first() else { return Ok(Report::Ended { wait_status: 0, peak_memory: 0 }) };
    let how = if request.shuffle { " under `ptrace`" } else { "" };
    let command = start(request, stdio).map_err(Stage::Start.to(format!("run `{}`{how}", program.display())))?;
    let report = supervise(command, request, drv).map_err(Stage::Start.to("wait for the command"));
    // Sent from PID 1, a signal to -1 reaches exactly the sandbox's other processes.
    while kill(Pid::from_raw(-1), Signal::SIGKILL).is_ok() && next_event(0).is_some() {}
    report
}

/// Detaches from the terminal without `setsid`. Most kernels schedule each session as a group of its own, where drv's
/// `nice` value would not count.
fn leave_terminal() -> io::Result<()> {
    // A signal to the command's own group must not reach the launcher.
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    // The build's `/dev/tty` is the same node, so if it cannot be opened here, the build cannot open it either.
    let Ok(terminal) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty") else {
        return Ok(());
    };
    // SAFETY: the call takes no argument.
    Ok(Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) }).map(drop)?)
}

fn give_up_privileges() -> nix::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    prctl::set_name(c"init")?;
    // This keeps the command out of `/proc/1`, which leads to the host's files and to drv's socket.
    prctl::set_dumpable(false)?;
    let mut header = [CAPABILITY_VERSION_3, 0];
    let none = [0u32; 6];
    // SAFETY: the arrays have the layout of this version's header and of its two sets of three masks.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), none.as_ptr()) }).map(drop)
}

fn start(request: &Request, stdio: &[OwnedFd]) -> io::Result<Pid> {
    let mut command = Command::new(&request.command[0]);
    command.args(&request.command[1..]).env_clear().envs(&request.env).current_dir(BUILD);
    command.stdin(stdio[0].try_clone()?).stdout(stdio[1].try_clone()?).stderr(stdio[2].try_clone()?);
    if request.jobserver == Jobserver::Fds {
        for number in JOBSERVER_FDS {
            let fifo = File::options().read(true).write(true).open(JOBSERVER_FIFO)?;
            // SAFETY: nothing in this process owns a descriptor so high.
            Errno::result(unsafe { libc::dup2(fifo.as_raw_fd(), number) })?;
        }
    }
    if request.terminal == Terminal::Foreground {
        // SAFETY: this process has one thread, so its child may run any code before `exec`.
        unsafe { command.process_group(0).pre_exec(|| Ok(take_terminal()?)) };
    }
    if request.shuffle {
        // SAFETY: this process has one thread, so its child may run any code before `exec`.
        unsafe { command.pre_exec(shuffle::request_tracing) };
    }
    let pid = Pid::from_raw(command.spawn()?.id().cast_signed());
    if request.shuffle {
        shuffle::start_tracing(pid)?;
    }
    Ok(pid)
}

/// Puts this process's group in the foreground of the terminal on standard input.
pub fn take_terminal() -> nix::Result<()> {
    // Without this, a call from a background process would stop that process.
    let stop = SigSet::from(Signal::SIGTTOU);
    stop.thread_block()?;
    let taken = tcsetpgrp(io::stdin(), getpgrp());
    stop.thread_unblock().and(taken)
}

fn supervise(command: Pid, request: &Request, drv: BorrowedFd) -> nix::Result<Report> {
    let child_signal = SigSet::from(Signal::SIGCHLD);
    child_signal.thread_block()?;
    let children = SignalFd::with_flags(&child_signal, SfdFlags::SFD_NONBLOCK)?;
    let mut peak_memory = 0;
    let mut sampled = Instant::now();
    loop {
        if let Some((pid, wait_status)) = next_event(libc::WNOHANG | libc::WUNTRACED) {
            match (libc::WIFSTOPPED(wait_status), request.terminal) {
                (true, _) if request.shuffle => shuffle::resume(pid, wait_status),
                // After Ctrl-Z no shell would get the terminal back, so none could continue the command.
                (true, Terminal::Foreground) => _ = killpg(pid, Signal::SIGCONT),
                (false, _) if pid == command => {
                    return Ok(Report::Ended { wait_status, peak_memory: memory::largest_child()?.max(peak_memory) });
                }
                _ => {}
            }
        } else {
            let mut ready = [drv, children.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            poll(&mut ready, SAMPLE_MILLISECONDS)?;
            if ready[0].any() != Some(false) {
                return Ok(Report::Lost);
            }
            children.read_signal()?;
        }
        if sampled.elapsed() >= Duration::from_millis(SAMPLE_MILLISECONDS.into()) {
            peak_memory = memory::of_all_processes().max(peak_memory);
            sampled = Instant::now();
        }
    }
}

/// Waits for a child, and returns it with its raw status. `nix::waitpid` would lose a child that a real-time signal
/// killed.
fn next_event(flags: i32) -> Option<(Pid, i32)> {
    let mut status = 0;
    // SAFETY: the call writes one integer.
    let pid = unsafe { libc::waitpid(-1, &mut status, flags | libc::__WALL) };
    (pid > 0).then_some((Pid::from_raw(pid), status))
}
