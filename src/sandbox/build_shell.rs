//! Runs an interactive shell or a user's command in a build's sandbox, in place of the script.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::{env, io};

use nix::unistd::{getpgrp, tcgetpgrp, ttyname};

use super::launcher::Launcher;
use super::layout::{Access, Content};
use super::run::readable;
use super::spec::BUILD;
use super::wire::{Request, Terminal};
use super::{Mount, Result, Spec, init, scratch};
use crate::watch::{TICK, Watch};

pub struct BuildShell {
    /// The command to run. If it is empty, a shell runs.
    pub command: Vec<OsString>,
    pub prompt: String,
    /// This directory is mounted at `/build`, in place of the one in the scratch directory.
    pub build_dir: Option<PathBuf>,
    /// These extra inputs are the user's own files. A writable one is mounted directly, not copied.
    pub live: Vec<Mount>,
}

impl BuildShell {
    /// Runs the command on drv's standard streams, and returns once no process of the sandbox is left.
    pub fn enter(&self, spec: &Spec, watch: &Watch) -> Result<ExitStatus> {
        let stdin = io::stdin();
        let stdout = io::stdout();
        let stderr = io::stderr();
        let in_foreground = [stdin.as_fd(), stdout.as_fd()].iter().all(|fd| tcgetpgrp(fd) == Ok(getpgrp()));
        let request = self.request(spec, if in_foreground { Terminal::Foreground } else { Terminal::Shared }, watch)?;
        let status = run_to_end(&request, [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()], watch);
        if in_foreground {
            // This fails only if the terminal has gone.
            let _ = init::take_terminal();
        }
        status
    }

    fn request(&self, spec: &Spec, terminal: Terminal, watch: &Watch) -> Result<Request> {
        let mut spec = Spec { jobserver: None, ..spec.clone() };
        spec.inputs.extend(self.live.iter().map(|input| Mount { writable: false, ..input.clone() }));
        scratch::lay_out(&spec, watch)?;
        let mut request = Request { command: self.command.clone(), terminal, ..spec.request()? };
        for input in self.live.iter().filter(|input| input.writable) {
            request.layout.graft(input.inside(), Content::bind(&input.path, Access::Scratch)?);
        }
        if let Some(build_dir) = &self.build_dir {
            request.layout.graft(BUILD, Content::bind(build_dir, Access::Scratch)?);
        }
        if self.command.is_empty() {
            let has_bash = request.layout.base_has("/bin/bash".as_ref());
            let shell: &[&str] = if has_bash { &["/bin/bash", "--norc"] } else { &["/bin/sh"] };
            request.command = shell.iter().map(Into::into).collect();
            request.env.insert("PS1".into(), self.prompt.clone());
        }
        if terminal == Terminal::Foreground {
            if let Ok(kind) = env::var("TERM") {
                request.env.insert("TERM".into(), kind);
            }
            // The sandbox's `/dev/pts` is its own, and `ttyname` looks for the terminal in `/dev` next.
            if let Ok(device) = ttyname(io::stdin()) {
                request.layout.graft("/dev/console", Content::bind(device, Access::ReadOnly)?);
            }
        }
        Ok(request)
    }
}

fn run_to_end(request: &Request, stdio: [BorrowedFd; 3], watch: &Watch) -> Result<ExitStatus> {
    let launcher = Launcher::start(request, stdio)?;
    loop {
        let [ended] = readable([launcher.ended()], TICK)?;
        watch.check()?;
        if ended {
            let (status, _) = launcher.wait()?;
            return Ok(status);
        }
    }
}
