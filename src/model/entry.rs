//! Entries: the samples that share a stack and the values of all labels.

use std::hash::BuildHasher;
use std::ops::AddAssign;

use hashbrown::HashTable;

use super::{FrameTable, LocationId};
use crate::base::{CpuMode, StopReason};

/// What some samples add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// How many they are.
    pub samples: u64,
    /// The sum of one of their values, by default their periods. Shares are always taken of this.
    pub period: u64,
}

impl Weight {
    /// `period` as a percentage of this weight's.
    #[inline]
    pub fn percent(&self, period: u64) -> f64 {
        100.0 * period as f64 / self.period.max(1) as f64
    }
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
    }
}

impl std::ops::Sub for Weight {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            samples: self.samples.saturating_sub(other.samples),
            period: self.period.saturating_sub(other.period),
        }
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        let mut sum = Self::default();
        weights.for_each(|weight| sum += weight);
        sum
    }
}

/// One sample, for timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimedSample {
    /// In nanoseconds, by its recording's clock.
    pub time: u64,
    /// The low bits of its position in the recording. It breaks ties, which `entry` must not.
    pub position: u32,
    /// An index for [`EventProfile::entry`](super::EventProfile::entry).
    pub entry: u32,
    /// What it adds to its entry's [`Weight::period`].
    pub period: u64,
}

/// The samples of one event that share a stack and the values of all labels.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Their number, and the sum of their first value.
    pub weight: Weight,
    words: &'a [u32],
}

/// The words of an entry: a [`Header`], two for each label, one for each location, and two for
/// each value after the first. All but those values identify it.
#[derive(Default)]
pub(crate) struct EntryKey(pub Vec<u32>);

/// From its lowest byte: the CPU's mode, the stop reason, the number of labels, and the number of
/// further values below the bit [`Header::SKID`].
#[derive(Clone, Copy)]
struct Header(u32);

/// Entries in order of arrival. Workers fill several side by side, so an event has a list of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct EntryTable {
    words: Vec<u32>,
    sums: Vec<Sum>,
    /// Each entry's hash and index.
    index: HashTable<(u32, u32)>,
    /// Each `entry` indexes this table.
    pub timed: Vec<TimedSample>,
}

#[derive(Clone, Copy, Debug)]
struct Sum {
    weight: Weight,
    /// The position of the entry's first sample.
    first: u64,
    /// Where its words end.
    end: usize,
}

fn pair(value: u64) -> [u32; 2] {
    [value as u32, (value >> 32) as u32]
}

fn joined(words: &[u32]) -> u64 {
    u64::from(words[0]) | u64::from(words[1]) << 32
}

/// Where the words of the entry at `index` are.
#[inline]
fn span(sums: &[Sum], index: usize) -> std::ops::Range<usize> {
    index.checked_sub(1).map_or(0, |last| sums[last].end)..sums[index].end
}

impl Header {
    /// The callchain does not start at the sampled address.
    const SKID: u32 = 1 << 31;

    fn leaf_index(self) -> usize {
        1 + 2 * usize::from((self.0 >> 16) as u8)
    }

    fn value_words(self) -> usize {
        2 * ((self.0 & !Self::SKID) >> 24) as usize
    }
}

impl EntryKey {
    /// What a header has room for.
    pub const MOST_LABELS: usize = 255;

    #[inline]
    pub fn begin(&mut self, mode: CpuMode) {
        self.0.clear();
        self.0.push(mode as u32);
    }

    #[inline]
    pub fn push_label(&mut self, value: u64) {
        self.0[0] += 1 << 16;
        self.0.extend(pair(value));
    }

    /// Follows the locations.
    #[inline]
    pub fn push_value(&mut self, value: u64) {
        self.0[0] += 1 << 24;
        self.0.extend(pair(value));
    }

    #[inline]
    pub fn set_stop(&mut self, stop: StopReason, skid: bool) {
        self.0[0] |= (stop as u32) << 8 | if skid { Header::SKID } else { 0 };
    }

    #[inline]
    pub fn change_label(words: &mut [u32], index: usize, change: impl FnOnce(u64) -> u64) {
        let label = &mut words[1 + 2 * index..][..2];
        label.copy_from_slice(&pair(change(joined(label))));
    }

    /// Which of an entry's words are its locations.
    #[inline]
    pub fn stack(words: &[u32]) -> std::ops::Range<usize> {
        let header = Header(words[0]);
        header.leaf_index()..words.len() - header.value_words()
    }

    #[inline]
    pub fn hash(words: &[u32]) -> u32 {
        rustc_hash::FxBuildHasher.hash_one(&words[..Self::stack(words).end]) as u32
    }
}

impl EntryTable {
    /// Adds to the entry with this [`EntryKey::hash`], and returns its index.
    #[inline]
    pub fn add(&mut self, words: &[u32], hash: u32, weight: Weight, position: u64) -> u32 {
        let (key, values) = words.split_at(EntryKey::stack(words).end);
        let widened = |&(hash, _): &(u32, u32)| u64::from(hash) * 0x1_0000_0001;
        let is_it = |&(known, index): &(u32, u32)| {
            let own = || &self.words[span(&self.sums, index as usize)];
            known == hash && own().len() == words.len() && own().starts_with(key)
        };
        let new = (hash, self.sums.len() as u32);
        let index = self
            .index
            .entry(widened(&new), is_it, widened)
            .or_insert(new)
            .get()
            .1;
        let Some(sum) = self.sums.get_mut(index as usize) else {
            return self.push(words, weight, position);
        };
        sum.weight += weight;
        sum.first = sum.first.min(position);
        for at in (0..values.len()).step_by(2) {
            let sum = &mut self.words[sum.end - values.len() + at..][..2];
            sum.copy_from_slice(&pair(joined(sum).saturating_add(joined(&values[at..]))));
        }
        index
    }

    /// Adds an entry without looking for an equal one.
    #[inline]
    pub fn push(&mut self, words: &[u32], weight: Weight, first: u64) -> u32 {
        self.words.extend_from_slice(words);
        let end = self.words.len();
        self.sums.push(Sum { weight, first, end });
        self.sums.len() as u32 - 1
    }

    pub fn len(&self) -> usize {
        self.sums.len()
    }

    /// The position of each entry's first sample.
    pub(super) fn firsts(&self) -> impl Iterator<Item = u64> {
        self.sums.iter().map(|sum| sum.first)
    }

    pub(super) fn drop_index(&mut self) {
        self.index = HashTable::new();
    }

    #[inline]
    pub(super) fn entry(&self, index: usize) -> Entry<'_> {
        let (weight, words) = (
            self.sums[index].weight,
            &self.words[span(&self.sums, index)],
        );
        Entry { weight, words }
    }

    /// Changes every value of every entry.
    pub(super) fn scale(&mut self, scale: impl Fn(u64) -> u64) {
        let mut start = 0;
        for Sum { weight, end, .. } in &mut self.sums {
            (weight.samples, weight.period) = (scale(weight.samples), scale(weight.period));
            let words = &mut self.words[std::mem::replace(&mut start, *end)..*end];
            let values = EntryKey::stack(words).end..;
            for value in words[values].chunks_mut(2) {
                value.copy_from_slice(&pair(scale(joined(value))));
            }
        }
    }
}

impl<'a> Entry<'a> {
    /// The CPU's mode when the samples were taken.
    #[inline]
    pub fn mode(&self) -> CpuMode {
        CpuMode::from_number(self.words[0] as u8)
    }

    /// Why the stack ends where it does.
    #[inline]
    pub fn stop(&self) -> StopReason {
        StopReason::ALL[usize::from((self.words[0] >> 8) as u8)]
    }

    /// The value of the label at this index of the profile's list.
    #[inline]
    pub fn label(&self, index: usize) -> u64 {
        joined(&self.words[1 + 2 * index..])
    }

    /// The weight by the value at this index of the event's list.
    #[inline]
    pub fn weight_by(&self, value: usize) -> Weight {
        let Some(further) = value.checked_sub(1) else {
            return self.weight;
        };
        Weight {
            period: joined(&self.words[EntryKey::stack(self.words).end + 2 * further..]),
            ..self.weight
        }
    }

    /// The sampled address.
    #[inline]
    pub fn leaf(&self) -> LocationId {
        LocationId(self.words[Header(self.words[0]).leaf_index()])
    }

    /// The sampled address, then its callers. A cut stack ends in a [`Marker`](super::Marker).
    #[inline]
    pub fn locations(
        &self,
        code: &FrameTable,
    ) -> impl DoubleEndedIterator<Item = LocationId> + Clone + use<'a> {
        std::iter::once(self.leaf()).chain(self.callers(code))
    }

    /// [`Entry::locations`] without the first.
    #[inline]
    pub fn callers(
        &self,
        code: &FrameTable,
    ) -> impl DoubleEndedIterator<Item = LocationId> + Clone + use<'a> {
        let callers = &self.words[EntryKey::stack(self.words)][1..];
        // With precise events, a callchain starts a few instructions after the sampled one.
        let repeats_leaf = self.words[0] & Header::SKID != 0
            && callers.first().is_some_and(|&first| {
                code.function_at(LocationId(first)) == code.function_at(self.leaf())
            });
        let callers = &callers[usize::from(repeats_leaf)..];
        callers.iter().map(|&number| LocationId(number))
    }
}
