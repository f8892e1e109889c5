//! The descriptors that a command inherits: its input files, and its standard output and error.
//!
//! Output to a pipe goes through a pipe of drv's, which keeps a copy. Output to a file goes straight there, since a
//! program can tell a file from a pipe, and drv reads it back afterwards.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use bstr::BString;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::Serialize;

use super::Uncacheable;
use super::effects::copy_exactly;
use super::entry::Effect;
use super::process::Process;
use super::recorder::changed_meanwhile;

type Result<T = ()> = std::result::Result<T, Uncacheable>;

const NULL_DEVICE: u64 = libc::makedev(1, 3);
/// drv holds what a command prints to a pipe in memory.
const MAX_PRINTED: usize = 64 << 20;

/// This is what a command can tell about a descriptor without reading it. It is part of the key.
#[derive(PartialEq, Serialize)]
pub enum Shape {
    /// `/dev/null`, or an input pipe that is at its end. make gives a command either, depending on its other jobs.
    Empty,
    Input {
        path: BString,
        offset: u64,
    },
    OutputPipe,
    OutputFile {
        is_empty: bool,
    },
    SameAsStdout,
}

struct Stream {
    number: i32,
    shape: Shape,
    file: File,
    /// This is what the command has printed to a pipe.
    printed: Vec<u8>,
    output_file: Option<OutputFile>,
}

struct OutputFile {
    path: BString,
    original_size: u64,
    /// The command has asked to write this many bytes.
    written: u64,
    appends: bool,
}

#[derive(Default)]
pub struct Streams(Vec<Stream>);

impl Streams {
    pub fn new(process: Process, descriptors: Vec<(i32, OwnedFd)>) -> Result<Self> {
        if descriptors.get(2).is_none_or(|(number, _)| *number != 2) {
            return Err(Uncacheable::new("one of its standard streams is closed"));
        }
        let mut streams: Vec<Stream> = Vec::new();
        for (number, fd) in descriptors {
            let mut stream =
                Stream { number, shape: Shape::Empty, file: fd.into(), printed: Vec::new(), output_file: None };
            let metadata = stream.file.metadata()?;
            let is_null = metadata.file_type().is_char_device() && metadata.rdev() == NULL_DEVICE;
            stream.shape = match number {
                _ if is_null => Shape::Empty,
                2 if is_same_file(&metadata, &streams[1].file.metadata()?) => Shape::SameAsStdout,
                1 | 2 => stream.examine_output(process, &metadata)?,
                _ => stream.examine_input(process, &metadata)?,
            };
            streams.push(stream);
        }
        Ok(Self(streams))
    }

    pub fn shapes(&self) -> Vec<(i32, &Shape)> {
        self.0.iter().map(|stream| (stream.number, &stream.shape)).collect()
    }

    pub fn has_output_file(&self) -> bool {
        self.0.iter().any(|stream| stream.output_file.is_some())
    }

    pub fn write_counter(&mut self, path: &[u8]) -> Option<&mut u64> {
        let mut files = self.0.iter_mut().filter_map(|stream| stream.output_file.as_mut());
        files.find(|file| file.path == path).map(|file| &mut file.written)
    }

    /// Notes an `lseek`, from which a command would learn how much others have written to its output file.
    pub fn seek(&self, process: Process, descriptor: i32) -> Result {
        for file in self.0.iter().filter_map(|stream| stream.output_file.as_ref()) {
            if file.original_size > 0 && process.descriptor_path(descriptor)?.as_ref() == Some(&file.path) {
                return Err(Uncacheable::new(format!("it seeks in `{}`, where its output goes", file.path)));
            }
        }
        Ok(())
    }

    /// Keeps a copy of what the command has printed to a pipe.
    pub fn keep_printed(&mut self, number: i32, bytes: &[u8]) -> Result {
        let printed = &mut self.0[number as usize].printed;
        if printed.len() + bytes.len() > MAX_PRINTED {
            return Err(Uncacheable::new(format!("it prints more than {} MiB", MAX_PRINTED >> 20)));
        }
        printed.extend_from_slice(bytes);
        Ok(())
    }

    /// Returns the effects on the streams of a command that has ended.
    pub fn effects(&self) -> Result<Vec<Effect>> {
        let mut effects = Vec::new();
        for stream in &self.0 {
            let descriptor = stream.number;
            if let Shape::Input { .. } = stream.shape {
                effects.push(Effect::Seek { descriptor, offset: (&stream.file).stream_position()? });
            } else if let Some(output) = &stream.output_file {
                let size = stream.file.metadata()?.len();
                let is_at_end = output.appends || (&stream.file).stream_position()? == size;
                if !is_at_end || output.original_size.checked_add(output.written) != Some(size) {
                    return Err(changed_meanwhile(&output.path));
                }
                effects.push(Effect::Print { descriptor, size: output.written });
            } else if !stream.printed.is_empty() {
                effects.push(Effect::Print { descriptor, size: stream.printed.len() as u64 });
            }
        }
        Ok(effects)
    }

    /// Copies what the command wrote to one of its streams.
    pub fn copy_output(&self, number: i32, size: u64, out: &mut dyn Write) -> io::Result<()> {
        let stream = self.get(number)?;
        let Some(output) = &stream.output_file else { return out.write_all(&stream.printed) };
        let mut file = File::open(format!("/proc/self/fd/{}", stream.file.as_raw_fd()))?;
        file.seek(SeekFrom::Start(output.original_size))?;
        copy_exactly(&mut file, out, size)
    }

    pub fn print(&self, number: i32, size: u64, body: &mut dyn Read) -> io::Result<()> {
        copy_exactly(body, &mut Blocking(&self.get(number)?.file), size)
    }

    pub fn set_offset(&self, number: i32, offset: u64) -> io::Result<()> {
        (&self.get(number)?.file).seek(SeekFrom::Start(offset)).map(drop)
    }

    /// Duplicates the descriptor of each output that is a pipe.
    pub fn output_pipes(&self) -> io::Result<Vec<(i32, File)>> {
        let pipes = self.0.iter().filter(|stream| stream.shape == Shape::OutputPipe);
        pipes.map(|stream| Ok((stream.number, stream.file.try_clone()?))).collect()
    }

    fn get(&self, number: i32) -> io::Result<&Stream> {
        self.0.iter().find(|stream| stream.number == number).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

impl Stream {
    fn flags(&self) -> nix::Result<OFlag> {
        fcntl(&self.file, FcntlArg::F_GETFL).map(OFlag::from_bits_retain)
    }

    fn examine_input(&self, process: Process, metadata: &Metadata) -> Result<Shape> {
        let is_read_only = self.flags()? & OFlag::O_ACCMODE == OFlag::O_RDONLY;
        match process.descriptor_path(self.number)? {
            Some(path) if is_read_only && metadata.is_file() && !path.starts_with(b"/proc/") => {
                Ok(Shape::Input { path, offset: (&self.file).stream_position()? })
            }
            None if is_read_only && metadata.file_type().is_fifo() => {
                let mut pipe = [PollFd::new(self.file.as_fd(), PollFlags::POLLIN)];
                poll(&mut pipe, PollTimeout::ZERO)?;
                let is_at_end = pipe[0].revents() == Some(PollFlags::POLLHUP);
                if is_at_end { Ok(Shape::Empty) } else { Err(Uncacheable::new("it can read from a pipe")) }
            }
            _ => Err(self.unsupported()),
        }
    }

    fn examine_output(&mut self, process: Process, metadata: &Metadata) -> Result<Shape> {
        let flags = self.flags()?;
        if flags & OFlag::O_ACCMODE != OFlag::O_WRONLY {
            return Err(self.unsupported());
        }
        if metadata.file_type().is_fifo() {
            return Ok(Shape::OutputPipe);
        }
        let appends = flags.contains(OFlag::O_APPEND);
        match process.descriptor_path(self.number)? {
            Some(path) if metadata.is_file() && (appends || (&self.file).stream_position()? == metadata.len()) => {
                self.output_file = Some(OutputFile { path, original_size: metadata.len(), written: 0, appends });
                Ok(Shape::OutputFile { is_empty: metadata.len() == 0 })
            }
            _ => Err(self.unsupported()),
        }
    }

    fn unsupported(&self) -> Uncacheable {
        Uncacheable::new(format!("it inherits descriptor {}, which drv cannot observe", self.number))
    }
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    one.dev() == other.dev() && one.ino() == other.ino()
}

/// Writes to a descriptor that the build may have made non-blocking.
pub struct Blocking<'a>(pub &'a File);

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
