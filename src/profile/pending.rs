//! The samples of one chunk, on their way into the entries that all workers share.

use std::ops::Range;

use parking_lot::Mutex;

use super::derived::Share;
use super::locations::LocationCache;
use super::query::Query;
use crate::base::{Interner, Name, Sharded};
use crate::model::{EntryKey, EntryTable, Label, TimedSample, Weight};

/// What all workers add to, each once for each chunk.
#[derive(Default)]
pub(super) struct Shared {
    /// Each part has a table for each event.
    pub entries: Sharded<Vec<EntryTable>>,
    pub texts: Mutex<Interner<Name>>,
}

/// Samples whose locations and texts have numbers that hold only in their chunk.
#[derive(Default)]
pub(super) struct Pending {
    words: Vec<u32>,
    samples: Vec<PendingSample>,
    texts: Interner<Name>,
}

struct PendingSample {
    share: Share,
    words: Range<usize>,
    hash: u32,
    position: u64,
    /// Orders the shares of one record, which is longer than they are many.
    rank: u8,
}

impl Pending {
    /// The value of a text label.
    pub fn text(&mut self, text: &[u8]) -> u64 {
        let known = self.texts.get_index_of(text);
        known.unwrap_or_else(|| self.texts.insert_full(text.into()).0) as u64
    }

    /// A share with a marker has that as its leaf, and the key's stack as callers if `stacks`.
    #[inline(always)]
    pub fn push(&mut self, key: &EntryKey, share: Share, position: u64, stacks: bool) {
        let start = self.words.len();
        self.words.extend_from_slice(&key.0);
        if let Some(marker) = share.marker {
            let leaf = start + EntryKey::stack(&key.0).start;
            self.words.truncate(if stacks { usize::MAX } else { leaf });
            self.words.insert(leaf, marker as u32);
        }
        let same_record = self.samples.last().filter(|last| last.position == position);
        self.samples.push(PendingSample {
            share,
            words: start..self.words.len(),
            hash: 0,
            position,
            rank: same_record.map_or(0, |last| (last.rank + 1).min(7)),
        });
    }

    /// `locations` has looked up the chunk's addresses.
    pub fn flush(&mut self, locations: &LocationCache, shared: &Shared, query: &Query) {
        self.make_final(locations, shared, &query.labels);
        let hashes = self.samples.iter().map(|sample| sample.hash.into());
        shared.entries.for_each_batch(hashes, |tables, batch| {
            for sample in batch.iter().map(|&index| &self.samples[index as usize]) {
                let event = sample.share.event;
                if tables.len() <= event {
                    tables.resize_with(event + 1, EntryTable::default);
                }
                sample.add_to(&mut tables[event], &self.words, query.timed);
            }
        });
        self.words.clear();
        self.samples.clear();
    }

    fn make_final(&mut self, locations: &LocationCache, shared: &Shared, labels: &[Label]) {
        let mut all = shared.texts.lock();
        let texts = self.texts.drain(..).map(|it| all.insert_full(it).0 as u64);
        let texts: Vec<u64> = texts.collect();
        drop(all);
        let text_labels: Vec<_> = (0..labels.len())
            .filter(|&at| labels[at].is_text())
            .collect();
        for sample in &mut self.samples {
            let words = &mut self.words[sample.words.clone()];
            for &label in &text_labels {
                EntryKey::change_label(words, label, |it| *texts.get(it as usize).unwrap_or(&it));
            }
            let stack = EntryKey::stack(words);
            locations.make_final(&mut words[stack]);
            sample.hash = EntryKey::hash(words);
        }
    }
}

impl PendingSample {
    #[inline]
    fn add_to(&self, table: &mut EntryTable, words: &[u32], timed: bool) {
        let (Share { period, time, .. }, words) = (self.share, &words[self.words.clone()]);
        let (weight, first) = (
            Weight { samples: 1, period },
            self.position + u64::from(self.rank),
        );
        let entry = table.add(words, self.hash, weight, first);
        if timed {
            let position = self.position as u32;
            table.timed.push(TimedSample {
                time,
                position,
                entry,
                period,
            });
        }
    }
}
