//! The headers of an ELF file of any class and byte order, reduced to plain numbers.

use std::ops::Range;
use std::sync::OnceLock;

use object::read::elf::{
    CompressionHeader, FileHeader, NoteIterator, ProgramHeader, SectionHeader,
};
use object::{Endianness, elf};

use super::compressed::Codec;

pub(super) type Elf32 = elf::FileHeader32<Endianness>;
pub(super) type Elf64 = elf::FileHeader64<Endianness>;

/// Note segments and sections beyond this many are not searched for a build-id.
const MAX_NOTE_AREAS: usize = 64;
/// Every address is looked for in all segments. The kernel runs no program with more than 1,170.
const MAX_SEGMENTS: usize = 2048;
/// Marks a module that Wasmtime has precompiled.
const ELFOSABI_WASMTIME: u8 = 200;

pub(super) struct Headers {
    pub is_64: bool,
    pub endian: Endianness,
    pub machine: elf::Machine,
    pub relocatable: bool,
    pub entry: u64,
    /// The whole note, which may be too long for a `BuildId`.
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionEntry>,
    pub section_names: Range<usize>,
    /// The section headers lie past the end of the file.
    pub cut: bool,
    /// The offset at which they end.
    pub end: u64,
}

pub(super) struct Segment {
    pub kind: elf::ProgramType,
    pub executable: bool,
    pub address: u64,
    pub offset: u64,
    pub file_size: u64,
}

/// How a section is compressed, and its size when expanded.
pub(super) type Packing = Option<(Codec, u64)>;

pub(super) struct SectionEntry {
    pub name: u32,
    pub kind: elf::SectionType,
    pub executable: bool,
    pub address: u64,
    pub size: u64,
    pub align: u64,
    pub link: u32,
    /// Its bytes in the file, after any compression header. Empty if they are not there.
    pub stored: Range<usize>,
    pub packing: Packing,
    pub expanded: OnceLock<Option<Vec<u8>>>,
}

impl Headers {
    pub(super) fn parse(data: &[u8]) -> object::Result<Self> {
        match Elf32::parse(data) {
            Ok(header) => Self::parse_as(header, data),
            Err(_) => Self::parse_as(Elf64::parse(data)?, data),
        }
    }

    fn parse_as<Elf>(header: &Elf, data: &[u8]) -> object::Result<Self>
    where
        Elf: FileHeader<Endian = Endianness>,
    {
        let endian = header.endian()?;
        let segments = header.program_headers(endian, data)?;
        let segments = &segments[..segments.len().min(MAX_SEGMENTS)];
        // A program runs without its section headers, so bad ones are no error.
        let sections = header.section_headers(endian, data);
        let cut = sections.is_err();
        let sections = sections.unwrap_or_default();

        let segment_notes = segments.iter().map(|segment| segment.notes(endian, data));
        let section_notes = sections.iter().map(|section| section.notes(endian, data));
        // Sections first: a debug file's segments may point at bytes that were stripped.
        let notes = section_notes.chain(segment_notes).flatten().flatten();
        let mut notes = notes.take(MAX_NOTE_AREAS);
        let build_id = notes.find_map(|notes| find_build_id(notes, endian));

        let end =
            Into::<u64>::into(header.e_shoff(endian)).saturating_add(size_of_val(sections) as u64);
        let sections: Vec<_> = sections
            .iter()
            .map(|section| SectionEntry::new::<Elf>(section, endian, data))
            .collect();
        let names = header.shstrndx(endian, data).ok();
        let names = names.and_then(|index| sections.get(index as usize));
        let mut headers = Self {
            is_64: header.is_type_64(),
            endian,
            machine: header.e_machine(endian),
            relocatable: header.e_type(endian) == elf::ET_REL,
            entry: header.e_entry(endian).into(),
            build_id: build_id.unwrap_or_default().to_vec(),
            segments: segments.iter().map(|s| Segment::new(s, endian)).collect(),
            section_names: names.map(|names| names.stored.clone()).unwrap_or_default(),
            sections,
            cut,
            end,
        };
        if data[7] == ELFOSABI_WASMTIME && segments.is_empty() {
            headers.load_as_stored(data.len());
        }
        Ok(headers)
    }

    /// For a file without segments that is mapped as it is. Its symbols count from its code.
    fn load_as_stored(&mut self, len: usize) -> Option<()> {
        let start = self.sections.iter().find(|it| it.executable)?.stored.start;
        for section in &mut self.sections {
            section.address = section.stored.start.saturating_sub(start) as u64;
        }
        self.segments.push(Segment {
            kind: elf::PT_LOAD,
            executable: true,
            address: 0,
            offset: start as u64,
            file_size: (len - start) as u64,
        });
        Some(())
    }
}

pub(super) fn find_build_id<'a, Elf: FileHeader>(
    notes: NoteIterator<'a, Elf>,
    endian: Elf::Endian,
) -> Option<&'a [u8]> {
    let mut notes = notes.map_while(Result::ok);
    let note = notes.find(|note| {
        note.n_type(endian) == elf::NT_GNU_BUILD_ID && note.name() == elf::ELF_NOTE_GNU
    });
    note.map(|note| note.desc())
}

impl Segment {
    fn new<Header: ProgramHeader>(header: &Header, endian: Header::Endian) -> Self {
        Self {
            kind: header.p_type(endian),
            executable: header.p_flags(endian).contains(elf::PF_X),
            address: header.p_vaddr(endian).into(),
            offset: header.p_offset(endian).into(),
            file_size: header.p_filesz(endian).into(),
        }
    }
}

impl SectionEntry {
    fn new<Elf: FileHeader>(header: &Elf::SectionHeader, endian: Elf::Endian, data: &[u8]) -> Self {
        let (place, packing) = match header.compression(endian, data) {
            Ok(None) => (header.file_range(endian), None),
            Ok(Some((packed, offset, len))) => {
                let codec = match packed.ch_type(endian) {
                    elf::ELFCOMPRESS_ZSTD => Codec::Zstd,
                    _ => Codec::Zlib,
                };
                let size = packed.ch_size(endian).into();
                (Some((offset, len)), Some((codec, size)))
            }
            Err(_) => (None, None),
        };
        let stored = place.and_then(|(offset, len)| {
            let end = usize::try_from(offset.checked_add(len)?).ok()?;
            (end <= data.len()).then_some(offset as usize..end)
        });
        Self {
            name: header.sh_name(endian),
            kind: header.sh_type(endian),
            executable: header.sh_flags(endian).contains(elf::SHF_EXECINSTR),
            address: header.sh_addr(endian).into(),
            size: header.sh_size(endian).into(),
            align: header.sh_addralign(endian).into(),
            link: header.sh_link(endian),
            stored: stored.unwrap_or_default(),
            packing,
            expanded: OnceLock::new(),
        }
    }
}
