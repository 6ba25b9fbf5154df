//! Which compilation unit holds an address.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{DebugAbbrevOffset, DebugInfoOffset, DwoId, UnitType};

use super::files::{Dwarf, Files};
use super::outline::Outline;
use crate::binary::{Binary, RangeIndex};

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
    pub size: usize,
    may_have_code: bool,
    indexed: bool,
    outline: OnceLock<Arc<Outline>>,
    pub split_file: OnceLock<Option<Binary>>,
}

#[derive(Default)]
struct Coverage {
    index: RangeIndex,
    units: Vec<usize>,
    /// The linker moves discarded functions to address zero. Below this, they overlap real ones.
    discarded_end: u64,
}

impl Coverage {
    fn new(mut ranges: Vec<(Range<u64>, usize)>) -> Self {
        let discarded = ranges.extract_if(.., |(range, _)| range.start == 0);
        let discarded_end = discarded.map(|(range, _)| range.end).max().unwrap_or(0);
        Self {
            index: RangeIndex::new(ranges.iter().map(|(range, _)| range.clone())),
            units: ranges.iter().map(|&(_, unit)| unit).collect(),
            discarded_end,
        }
    }

    /// Of units that share an inline function, the linker keeps the first one's copy.
    fn find(&self, address: u64) -> Option<usize> {
        let units = self.index.all(address).map(|range| self.units[range]);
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
                outline: OnceLock::new(),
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

    pub(super) fn starting_at(&self, offset: usize) -> Option<&Unit> {
        let index = self.binary_search_by_key(&offset, |unit| unit.offset.0);
        self.units.get(index.ok()?)
    }

    /// The skeleton of a split unit. It is `likely`, unless several units hold one address.
    pub(super) fn skeleton(&self, dwarf: &Dwarf, id: DwoId, likely: usize) -> Option<&Unit> {
        let has_id = |unit: &&Unit| {
            let parsed = dwarf.unit_header(unit.offset).and_then(|it| dwarf.unit(it));
            parsed.is_ok_and(|parsed| parsed.dwo_id == Some(id))
        };
        self.get(likely).into_iter().chain(&self.units).find(has_id)
    }

    pub(super) fn holding(&self, files: &Files, address: u64) -> Option<usize> {
        let read = || self.read_unindexed(&files.dwarf());
        (self.indexed.find(address)).or_else(|| self.unindexed.get_or_init(read).find(address))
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

impl std::ops::Deref for Units {
    type Target = [Unit];

    fn deref(&self) -> &[Unit] {
        &self.units
    }
}

impl Unit {
    pub(super) fn outline(&self, dwarf: &Dwarf) -> &Arc<Outline> {
        let read = || Outline::of_unit(dwarf, dwarf.unit_header(self.offset).ok());
        self.outline.get_or_init(read)
    }
}
