//! Lets one location stand for many addresses of a function, where nobody will tell them apart.
//! That saves a fifth of a flat report of large programs.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::model::{Address, Location, LocationId};
use crate::symbols::Spans;

/// An object with fewer sampled addresses than this is not worth cutting into spans.
const BUSY: u32 = 256;
/// While one worker loads the spans, the others go on without them for this many lookups.
const PATIENCE: u32 = 100_000;
const UNSEEN: u32 = 0;
const NO_FUNCTION: u32 = u32::MAX;

/// Which addresses may share a location. Whether they do depends on scheduling, and so does how
/// samples are split into entries; the names that they get do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Granularity {
    /// None may.
    #[default]
    Address,
    /// Those of one function, if it has no inlined frames or lines to look up.
    Function,
    /// Those too that are in no object.
    Name,
}

/// The location of each span of one object, which all workers share.
#[derive(Default)]
pub(super) struct SpanLocations {
    /// How many of its addresses were looked up before its spans were loaded.
    lookups: AtomicU32,
    table: OnceLock<Option<(Spans, Vec<AtomicU32>)>>,
}

impl SpanLocations {
    /// Counts a lookup, and loads the spans once there have been enough to pay for that.
    #[cold]
    pub fn count_lookup(&self, load: impl FnOnce() -> Option<Spans>) {
        if matches!(self.lookups.fetch_add(1, Relaxed), BUSY | PATIENCE..) {
            self.table.get_or_init(|| {
                let spans = load()?;
                let numbers = (0..spans.count()).map(|_| UNSEEN.into()).collect();
                Some((spans, numbers))
            });
        }
    }

    #[inline]
    pub fn is_loaded(&self) -> bool {
        self.table.get().is_some()
    }

    /// The location of the span that holds `exact`, if that is a function's.
    #[inline(always)]
    pub fn find(
        &self,
        exact: Address,
        add: impl FnOnce(Location) -> LocationId,
    ) -> Option<LocationId> {
        let (spans, numbers) = self.table.get()?.as_ref()?;
        let (index, offset) = spans.find(Location::Native(exact).place().offset)?;
        let mut number = numbers[index].load(Relaxed);
        if number == UNSEEN {
            let span = Address {
                offset,
                is_return: false,
                is_span: true,
                ..exact
            };
            number = match spans.is_function(offset) {
                true => add(Location::Native(span)).0,
                false => NO_FUNCTION,
            };
            numbers[index].store(number, Relaxed);
        }
        (number != NO_FUNCTION).then_some(LocationId(number))
    }
}
