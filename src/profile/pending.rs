//! Samples on their way into entries.

use std::ops::Range;

use super::derived::Share;
use super::entries::{EventProfile, Key, Tick, Weight};
use super::locations::Numbers;

/// The samples of a chunk, which are added once their locations have their final numbers.
#[derive(Default)]
pub(super) struct Pending {
    words: Vec<u32>,
    samples: Vec<PendingSample>,
}

struct PendingSample {
    event: usize,
    /// Its key in the words, and where that key's locations start.
    key: Range<usize>,
    leaf: usize,
    period: u64,
    position: u64,
    time: u64,
}

impl Pending {
    pub fn flush(&mut self, numbers: Numbers, events: &mut [EventProfile], ticks: bool) {
        for sample in &self.samples {
            numbers.apply(&mut self.words[sample.leaf..sample.key.end]);
        }
        self.samples.sort_by_key(|sample| sample.event);
        for samples in self.samples.chunk_by(|a, b| a.event == b.event) {
            let items = samples.iter().map(|sample| {
                (
                    &self.words[sample.key.clone()],
                    Weight {
                        samples: 1,
                        period: sample.period,
                    },
                    sample.position,
                )
            });
            let mut to_tick = samples.iter();
            events[samples[0].event].add_all(items, |event, entry| {
                if ticks
                    && let Some(&PendingSample {
                        time,
                        period,
                        position,
                        ..
                    }) = to_tick.next()
                {
                    event.ticks.push(Tick {
                        time,
                        position: position as u32,
                        entry,
                        period,
                    });
                }
            });
        }
        self.words.clear();
        self.samples.clear();
    }

    /// A share's state becomes the leaf, above the key's stack if that is `kept`.
    #[inline]
    pub fn push(&mut self, key: &Key, share: Share, position: u64, kept: bool) {
        let (start, (values, stack)) = (self.words.len(), key.0.split_at(key.leaf_index()));
        match share.state {
            None => self.words.extend_from_slice(&key.0),
            Some(state) => self.words.extend(
                [values, &[state.0], if kept { stack } else { &[] }]
                    .into_iter()
                    .flatten(),
            ),
        }
        let Share {
            event,
            period,
            time,
            ..
        } = share;
        self.samples.push(PendingSample {
            event,
            key: start..self.words.len(),
            leaf: start + values.len(),
            period,
            position,
            time,
        });
    }
}
