//! Counts what never reached the recording, and says so in it.

use super::batch::Batch;
use super::sources::Sources;
use super::state::{SYNTHESIZED, State};
use crate::format::Record;

pub struct Losses {
    /// An id for each event of the kernel's. Those outside the recording use its first one's.
    ids: Vec<u64>,
    /// For each of those events, the samples that we gave up.
    dropped: Vec<u64>,
    /// Records for which a ring of samples had no room.
    pub overflowed: u64,
    pub side_band: u64,
    pub throttles: u64,
}

impl Losses {
    pub fn new(sources: &Sources) -> Self {
        let recorded = &sources.recorded;
        let id = |event| recorded.get(event).unwrap_or(&recorded[0]).ids[0];
        Self {
            ids: (0..sources.layouts.len()).map(id).collect(),
            dropped: vec![0; sources.layouts.len()],
            overflowed: 0,
            side_band: 0,
            throttles: 0,
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.iter().sum()
    }

    /// Appends records for what a drainer gave up or found missing.
    pub fn admit(&mut self, batch: &Batch, state: &State, out: &mut Vec<u8>) {
        for (event, &count) in batch.dropped.iter().enumerate() {
            self.dropped[event] += count;
            self.put_lost(event, count, state, out);
        }
        self.side_band += batch.lost_side_band;
        self.put_lost(0, batch.lost_side_band, state, out);
    }

    /// The kernel reports a loss with the next record that fits, so the last goes unreported.
    /// `counted` is its own total for each event, the tracker last. With `is_whole`, each event's
    /// total is appended too, which is where perf looks.
    pub fn put_totals(
        &mut self,
        counted: &[u64],
        is_whole: bool,
        state: &State,
        out: &mut Vec<u8>,
    ) {
        let Some((side_band, samples)) = counted.split_last() else {
            return;
        };
        let unreported = samples.iter().sum::<u64>().saturating_sub(self.overflowed);
        let unreported_side_band = side_band.saturating_sub(self.side_band);
        self.overflowed += unreported;
        self.side_band += unreported_side_band;
        self.put_lost(0, unreported + unreported_side_band, state, out);
        for (event, (overflowed, dropped)) in samples.iter().zip(&self.dropped).enumerate() {
            if let (count @ 1.., true) = (overflowed + dropped, is_whole) {
                let filtered = false;
                self.put(&Record::LostSamples { count, filtered }, event, state, out);
            }
        }
    }

    fn put_lost(&self, event: usize, count: u64, state: &State, out: &mut Vec<u8>) {
        if count > 0 {
            let id = self.ids[event];
            self.put(&Record::Lost { id, count }, event, state, out);
        }
    }

    fn put(&self, record: &Record, event: usize, state: &State, out: &mut Vec<u8>) {
        let mut trailer = SYNTHESIZED;
        (trailer.id, trailer.time) = (self.ids[event], state.time());
        state.encode(record, &trailer, out);
    }
}
