//! Observes the files that the kernel opens by itself to execute a program: interpreters and the dynamic loader.

use std::fs::File;
use std::io::{self, Read};

use bstr::{BString, ByteSlice};
use nix::fcntl::OFlag;
use nix::libc::AT_FDCWD;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache};

use super::Uncacheable;
use super::entry::Kind;
use super::process::Process;
use super::recorder::{Look, Recorder};
use super::resolve::{Follow, resolve};

/// The kernel reads this much of a file to find its `#!` line.
const HEAD_SIZE: u64 = 256;
/// A script's interpreter may be a script too. The kernel gives up before a chain is this long.
const MAX_INTERPRETERS: usize = 8;

pub fn observe(recorder: &mut Recorder, process: Process, mut path: BString) -> Result<(), Uncacheable> {
    for _ in 0..MAX_INTERPRETERS {
        if recorder.look(&path, Look::Read)?.kind != Kind::File {
            break;
        }
        let Some(interpreter) = interpreter(recorder.view.open_file(&path, OFlag::O_RDONLY)?)? else { break };
        let Some(resolved) = resolve(recorder, process, AT_FDCWD, &interpreter, Follow::Yes)? else { break };
        path = resolved;
    }
    Ok(())
}

fn interpreter(file: File) -> io::Result<Option<Vec<u8>>> {
    let mut head = Vec::new();
    (&file).take(HEAD_SIZE).read_to_end(&mut head)?;
    let Some(line) = head.strip_prefix(b"#!") else { return Ok(dynamic_loader(file)) };
    let line = line.lines_with_terminator().next().unwrap_or_default();
    Ok(line.split(|byte| b" \t\n\0".contains(byte)).find(|word| !word.is_empty()).map(Vec::from))
}

fn dynamic_loader(file: File) -> Option<Vec<u8>> {
    let data = &ReadCache::new(file);
    let segments = FileHeader64::<LE>::parse(data).ok()?.program_headers(LE, data).ok()?;
    segments.iter().find_map(|segment| segment.interpreter(LE, data).ok().flatten()).map(Vec::from)
}
