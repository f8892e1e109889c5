//! Runs one of the user's own commands with a closure at its prefix. This changes a view, and confines nothing.

use std::convert::Infallible;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::{env, io};

use fs_err as fs;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use nix::unistd::{Gid, Pid, Uid};

use super::error::{Refusal, Stage};
use super::layout::{Access, Content, Layout};
use super::{Result, confine, mounts, wire};
use crate::watch::Watch;

/// drv runs as the helper that executes the command when this is its `argv[0]`.
pub const NAME: &str = "drv-run";

/// A toolchain replaces these directories of the host. Everything else in `/` may hold the user's files.
const SYSTEM: [&str; 8] = ["bin", "sbin", "lib", "lib32", "lib64", "libx32", "usr", "etc"];
/// The toolchain's programs need these files from the host's `/etc`, to know its users, network and time zone.
const HOST_FILES: [&str; 6] = ["passwd", "group", "hosts", "resolv.conf", "localtime", "ssl/certs/ca-certificates.crt"];
const FORWARDED: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
};

static COMMAND: AtomicI32 = AtomicI32::new(0);
/// This is the last signal to stop that came while a command ran.
static STOPPED_BY: AtomicI32 = AtomicI32::new(0);

pub struct UserCommand {
    /// This tree is the merged closure.
    pub tree: PathBuf,
    pub prefix: String,
    /// The toolchain takes the place of the host's programs and libraries.
    pub toolchain: Option<PathBuf>,
    /// The command to run. If it is empty, the user's shell runs.
    pub command: Vec<OsString>,
    /// The label names the closure in `$DRV_SHELL`.
    pub label: String,
}

impl UserCommand {
    /// Runs the command, and forwards drv's signals to it. drv keeps running, to hold the closure's lease.
    pub fn run(&self, watch: &Watch) -> Result<ExitStatus> {
        self.run_with(Stdio::inherit(), watch)
    }

    /// Runs the command as one step of drv's own work. Its output goes to standard error, and a signal to stop is
    /// meant for drv too.
    pub fn run_as_step(&self, watch: &Watch) -> Result<ExitStatus> {
        let status = self.run_with(io::stderr().into(), watch);
        if let Ok(signal @ (Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP)) =
            Signal::try_from(STOPPED_BY.swap(0, Relaxed))
        {
            raise(signal).map_err(io::Error::from)?;
        }
        watch.check()?;
        status
    }

    fn run_with(&self, stdout: Stdio, watch: &Watch) -> Result<ExitStatus> {
        let layout = self.layout()?;
        let (socket, theirs) = UnixStream::pair()?;
        let mut helper = Command::new("/proc/self/exe");
        helper.arg0(NAME).arg(theirs.as_raw_fd().to_string()).envs(self.environment()).stdout(stdout);
        if self.command.is_empty() {
            helper.arg(self.shell(&layout));
        } else {
            helper.args(&self.command);
        }
        // SAFETY: `fcntl` is safe between `fork` and `exec`.
        unsafe { helper.pre_exec(move || Ok(fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)) };
        let mut command = helper.spawn().map_err(Stage::Namespaces.to("start its helper process"))?;
        drop(helper);
        let _forwarding = forward_signals(command.id().cast_signed())?;
        // A signal that came before forwarding began was meant for drv. The helper exits when the socket closes.
        watch.check()?;
        wire::send(&socket, &layout, &[])?;
        // The helper's end of the socket closes when it executes the command.
        let refusal = wire::receive::<Refusal>(&socket)?;
        let status = command.wait()?;
        match refusal {
            Some((refusal, _)) => Err(refusal.into()),
            None => Ok(status),
        }
    }

    fn layout(&self) -> io::Result<Layout> {
        let mut layout = Layout::new("/".as_ref(), Access::Host)?;
        if let Some(toolchain) = &self.toolchain {
            layout = Layout::new(toolchain, Access::ReadOnly)?;
            let mut kept = Vec::from(HOST_FILES.map(|name| Path::new("/etc").join(name)));
            for entry in fs::read_dir("/")? {
                let entry = entry?;
                if !SYSTEM.iter().any(|name| entry.file_name() == *name) {
                    kept.push(entry.path());
                }
            }
            for path in kept.iter().filter(|path| path.exists()) {
                layout.graft(path, Content::bind(path, Access::Host)?);
            }
        }
        layout.graft_prefix(self.prefix.as_ref(), Some(&self.tree))?;
        Ok(layout)
    }

    fn environment(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        let prefix = self.prefix.trim_end_matches('/');
        let searched = [
            ("PATH", format!("{prefix}/bin"), Some("/usr/bin:/bin".into())),
            ("CMAKE_PREFIX_PATH", self.prefix.clone(), None),
            ("PKG_CONFIG_PATH", format!("{prefix}/lib/pkgconfig:{prefix}/share/pkgconfig"), None),
        ];
        let searched = searched.into_iter().map(|(name, first, default)| {
            // An empty entry would mean the working directory.
            let rest = env::var_os(name).filter(|rest| !rest.is_empty()).or(default);
            let mut value = OsString::from(first);
            if let Some(rest) = rest {
                value.push(":");
                value.push(rest);
            }
            (name, value)
        });
        searched.chain([("ROCM_PATH", self.prefix.clone().into()), ("DRV_SHELL", self.label.clone().into())])
    }

    fn shell(&self, layout: &Layout) -> OsString {
        let mut shells = env::var_os("SHELL").filter(|shell| !shell.is_empty()).into_iter().chain(["/bin/bash".into()]);
        shells.find(|shell| layout.base_has(shell.as_ref())).unwrap_or_else(|| "/bin/sh".into())
    }
}

/// Returns the command's exit code. If a signal killed the command, this kills drv with the same signal instead,
/// because a shell stops a loop only for a signal.
pub fn end_like(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().map_or(1, |code| code as u8) };
    // A core file of drv would mislead, and might replace the command's.
    _ = prctl::set_dumpable(false);
    // SAFETY: the default action runs no code of ours.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    128 + signal as u8
}

/// Signals are forwarded until this is dropped, and then get their earlier actions back.
struct Forwarding(Vec<(Signal, SigAction)>);

impl Drop for Forwarding {
    fn drop(&mut self) {
        COMMAND.store(0, Relaxed);
        for (signal, action) in &self.0 {
            // SAFETY: the action was installed before.
            _ = unsafe { sigaction(*signal, action) };
        }
    }
}

fn forward_signals(command: i32) -> nix::Result<Forwarding> {
    extern "C" fn forward(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        let command = COMMAND.load(Relaxed);
        if matches!(signal, libc::SIGINT | libc::SIGTERM | libc::SIGHUP) {
            STOPPED_BY.store(signal, Relaxed);
        }
        // SAFETY: the kernel passes a valid `siginfo_t`, and these calls are safe in a handler.
        unsafe {
            // The terminal signals the whole process group, so the command already has such a signal. The exception is
            // a hang-up, which goes to the session's leader alone.
            let is_hang_up = signal == libc::SIGHUP && libc::getsid(0) == libc::getpid();
            if command > 0 && ((*info).si_code != libc::SI_KERNEL || is_hang_up) {
                libc::kill(command, signal);
            }
        }
    }
    COMMAND.store(command, Relaxed);
    let action = SigAction::new(SigHandler::SigAction(forward), SaFlags::SA_RESTART, SigSet::empty());
    let mut forwarding = Forwarding(Vec::new());
    for signal in FORWARDED {
        // SAFETY: the handler only uses atomics and makes system calls.
        forwarding.0.push((signal, unsafe { sigaction(signal, &action) }?));
    }
    Ok(forwarding)
}

/// Runs as the helper's `main`. It returns only if it could not execute the command.
pub fn serve() -> io::Result<()> {
    let mut arguments = env::args_os().skip(1);
    let number = arguments.next().and_then(|number| number.to_str()?.parse().ok());
    let Some(number @ 3..) = number else { return Err(io::ErrorKind::InvalidInput.into()) };
    let program = arguments.next().ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: drv left this descriptor open for the purpose, and nothing else here knows of it.
    let socket = unsafe { UnixStream::from_raw_fd(number) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    let drv = Pid::parent();
    let Some((layout, _)) = wire::receive(&socket)? else { return Ok(()) };
    let Err(refusal) = become_command(&layout, drv, Command::new(program).args(arguments));
    wire::send(&socket, &refusal, &[])
}

fn become_command(layout: &Layout, drv: Pid, command: &mut Command) -> Result<Infallible, Refusal> {
    let directory = env::current_dir().map_err(Stage::Directory.to("find the working directory"))?;
    // Root needs no user namespace, and in one would lose its rights over other users' files.
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        confine::enter_user_namespace(Uid::effective(), Gid::effective())?;
        unshare(CloneFlags::CLONE_NEWNS).map_err(Stage::Namespaces.to("make a mount namespace"))?;
    }
    mounts::enter(layout)?;
    env::set_current_dir(&directory).map_err(Stage::Directory.to(format!("enter `{}`", directory.display())))?;
    // The lease ends with drv, so the command must not go on. No signal comes for a parent that has already gone.
    prctl::set_pdeathsig(Signal::SIGKILL)
        .and_then(|()| if Pid::parent() == drv { Ok(()) } else { Err(Errno::ESRCH) })
        .map_err(Stage::Namespaces.to("tie the command to drv"))?;
    let error = command.exec();
    let program = Path::new(command.get_program());
    // A directory on `PATH` that the user may not search makes a missing program look like a forbidden one.
    let error = if is_absent(program) { Errno::ENOENT.into() } else { error };
    Err(Stage::Command.to(format!("run `{}`", program.display()))(error))
}

fn is_absent(program: &Path) -> bool {
    let directories = env::var_os("PATH").unwrap_or_default();
    program.components().count() == 1 && !env::split_paths(&directories).any(|dir| dir.join(program).exists())
}
