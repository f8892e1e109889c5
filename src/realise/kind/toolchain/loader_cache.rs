//! `/etc/ld.so.cache`. The loader never reads `ld.so.conf`: it finds the directories listed there only through this file.
//!
//! | bytes | what, with numbers in little-endian order |
//! | --- | --- |
//! | 48 | the magic, the number of entries, the size of the strings, a flag for the byte order, and zeros |
//! | 24 for each library | its type, the file offsets of its name and of its path, and zeros |
//! | the rest | the strings, each ended by a NUL |

use std::cmp::Reverse;
use std::io::Read;

use bstr::ByteSlice;

use super::{Result, Root};
use crate::tree::{Node, Source};

/// Debian's loader searches these without a cache.
const SYSTEM_DIRS: [&str; 4] = ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib", "/usr/lib"];

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LITTLE_ENDIAN: u32 = 2;
/// This is `FLAG_ELF_LIBC6 | FLAG_X8664_LIB64`.
const X86_64_LIBRARY: u32 = 0x303;

struct Library {
    name: String,
    path: String,
}

/// Writes the cache if some library can be found only through it.
pub fn write(root: &mut Root) -> Result<()> {
    let dirs = configured_dirs(root)?;
    let mut is_needed = false;
    for dir in dirs.iter().filter(|dir| !SYSTEM_DIRS.contains(&dir.as_str())) {
        is_needed |= !libraries_in(root, dir)?.is_empty();
    }
    if !is_needed {
        return Ok(());
    }
    let mut libraries = Vec::new();
    for dir in dirs.iter().map(String::as_str).chain(SYSTEM_DIRS) {
        libraries.extend(libraries_in(root, dir)?);
    }
    // The sort is stable, so the earliest directory that has a name keeps it.
    libraries.sort_by_cached_key(|library| Reverse(sort_key(&library.name)));
    libraries.dedup_by(|later, earlier| later.name == earlier.name);
    root.write("etc/ld.so.cache", &encode(&libraries))
}

/// Debian's `ld.so.conf` includes `ld.so.conf.d/*.conf`. Those files count even without `libc-bin`, which ships it.
fn configured_dirs(root: &Root) -> Result<Vec<String>> {
    let parts = root.list("/etc/ld.so.conf.d").into_iter().filter(|path| path.ends_with(".conf"));
    let mut dirs = Vec::new();
    for file in parts.chain(["/etc/ld.so.conf".into()]) {
        for line in root.read(&file)?.to_str_lossy().lines() {
            let dir = line.split('#').next().unwrap_or_default().trim().trim_end_matches('/');
            if dir.starts_with('/') {
                dirs.push(dir.into());
            }
        }
    }
    Ok(dirs)
}

fn libraries_in(root: &Root, dir: &str) -> Result<Vec<Library>> {
    let mut libraries = Vec::new();
    for path in root.list(dir) {
        let name = path[dir.len() + 1..].to_owned();
        let is_named_so = (name.starts_with("lib") || name.starts_with("ld-")) && name.contains(".so");
        let Some(Node::File(file)) = root.get(&path).filter(|_| is_named_so) else { continue };
        let mut header = Vec::new();
        root.staging.open(file)?.take(20).read_to_end(&mut header)?;
        // These bytes say that the file is a 64-bit ELF shared object for x86-64.
        if header.starts_with(b"\x7fELF\x02") && header.ends_with(&[3, 0, 62, 0]) {
            libraries.push(Library { name, path });
        }
    }
    Ok(libraries)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Token {
    Character(i8),
    Number(u64),
}

/// The loader bisects the entries in descending order of this key. A run of digits is compared as a number.
fn sort_key(name: &str) -> Vec<Token> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let token = |run: &[u8]| match run.to_str_lossy().parse() {
        Ok(number) => Token::Number(number),
        Err(_) => Token::Character(run[0].cast_signed()),
    };
    runs.map(token).collect()
}

fn encode(libraries: &[Library]) -> Vec<u8> {
    let strings_start = HEADER_SIZE + ENTRY_SIZE * libraries.len();
    let mut entries = Vec::new();
    let mut strings = Vec::new();
    for Library { name, path } in libraries {
        // The name is the end of the path, so both share one string.
        let path_offset = strings_start + strings.len();
        let name_offset = path_offset + path.len() - name.len();
        entries.extend([X86_64_LIBRARY, name_offset as u32, path_offset as u32, 0, 0, 0]);
        strings.extend(path.bytes().chain([0]));
    }
    let header = [libraries.len() as u32, strings.len() as u32, LITTLE_ENDIAN, 0, 0, 0, 0];
    let numbers: Vec<u8> = header.into_iter().chain(entries).flat_map(u32::to_le_bytes).collect();
    [MAGIC, &numbers, &strings].concat()
}
