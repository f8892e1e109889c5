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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dynamic {
    pub needed: Vec<String>,
    pub soname: Option<String>,
    /// These are the entries of `DT_RPATH`. The loader ignores them if there is a `runpath`, even an empty one.
    pub rpath: Vec<String>,
    pub runpath: Option<Vec<String>>,
    pub interpreter: Option<String>,
    /// A program cannot be loaded as a library, even if it is position-independent.
    pub is_program: bool,
}

/// Reads the dynamic section. Returns `None` for a file that the host's loader would not link, such as a static
/// program, a debug file or a GPU code object.
pub fn dynamic(file: &Path) -> io::Result<Option<Dynamic>> {
    let mut file = fs_err::File::open(file)?;
    let Some(layout) = layout(&ReadCache::new(&mut file)) else { return Ok(None) };
    let mut file = BufReader::with_capacity(256, file);
    let mut dynamic = Dynamic { is_program: layout.is_program, ..Dynamic::default() };
    for (tag, offset) in layout.strings {
        let Some(text) = read_string(&mut file, offset)? else { return Ok(None) };
        // An empty entry means the working directory, but an empty search path has no entries.
        let entries = || if text.is_empty() { Vec::new() } else { text.split(':').map(String::from).collect() };
        match tag {
            elf::DT_NEEDED => dynamic.needed.push(text),
            elf::DT_SONAME => dynamic.soname = Some(text),
            elf::DT_RPATH => dynamic.rpath = entries(),
            _ => dynamic.runpath = Some(entries()),
        }
    }
    if let Some(offset) = layout.interpreter {
        dynamic.interpreter = read_string(&mut file, offset)?;
    }
    Ok(Some(dynamic))
}

/// Returns whether this is an ELF file of another class or machine, which the host's loader skips in a search.
pub fn is_foreign(file: &Path) -> io::Result<bool> {
    let data = ReadCache::new(fs_err::File::open(file)?);
    let is_elf = data.read_bytes_at(0, 4).is_ok_and(|magic| magic == elf::ELFMAG);
    let has_header = data.len().is_ok_and(|size| size >= size_of::<FileHeader64<LE>>() as u64);
    Ok(is_elf && has_header && native_header(&data).is_none())
}

fn native_header<'a>(data: impl ReadRef<'a>) -> Option<&'a FileHeader64<LE>> {
    let header = FileHeader64::<LE>::parse(data).ok()?;
    (header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64).then_some(header)
}

fn read_string(file: &mut (impl BufRead + Seek), offset: u64) -> io::Result<Option<String>> {
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(MAX_STRING_BYTES).read_until(0, &mut bytes)?;
    Ok(bytes.strip_suffix(&[0]).map(|text| String::from_utf8_lossy(text).into()))
}

/// What the headers say, with each string as its offset in the file.
struct Layout {
    strings: Vec<(elf::DynamicTag, u64)>,
    interpreter: Option<u64>,
    is_program: bool,
}

/// Reads the segments, as the loader does, since sections may be stripped.
fn layout<'a>(data: impl ReadRef<'a>) -> Option<Layout> {
    let header = native_header(data)?;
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
    let mut layout = Layout { strings: Vec::new(), interpreter: None, is_program: header.e_type(LE) == elf::ET_EXEC };
    for (tag, value) in tags {
        match tag {
            elf::DT_NEEDED | elf::DT_SONAME | elf::DT_RUNPATH | elf::DT_RPATH => {
                layout.strings.push((tag, table.checked_add(value).filter(|&offset| offset < length)?));
            }
            elf::DT_FLAGS_1 => layout.is_program |= value & elf::DF_1_PIE.0 != 0,
            _ => {}
        }
    }
    let interpreter = segments.iter().find(|segment| segment.p_type(LE) == elf::PT_INTERP);
    layout.interpreter = interpreter.map(|segment| segment.p_offset(LE)).filter(|&offset| offset < length);
    Some(layout)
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
