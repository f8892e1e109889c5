//! A process in a sandbox, examined from outside.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use fs_err as fs;
use nix::errno::Errno;
use nix::libc;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

const PAGE_SIZE: usize = 4096;
/// Most paths are shorter than this, so one small read gets them.
const USUAL_PATH_LENGTH: usize = 256;

/// This is the id of a thread in drv's own PID namespace.
#[derive(Clone, Copy, PartialEq)]
pub struct Process(pub i32);

impl Process {
    /// Returns the path of one of the process's files in `/proc`.
    pub fn proc_path(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Returns the path, inside the sandbox, of what a link such as `cwd` or `fd/3` leads to. A pipe, a socket, a
    /// deleted file and a closed descriptor have none.
    pub fn link(self, name: &str) -> io::Result<Option<BString>> {
        let link = self.proc_path(name);
        let target = match std::fs::read_link(&link) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.proc_path("root").exists() => {
                return Ok(None);
            }
            target => target?.into_os_string().into_vec(),
        };
        let is_deleted = target.ends_with(b" (deleted)") && nix::sys::stat::stat(&link)?.st_nlink == 0;
        Ok((target.starts_with(b"/") && !is_deleted).then(|| target.into()))
    }

    pub fn descriptor_path(self, descriptor: i32) -> io::Result<Option<BString>> {
        if descriptor == libc::AT_FDCWD { self.link("cwd") } else { self.link(&format!("fd/{descriptor}")) }
    }

    /// Returns a field of a file such as `status`, whose lines are a name, a colon and a value.
    pub fn field(self, file: &str, name: &str) -> io::Result<String> {
        let text = fs::read(self.proc_path(file))?;
        let value = text.lines().find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"));
        Ok(value.ok_or(Errno::ENOSYS)?.trim().to_str_lossy().into())
    }

    /// Returns a descriptor that becomes readable when the process exits.
    pub fn open(self) -> nix::Result<OwnedFd> {
        // SAFETY: the call takes only numbers, and returns a new descriptor.
        unsafe { owned(libc::syscall(libc::SYS_pidfd_open, self.0, 0)) }
    }

    /// Duplicates each of the process's descriptors but `except`, in the order of their numbers.
    pub fn descriptors(self, except: i32) -> io::Result<Vec<(i32, OwnedFd)>> {
        let process = self.open()?;
        let mut descriptors = Vec::new();
        for entry in fs::read_dir(self.proc_path("fd"))? {
            let number: i32 = entry?.file_name().to_string_lossy().parse().map_err(io::Error::other)?;
            if number != except {
                // SAFETY: the call takes only numbers, and returns a new descriptor.
                let copy = unsafe { owned(libc::syscall(libc::SYS_pidfd_getfd, process.as_raw_fd(), number, 0)) }?;
                descriptors.push((number, copy));
            }
        }
        descriptors.sort_by_key(|(number, _)| *number);
        Ok(descriptors)
    }

    pub fn read(self, address: u64, buffer: &mut [u8]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        let count = process_vm_readv(Pid::from_raw(self.0), &mut [IoSliceMut::new(buffer)], &remote)?;
        if count == buffer.len() { Ok(()) } else { Err(Errno::EFAULT) }
    }

    pub fn read_words<const N: usize>(self, address: u64) -> nix::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub fn write_word(self, address: u64, word: u64) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: size_of::<u64>() }];
        process_vm_writev(Pid::from_raw(self.0), &[IoSlice::new(&word.to_ne_bytes())], &remote).map(drop)
    }

    /// Reads a C string of at most `PATH_MAX` bytes. A null pointer gives an empty string.
    pub fn read_string(self, address: u64) -> nix::Result<Vec<u8>> {
        let mut text = Vec::new();
        if address == 0 {
            return Ok(text);
        }
        loop {
            let start = text.len();
            if start >= libc::PATH_MAX as usize {
                return Err(Errno::ENAMETOOLONG);
            }
            let next = address.wrapping_add(start as u64);
            // The page after the string's last may not be mapped.
            let left_in_page = PAGE_SIZE - next as usize % PAGE_SIZE;
            text.resize(start + left_in_page.min(USUAL_PATH_LENGTH), 0);
            self.read(next, &mut text[start..])?;
            if let Some(end) = text[start..].find_byte(0) {
                text.truncate(start + end);
                break;
            }
        }
        Ok(text)
    }
}

/// # Safety
/// `result` must come straight from a system call that returns a new descriptor.
unsafe fn owned(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: nothing else knows of the descriptor.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
