//! The thread that puts the batches of all sources in order of time.
//!
//! Each batch brings its source's horizon: the time up to which that source has sent everything.
//! Records no newer than every source's horizon are released; the others stay for a later round.
//! The thread reads no record's bytes, and waits for nothing but the next batch.

use std::io;
use std::sync::Arc;

use crossbeam_channel::{Receiver, unbounded};

use super::batch::{Backlog, Batch, Entry};
use super::threads;
use crate::sys::priority::raise_share;

/// The records that the arrival of one batch has released.
pub struct Round {
    /// The time up to which all records have been released.
    pub horizon: u64,
    /// Those that hold the records, and last the one that has arrived.
    batches: Vec<Arc<Batch>>,
    /// Each record's time, its batch, and its index in that batch's side-band and then samples.
    order: Vec<(u64, u32, u32)>,
}

impl Round {
    pub fn arrived(&self) -> &Batch {
        &self.batches[self.batches.len() - 1]
    }

    /// Oldest first. Side-band precedes samples of the same time.
    pub fn records(&self) -> impl Iterator<Item = (&Batch, &Entry)> {
        self.order.iter().map(|&(_, batch, index)| {
            let (batch, index) = (&*self.batches[batch as usize], index as usize);
            let sample = || &batch.samples[index - batch.side_band.len()];
            (batch, batch.side_band.get(index).unwrap_or_else(sample))
        })
    }

    /// Gives back the memory of the batches that no later round needs.
    pub fn retire(self, backlog: &Backlog) {
        let spent = self.batches.into_iter().filter_map(Arc::into_inner);
        spent.for_each(|batch| backlog.retire(batch));
    }
}

/// Starts the thread. It ends with the last of the `sources` that send `batches`.
pub fn start(batches: Receiver<Batch>, sources: usize) -> io::Result<Receiver<Round>> {
    let (onward, rounds) = unbounded();
    threads::spawn("order", move || {
        raise_share();
        let mut sequencer = Sequencer::new(sources);
        let mut rounds = batches.iter().map(|batch| sequencer.release(batch));
        _ = rounds.try_for_each(|round| onward.send(round));
    })?;
    Ok(rounds)
}

struct Sequencer {
    horizons: Vec<u64>,
    /// Sorted batches, each with how much of its side-band and of its samples has been released.
    waiting: Vec<(Arc<Batch>, [usize; 2])>,
}

impl Sequencer {
    fn new(sources: usize) -> Self {
        Self {
            horizons: vec![0; sources],
            waiting: Vec::new(),
        }
    }

    fn release(&mut self, mut batch: Batch) -> Round {
        self.horizons[batch.source] = batch.horizon;
        let horizon = self.horizons.iter().copied().min().unwrap_or(u64::MAX);
        batch.side_band.sort_by_key(|entry| entry.time);
        batch.samples.sort_by_key(|entry| entry.time);
        self.waiting.push((Arc::new(batch), [0; 2]));
        let (mut batches, mut order, mut samples) = (Vec::new(), Vec::new(), Vec::new());
        let mut left = self.waiting.len();
        self.waiting.retain_mut(|(batch, done)| {
            let (all, number) = ([&batch.side_band, &batch.samples], batches.len() as u32);
            let before = *done;
            for (kind, due) in [&mut order, &mut samples].into_iter().enumerate() {
                let (rest, first) = (&all[kind][done[kind]..], kind * all[0].len() + done[kind]);
                let released = &rest[..rest.partition_point(|entry| entry.time <= horizon)];
                let indexed = released.iter().zip(first as u32..);
                due.extend(indexed.map(|(entry, index)| (entry.time, number, index)));
                done[kind] += released.len();
            }
            left -= 1;
            batches.extend((*done != before || left == 0).then(|| batch.clone()));
            *done != all.map(Vec::len)
        });
        order.append(&mut samples);
        order.sort_by_key(|&(time, ..)| time);
        Round {
            horizon,
            batches,
            order,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::batch::Shed;
    use super::*;

    const SOURCES: usize = 3;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// At each step the kernel writes to one ring, or a source drains its own.
        #[test]
        fn any_interleaving_comes_out_whole_and_in_order(steps in prop::collection::vec((0..SOURCES, 0..4u8), 0..200)) {
            let (backlog, mut sequencer) = (Backlog::new(1), Sequencer::new(SOURCES));
            let mut rings = vec![Vec::new(); SOURCES];
            let (mut made, mut released) = (Vec::new(), Vec::new());
            let last_passes = (0..SOURCES).map(|source| (source, u8::MAX));
            for ((source, action), time) in steps.into_iter().chain(last_passes).zip(1..) {
                if (1..u8::MAX).contains(&action) {
                    rings[source].push(Entry { time, ..Entry::default() });
                    made.push(time);
                    continue;
                }
                let mut batch = backlog.begin(source);
                (batch.samples, batch.side_band) = rings[source].drain(..).partition(|entry| entry.time % 2 == 0);
                if action == u8::MAX {
                    batch.horizon = u64::MAX;
                }
                backlog.admit(&mut batch);
                let round = sequencer.release(batch);
                assert_eq!(round.arrived().source, source);
                released.extend(round.records().map(|(_, entry)| entry.time));
                round.retire(&backlog);
            }
            prop_assert_eq!(released, made);
            prop_assert!(sequencer.waiting.is_empty() && backlog.shed(0) == Shed::Nothing);
        }
    }
}
