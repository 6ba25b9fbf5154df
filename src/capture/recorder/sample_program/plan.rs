//! Tells the BPF program which parts of a stack are worth copying.
//!
//! A plan serves all samples whose stack pointer is in one region of addresses, whatever their
//! thread. It is only a hint, so a stale, foreign or half-written one does no harm.

use std::sync::atomic::Ordering::Relaxed;

use crate::sys::bpf::SharedArray;
use crate::unwind::{Extent, PAGE};

pub const REGION_BITS: i32 = 16;
/// A prime, since the stacks of a process's threads lie a power of two apart.
pub const COUNT: usize = 1021;
pub const MAX_RANGES: usize = 6;

/// A plan is its region's number, and then ranges of these words.
pub const START: usize = 0;
pub const END: usize = 1;
/// The address of a return address on the stack, or zero, and its value. If that has changed, the
/// plan is stale.
pub const SLOT: usize = 2;
pub const RETURN_ADDRESS: usize = 3;
pub const RANGE_WORDS: usize = 4;
pub const WORDS: usize = 1 + MAX_RANGES * RANGE_WORDS;

/// A plan that saves fewer pages is not worth the risk of missing one.
const WORTH_SAVING: u64 = 8;

/// Learns from the `extents` that a sample at `sp` needed. `copied` is how many bytes came with
/// it; `None` if they were not enough.
pub fn learn(plans: &SharedArray, sp: u64, extents: &[Extent], copied: Option<u64>) {
    let mut ranges = [[0; RANGE_WORDS]; MAX_RANGES];
    for (index, extent) in extents.iter().enumerate() {
        let (slot, address) = extent.return_slot.unwrap_or_default();
        let Extent { addresses, .. } = extent;
        match ranges.get_mut(index) {
            Some(range) => *range = [addresses.start, addresses.end, slot, address],
            None => ranges[MAX_RANGES - 1][END] = addresses.end,
        }
    }
    ranges[0][START] = sp;
    let lengths = ranges.map(|range| range[END].saturating_sub(range[START]));
    let needed = lengths.into_iter().fold(0, u64::saturating_add);
    match copied {
        Some(copied) if copied.saturating_sub(needed) < WORTH_SAVING * PAGE as u64 => return,
        Some(_) => {}
        // A check that fails leaves the plan to stacks that cannot be copied whole.
        None => ranges[0][SLOT..].copy_from_slice(&[sp, u64::MAX]),
    }
    let region = sp >> REGION_BITS;
    let words = [region].into_iter().chain(ranges.into_iter().flatten());
    for (cell, word) in plans.element(region as usize % COUNT).iter().zip(words) {
        cell.store(word, Relaxed);
    }
}
