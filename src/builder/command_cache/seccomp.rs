//! The seccomp filter under which a command is observed, and the listener on which the kernel reports its calls.

use std::mem::{self, offset_of};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, seccomp_data};

use super::process::Process;
use super::system_calls::{HARMLESS_NEW_CALLS, LAST_OLD_CALL, REPORTED_CALLS, REPORTED_WITH_ARGUMENT};

/// The launcher calls `prctl` with this option to learn whether it runs inside an observed command.
const PR_IS_OBSERVED: u32 = 0x6472_7621;

const IOCTL_RECEIVE: libc::Ioctl = 0xc050_2100_u32 as _;
const IOCTL_SEND: libc::Ioctl = 0xc018_2101_u32 as _;
const IOCTL_SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: usize = 1;

/// Returns the filter as the bytes of its `sock_filter` instructions. The sandbox's own filter has already refused other
/// architectures, `io_uring` and `clone3`, and a refusal outranks a notification.
pub fn filter() -> Vec<[u8; 8]> {
    let load = |offset: usize| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32, 0);
    let skip_unless = |test: u32, value: u32, count: u8| instruction(libc::BPF_JMP | test | libc::BPF_K, value, count);
    let answer = |action: u32| instruction(libc::BPF_RET | libc::BPF_K, action, 0);
    let notify = answer(libc::SECCOMP_RET_USER_NOTIF);
    let allow = answer(libc::SECCOMP_RET_ALLOW);

    let mut program = vec![load(offset_of!(seccomp_data, nr))];
    for (calls, action) in [(REPORTED_CALLS, notify), (HARMLESS_NEW_CALLS, allow)] {
        for &call in calls {
            program.extend([skip_unless(libc::BPF_JEQ, call as u32, 1), action]);
        }
    }
    let mut by_argument = |call: i64, argument: usize, values: &[u32], action| {
        program.push(skip_unless(libc::BPF_JEQ, call as u32, 2 * values.len() as u8 + 2));
        program.push(load(offset_of!(seccomp_data, args) + 8 * argument));
        for &value in values {
            program.extend([skip_unless(libc::BPF_JEQ, value, 1), action]);
        }
        program.push(allow);
    };
    for &(call, argument, values) in REPORTED_WITH_ARGUMENT {
        by_argument(call, argument, values, notify);
    }
    // An errno of zero makes the call succeed.
    by_argument(libc::SYS_prctl, 0, &[PR_IS_OBSERVED], answer(libc::SECCOMP_RET_ERRNO));
    program.extend([skip_unless(libc::BPF_JGT, LAST_OLD_CALL as u32, 1), notify, allow]);
    program
}

fn instruction(code: u32, operand: u32, skip_if_false: u8) -> [u8; 8] {
    (u64::from(code) | u64::from(skip_if_false) << 24 | u64::from(operand) << 32).to_le_bytes()
}

/// A system call that waits for drv's word to go on.
pub struct Call {
    id: u64,
    pub process: Process,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        // With this flag (Linux 6.6), the command and drv's thread hand one CPU back and forth, which is much faster.
        // SAFETY: the call takes a number, not an address.
        unsafe { libc::ioctl(fd.as_raw_fd(), IOCTL_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// Takes the next call once the listener is readable. Returns `None` if a signal has cancelled it.
    pub fn receive(&self) -> nix::Result<Option<Call>> {
        // SAFETY: all zeros is a valid notification, and the kernel insists on it.
        let mut notification: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the call fills exactly that structure.
        match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), IOCTL_RECEIVE, &raw mut notification) }) {
            Ok(_) => Ok(Some(Call {
                id: notification.id,
                process: Process(notification.pid.cast_signed()),
                number: notification.data.nr.into(),
                arguments: notification.data.args,
            })),
            Err(Errno::ENOENT | Errno::EINTR) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    /// Lets the kernel carry out the call.
    pub fn resume(&self, call: &Call) -> nix::Result<()> {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
        loop {
            // SAFETY: the call reads exactly that structure.
            match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), IOCTL_SEND, &raw const response) }) {
                Err(Errno::EINTR) => {}
                // `ENOENT` means that a signal has cancelled the call.
                Ok(_) | Err(Errno::ENOENT) => return Ok(()),
                Err(errno) => return Err(errno),
            }
        }
    }
}

/// The listener hangs up once every process under the filter has gone.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
