//! Recognising a file's format by its first bytes.

use bstr::ByteSlice;

use super::{decompress::Codec, tar};
use crate::text::without_bom;

#[derive(Clone, Copy)]
pub enum Container {
    Tar(Option<Codec>),
    Zip,
    Deb,
}

/// `head` is the file's first 512 bytes. An unknown format counts as tar, and the tar reader then describes it.
pub fn container(head: &[u8]) -> Container {
    match head {
        // A tar has no magic at its start, only a file name, which may look like any.
        _ if tar::is_header(head) => Container::Tar(None),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Container::Zip,
        _ if head.starts_with(b"!<arch>\ndebian-binary") => Container::Deb,
        _ => Container::Tar(Codec::of(head)),
    }
}

/// Describes a file, to complete the sentence "it looks like …".
pub fn describe(head: &[u8]) -> String {
    const MAGIC: [(&[u8], &str); 11] = [
        (b"\x7fELF", "an ELF program or library"),
        (b"!<arch>\n", "a static library"),
        (b"7z\xbc\xaf", "a 7-Zip archive"),
        (b"Rar!", "a RAR archive"),
        (b"\xed\xab\xee\xdb", "an RPM package"),
        (b"\x04\x22\x4d\x18", "LZ4 data"),
        (b"\x1f\x9d", "`compress` data"),
        (b"PK\x03\x04", "a zip archive"),
        (b"%PDF", "a PDF document"),
        (b"version https://git-lfs", "a Git LFS pointer"),
        (b"#!", "a script"),
    ];
    if let Some((_, what)) = MAGIC.iter().find(|(magic, _)| head.starts_with(magic)) {
        return what.to_string();
    }
    if let Some(codec) = Codec::of(head) {
        return format!("{codec} data");
    }
    let text = without_bom(head).trim_ascii().to_ascii_lowercase();
    match text.first() {
        None => "an empty file",
        _ if text.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) => "unknown binary data",
        Some(b'<') if text.contains_str("html") => "a web page (HTML)",
        Some(b'<') => "an XML document",
        Some(b'{' | b'[') => "JSON text",
        _ => "plain text",
    }
    .into()
}
