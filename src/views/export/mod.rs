//! A merged profile in the formats that other tools read.

mod firefox;
mod folded;
mod json;
mod pprof;

use std::io::{self, Write};

use super::stacks::Stacks;
use crate::model::{Dimension, Profile};
use crate::profile::{Granularity, Query};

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
            query.granularity = Granularity::Address;
        }
        query.timed = self == Self::Firefox;
    }

    /// pprof is left for the caller to compress.
    pub fn write(self, out: &mut (dyn Write + Send), profile: &Profile) -> io::Result<()> {
        let stacks = &Stacks::new(profile);
        match self {
            Self::Folded => folded::write(out, stacks),
            Self::Pprof => pprof::write(out, stacks),
            Self::Firefox => firefox::write(out, stacks),
            Self::Json => json::write(out, stacks),
        }
    }
}
