//! An ELF file that lies inside another file, as a library does in a zip that is not compressed.

use std::ops::Range;

use object::elf;

use super::elf_headers::Headers;

/// Only what starts at such an offset can be mapped.
const ALIGNMENT: u64 = 4096;
/// How far a file's code may be from its start.
const MAX_DISTANCE: u64 = 256 << 20;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// A member's header: the lengths of its name and its extra field end it.
const ZIP_HEADER: usize = 30;

pub(crate) struct EmbeddedElf<'a> {
    pub offset: u64,
    pub bytes: &'a [u8],
    /// Its name as a member of a zip.
    pub name: Option<&'a [u8]>,
}

impl<'a> EmbeddedElf<'a> {
    /// The ELF file, other than `file` itself, that has code at these offsets of `file`.
    pub fn find(file: &'a [u8], mapped: Range<u64>) -> Option<Self> {
        let first = (mapped.start.saturating_sub(MAX_DISTANCE) / ALIGNMENT).max(1);
        let starts = (first..=mapped.start / ALIGNMENT).rev();
        let (offset, (before, rest)) = starts
            .filter_map(|page| {
                Some((
                    page * ALIGNMENT,
                    file.split_at_checked((page * ALIGNMENT) as usize)?,
                ))
            })
            .find(|(_, (_, rest))| rest.starts_with(&elf::ELFMAG))?;
        let headers = Headers::parse(rest).ok()?;
        let mut code = headers.segments.iter().filter(|it| it.executable);
        code.find(|it| {
            it.offset < mapped.end - offset
                && mapped.start - offset < it.offset.saturating_add(it.file_size)
        })?;
        let segments = headers
            .segments
            .iter()
            .map(|it| it.offset.saturating_add(it.file_size));
        let sections = headers.sections.iter().map(|it| it.stored.end as u64);
        let len = segments.chain(sections).fold(headers.end, u64::max);
        Some(Self {
            offset,
            bytes: rest.get(..usize::try_from(len).ok()?)?,
            name: zip_name(before),
        })
    }
}

/// The name in the header with which `before` ends.
fn zip_name(before: &[u8]) -> Option<&[u8]> {
    let longest = ZIP_HEADER + 2 * usize::from(u16::MAX);
    let before = &before[before.len().saturating_sub(longest)..];
    memchr::memmem::rfind_iter(before, ZIP_MAGIC).find_map(|start| {
        let (&[.., a, b, c, d], rest) = before[start..].split_first_chunk::<ZIP_HEADER>()?;
        let (name, extra) = rest.split_at_checked(u16::from_le_bytes([a, b]).into())?;
        let is_it = extra.len() == usize::from(u16::from_le_bytes([c, d]));
        (is_it && !name.is_empty() && !name.contains(&0)).then_some(name)
    })
}
