//! A launcher confines itself, and every build inherits the result: a fixed identity, no network, fewer system calls.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::{fs, io, mem};

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Gid, Uid, sethostname};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule, TargetArch,
};

use super::error::{Refusal, Stage};
use super::spec::{BUILDER_ID, HOST_NAME};

/// These calls reach state that no namespace isolates, or large parts of the kernel that no build needs.
const DENIED_CALLS: [i64; 13] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_syslog,
    libc::SYS_open_by_handle_at,
    libc::SYS_setns,
    // A filter cannot read the flags of `clone3`. C libraries fall back to `clone`.
    libc::SYS_clone3,
];

/// This bit is set in the number of a call made through the x32 ABI, which shares x86-64's architecture tag.
const X32: i64 = 0x4000_0000;
const X32_IOCTL: i64 = 514;

pub fn confine() -> Result<(), Refusal> {
    reset_inherited_state().map_err(Stage::Namespaces.to("reset what it inherited"))?;
    enter_user_namespace(Uid::from_raw(BUILDER_ID), Gid::from_raw(BUILDER_ID))?;
    unshare(CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWCGROUP)
        .map_err(Stage::Namespaces.to("make UTS and cgroup namespaces"))?;
    set_host_name().map_err(Stage::Namespaces.to("set its host name"))?;
    new_network()?;
    for capability in 0u64.. {
        // SAFETY: the call takes only numbers. It fails past the last capability that this kernel knows.
        if unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) } != 0 {
            break;
        }
    }
    filter_system_calls().map_err(Stage::Filter.to("install its seccomp filter"))
}

/// Undoes what `nohup`, `ulimit` or a shell's redirections would otherwise pass on to builds.
fn reset_inherited_state() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Ok(fd @ 3..) = entry?.file_name().to_string_lossy().parse::<i32>() {
            // SAFETY: the flag matters only at `exec`, and the descriptor stays as valid as it was.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()?;
    umask(Mode::from_bits_truncate(0o022));
    for (resource, soft) in
        [(Resource::RLIMIT_CORE, 0), (Resource::RLIMIT_STACK, 8 << 20), (Resource::RLIMIT_NOFILE, 8192)]
    {
        let (_, hard) = getrlimit(resource)?;
        setrlimit(resource, hard.min(soft), hard)?;
    }
    // When memory runs out, the kernel should kill a build and not drv. The write fails if the score is already higher.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    Ok(())
}

/// Becomes `uid` and `gid` in a new user namespace, with every capability there until the next `exec`.
pub fn enter_user_namespace(uid: Uid, gid: Gid) -> Result<(), Refusal> {
    let maps = [
        ("uid_map", format!("{uid} {} 1", Uid::effective())),
        // An ordinary user may map a group only after giving up `setgroups`.
        ("setgroups", "deny".into()),
        ("gid_map", format!("{gid} {} 1", Gid::effective())),
    ];
    let stage = if Uid::effective().is_root() { Stage::MappingRoot } else { Stage::Namespaces };
    unshare(CloneFlags::CLONE_NEWUSER).map_err(Stage::Namespaces.to("make a user namespace"))?;
    for (file, text) in maps {
        fs::write(format!("/proc/self/{file}"), text).map_err(stage.to(format!("write its `{file}`")))?;
    }
    Ok(())
}

fn set_host_name() -> nix::Result<()> {
    const DOMAIN: &str = "(none)";
    sethostname(HOST_NAME)?;
    // SAFETY: the pointer and the length are those of a constant.
    Errno::result(unsafe { libc::setdomainname(DOMAIN.as_ptr().cast(), DOMAIN.len()) }).map(drop)
}

/// Replaces the network namespace if it has carried a packet, since it may then hold ports in `TIME_WAIT`. An unused
/// one is kept: it is the slowest namespace to make, builds cannot configure it, and their sockets end with them.
pub fn renew_used_network() -> Result<(), Refusal> {
    let devices = fs::read_to_string("/proc/self/net/dev").unwrap_or_default();
    let counters = devices.lines().find_map(|line| line.trim_start().strip_prefix("lo:"));
    let unused = counters.is_some_and(|counters| counters.split_whitespace().all(|count| count == "0"));
    if unused { Ok(()) } else { new_network() }
}

fn new_network() -> Result<(), Refusal> {
    unshare(CloneFlags::CLONE_NEWNET).map_err(Stage::Namespaces.to("make a network namespace"))?;
    bring_up_loopback().map_err(Stage::Namespaces.to("bring up its loopback interface"))
}

fn bring_up_loopback() -> nix::Result<()> {
    let socket = socket(AddressFamily::Inet, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and the call reads only that structure.
    Errno::result(unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
    })
    .map(drop)
}

/// Installs the seccomp filters, which also sets `no_new_privs`. Calls such as `mount` need no rule, because a build
/// has no capability and can gain none.
fn filter_system_calls() -> io::Result<()> {
    let denied = with_x32_numbers(denied_calls().map_err(io::Error::other)?);
    // Programs treat `ENOSYS` as the sign of an older kernel, and do without the call.
    install(&compile(denied, SeccompAction::Errno(libc::ENOSYS as u32))?)?;
    // An ordinary user cannot drop supplementary groups. The filter reports none, so `id` prints the same for everyone.
    install(&compile([(libc::SYS_getgroups, Vec::new())].into(), SeccompAction::Errno(0))?)
}

fn denied_calls() -> Result<BTreeMap<i64, Vec<SeccompRule>>, seccompiler::BackendError> {
    let when = |argument, test, value| {
        SeccompRule::new(vec![SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?])
    };
    let new_user = libc::CLONE_NEWUSER as u64;
    let regains_capabilities = when(0, SeccompCmpOp::MaskedEq(new_user), new_user)?;
    let mut calls = BTreeMap::from(DENIED_CALLS.map(|number| (number, Vec::new())));
    calls.extend([
        (libc::SYS_clone, vec![regains_capabilities.clone()]),
        (libc::SYS_unshare, vec![regains_capabilities]),
        // These requests inject input into the terminal, which the user's shell would read afterwards.
        (libc::SYS_ioctl, vec![when(1, SeccompCmpOp::Eq, libc::TIOCSTI)?, when(1, SeccompCmpOp::Eq, libc::TIOCLINUX)?]),
        // A vsock socket reaches a virtual machine's host, whatever the network namespace.
        (libc::SYS_socket, vec![when(0, SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?]),
    ]);
    Ok(calls)
}

/// Adds each call's x32 number. x32 has its own `ioctl`, and kernels before 5.4 accept either number with or without
/// the x32 bit.
fn with_x32_numbers(mut calls: BTreeMap<i64, Vec<SeccompRule>>) -> BTreeMap<i64, Vec<SeccompRule>> {
    if let Some(rules) = calls.get(&libc::SYS_ioctl) {
        calls.insert(X32_IOCTL, rules.clone());
    }
    calls.into_iter().flat_map(|(number, rules)| [(X32 | number, rules.clone()), (number, rules)]).collect()
}

/// Compiles a filter that answers `calls` with `action` and allows every other call.
pub fn compile(calls: BTreeMap<i64, Vec<SeccompRule>>, action: SeccompAction) -> io::Result<BpfProgram> {
    SeccompFilter::new(calls, SeccompAction::Allow, action, TargetArch::x86_64)
        .and_then(BpfProgram::try_from)
        .map_err(io::Error::other)
}

pub fn install(filter: &BpfProgram) -> io::Result<()> {
    seccompiler::apply_filter(filter).map_err(|error| match error {
        seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause) => cause,
        other => io::Error::other(other),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A newer kernel answers `ENOSYS` to the mixed numbers by itself, so no build can show this.
    #[test]
    fn ioctl_is_filtered_under_all_four_of_its_numbers() {
        let calls = with_x32_numbers(denied_calls().unwrap());
        assert_eq!([16, 514, 0x4000_0010, 0x4000_0202].map(|number| calls[&number].len()), [2; 4]);
    }
}
