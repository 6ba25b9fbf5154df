//! Where functions begin and end, according to `.eh_frame`, which stripping leaves in place.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use rustc_hash::FxHashMap;

use crate::binary::Binary;

/// Sorted by start.
pub(super) struct FrameBounds(Vec<Range<u64>>);

impl FrameBounds {
    pub(super) fn new(binary: &Binary) -> Self {
        let Some(section) = binary.eh_frame().filter(|_| !binary.is_relocatable()) else {
            return Self(Vec::new());
        };
        let mut table = EhFrame::new(section.data, binary.endian());
        table.set_address_size(binary.address_size());
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        let mut common = FxHashMap::default();
        let mut functions = Vec::new();
        let mut entries = table.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(partial) = entry else {
                continue;
            };
            let function = partial.parse(|table, bases, offset| {
                let parse = || table.cie_from_offset(bases, offset);
                common.entry(offset.0).or_insert_with(parse).clone()
            });
            // Entries of functions that the linker discarded may remain, at address zero.
            if let Ok(function) = function
                && function.initial_address() != 0
            {
                functions.push(function.initial_address()..function.end_address());
            }
        }
        radsort::sort_by_key(&mut functions, |function| function.start);
        for same_start in functions.chunk_by_mut(|a, b| a.start == b.start) {
            same_start.sort_unstable_by_key(|function| function.end);
        }
        Self(functions)
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = u64> {
        self.0
            .iter()
            .flat_map(|function| [function.start, function.end])
    }

    pub(super) fn find(&self, address: u64) -> Option<&Range<u64>> {
        let after = self.0.partition_point(|function| function.start <= address);
        self.0[..after]
            .last()
            .filter(|function| address < function.end)
    }
}
