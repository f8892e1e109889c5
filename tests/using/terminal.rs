//! drv on a real pseudo-terminal, with a person's keys and window.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, ExitStatus};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};

use crate::support::Drv;

pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";

/// It only turns a hang into a failure.
const PATIENCE_MILLISECONDS: u16 = 60_000;

pub struct Terminal {
    master: File,
    drv: Child,
    screen: String,
    /// How much of the screen `expect` has passed.
    read: usize,
}

impl Terminal {
    pub fn start(drv: Drv) -> Self {
        Self::start_as("dumb", drv)
    }

    pub fn start_as(kind: &str, drv: Drv) -> Self {
        let pty = openpty(&size(24, 80), None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let mut command = drv.env("TERM", kind).command();
        let slave = || pty.slave.try_clone().unwrap();
        command.stdin(slave()).stdout(slave()).stderr(slave());
        // SAFETY: these calls are safe after `fork`.
        unsafe {
            command.pre_exec(|| {
                nix::unistd::setsid()?;
                Ok(Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?)
            })
        };
        Self { master: pty.master.into(), drv: command.spawn().unwrap(), screen: String::new(), read: 0 }
    }

    /// All that `expect` has read.
    pub fn screen(&self) -> &str {
        &self.screen
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Reads on until `text` has appeared.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        while !self.screen[self.read..].contains(text) {
            let ready = poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], PATIENCE_MILLISECONDS);
            let mut bytes = [0; 4096];
            let count = if ready == Ok(0) { 0 } else { self.master.read(&mut bytes).unwrap_or(0) };
            assert!(count > 0, "`{text}` never appeared in:\n{}", &self.screen[self.read..]);
            self.screen += &String::from_utf8_lossy(&bytes[..count]);
        }
        self.read += self.screen[self.read..].find(text).unwrap() + text.len();
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        // SAFETY: the call reads one `Winsize`.
        Errno::result(unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size(rows, columns)) }).unwrap();
        self
    }

    pub fn wait(&mut self) -> ExitStatus {
        crate::support::wait_until(|| self.drv.try_wait().unwrap().is_some());
        self.drv.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.drv.kill();
        _ = self.drv.wait();
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
