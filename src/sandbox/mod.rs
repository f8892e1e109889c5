//! The namespaces in which builds run, and the budget of cores and memory that they share.
//!
//! drv is large and has threads, so it only describes a sandbox (`spec`, `layout`) and supervises it (`run`). A
//! `launcher` process, which is drv executed again, confines itself once (`confine`) and then serves one build after
//! another. For each build it forks `init`, the sandbox's PID 1, which makes the file system (`mounts`) and starts the
//! script.

mod build_shell;
mod confine;
mod error;
mod gpu;
mod init;
mod launcher;
mod layout;
mod memory;
mod mounts;
mod run;
mod scratch;
mod shuffle;
mod slots;
mod spec;
mod user_command;
mod wire;

pub use build_shell::BuildShell;
pub use error::Error;
pub use gpu::check_gpu_access;
pub use memory::memory_available;
pub use run::{Usage, probe, run};
pub use scratch::copy_writable;
pub use slots::{Held, Slots};
pub use spec::{CACHED, COMMAND_SOCKET, Mount, SCRIPT, Spec};
pub use user_command::{UserCommand, end_like};

type Result<T, E = Error> = std::result::Result<T, E>;

/// Runs the helper that `argv[0]` names, if any, and exits. Only a process with one thread can enter a user namespace,
/// so `main` calls this first.
pub fn early_main() {
    let served = match std::env::args_os().next() {
        Some(name) if name == launcher::NAME => launcher::serve(),
        Some(name) if name == user_command::NAME => user_command::serve(),
        _ => return,
    };
    std::process::exit(served.is_err().into());
}
