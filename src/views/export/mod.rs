//! A merged profile in the formats that other tools read.

mod firefox;
mod folded;
mod json;
mod pprof;

use std::io::{self, Write};

use crate::analysis::merged::Merged;
use crate::profile::{Dimension, Grain, Query};

/// Stacks are formatted in parallel, this many at a time.
const STACKS_PER_PIECE: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Folded,
    Pprof,
    Firefox,
    Json,
}

impl Format {
    /// Makes a query keep what the format holds.
    pub fn require(self, query: &mut Query) {
        if self != Self::Folded {
            query.keep(Dimension::Pid);
            query.keep(Dimension::Tid);
            query.detail.lines = true;
        }
        if matches!(self, Self::Pprof | Self::Json) {
            query.grain = Grain::Address;
        }
        query.ticks = self == Self::Firefox;
    }

    /// pprof is left for the caller to compress.
    pub fn write(self, out: &mut (dyn Write + Send), merged: &Merged) -> io::Result<()> {
        match self {
            Self::Folded => folded::write(out, merged),
            Self::Pprof => pprof::write(out, merged),
            Self::Firefox => firefox::write(out, merged),
            Self::Json => json::write(out, merged),
        }
    }
}

/// Writes what `render` appends for each stack, given its index.
fn write_stacks(
    out: &mut (dyn Write + Send),
    merged: &Merged,
    render: impl Fn(usize, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    let count = merged.stacks().len();
    let pieces = count.div_ceil(STACKS_PER_PIECE);
    crate::base::parallel::write_in_order(
        out,
        pieces,
        || (),
        |(), piece, bytes| {
            let stacks = (piece * STACKS_PER_PIECE..count).take(STACKS_PER_PIECE);
            stacks.for_each(|index| render(index, bytes));
        },
    )
}
