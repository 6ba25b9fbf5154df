//! Which compilation unit holds an address.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{DebugAbbrevOffset, DebugInfoOffset, UnitType};

use super::files::{Dwarf, Files, Reader};
use crate::binary::{Binary, Timeline};

/// addr2line recurses once for each level of inlining. Compilers stay below a few hundred.
const MAX_NESTING: isize = 1000;
/// The ranges of one unit beyond this many are left out, as units could all share one long list.
const MAX_RANGES_PER_BYTE: usize = 4;

pub(super) struct Units {
    /// In the order of the file.
    units: Vec<Unit>,
    /// From `.debug_aranges`.
    indexed: Coverage,
    /// From the units that it leaves out, which clang's all are.
    unindexed: OnceLock<Coverage>,
}

pub(super) struct Unit {
    offset: DebugInfoOffset,
    pub abbreviations: DebugAbbrevOffset,
    size: usize,
    may_have_code: bool,
    indexed: bool,
    shallow: OnceLock<bool>,
    pub split_file: OnceLock<Option<Binary>>,
}

#[derive(Default)]
struct Coverage {
    timeline: Timeline,
    units: Vec<usize>,
    /// The linker moves discarded functions to address zero. Below this, they overlap real ones.
    discarded_end: u64,
}

impl Coverage {
    fn new(mut ranges: Vec<(Range<u64>, usize)>) -> Self {
        let discarded = ranges.extract_if(.., |(range, _)| range.start == 0);
        let discarded_end = discarded.map(|(range, _)| range.end).max().unwrap_or(0);
        Self {
            timeline: Timeline::new(ranges.iter().map(|(range, _)| range.clone())),
            units: ranges.iter().map(|&(_, unit)| unit).collect(),
            discarded_end,
        }
    }

    /// Of units that share an inline function, the linker keeps the first one's copy.
    fn find(&self, address: u64) -> Option<usize> {
        let units = self.timeline.all(address).map(|range| self.units[range]);
        units.min().filter(|_| address >= self.discarded_end)
    }
}

impl Units {
    pub(super) fn new(dwarf: &Dwarf) -> Self {
        let mut units = Vec::new();
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            units.extend(header.debug_info_offset().map(|offset| Unit {
                offset,
                abbreviations: header.debug_abbrev_offset(),
                size: header.length_including_self(),
                may_have_code: matches!(
                    header.type_(),
                    UnitType::Compilation | UnitType::Skeleton(_)
                ),
                indexed: false,
                shallow: OnceLock::new(),
                split_file: OnceLock::new(),
            }));
        }
        let mut ranges = Vec::new();
        let mut sets = dwarf.debug_aranges.headers();
        while let Ok(Some(set)) = sets.next() {
            let found = units.binary_search_by_key(&set.debug_info_offset(), |unit| unit.offset);
            let Ok(unit) = found else { continue };
            units[unit].indexed = true;
            let mut entries = set.entries();
            while let Ok(Some(entry)) = entries.next() {
                ranges.push((entry.range().begin..entry.range().end, unit));
            }
        }
        Self {
            units,
            indexed: Coverage::new(ranges),
            unindexed: OnceLock::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.units.len()
    }

    pub(super) fn get(&self, unit: usize) -> &Unit {
        &self.units[unit]
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Unit> {
        self.units.iter()
    }

    pub(super) fn size(&self, unit: usize) -> usize {
        self.units[unit].size
    }

    pub(super) fn holding(&self, files: &Files, address: u64) -> Option<usize> {
        let unindexed = || {
            self.unindexed
                .get_or_init(|| self.read_unindexed(&files.dwarf()))
        };
        self.indexed
            .find(address)
            .or_else(|| unindexed().find(address))
    }

    fn read_unindexed(&self, dwarf: &Dwarf) -> Coverage {
        let mut ranges = Vec::new();
        let mut table = None;
        let units = self.units.iter().enumerate();
        for (index, unit) in units.filter(|(_, unit)| unit.may_have_code && !unit.indexed) {
            let mut read = || {
                let header = dwarf.unit_header(unit.offset)?;
                let abbreviations = match table.take() {
                    Some((offset, shared)) if offset == unit.abbreviations => shared,
                    _ => dwarf.abbreviations(&header)?,
                };
                let (_, abbreviations) = table.insert((unit.abbreviations, abbreviations));
                let parsed =
                    gimli::Unit::new_with_abbreviations(dwarf, header, abbreviations.clone())?;
                let mut list = dwarf.unit_ranges(&parsed)?;
                for _ in 0..unit.size.max(1024) * MAX_RANGES_PER_BYTE {
                    let Some(range) = list.next()? else { break };
                    ranges.push((range.begin..range.end, index));
                }
                gimli::Result::Ok(())
            };
            // A damaged unit costs only its own addresses.
            let _ = read();
        }
        Coverage::new(ranges)
    }
}

impl Unit {
    /// Whether addr2line can read it without overflowing the stack.
    pub(super) fn is_shallow(&self, dwarf: &Dwarf) -> bool {
        let check = || {
            dwarf
                .unit_header(self.offset)
                .is_ok_and(|h| is_shallow(dwarf, &h))
        };
        *self.shallow.get_or_init(check)
    }
}

pub(super) fn is_shallow<'a>(dwarf: &Dwarf<'a>, header: &gimli::UnitHeader<Reader<'a>>) -> bool {
    let reaches_limit = || {
        let abbreviations = dwarf.abbreviations(header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() && entries.next_depth() < MAX_NESTING {
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
        gimli::Result::Ok(entries.next_depth() >= MAX_NESTING)
    };
    // addr2line stops at the same error.
    !reaches_limit().unwrap_or(false)
}
