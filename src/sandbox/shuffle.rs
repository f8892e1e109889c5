//! Makes every directory list in reverse, to expose a build that depends on the order.
//!
//! Copying the inputs would not work: most file systems order names by a hash, and a build makes its own directories.
//! So a seccomp filter stops each `getdents64`, and init, as the tracer, reverses what the kernel returned.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, offset_of};

use nix::errno::Errno;
use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use seccompiler::SeccompAction;

use super::confine;

const OPTIONS: i32 = libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;
const CALL_RETURNED: i32 = libc::SIGTRAP | 0x80;

/// Asks init to trace this process. The command's process calls this before `exec`.
pub fn request_tracing() -> io::Result<()> {
    ptrace(libc::PTRACE_TRACEME, Pid::from_raw(0), 0)?;
    confine::install(&confine::compile([(libc::SYS_getdents64, Vec::new())].into(), SeccompAction::Trace(0))?)
}

/// Traces the command, which has stopped at its `exec`, and every process that it starts. Init calls this.
pub fn start_tracing(command: Pid) -> nix::Result<()> {
    waitpid(command, None)?;
    ptrace(libc::PTRACE_SETOPTIONS, command, OPTIONS)?;
    ptrace(libc::PTRACE_CONT, command, 0)
}

/// Lets a stopped process go on. A failure means that it has been killed meanwhile.
pub fn resume(pid: Pid, wait_status: i32) {
    let _ = match (wait_status >> 16, libc::WSTOPSIG(wait_status)) {
        (libc::PTRACE_EVENT_SECCOMP, _) => ptrace(libc::PTRACE_SYSCALL, pid, 0),
        (0, CALL_RETURNED) => reverse_listing(pid).and(ptrace(libc::PTRACE_CONT, pid, 0)),
        // Each new process begins with a `SIGSTOP` that is meant for the tracer.
        (0, signal) if signal != libc::SIGSTOP => ptrace(libc::PTRACE_CONT, pid, signal),
        _ => ptrace(libc::PTRACE_CONT, pid, 0),
    };
}

fn reverse_listing(pid: Pid) -> nix::Result<()> {
    // SAFETY: all zeros is a valid set of registers, and the call fills exactly that structure.
    let registers = unsafe {
        let mut registers: libc::user_regs_struct = mem::zeroed();
        Errno::result(libc::ptrace(libc::PTRACE_GETREGS, pid.as_raw(), 0usize, &raw mut registers))?;
        registers
    };
    let Ok(len) = usize::try_from(registers.rax.cast_signed()) else { return Ok(()) };
    let mut listing = vec![0; len];
    let buffer = [RemoteIoVec { base: registers.rsi as usize, len }];
    process_vm_readv(pid, &mut [IoSliceMut::new(&mut listing)], &buffer)?;
    process_vm_writev(pid, &[IoSlice::new(&reversed(&listing))], &buffer).map(drop)
}

fn reversed(mut listing: &[u8]) -> Vec<u8> {
    const LENGTH: usize = offset_of!(libc::dirent64, d_reclen);
    let mut entries = Vec::new();
    while let Some(&[low, high]) = listing.get(LENGTH..LENGTH + 2)
        && let Some(entry) = listing.split_off(..usize::from(u16::from_le_bytes([low, high])).max(1))
    {
        entries.push(entry);
    }
    entries.reverse();
    entries.concat()
}

fn ptrace(request: u32, pid: Pid, data: i32) -> nix::Result<()> {
    // SAFETY: every request made through here takes a number, not an address.
    Errno::result(unsafe { libc::ptrace(request, pid.as_raw(), 0usize, data as usize) }).map(drop)
}
