//! What each system call means for the recording of a command.
//!
//! drv sees a call before the kernel carries it out, and never learns its result. So it records the state that decides
//! the result, and finds out what changed by looking again when the command has ended.

use std::io::Read;
use std::os::unix::fs::MetadataExt;

use bstr::{BString, ByteSlice};
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc::{self, AT_FDCWD, *};

use super::recorder::{Edit, Look, Recorder};
use super::resolve::{Follow, resolve};
use super::seccomp::Call;
use super::{Uncacheable, executable};

/// Every call up to this one has been sorted: it is either reported or harmless. Later ones are reported by default.
pub const LAST_OLD_CALL: i64 = SYS_rseq;

/// The second group is not modelled, so each of its calls makes a command uncacheable.
#[rustfmt::skip]
pub const REPORTED_CALLS: &[i64] = &[
    SYS_openat, SYS_newfstatat, SYS_readlink, SYS_write, SYS_access, SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_statx,
    SYS_faccessat, SYS_readlinkat, SYS_chdir, SYS_statfs, SYS_getxattr, SYS_lgetxattr, SYS_listxattr, SYS_llistxattr,
    SYS_execve, SYS_execveat, SYS_getdents, SYS_getdents64, SYS_mkdir, SYS_mkdirat, SYS_rmdir, SYS_unlink, SYS_unlinkat,
    SYS_rename, SYS_renameat, SYS_renameat2, SYS_link, SYS_linkat, SYS_symlink, SYS_symlinkat, SYS_chmod, SYS_fchmod,
    SYS_fchmodat, SYS_chown, SYS_lchown, SYS_fchown, SYS_fchownat, SYS_utime, SYS_utimes, SYS_futimesat, SYS_utimensat,
    SYS_truncate, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    SYS_writev, SYS_sendfile, SYS_copy_file_range, SYS_flock, SYS_socket, SYS_connect, SYS_bind, SYS_kill,

    SYS_mknod, SYS_mknodat, SYS_uselib, SYS_chroot, SYS_pivot_root, SYS_mount, SYS_umount2, SYS_unshare, SYS_acct,
    SYS_swapon, SYS_swapoff, SYS_quotactl, SYS_name_to_handle_at, SYS_inotify_add_watch, SYS_fanotify_mark, SYS_ptrace,
    SYS_process_vm_readv, SYS_process_vm_writev, SYS_rt_sigqueueinfo, SYS_shmget, SYS_shmat, SYS_shmctl, SYS_semget,
    SYS_semop, SYS_semtimedop, SYS_semctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_open, SYS_mq_unlink,
];

/// Each of these calls is reported only if the argument with the given index has one of the values.
pub const REPORTED_WITH_ARGUMENT: &[(i64, usize, &[u32])] = &[
    (SYS_lseek, 0, &[1, 2]),
    (SYS_rt_sigaction, 0, &[SIGCHLD as u32]),
    (SYS_fcntl, 1, &[F_SETLK as u32, F_SETLKW as u32, F_OFD_SETLK as u32, F_OFD_SETLKW as u32]),
];

pub const HARMLESS_NEW_CALLS: &[i64] = &[SYS_pidfd_open, SYS_close_range, SYS_epoll_pwait2, SYS_futex_waitv, SYS_mseal];

type Result<T = ()> = std::result::Result<T, Uncacheable>;

/// A call that waits for drv can fail with `EINTR`, which programs do not expect of `stat`. The one signal that comes
/// in the ordinary course of a build is `SIGCHLD`, and dash catches it without `SA_RESTART`. So drv adds that flag.
pub fn restart_after_child_signals(call: &Call) -> nix::Result<()> {
    let action = call.arguments[1];
    if call.number != SYS_rt_sigaction || action == 0 {
        return Ok(());
    }
    let [handler, flags] = call.process.read_words(action)?;
    let restart = SA_RESTART as u64;
    if handler > SIG_IGN as u64 && flags & restart == 0 {
        call.process.write_word(action + 8, flags | restart)?;
    }
    Ok(())
}

/// Tells the recorder what a call is about to look at or change.
#[allow(non_upper_case_globals)]
pub fn record(recorder: &mut Recorder, call: &Call) -> Result {
    use Follow::{No, Yes};
    let [a, b, c, d, e, _] = call.arguments;
    // A null pointer in the place of the times asks for the present.
    recorder.has_set_a_time |= match call.number {
        SYS_utime | SYS_utimes => b != 0,
        SYS_futimesat | SYS_utimensat => c != 0,
        _ => false,
    };
    let mut it = Interpreter { recorder, call };
    let cwd = AT_FDCWD as u64;
    let unless_nofollow = |flags: u64| if flags as i32 & AT_SYMLINK_NOFOLLOW == 0 { Yes } else { No };
    match call.number {
        SYS_open => it.open(cwd, a, b as i32),
        SYS_creat => it.open(cwd, a, O_CREAT | O_WRONLY | O_TRUNC),
        SYS_openat => it.open(a, b, c as i32),
        SYS_openat2 => match call.process.read_words(c)? {
            [flags, _, resolve] if resolve & RESOLVE_IN_ROOT == 0 => it.open(a, b, flags as i32),
            _ => Err(unmodelled(call)),
        },

        SYS_stat => it.stat(cwd, a, Yes),
        SYS_lstat => it.stat(cwd, a, No),
        SYS_newfstatat => it.stat(a, b, unless_nofollow(d)),
        SYS_statx => it.stat(a, b, unless_nofollow(c)),
        // Resolving a path observes the kind, the mode and the target of each of its parts.
        SYS_access | SYS_chdir | SYS_statfs | SYS_getxattr | SYS_listxattr => it.named(cwd, a, Yes).map(drop),
        SYS_readlink | SYS_lgetxattr | SYS_llistxattr => it.named(cwd, a, No).map(drop),
        SYS_faccessat => it.named(a, b, Yes).map(drop),
        SYS_faccessat2 => it.named(a, b, unless_nofollow(d)).map(drop),
        SYS_readlinkat => it.named(a, b, No).map(drop),
        SYS_execve => it.execute(cwd, a, Yes),
        SYS_execveat => it.execute(a, b, unless_nofollow(e)),
        SYS_getdents | SYS_getdents64 => match call.process.descriptor_path(a as i32)? {
            Some(path) if !path.starts_with(b"/proc/") && path != "/proc" => it.recorder.list(&path),
            _ => Ok(()),
        },

        SYS_mkdir => it.edit(cwd, a, No, Edit::MakeDirectory),
        SYS_mkdirat => it.edit(a, b, No, Edit::MakeDirectory),
        SYS_symlink => it.edit(cwd, b, No, Edit::MakeNew),
        SYS_symlinkat => it.edit(b, c, No, Edit::MakeNew),
        SYS_unlink | SYS_rmdir => it.edit(cwd, a, No, Edit::Remove),
        SYS_unlinkat => it.edit(a, b, No, Edit::Remove),
        SYS_rename => it.rename((cwd, a), (cwd, b)),
        SYS_renameat | SYS_renameat2 => it.rename((a, b), (c, d)),
        SYS_link => it.link((cwd, a), (cwd, b), No),
        SYS_linkat => it.link((a, b), (c, d), if e as i32 & AT_SYMLINK_FOLLOW == 0 { No } else { Yes }),
        SYS_chmod | SYS_chown | SYS_utime | SYS_utimes | SYS_truncate => it.edit(cwd, a, Yes, Edit::Modify),
        SYS_lchown => it.edit(cwd, a, No, Edit::Modify),
        SYS_fchmod | SYS_fchown => it.edit(a, 0, No, Edit::Modify),
        SYS_fchmodat | SYS_futimesat => it.edit(a, b, Yes, Edit::Modify),
        SYS_fchmodat2 | SYS_utimensat => it.edit(a, b, unless_nofollow(d), Edit::Modify),
        SYS_fchownat => it.edit(a, b, unless_nofollow(e), Edit::Modify),
        SYS_setxattr | SYS_removexattr => it.edit_attribute(cwd, a, Yes),
        SYS_lsetxattr | SYS_lremovexattr => it.edit_attribute(cwd, a, No),
        SYS_fsetxattr | SYS_fremovexattr => it.edit_attribute(a, 0, No),

        SYS_write => it.write(a, |_| Ok(c)),
        SYS_writev => it.write(a, |it| it.vector_length(b, c)),
        SYS_sendfile => it.write(a, |it| it.copy_length(b, a, c, d)),
        SYS_copy_file_range => it.write(c, |it| it.copy_length(a, c, b, e)),
        SYS_lseek => it.recorder.streams.seek(call.process, a as i32),
        SYS_flock | SYS_fcntl => match call.process.descriptor_path(a as i32)? {
            Some(path) => it.recorder.lock(&path),
            None => Ok(()),
        },

        // The C library tries the socket of `nscd` whenever it looks up a user, and finds nothing there.
        SYS_socket if a as i32 == AF_UNIX && b as i32 & 0xf == SOCK_STREAM => Ok(()),
        SYS_connect if it.leads_nowhere(b, c)? => Ok(()),
        SYS_socket | SYS_connect | SYS_bind => Err(Uncacheable::new("it uses a socket")),
        SYS_kill if b != 0 && !it.is_own_child(a as i32)? => {
            Err(Uncacheable::new("it signals a process that is not its child"))
        }
        SYS_kill | SYS_rt_sigaction => Ok(()),
        _ => Err(unmodelled(call)),
    }
}

fn unmodelled(call: &Call) -> Uncacheable {
    Uncacheable::new(format!("it makes system call {}, which drv does not model", call.number))
}

struct Interpreter<'a, 'b> {
    recorder: &'a mut Recorder<'b>,
    call: &'a Call,
}

/// A directory's descriptor, and the address of a path that is relative to it.
type PathArguments = (u64, u64);

impl Interpreter<'_, '_> {
    /// Resolves a path. An empty one names nothing new, since the descriptor's file was observed when it was opened.
    fn named(&mut self, directory: u64, address: u64, follow: Follow) -> Result<Option<BString>> {
        let path = match self.call.process.read_string(address) {
            // The call will fail in the same way, whatever the files are.
            Err(Errno::EFAULT | Errno::ENAMETOOLONG) => return Ok(None),
            path => path?,
        };
        if path.is_empty() {
            Ok(None)
        } else {
            resolve(self.recorder, self.call.process, directory as i32, &path, follow)
        }
    }

    /// Resolves a path. A null or empty one names the descriptor's own file.
    fn named_or_open(&mut self, directory: u64, address: u64, follow: Follow) -> Result<Option<BString>> {
        if self.call.process.read_string(address).is_ok_and(|path| path.is_empty()) {
            return Ok(self.call.process.descriptor_path(directory as i32)?);
        }
        self.named(directory, address, follow)
    }

    fn open(&mut self, directory: u64, address: u64, flags: i32) -> Result {
        let has = |wanted: i32| flags & wanted == wanted;
        let follow = if has(O_NOFOLLOW) || has(O_CREAT | O_EXCL) { Follow::No } else { Follow::Yes };
        let Some(path) = self.named(directory, address, follow)? else { return Ok(()) };
        // `O_TMPFILE` names a directory, and makes a file that has no name until `linkat` gives it one.
        if has(O_PATH) || has(O_DIRECTORY) {
            return self.recorder.look(&path, Look::Status).map(drop);
        }
        self.recorder.look(&path, if flags & O_ACCMODE == O_WRONLY { Look::Open } else { Look::Read })?;
        if has(O_CREAT | O_EXCL) {
            self.recorder.edit(&path, Edit::MakeNew)
        } else if flags & O_ACCMODE != O_RDONLY || has(O_CREAT) || has(O_TRUNC) {
            self.recorder.edit(&path, Edit::Write { create: has(O_CREAT), append: has(O_APPEND) && !has(O_TRUNC) })
        } else {
            Ok(())
        }
    }

    fn stat(&mut self, directory: u64, address: u64, follow: Follow) -> Result {
        match self.named(directory, address, follow)? {
            Some(path) if !self.recorder.ignores_size(self.call.process, &path) => {
                self.recorder.look(&path, Look::Status).map(drop)
            }
            _ => Ok(()),
        }
    }

    fn execute(&mut self, directory: u64, address: u64, follow: Follow) -> Result {
        match self.named_or_open(directory, address, follow)? {
            Some(path) => executable::observe(self.recorder, self.call.process, path),
            None if self.call.number == SYS_execveat => Err(Uncacheable::new("it executes a file that has no name")),
            None => Ok(()),
        }
    }

    fn edit(&mut self, directory: u64, address: u64, follow: Follow, edit: Edit) -> Result {
        match self.named_or_open(directory, address, follow)? {
            Some(path) => self.recorder.edit(&path, edit),
            None => Ok(()),
        }
    }

    /// `cp -p` and `install` set a mode through the attribute of an ACL. No other attribute can be replayed.
    fn edit_attribute(&mut self, directory: u64, address: u64, follow: Follow) -> Result {
        if !self.call.process.read_string(self.call.arguments[1])?.starts_with(b"system.posix_acl_") {
            return Err(Uncacheable::new("it changes an extended attribute"));
        }
        self.edit(directory, address, follow, Edit::Modify)
    }

    fn rename(&mut self, from: PathArguments, to: PathArguments) -> Result {
        let from = self.named(from.0, from.1, Follow::No)?;
        let to = self.named(to.0, to.1, Follow::No)?;
        match from.zip(to) {
            Some((from, to)) => self.recorder.rename(&from, &to),
            None => Ok(()),
        }
    }

    fn link(&mut self, from: PathArguments, to: PathArguments, follow: Follow) -> Result {
        self.edit(from.0, from.1, follow, Edit::Modify)?;
        self.edit(to.0, to.1, Follow::No, Edit::MakeNew)
    }

    /// Counts the bytes that go to a file that other processes may be writing to as well.
    fn write(&mut self, descriptor: u64, length: impl FnOnce(&Self) -> Result<u64>) -> Result {
        if self.recorder.counts_writes()
            && let Some(path) = self.call.process.descriptor_path(descriptor as i32)?
            && self.recorder.write_counter(&path).is_some()
        {
            let length = length(self)?;
            if let Some(written) = self.recorder.write_counter(&path) {
                *written = written.saturating_add(length);
            }
        }
        Ok(())
    }

    fn vector_length(&self, address: u64, count: u64) -> Result<u64> {
        let mut total: u64 = 0;
        for index in 0..count.min(UIO_MAXIOV as u64) {
            let [_, length] = self.call.process.read_words(address.wrapping_add(16 * index))?;
            total = total.saturating_add(length);
        }
        Ok(total)
    }

    /// Returns how many bytes the kernel will copy between two files. A wrong count only makes the command uncacheable.
    fn copy_length(&self, source: u64, target: u64, offset_address: u64, length: u64) -> Result<u64> {
        let process = self.call.process;
        let metadata = |descriptor: u64| fs_err::metadata(process.proc_path(&format!("fd/{}", descriptor as i32)));
        let field = |descriptor: u64, name| process.field(&format!("fdinfo/{}", descriptor as i32), name);
        let appends = i32::from_str_radix(&field(target, "flags")?, 8).is_ok_and(|flags| flags & O_APPEND != 0);
        let crosses_devices = metadata(source)?.dev() != metadata(target)?.dev();
        if appends || (crosses_devices && self.call.number == SYS_copy_file_range) {
            // The call fails, and the program falls back to `write`.
            return Ok(0);
        }
        let offset = match offset_address {
            0 => field(source, "pos")?.parse().unwrap_or(0),
            address => process.read_words::<1>(address)?[0],
        };
        Ok(length.min(metadata(source)?.len().saturating_sub(offset)))
    }

    /// Tells whether a process of the sandbox is the caller's child. CMake kills a child whose program it cannot find.
    fn is_own_child(&self, pid: i32) -> Result<bool> {
        let Ok(mut file) = self.recorder.view.open_file(format!("/proc/{pid}/status").as_bytes(), OFlag::O_RDONLY)
        else {
            return Ok(false);
        };
        let mut status = Vec::new();
        file.read_to_end(&mut status)?;
        // This field lists the caller's id in each PID namespace, and the sandbox's comes last.
        let ids = self.call.process.field("status", "NStgid")?;
        let parent_line = format!("PPid:\t{}", ids.split_whitespace().last().unwrap_or_default());
        Ok(status.lines().any(|line| line == parent_line.as_bytes()))
    }

    /// Tells whether a socket's address is a path at which nothing lies.
    fn leads_nowhere(&mut self, address: u64, length: u64) -> Result<bool> {
        let mut bytes = vec![0; (length as usize).min(size_of::<libc::sockaddr_un>())];
        self.call.process.read(address, &mut bytes)?;
        let Some(path) = bytes.strip_prefix(&(AF_UNIX as u16).to_ne_bytes()) else { return Ok(false) };
        let path = &path[..path.find_byte(0).unwrap_or(path.len())];
        if path.is_empty() {
            return Ok(false);
        }
        match resolve(self.recorder, self.call.process, AT_FDCWD, path, Follow::Yes)? {
            Some(path) => Ok(!self.recorder.look(&path, Look::Kind)?.exists()),
            None => Ok(true),
        }
    }
}
