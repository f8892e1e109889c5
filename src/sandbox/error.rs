//! The errors of a sandbox, and the remedy for each system call that the kernel refuses.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::{env, fmt, fs, io};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use crate::limit::show_size;
use crate::watch::Interrupted;

const STRAYS_SHOWN: usize = 10;
const APPARMOR_RESTRICTION: &str = "kernel/apparmor_restrict_unprivileged_userns";
const CONTAINER_REMEDY: &str = "a container, a chroot or a security policy forbids this; start a Docker container with \
    `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`, \
    or a Podman one with `--security-opt unmask=ALL`";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the script {}", ending(*.status))]
    Failed { status: ExitStatus, peak_memory: u64 },
    #[error(
        "out of memory: the kernel killed a process, and the script {}\n  the build had reached {}",
        ending(*.status), show_size(*.peak_memory)
    )]
    OutOfMemory { status: ExitStatus, peak_memory: u64 },
    #[error("the script installed files outside `$out`, which is `{out}`{}", listed(.files))]
    Strays { out: String, files: Vec<PathBuf> },
    #[error("the script removed or replaced `{}`, which must stay a directory", .0.display())]
    OutReplaced(PathBuf),
    #[error("`{}` lies on a file system mounted `noexec`, where no toolchain can run", .0.display())]
    NoExec(PathBuf),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the sandbox was killed from outside")]
    Lost,
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Returns the status that a shell would exit with, if the error is that a command could not be started.
    pub fn command_status(&self) -> Option<u8> {
        let Self::Refused(Refusal { stage: Stage::Start | Stage::Command, errno, .. }) = self else { return None };
        Some(if *errno == Errno::ENOENT as i32 { 127 } else { 126 })
    }

    pub fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::Refused(refusal) => return refusal.remedy(&sysctl, is_in_container()),
            Self::OutOfMemory { .. } => "lower `-j`, or state the build's `memory` or `memory_per_job` in its recipe",
            Self::Strays { .. } => "configure with `$prefix` and install with `DESTDIR=\"$destdir\"`, or delete them",
            Self::OutReplaced(_) => "write the results into `$out`",
            Self::NoExec(_) => "put the store on another file system, with `--store` or `DRV_STORE`",
            Self::Failed { .. } | Self::Lost | Self::Interrupted | Self::Io(_) => return None,
        };
        Some(hint.into())
    }
}

impl From<Interrupted> for Error {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

fn ending(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exited with status {code}"),
        (_, Some(Ok(signal))) => format!("was killed by {signal}"),
        _ => format!("ended with {status}"),
    }
}

fn listed(files: &[PathBuf]) -> String {
    let mut text: String = files.iter().take(STRAYS_SHOWN).map(|file| format!("\n  {}", file.display())).collect();
    if files.len() > STRAYS_SHOWN {
        text += &format!("\n  and {} more", files.len() - STRAYS_SHOWN);
    }
    text
}

/// A stage is the kind of step that failed, which decides the remedy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Stage {
    Namespaces,
    /// The helper is mapping root to an id in a user namespace.
    MappingRoot,
    Mounts,
    /// The helper is switching to the new root directory.
    Root,
    Filter,
    /// The helper is starting a program of the toolchain.
    Start,
    /// The helper is starting a program of the user's.
    Command,
    Directory,
}

/// A refusal is a system call that failed in a helper process.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub struct Refusal {
    stage: Stage,
    step: String,
    errno: i32,
}

impl Stage {
    /// Returns a function for `map_err`. `step` completes the sentence "the sandbox cannot …".
    pub(super) fn to<E: Into<io::Error>>(self, step: impl ToString) -> impl FnOnce(E) -> Refusal {
        move |error| {
            let errno = error.into().raw_os_error().unwrap_or(Errno::EINVAL as i32);
            Refusal { stage: self, step: step.to_string(), errno }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let subject = if matches!(self.stage, Stage::Command | Stage::Directory) { "" } else { "the sandbox " };
        let cause = match (self.stage, Errno::from_raw(self.errno)) {
            // The usual message for `ENOSPC` is about a full disk, which would mislead here.
            (Stage::Namespaces, Errno::ENOSPC) => "the kernel allows no more",
            (_, errno) => errno.desc(),
        };
        write!(f, "{subject}cannot {}: {cause}", self.step)
    }
}

impl Refusal {
    fn remedy(&self, sysctl: &dyn Fn(&str) -> Option<u64>, in_container: bool) -> Option<String> {
        use {Errno::*, Stage::*};
        let remedy = match (self.stage, Errno::from_raw(self.errno)) {
            (Namespaces, EPERM) if sysctl("kernel/unprivileged_userns_clone") == Some(0) => {
                "user namespaces are switched off; as root, run `sysctl -w kernel.unprivileged_userns_clone=1`"
            }
            // AppArmor lets the namespace be made and withholds its capabilities, so a later step is what fails. A
            // container shows its host's setting, but a profile written inside the container cannot help.
            (Namespaces | Mounts, EPERM | EACCES) if !in_container && sysctl(APPARMOR_RESTRICTION) == Some(1) => {
                return Some(apparmor_remedy());
            }
            (Namespaces | Mounts | Root, EPERM | EACCES | ENOSYS) => {
                let mut remedy = String::from(CONTAINER_REMEDY);
                if in_container && sysctl(APPARMOR_RESTRICTION) == Some(1) {
                    remedy += "\nif it still fails, AppArmor on the host restricts user namespaces; as root on the \
                               host, run `sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`";
                }
                return Some(remedy);
            }
            (MappingRoot, EPERM) => "run drv as an ordinary user, or leave root the capability `CAP_SETFCAP`",
            (Root, EINVAL) => {
                "`/` is a chroot, or the initial ramfs of a diskless machine; run drv outside the chroot, \
                 or boot the machine with `switch_root` onto a tmpfs"
            }
            (Namespaces, ENOSPC | EUSERS) => {
                "a limit on namespaces is zero or used up; look at `sysctl user`, and as root raise it, \
                 as in `sysctl -w user.max_user_namespaces=15000`"
            }
            (Namespaces, EINVAL) => "this kernel lacks a kind of namespace; drv needs one built with `CONFIG_USER_NS`",
            (Filter, EINVAL | ENOSYS) => "drv needs a kernel built with `CONFIG_SECCOMP_FILTER`",
            (Start, ENOENT) => "the toolchain lacks that program, or the dynamic loader that it names",
            (Command, ENOENT) => "it is not in the closure's `bin` or on `PATH`, or its interpreter is missing",
            (Directory, _) => "run drv from a directory that neither the prefix nor the toolchain hides",
            (Start, E2BIG) => "a variable holds at most 128 KiB; pass a larger value as a file, in `inputs`",
            _ => return None,
        };
        Some(remedy.into())
    }
}

fn apparmor_remedy() -> String {
    let program = env::current_exe().unwrap_or_else(|_| "/path/to/drv".into());
    format!(
        "AppArmor restricts user namespaces here, as on Ubuntu 24.04 and later. As root, save this as \
         `/etc/apparmor.d/drv` and run `apparmor_parser -r /etc/apparmor.d/drv`:\n  \
         abi <abi/4.0>,\n  profile drv \"{}\" flags=(unconfined) {{ userns, }}\n\
         The profile holds for that one path, so install drv where it will stay first. \
         Or lift the restriction for every program with `sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`",
        program.display()
    )
}

/// Docker and Podman each leave a marker file. systemd-nspawn, LXC and Kubernetes set a variable.
fn is_in_container() -> bool {
    let has_marker = ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists());
    has_marker || ["container", "KUBERNETES_SERVICE_HOST"].iter().any(|name| env::var_os(name).is_some())
}

fn sysctl(name: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_follows_from_the_errno_and_the_kernels_settings() {
        let ubuntu = ("kernel/apparmor_restrict_unprivileged_userns", 1);
        for (stage, errno, (setting, value), expected) in [
            (Stage::Namespaces, Errno::EPERM, ubuntu, "{ userns, }"),
            (Stage::Mounts, Errno::EACCES, ubuntu, "holds for that one path, so install drv"),
            (Stage::Mounts, Errno::EPERM, (ubuntu.0, 0), "systempaths=unconfined"),
            (Stage::Namespaces, Errno::EPERM, ("kernel/unprivileged_userns_clone", 0), "userns_clone=1"),
            (Stage::Namespaces, Errno::ENOSPC, ubuntu, "user.max_user_namespaces"),
            (Stage::Root, Errno::EINVAL, ubuntu, "switch_root"),
        ] {
            let remedy = stage.to("work")(errno).remedy(&|name| (name == setting).then_some(value), false).unwrap();
            assert!(remedy.contains(expected), "{stage:?}, {errno}: {remedy}");
        }
    }
}
