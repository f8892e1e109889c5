//! `--executor slurm`, against a real Slurm and, for the faults that it will not show on demand, a pretended one.

mod cluster;
mod faults;
mod real;

use std::os::unix::fs::PermissionsExt;

use crate::budget::{at_gate, build, gate, open};
use crate::support::*;

/// A space whose settings send builds to Slurm. Its `bin` comes first on drv's `PATH`.
pub struct Site {
    s: Space,
}

impl Site {
    fn new() -> Self {
        let site = Self { s: Space::new() };
        site.configure("");
        site
    }

    /// The spool's name has what a shell, or `sbatch`'s file patterns, could stumble over.
    fn configure(&self, more: &str) {
        let dir = self.s.dir().display();
        let settings = format!(
            "[slurm]\ncache = '{dir}/cache'\nstore = '{dir}/nodes/$SLURMD_NODENAME'\nspool = '{dir}/spool é 100%j'\n\
             poll = '500ms'\n{more}"
        );
        self.s.write("home/.config/drv/config.toml", settings);
    }

    fn program(&self, name: &str, script: &str) {
        let path = self.s.write(format!("bin/{name}"), format!("#!/bin/sh\nsite={:?}\n{script}\n", self.s.dir()));
        fs_err::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn realise(&self, arguments: &str) -> Drv {
        let path = format!("{}:{}", self.s.path("bin").display(), std::env::var("PATH").unwrap());
        let drv = self.s.drv(format!("realise --executor slurm {arguments}"));
        drv.env("PATH", path).env("SLURM_CONF", self.s.path("slurm/slurm.conf"))
    }

    /// The arguments of each call so far.
    fn calls(&self, program: &str) -> Vec<String> {
        let calls = std::fs::read_to_string(self.s.path(format!("{program}.calls"))).unwrap_or_default();
        calls.lines().map(String::from).collect()
    }

    fn spooled(&self) -> String {
        sh(self.s.dir(), "ls spool*")
    }
}
