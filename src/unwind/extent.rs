//! Which parts of a stack a walk read, so that later samples can capture just those.

use std::ops::Range;

use super::MAX_FRAMES;
use super::walk::Step;

/// A frame's saved registers, and a signal frame's, are within this distance of its two ends.
const MARGIN: u64 = 2 << 10;
/// The inside of a smaller frame is not worth leaving out.
const LARGE_FRAME: u64 = 16 << 10;
/// Room for a stack that is somewhat deeper next time.
const SLACK: u64 = 64 << 10;
/// How far to look past the word for which a stack was cut.
const LOOK_AHEAD: u64 = 128 << 10;

/// A run of frames with no large one among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub addresses: Range<u64>,
    /// The slot that the large frame below it returns through, and the address in it.
    pub return_slot: Option<(u64, u64)>,
}

pub(super) fn of(steps: &[Step], missed: Option<u64>) -> Vec<Extent> {
    let is_too_deep = steps.len() > MAX_FRAMES;
    let mut extents: Vec<Extent> = Vec::new();
    let mut add = |sp: u64, below: u64, above: u64, return_slot| {
        let end = sp.saturating_add(above);
        match extents.last_mut() {
            Some(Extent { addresses, .. })
                if (addresses.start..addresses.end.saturating_add(LARGE_FRAME)).contains(&sp) =>
            {
                addresses.end = addresses.end.max(end)
            }
            _ => extents.push(Extent {
                addresses: sp.saturating_sub(below)..end,
                return_slot,
            }),
        }
    };
    for (depth, step) in steps.iter().enumerate().take(MAX_FRAMES + 1) {
        let Some(sp) = step.sp else { break };
        // A signal interrupts its thread at any depth.
        let below = if step.frame.exact { SLACK } else { MARGIN };
        let above = if depth == MAX_FRAMES { SLACK } else { MARGIN };
        let slot = step.slot.map(|slot| (slot.get(), step.frame.address));
        add(sp, below, above, slot);
    }
    if let Some(address) = missed.filter(|_| !is_too_deep) {
        add(address, MARGIN, LOOK_AHEAD, None);
    }
    extents
}
