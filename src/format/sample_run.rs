//! Steps over runs of ordinary samples, which is nearly all that a scan does.

use super::attr::{Attr, sample_bit as bit};
use super::bytes::Endian;
use super::event_table::EventTable;
use super::frame::{RawRecord, record_kind};
use super::sample::{Sample, SampleId};

/// Consecutive samples of one event, of which a scan needs only a summary: each is exactly as long
/// as its fields, has a time, and reads no counters.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SampleRun {
    pub event: u32,
    pub count: u32,
    /// In bytes.
    pub len: usize,
    pub earliest: u64,
    pub latest: u64,
}

impl SampleRun {
    /// The run at the start of `bytes`, if there is one. Its samples start before `limit`.
    #[inline]
    pub fn first(bytes: &[u8], limit: usize, endian: Endian, events: &EventTable) -> Option<Self> {
        let sample_at = |at: usize| {
            let raw = RawRecord::first(&bytes[at..], endian).ok()??;
            (raw.kind == record_kind::SAMPLE && at < limit).then_some(raw)
        };
        let event = events.event_of(sample_at(0)?)?;
        let attr = Some(&events[event].attr).filter(|attr| !attr.samples(bit::READ))?;
        let mut run = Self {
            event: event as u32,
            count: 0,
            len: 0,
            earliest: u64::MAX,
            latest: 0,
        };
        while let Some(raw) = sample_at(run.len)
            && events.event_of(raw) == Some(event)
            && let Some(time) = time_of(raw, attr)
        {
            run.count += 1;
            run.len += raw.bytes.len();
            (run.earliest, run.latest) = (run.earliest.min(time), run.latest.max(time));
        }
        (run.count > 0).then_some(run)
    }
}

#[inline]
fn time_of(raw: RawRecord, attr: &Attr) -> Option<u64> {
    let time = SampleId::peek_sample(raw, attr).ok()?.time;
    let is_exact = Sample::measure(raw, attr) == Ok(raw.bytes.len());
    (is_exact && (1..u64::MAX).contains(&time)).then_some(time)
}
