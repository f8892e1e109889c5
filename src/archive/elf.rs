//! What an ELF file asks of the loader, and the parts that it is made of.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::archive::ArchiveFile;
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, LittleEndian as LE, ReadCache, ReadRef};

use crate::tree::Hash;

/// These bounds are far above any real file's needs. They keep a damaged file cheap to read.
const MAX_TAGS: u64 = 4096;
const MAX_STRING_BYTES: u64 = 64 << 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Dynamic {
    pub needed: Vec<String>,
    pub soname: Option<String>,
    /// The entries of `RUNPATH` and `RPATH`, split at colons.
    pub runpaths: Vec<String>,
}

/// Reads the dynamic section. Returns `None` for a file that the host's loader would not link, such as a static
/// program, a debug file or a GPU code object.
pub fn dynamic(file: &Path) -> io::Result<Option<Dynamic>> {
    let mut file = fs_err::File::open(file)?;
    let Some(strings) = string_offsets(&ReadCache::new(&mut file)) else { return Ok(None) };
    let mut file = BufReader::with_capacity(256, file);
    let mut dynamic = Dynamic::default();
    for (tag, offset) in strings {
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::new();
        (&mut file).take(MAX_STRING_BYTES).read_until(0, &mut bytes)?;
        let Some(text) = bytes.strip_suffix(&[0]).map(String::from_utf8_lossy) else { return Ok(None) };
        match tag {
            elf::DT_NEEDED => dynamic.needed.push(text.into()),
            elf::DT_SONAME => dynamic.soname = Some(text.into()),
            _ => dynamic.runpaths.extend(text.split(':').map(String::from)),
        }
    }
    Ok(Some(dynamic))
}

/// Returns the file offset of each dynamic string. It uses segments, as the loader does, since sections may be stripped.
fn string_offsets<'a>(data: impl ReadRef<'a>) -> Option<Vec<(elf::DynamicTag, u64)>> {
    let header = FileHeader64::<LE>::parse(data).ok()?;
    if !header.is_little_endian() || header.e_machine(LE) != elf::EM_X86_64 {
        return None;
    }
    let segments = header.program_headers(LE, data).ok()?;
    let (offset, size) = segments.iter().find(|segment| segment.p_type(LE) == elf::PT_DYNAMIC)?.file_range(LE);
    let count = (size / size_of::<elf::Dyn64<LE>>() as u64).min(MAX_TAGS);
    let tags = data.read_slice_at::<elf::Dyn64<LE>>(offset, count as usize).ok()?.iter();
    let tags = tags.map(|entry| (entry.d_tag(LE), entry.d_val(LE))).take_while(|&(tag, _)| tag != elf::DT_NULL);

    let (_, address) = tags.clone().find(|&(tag, _)| tag == elf::DT_STRTAB)?;
    let table = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).find_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr(LE)).filter(|&within| within < segment.p_filesz(LE))?;
        segment.p_offset(LE).checked_add(within)
    })?;
    let length = data.len().ok()?;
    tags.filter(|(tag, _)| [elf::DT_NEEDED, elf::DT_SONAME, elf::DT_RUNPATH, elf::DT_RPATH].contains(tag))
        .map(|(tag, index)| Some((tag, table.checked_add(index).filter(|&offset| offset < length)?)))
        .collect()
}

/// Returns the names and hashes of an ELF file's sections or a static library's members, in order.
pub fn parts(bytes: &[u8]) -> Option<Vec<(String, Hash)>> {
    let parts = sections::<FileHeader64<Endianness>>(bytes)
        .or_else(|| sections::<FileHeader32<Endianness>>(bytes))
        .or_else(|| members(bytes))?;
    // Real parts do not overlap. Overlapping ones could make drv hash the file any number of times.
    let total: usize = parts.iter().map(|(_, contents)| contents.len()).sum();
    let named = |(name, contents)| (String::from_utf8_lossy(name).into(), Hash::of(contents));
    (total <= bytes.len()).then(|| parts.into_iter().map(named).collect())
}

fn sections<Elf: FileHeader<Endian = Endianness>>(bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let header = Elf::parse(bytes).ok()?;
    let endian = header.endian().ok()?;
    let table = header.sections(endian, bytes).ok()?;
    let part = |section: &Elf::SectionHeader| {
        Some((table.section_name(endian, section).ok()?, section.data(endian, bytes).ok()?))
    };
    // The first section is a placeholder.
    table.iter().skip(1).map(part).collect()
}

fn members(bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let members = ArchiveFile::parse(bytes).ok()?.members();
    members.map(|member| member.and_then(|member| Ok((member.name(), member.data(bytes)?))).ok()).collect()
}
