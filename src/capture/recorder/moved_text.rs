//! Finds the file whose code an anonymous mapping holds. Programs move their text to anonymous
//! memory, at the same addresses, so that huge pages can back it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::files::{Files, MappedFile};
use super::synthesize;
use crate::base::{Identity, Name};
use crate::format::Mmap;
use crate::sys::process_memory;
use crate::sys::procfs::{self, MapEntry};

/// The last huge page may reach this far past the code.
const HUGE_PAGE: u64 = 2 << 20;
const COMPARED_AT_ONCE: usize = 1 << 20;

#[derive(Default)]
pub struct MovedText {
    /// Where each process has mapped the code of files.
    code: FxHashMap<u32, Vec<Range<u64>>>,
    /// All mappings of the last process that was looked at, and its pid.
    maps: (u32, Vec<MapEntry>),
}

/// What an anonymous mapping is a copy of.
pub struct Original {
    pub path: Name,
    pub offset: u64,
    pub identity: Identity,
}

impl MovedText {
    pub fn note_file(&mut self, map: &Mmap) {
        let (known, new) = (
            self.code.entry(map.pid).or_default(),
            map.start..map.start.saturating_add(map.len),
        );
        known.extend((!known.contains(&new)).then_some(new));
    }

    pub fn retain(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.code.retain(|&pid, _| is_alive(pid));
    }

    pub fn note_end(&mut self, pid: u32) {
        self.code.remove(&pid);
    }

    /// The file that has the very bytes of `map` for its addresses. What a mapping replaced is
    /// known only if it `is_new`.
    pub fn original(&mut self, map: &Mmap, is_new: bool, files: &Files) -> Option<Original> {
        if is_new {
            self.code
                .get(&map.pid)?
                .iter()
                .find(|code| code.contains(&map.start))?;
        }
        if is_new || self.maps.0 != map.pid {
            self.maps = (map.pid, procfs::maps(map.pid, true).ok()?);
        }
        let maps = &self.maps.1;
        let before = &maps[..maps.partition_point(|it| it.start < map.start)];
        let is_file =
            |it: &&MapEntry| it.inode != 0 && !synthesize::listed_map(0, it).is_anonymous();
        let inode = before.iter().rfind(is_file)?.inode;
        let first = before
            .iter()
            .rfind(|it| it.inode == inode && it.offset == 0)?;
        let mut magic = [0; 4];
        (process_memory::read(map.pid, first.start, &mut magic).is_ok() && magic == *b"\x7fELF")
            .then_some(())?;
        let mapped = MappedFile {
            pid: map.pid,
            addresses: first.start..first.end,
            path: &first.path,
            mapped_at: None,
        };
        let identity = files.identify(synthesize::listed_map(0, first).extended?.file, &mapped)?;
        let held = files.get(identity, &mapped)?;
        let binary = held.table.binary();
        let address = (map.start - first.start).checked_add(binary.address_of(0)?)?;
        let (code, offset) = (binary.code_at(address)?, binary.offset_of(address)?);
        let bytes = &code[..code.len().min(map.len as usize)];
        let mut copy = vec![0; COMPARED_AT_ONCE.min(bytes.len())];
        let mut parts = bytes
            .chunks(COMPARED_AT_ONCE)
            .zip((map.start..).step_by(COMPARED_AT_ONCE));
        let is_same = |(part, address): (&[u8], u64)| {
            let copy = &mut copy[..part.len()];
            process_memory::read(map.pid, address, copy).is_ok() && copy == part
        };
        (map.len - (bytes.len() as u64) < HUGE_PAGE && parts.all(is_same)).then(|| Original {
            path: first.path.clone(),
            offset,
            identity,
        })
    }
}
