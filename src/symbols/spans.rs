//! Cuts a file's code into spans, within which every byte has the same name.
//!
//! A large program is sampled at ten times as many addresses as functions. A reader that does not
//! need the addresses numbers the spans instead, and all that follows has a tenth of the work.

use std::ops::Range;
use std::sync::Arc;

use super::elf::ElfNames;

/// The spans of a file's executable segment, by file offset.
pub struct Spans {
    pub(super) names: Arc<ElfNames>,
    pub(super) cuts: Arc<Cuts>,
}

/// Where spans start. So does each block of [`Spans::LONGEST`] bytes, which keeps searches short.
pub(super) struct Cuts {
    offsets: Range<u64>,
    /// The index of each block's first span, and then the number of spans.
    blocks: Vec<u32>,
    /// From the start of their blocks.
    starts: Vec<u16>,
}

impl Spans {
    pub const LONGEST: u64 = 2048;

    pub fn count(&self) -> usize {
        self.cuts.starts.len()
    }

    /// The index and the first offset of the span that holds `offset`.
    #[inline]
    pub fn find(&self, offset: u64) -> Option<(usize, u64)> {
        let Cuts {
            offsets,
            blocks,
            starts,
        } = &*self.cuts;
        let distance = offsets.contains(&offset).then(|| offset - offsets.start)?;
        let (block, within) = (distance / Self::LONGEST, distance % Self::LONGEST);
        let [first, end] = [0, 1].map(|next| blocks[block as usize + next] as usize);
        let index = first + starts[first + 1..end].partition_point(|&at| at <= within as u16);
        Some((index, offset - within + u64::from(starts[index])))
    }

    /// Whether the span at `offset` lies in one function. Elsewhere each byte is a row of its own.
    pub fn is_function(&self, offset: u64) -> bool {
        self.names.has_whole_span_at(offset)
    }
}

impl Cuts {
    /// `edges` are the addresses at which a name may change; `address` is that of the first offset.
    pub(super) fn new(
        offsets: Range<u64>,
        address: u64,
        edges: impl Iterator<Item = u64>,
    ) -> Option<Self> {
        let len = u32::try_from(offsets.end - offsets.start).ok()?;
        let mut all: Vec<u32> = (0..len).step_by(Spans::LONGEST as usize).collect();
        let distances = edges.filter_map(|edge| u32::try_from(edge.checked_sub(address)?).ok());
        all.extend(distances.filter(|&distance| distance < len));
        // This sort is quick on a few long runs.
        all.sort();
        all.dedup();
        let within = |distance: u32| (u64::from(distance) % Spans::LONGEST) as u16;
        let starts: Vec<u16> = all.into_iter().map(within).collect();
        let firsts = (0..).zip(&starts).filter(|(_, start)| **start == 0);
        let blocks = firsts.map(|(index, _)| index).chain([starts.len() as u32]);
        Some(Self {
            offsets,
            blocks: blocks.collect(),
            starts,
        })
    }
}
