//! The messages between drv and its helpers. Each is a length, any descriptors, and then bincode.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use bincode::config::standard;
use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Refusal;
use super::layout::Layout;
use crate::derivation::Jobserver;

/// A request asks for one sandbox. The command's standard input, output and error are sent with it.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub layout: Layout,
    /// If the command is empty, the sandbox is made and nothing runs.
    pub command: Vec<OsString>,
    pub env: BTreeMap<String, String>,
    pub jobserver: Jobserver,
    pub shuffle: bool,
    pub terminal: Terminal,
}

/// This says how the command relates to the terminal that drv runs on.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Terminal {
    /// The command has its own process group, and cannot reach the terminal.
    Detached,
    /// The command is in drv's process group, like any command of a pipeline.
    Shared,
    /// The command's own group is in the foreground, which a shell needs for job control.
    Foreground,
}

/// Init sends a report once no process of the command is left.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Ended { wait_status: i32, peak_memory: u64 },
    Refused(Refusal),
    Lost,
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let body = bincode::serde::encode_to_vec(message, standard()).map_err(io::Error::other)?;
    let length = body.len().to_ne_bytes();
    let descriptors: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&descriptors)];
    sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(&length)], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    socket.write_all(&body)
}

/// Receives a message and its descriptors. Returns `None` if the other side has hung up.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let mut length = [0; size_of::<usize>()];
    let mut space = nix::cmsg_space!([RawFd; 3]);
    let mut buffers = [IoSliceMut::new(&mut length)];
    let header = match recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC) {
        Ok(header) if header.bytes > 0 => header,
        Ok(_) | Err(Errno::ECONNRESET) => return Ok(None),
        Err(errno) => return Err(errno.into()),
    };
    let descriptors = match header.cmsgs()?.next() {
        // SAFETY: the kernel has just made these descriptors, and nothing else knows of them.
        Some(ControlMessageOwned::ScmRights(raw)) => {
            raw.iter().map(|&fd| unsafe { OwnedFd::from_raw_fd(fd) }).collect()
        }
        _ => Vec::new(),
    };
    let mut body = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut body)?;
    let (message, _) = bincode::serde::decode_from_slice(&body, standard()).map_err(io::Error::other)?;
    Ok(Some((message, descriptors)))
}
