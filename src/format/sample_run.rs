//! Steps over runs of ordinary samples, which is nearly all that a scan does.

use super::attr::{Attr, sample_bit as bit};
use super::bytes::{Endian, Words};
use super::event_table::EventTable;
use super::frame::{RawRecord, record_kind};
use super::sample::Sample;

/// Consecutive samples of one event that hold only fixed fields and a callchain, each exactly as
/// long as those fields, and each with a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleRun {
    pub event: usize,
    pub count: u64,
    /// In bytes.
    pub len: usize,
    pub earliest: u64,
    pub latest: u64,
}

/// Where things are in an event's samples, in words from the start of the record.
#[derive(Clone, Copy)]
struct Plan {
    time: usize,
    fixed: usize,
    has_chain: bool,
}

impl Plan {
    fn of(attr: &Attr) -> Option<Self> {
        let words = |bits: u64| 1 + (attr.sample_type & bits).count_ones() as usize;
        (attr.samples(bit::TIME) && !attr.samples(!(Sample::HEAD | bit::CALLCHAIN))).then(|| Self {
            time: words(bit::IDENTIFIER | bit::IP | bit::TID),
            fixed: words(Sample::HEAD),
            has_chain: attr.samples(bit::CALLCHAIN),
        })
    }

    #[inline]
    fn time_of(self, raw: RawRecord) -> Option<u64> {
        let words = Words::new(raw.bytes, raw.endian);
        let chain = if self.has_chain {
            words.get(self.fixed)?.min(u32::MAX.into()) + 1
        } else {
            0
        };
        let is_exact = raw.bytes.len() as u64 == 8 * (self.fixed as u64 + chain);
        words
            .get(self.time)
            .filter(|time| is_exact && (1..u64::MAX).contains(time))
    }
}

impl SampleRun {
    /// The run at the start of `bytes`, if there is one.
    #[inline]
    pub fn first(bytes: &[u8], endian: Endian, events: &EventTable) -> Option<Self> {
        let sample_at = |at: usize| {
            let raw = RawRecord::first(&bytes[at..], endian).ok()??;
            (raw.kind == record_kind::SAMPLE).then_some(raw)
        };
        let event = events.event_of(sample_at(0)?)?;
        let plan = Plan::of(&events[event].attr)?;
        let mut run = Self {
            event,
            count: 0,
            len: 0,
            earliest: u64::MAX,
            latest: 0,
        };
        while let Some(raw) = sample_at(run.len)
            && let Some(time) = plan.time_of(raw)
            && events.event_of(raw) == Some(event)
        {
            run.count += 1;
            run.len += raw.bytes.len();
            (run.earliest, run.latest) = (run.earliest.min(time), run.latest.max(time));
        }
        (run.count > 0).then_some(run)
    }
}
