//! A build's sandbox with a person in it, in place of the script.

use std::ffi::OsString;
use std::os::fd::AsFd;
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
    /// Empty for a shell.
    pub command: Vec<OsString>,
    pub prompt: String,
    /// Stands at `/build`, in place of the scratch directory's.
    pub build_dir: Option<PathBuf>,
    /// More inputs, which are the user's own files. A writable one is not copied.
    pub live: Vec<Mount>,
}

impl BuildShell {
    /// Runs on drv's standard input and output, and returns once no process of the sandbox is left.
    pub fn enter(&self, spec: &Spec, watch: &Watch) -> Result<ExitStatus> {
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let in_foreground = [stdin.as_fd(), stdout.as_fd()].iter().all(|fd| tcgetpgrp(fd) == Ok(getpgrp()));
        let request = self.request(spec, if in_foreground { Terminal::Foreground } else { Terminal::Shared }, watch)?;
        let status = Launcher::start(&request, [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()]).and_then(|launcher| {
            loop {
                let [ended] = readable([launcher.ended()], TICK)?;
                watch.check()?;
                if ended {
                    return Ok(launcher.wait()?.0);
                }
            }
        });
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
        let written = self.live.iter().filter(|input| input.writable).map(|input| (input.inside(), &input.path));
        for (inside, path) in written.chain(self.build_dir.iter().map(|dir| (BUILD.into(), dir))) {
            request.layout.graft(inside, Content::bind(path, Access::Scratch)?);
        }
        if self.command.is_empty() {
            let has_bash = request.layout.base_has("/bin/bash".as_ref());
            let shell: &[&str] = if has_bash { &["/bin/bash", "--norc"] } else { &["/bin/sh"] };
            request.command = shell.iter().map(Into::into).collect();
            request.env.insert("PS1".into(), self.prompt.clone());
        }
        if terminal == Terminal::Foreground {
            request.env.extend(env::var("TERM").map(|kind| ("TERM".into(), kind)));
            // The sandbox's `/dev/pts` is its own, and `ttyname` looks for the terminal in `/dev` next.
            if let Ok(device) = ttyname(io::stdin()) {
                request.layout.graft("/dev/console", Content::bind(device, Access::ReadOnly)?);
            }
        }
        Ok(request)
    }
}
