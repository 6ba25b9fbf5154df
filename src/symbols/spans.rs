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
    /// The index of each block's first span.
    blocks: Vec<u32>,
    /// From the start of the segment, and then a step of padding.
    starts: Vec<i32>,
}

/// How many starts a search compares at once, with no branch to mispredict.
const STEP: usize = 16;

impl Spans {
    pub const LONGEST: u64 = 2048;

    pub fn count(&self) -> usize {
        self.cuts.starts.len() - STEP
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
        let mut index = blocks[(distance / Self::LONGEST) as usize] as usize;
        loop {
            let later: &[i32; STEP] = starts[index + 1..].first_chunk()?;
            let passed: u32 = later
                .iter()
                .map(|&at| u32::from(at <= distance as i32))
                .sum();
            index += passed as usize;
            if passed < STEP as u32 {
                return Some((index, offsets.start + starts[index] as u64));
            }
        }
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
        let len = i32::try_from(offsets.end - offsets.start).ok()?;
        let block = Spans::LONGEST as i32;
        let mut starts: Vec<i32> = (0..len).step_by(block as usize).collect();
        let distances = edges.filter_map(|edge| i32::try_from(edge.checked_sub(address)?).ok());
        starts.extend(distances.filter(|&distance| distance < len));
        radsort::sort(&mut starts);
        starts.dedup();
        let firsts = (0..).zip(&starts).filter(|(_, start)| *start % block == 0);
        let blocks = firsts.map(|(index, _)| index).collect();
        starts.extend([i32::MAX; STEP]);
        Some(Self {
            offsets,
            blocks,
            starts,
        })
    }
}
