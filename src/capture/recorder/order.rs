//! Puts the batches of all sources in order of time.
//!
//! Each batch brings its source's horizon. Records no newer than every source's horizon can have
//! nothing older still to come, and are released; the others wait for a later pass.

use super::batch::{Backlog, Batch, Entry};

/// A batch whose entries are sorted, with how many of them have been released.
struct Waiting {
    batch: Batch,
    side_band: usize,
    samples: usize,
}

pub struct Sorter {
    horizons: Vec<u64>,
    waiting: Vec<Waiting>,
}

impl Sorter {
    pub fn new(sources: usize) -> Self {
        Self {
            horizons: vec![0; sources],
            waiting: Vec::new(),
        }
    }

    pub fn push(&mut self, mut batch: Batch) {
        self.horizons[batch.source] = batch.horizon;
        batch.side_band.sort_by_key(|entry| entry.time);
        batch.samples.sort_by_key(|entry| entry.time);
        self.waiting.push(Waiting {
            batch,
            side_band: 0,
            samples: 0,
        });
    }

    /// The time up to which all records have come.
    pub fn horizon(&self) -> u64 {
        self.horizons.iter().copied().min().unwrap_or(u64::MAX)
    }

    /// The records whose turn has come, oldest first. Side-band precedes samples of the same time.
    pub fn release(&mut self) -> Vec<(&Batch, &Entry)> {
        let horizon = self.horizon();
        let (mut released, mut samples) = (Vec::new(), Vec::new());
        for waiting in &mut self.waiting {
            let batch = &waiting.batch;
            for (entries, done, due) in [
                (&batch.side_band, &mut waiting.side_band, &mut released),
                (&batch.samples, &mut waiting.samples, &mut samples),
            ] {
                let end = entries
                    .partition_point(|entry| entry.time <= horizon)
                    .max(*done);
                due.extend(entries[*done..end].iter().map(|entry| (batch, entry)));
                *done = end;
            }
        }
        released.append(&mut samples);
        released.sort_by_key(|(_, entry)| entry.time);
        released
    }

    /// Gives back the memory of batches that have been released in full.
    pub fn retire(&mut self, backlog: &Backlog) {
        let is_spent = |waiting: &mut Waiting| {
            (waiting.side_band, waiting.samples)
                == (waiting.batch.side_band.len(), waiting.batch.samples.len())
        };
        self.waiting
            .extract_if(.., is_spent)
            .for_each(|spent| backlog.retire(spent.batch));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SOURCES: usize = 3;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        /// At each step the kernel writes to one ring, or a source drains its own.
        #[test]
        fn any_interleaving_comes_out_whole_and_in_order(steps in prop::collection::vec((0..SOURCES, 0..4u8), 0..200)) {
            let (backlog, mut sorter) = (Backlog::new(1 << 20), Sorter::new(SOURCES));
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
                sorter.push(batch);
                released.extend(sorter.release().iter().map(|(_, entry)| entry.time));
                sorter.retire(&backlog);
            }
            prop_assert_eq!(released, made);
            prop_assert!(sorter.waiting.is_empty());
        }
    }
}
