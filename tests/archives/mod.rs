//! Archives and patches, from a recipe to a store path.

mod limits;
mod patches;
mod published;
mod released;
mod series;
mod unpacking;

use std::path::Path;

use tar::EntryType;

use crate::support::*;

/// Declares the source `a`, which is the space's file `name` with `more` keys.
pub fn declare(space: &Space, name: &str, more: &str) {
    let url = url::Url::from_file_path(space.path(name)).unwrap();
    let pin = sha256(std::fs::read(space.path(name)).unwrap());
    space.write("derivations/test.toml", format!("[source.a]\nurls = [\"{url}\"]\nsha256 = \"{pin}\"\n{more}\n"));
}

/// Describes all that a tree holds of `dir`, as text. Bytes past ASCII are escaped, so that no two names look alike.
pub fn described(dir: impl AsRef<Path>) -> String {
    let script = "export LC_ALL=C
        { find . -type d -printf '%p/\\n' -o -type l -printf '%p -> %l\\n' -o -perm -100 -printf '%p*\\n'
          find . -type f -exec sha256sum {} +; } | sort | cat -v";
    sh(dir, script)
}

/// Makes a header with any name and size, even ones that no tar program would write.
fn header(kind: EntryType, mode: u32, name: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len().min(100)].copy_from_slice(&name.as_bytes()[..name.len().min(100)]);
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_cksum();
    let long = if name.len() > 100 { member(EntryType::GNULongName, "././@LongLink", name) } else { Vec::new() };
    [&long[..], header.as_bytes()].concat()
}

fn member(kind: EntryType, name: &str, text: &str) -> Vec<u8> {
    let padding = vec![0; text.len().wrapping_neg() % 512];
    [&header(kind, 0o644, name, "", text.len() as u64), text.as_bytes(), &padding].concat()
}

fn file(name: &str, text: &str) -> Vec<u8> {
    member(EntryType::Regular, name, text)
}

fn link(kind: EntryType, name: &str, target: &str) -> Vec<u8> {
    header(kind, 0o777, name, target, 0)
}

fn tar_of(members: &[Vec<u8>]) -> Vec<u8> {
    [members.concat(), vec![0; 1024]].concat()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

#[track_caller]
fn assert_only_the_download_is_stored(space: &Space) {
    assert_eq!(sh(space.store(), "find objects runs -mindepth 1 ! -name '*-a-archive'"), "");
}
