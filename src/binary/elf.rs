//! One ELF file: its identity, its layout and its sections.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use gimli::RunTimeEndian;
use object::{Endian, elf};

use super::compressed::Codec;
use super::contents::{Contents, content_identity, open_regular};
use super::elf_headers::{Headers, Packing, SectionEntry, Segment};
use super::go::GoModule;
use super::version::stamp_of;
use crate::base::{Arch, BuildId, Digest, Identity, Version};

#[derive(Debug, thiserror::Error)]
pub enum BinaryError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a valid ELF file")]
    NotElf,
}

/// An ELF file of any class and byte order. Opening one reads only its headers.
///
/// An *address* here is a link-time address, as in the file's symbols and DWARF.
pub struct Binary {
    contents: Contents,
    path: Option<PathBuf>,
    pub(super) headers: Headers,
    content_identity: OnceLock<Identity>,
    /// That of the file that it was read from.
    stamp: Option<u64>,
    pub(super) digest: OnceLock<Digest>,
    pub(super) go_module: OnceLock<Option<GoModule>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Section<'a> {
    pub address: u64,
    pub data: &'a [u8],
}

impl Binary {
    /// Opens a regular file, and expands it if it is a compressed kernel module. Never blocks.
    pub fn open(path: &Path) -> Result<Self, BinaryError> {
        let mut binary = Self::from_file(&open_regular(path)?)?;
        binary.path = Some(path.to_owned());
        Ok(binary)
    }

    pub fn from_file(file: &File) -> Result<Self, BinaryError> {
        let contents = Contents::map(file)?;
        let binary = match Codec::of_file(&contents) {
            Some(codec) => {
                Self::from_bytes(codec.expand(&contents, None).ok_or(BinaryError::NotElf)?)
            }
            None => Self::new(contents),
        };
        let stamp = Some(stamp_of(&file.metadata()?));
        Ok(Self { stamp, ..binary? })
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, BinaryError> {
        Self::new(Contents::Owned(bytes))
    }

    fn new(contents: Contents) -> Result<Self, BinaryError> {
        Ok(Self {
            headers: Headers::parse(&contents).map_err(|_| BinaryError::NotElf)?,
            contents,
            path: None,
            content_identity: OnceLock::new(),
            stamp: None,
            digest: OnceLock::new(),
            go_module: OnceLock::new(),
        })
    }

    pub fn data(&self) -> &[u8] {
        &self.contents
    }

    /// Where it was opened, if by path.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Whether the file was cut while it was being read, so that what was read is in doubt.
    pub fn shrank(&self) -> bool {
        self.contents.shrank()
    }

    pub fn arch(&self) -> Arch {
        match (self.headers.machine, self.headers.is_64) {
            (elf::EM_X86_64, true) => Arch::X86_64,
            (elf::EM_386, false) => Arch::X86,
            (elf::EM_AARCH64, true) => Arch::Aarch64,
            _ => Arch::Other,
        }
    }

    pub fn endian(&self) -> RunTimeEndian {
        match self.headers.endian.is_big_endian() {
            true => RunTimeEndian::Big,
            false => RunTimeEndian::Little,
        }
    }

    /// The bytes in a pointer.
    pub fn address_size(&self) -> u8 {
        if self.headers.is_64 { 8 } else { 4 }
    }

    pub fn entry(&self) -> u64 {
        self.headers.entry
    }

    /// The GNU build-id, if there is one that fits perf.data.
    pub fn build_id(&self) -> Option<BuildId> {
        BuildId::new(&self.headers.build_id)
    }

    /// The build-id, or else a hash of the whole file.
    pub fn identity(&self) -> Identity {
        let build_id = self.build_id().map(Identity::BuildId);
        build_id.unwrap_or_else(|| self.content_identity())
    }

    fn content_identity(&self) -> Identity {
        let hash = || content_identity(self.data());
        *self.content_identity.get_or_init(hash)
    }

    /// Whether this is the file that `identity` names, or a copy that is more or less stripped.
    pub fn matches(&self, identity: Identity) -> bool {
        let is_version = |Version { stamp, digest }| {
            self.stamp == Some(stamp) || digest.is_some_and(|ran| self.digest().agrees_with(ran))
        };
        self.has_id(identity.id()) && identity.version().is_none_or(is_version)
    }

    pub(crate) fn has_id(&self, id: BuildId) -> bool {
        // perf keeps the first 20 bytes of a longer id.
        let note = &self.headers.build_id;
        let noted = BuildId::new(&note[..note.len().min(BuildId::MAX_LEN)]);
        // A tool that rewrites a recording may drop the mark that tells a hash from a build-id.
        noted.is_some_and(|noted| noted.matches(&id))
            || (self.build_id().is_none() && self.content_identity().id() == id)
    }

    /// The address of the byte at a file offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        // Segments may share file bytes, and it is the executable mapping that was sampled.
        let holding = self
            .loads()
            .filter(|load| offset.wrapping_sub(load.offset) < load.file_size);
        let load = holding.min_by_key(|load| !load.executable)?;
        load.address.checked_add(offset.checked_sub(load.offset)?)
    }

    /// The file offsets of the executable segment and its address, if there is just one.
    pub fn code_segment(&self) -> Option<(Range<u64>, u64)> {
        let mut segments = self.loads().filter(|load| load.executable);
        let code = segments.next().filter(|_| segments.next().is_none())?;
        let len = self.segment_bytes(code)?.len() as u64;
        Some((code.offset..code.offset + len, code.address))
    }

    /// The bytes from an address to the end of its segment, if that is executable.
    pub fn code_at(&self, address: u64) -> Option<&[u8]> {
        self.load_at(address)?
            .executable
            .then(|| self.bytes_at(address))?
    }

    /// What is added to its addresses where the code at these `offsets` is mapped at `start`.
    pub fn bias(&self, start: u64, offsets: Range<u64>) -> Option<u64> {
        let is_mapped = |it: &&Segment| {
            it.offset < offsets.end && offsets.start < it.offset.saturating_add(it.file_size)
        };
        let code = self
            .loads()
            .filter(|load| load.executable)
            .find(is_mapped)?;
        Some(
            start
                .wrapping_sub(offsets.start)
                .wrapping_add(code.offset)
                .wrapping_sub(code.address),
        )
    }

    /// From its lowest address that the file fills to its highest.
    pub fn addresses(&self) -> Range<u64> {
        let start = self.loads().map(|load| load.address).min();
        let end = self
            .loads()
            .map(|load| load.address.saturating_add(load.file_size))
            .max();
        start.unwrap_or(0)..end.unwrap_or(0)
    }

    /// The file offset of the byte at an address.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let load = self.load_at(address)?;
        load.offset.checked_add(address - load.address)
    }

    /// The bytes from an address to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let load = self.load_at(address)?;
        let bytes = self.segment_bytes(load)?;
        bytes.get(usize::try_from(address - load.address).ok()?..)
    }

    pub(super) fn loads(&self) -> impl Iterator<Item = &Segment> {
        let segments = self.headers.segments.iter();
        segments.filter(|segment| segment.kind == elf::PT_LOAD)
    }

    fn load_at(&self, address: u64) -> Option<&Segment> {
        self.loads()
            .find(|load| address >= load.address && address - load.address < load.file_size)
    }

    pub(super) fn segment(&self, kind: elf::ProgramType) -> Option<Section<'_>> {
        let segment = self.headers.segments.iter().find(|s| s.kind == kind)?;
        Some(Section {
            address: segment.address,
            data: self.segment_bytes(segment)?,
        })
    }

    pub(super) fn segment_bytes(&self, segment: &Segment) -> Option<&[u8]> {
        let rest = self.data().get(usize::try_from(segment.offset).ok()?..)?;
        rest.get(..usize::try_from(segment.file_size).ok()?)
    }

    /// A section that has contents, expanded if it is compressed.
    pub fn section(&self, name: &str) -> Option<Section<'_>> {
        let (entry, stored, packing) = self.stored_section(name)?;
        let data = match packing {
            None => stored,
            Some((codec, size)) => {
                let expand = || codec.expand(stored, Some(size));
                entry.expanded.get_or_init(expand).as_deref()?
            }
        };
        let address = entry.address;
        Some(Section { address, data })
    }

    /// Like `section(name).is_some()`, but expands nothing.
    pub fn has_section(&self, name: &str) -> bool {
        self.stored_section(name).is_some()
    }

    fn stored_section(&self, name: &str) -> Option<(&SectionEntry, &[u8], Packing)> {
        if let Some(entry) = self.section_entry(name) {
            return Some((entry, self.stored(entry), entry.packing));
        }
        // The older GNU compression renames the section and has a header of its own.
        let entry = self.section_entry(&format!(".zdebug_{}", name.strip_prefix(".debug_")?))?;
        let (size, packed) = self
            .stored(entry)
            .strip_prefix(b"ZLIB")?
            .split_first_chunk()?;
        Some((
            entry,
            packed,
            Some((Codec::Zlib, u64::from_be_bytes(*size))),
        ))
    }

    pub(super) fn section_entry(&self, name: &str) -> Option<&SectionEntry> {
        self.headers.sections.iter().find(|entry| {
            let rest = self
                .section_name_onward(entry)
                .strip_prefix(name.as_bytes());
            rest.is_some_and(|rest| rest.starts_with(b"\0")) && !entry.stored.is_empty()
        })
    }

    /// A section's name, its terminator and whatever follows.
    pub(super) fn section_name_onward(&self, entry: &SectionEntry) -> &[u8] {
        let names = &self.data()[self.headers.section_names.clone()];
        names.get(entry.name as usize..).unwrap_or_default()
    }

    pub(super) fn stored(&self, entry: &SectionEntry) -> &[u8] {
        &self.data()[entry.stored.clone()]
    }

    /// Whether it keeps the headers of code sections but not the code.
    pub(super) fn is_debug_only(&self) -> bool {
        let sections = &self.headers.sections;
        !sections.is_empty()
            && sections
                .iter()
                .all(|s| !s.executable || s.stored.is_empty())
    }

    pub fn eh_frame_hdr(&self) -> Option<Section<'_>> {
        self.section(".eh_frame_hdr")
            .or_else(|| self.segment(elf::PT_GNU_EH_FRAME))
    }

    /// With no section headers, the data runs on to the end of its segment.
    pub fn eh_frame(&self) -> Option<Section<'_>> {
        self.section(".eh_frame").or_else(|| {
            let header = self.eh_frame_hdr()?;
            let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.address);
            let header = gimli::EhFrameHdr::new(header.data, self.endian());
            let header = header.parse(&bases, self.address_size()).ok()?;
            let address = header.eh_frame_ptr().direct().ok()?;
            let data = self.bytes_at(address)?;
            Some(Section { address, data })
        })
    }

    /// The symbol table that MiniDebugInfo packs inside a stripped file.
    pub(crate) fn mini_debug_info(&self) -> Option<Self> {
        let packed = self.section(".gnu_debugdata")?.data;
        Self::from_bytes(Codec::Xz.expand(packed, None)?).ok()
    }
}

impl AsRef<[u8]> for Binary {
    fn as_ref(&self) -> &[u8] {
        self.data()
    }
}

impl std::fmt::Debug for Binary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Binary({:?}, {:?})", self.path, self.build_id())
    }
}
