//! One event's samples, merged wherever the query cannot tell them apart.

use std::ops::AddAssign;

use super::code::{Code, LocationId};
use super::derived::Origin;
use super::walker::Walk;
use crate::base::{CpuMode, Name, ProbeKey, ProbeTable, SliceTable, StopReason};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    /// The sum of the samples' periods. Shares are always taken of this.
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
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
    }
}

impl std::ops::Sub for Weight {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self {
            samples: self.samples - other.samples,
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
pub struct Tick {
    pub time: u64,
    /// The low bits of its position in the recording. It breaks ties, which `entry` must not.
    pub position: u32,
    /// An index for [`EventProfile::entry`].
    pub entry: u32,
    pub period: u64,
}

#[derive(Clone, Debug, Default)]
pub struct EventProfile {
    pub name: Name,
    pub origin: Origin,
    /// What the reader should know about how it was derived.
    pub notices: Vec<String>,
    /// Includes the samples of tasks that the filter left out.
    pub total: Weight,
    /// In time order, if the query asked for them.
    pub ticks: Vec<Tick>,
    /// Each key is a word of flags, two words for each dimension, and the locations.
    keys: SliceTable,
    slots: Vec<Slot>,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    key: u32,
    /// The position of its first sample.
    first: u64,
    weight: Weight,
}

/// The samples that share a stack and the values of all kept dimensions.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub weight: Weight,
    flags: u32,
    values: &'a [u32],
    locations: &'a [u32],
}

/// Builds the key of an entry in place.
#[derive(Default)]
pub(super) struct Key(pub Vec<u32>);

impl Key {
    const SKID: u32 = 1 << 24;

    #[inline]
    pub fn begin(&mut self, mode: CpuMode, dimensions: usize) {
        self.0.clear();
        self.0.push(mode as u32 | (dimensions as u32) << 16);
    }

    #[inline]
    pub fn push_value(&mut self, value: u64) {
        self.0.extend([value as u32, (value >> 32) as u32]);
    }

    pub fn set_value(&mut self, index: usize, value: u64) {
        self.0[1 + 2 * index..][..2].copy_from_slice(&[value as u32, (value >> 32) as u32]);
    }

    /// Where its locations start.
    pub fn leaf_index(&self) -> usize {
        1 + 2 * usize::from((self.0[0] >> 16) as u8)
    }

    #[inline]
    pub fn set_walk(&mut self, walk: Walk) {
        self.0[0] |= (walk.stop as u32) << 8 | if walk.skid { Self::SKID } else { 0 };
    }
}

impl EventProfile {
    /// In order of first appearance in the recording.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> + Clone {
        (0..self.slots.len()).map(|index| self.entry(index))
    }

    #[inline]
    pub fn entry(&self, index: usize) -> Entry<'_> {
        let Slot { key, weight, .. } = self.slots[index];
        let key = self.keys.get(key as usize);
        let (values, locations) = key[1..].split_at(2 * usize::from((key[0] >> 16) as u8));
        Entry {
            weight,
            flags: key[0],
            values,
            locations,
        }
    }

    /// Returns the entry's index, until [`EventProfile::settle`].
    pub(super) fn add(&mut self, key: &[u32], weight: Weight, position: u64) -> u32 {
        self.add_keyed((key, weight, position), SliceTable::key_of(key))
    }

    /// Adds each of `items`, and gives `added` the index of each one's entry in turn.
    #[inline]
    pub(super) fn add_all<'k>(
        &mut self,
        mut items: impl Iterator<Item = (&'k [u32], Weight, u64)>,
        mut added: impl FnMut(&mut Self, u32),
    ) {
        let mut batch = Vec::with_capacity(ProbeTable::BATCH);
        loop {
            batch.extend(
                items
                    .by_ref()
                    .take(ProbeTable::BATCH)
                    .map(|item| (item, SliceTable::key_of(item.0))),
            );
            if batch.is_empty() {
                return;
            }
            self.keys.warm(batch.iter().map(|(_, key)| *key));
            for (item, key) in batch.drain(..) {
                let entry = self.add_keyed(item, key);
                added(self, entry);
            }
        }
    }

    #[inline]
    fn add_keyed(
        &mut self,
        (words, weight, position): (&[u32], Weight, u64),
        key: ProbeKey,
    ) -> u32 {
        let (index, new) = self.keys.intern_keyed(words, key);
        if new {
            self.slots.push(Slot {
                key: index as u32,
                first: position,
                weight,
            });
        } else {
            let slot = &mut self.slots[index];
            slot.weight += weight;
            slot.first = slot.first.min(position);
        }
        index as u32
    }

    /// Entries that both have stay apart unless `joins`: joining costs a lookup for every entry.
    pub(super) fn merge(&mut self, mut other: Self, joins: bool) {
        if other.slots.len() > self.slots.len() {
            std::mem::swap(self, &mut other);
        }
        self.total += other.total;
        other.keys.freeze();
        let mut moved = Vec::with_capacity(other.slots.len());
        if joins {
            let items = other
                .slots
                .iter()
                .map(|slot| (other.keys.get(slot.key as usize), slot.weight, slot.first));
            self.add_all(items, |_, entry| moved.push(entry));
        } else {
            moved.extend(self.keys.append(&other.keys).map(|key| key as u32));
            self.slots.extend(
                other
                    .slots
                    .iter()
                    .zip(&moved)
                    .map(|(slot, &key)| Slot { key, ..*slot }),
            );
        }
        self.ticks.extend(other.ticks.iter().map(|tick| Tick {
            entry: moved[tick.entry as usize],
            ..*tick
        }));
    }

    /// Puts entries and ticks in an order that does not depend on how work was shared out.
    pub(super) fn settle(&mut self) {
        self.keys.freeze();
        self.rearrange(|slots| slots.sort_by_key(|slot| slot.first));
        self.ticks.sort();
    }

    /// Drops the entries that `keep` refuses.
    pub(super) fn retain(&mut self, keep: impl Fn(Entry) -> bool) {
        let mut kept = self.entries().map(keep).collect::<Vec<_>>().into_iter();
        self.rearrange(|slots| slots.retain(|_| kept.next() == Some(true)));
    }

    /// Makes the ticks follow their entries through `change`.
    fn rearrange(&mut self, change: impl FnOnce(&mut Vec<Slot>)) {
        self.ticks
            .iter_mut()
            .for_each(|tick| tick.entry = self.slots[tick.entry as usize].key);
        change(&mut self.slots);
        if !self.ticks.is_empty() {
            let mut moved = vec![None; self.keys.len()];
            (0..)
                .zip(&self.slots)
                .for_each(|(index, slot)| moved[slot.key as usize] = Some(index));
            self.ticks.retain_mut(|tick| {
                moved[tick.entry as usize]
                    .map(|entry| tick.entry = entry)
                    .is_some()
            });
        }
    }
}

impl<'a> Entry<'a> {
    pub fn in_kernel(&self) -> bool {
        self.flags as u8 == CpuMode::Kernel as u8
    }

    pub fn in_user(&self) -> bool {
        self.flags as u8 == CpuMode::User as u8
    }

    pub fn stop(&self) -> StopReason {
        StopReason::ALL[usize::from((self.flags >> 8) as u8)]
    }

    /// The value of the dimension at this index of the query's list.
    #[inline]
    pub fn value(&self, dimension: usize) -> u64 {
        u64::from(self.values[2 * dimension]) | u64::from(self.values[2 * dimension + 1]) << 32
    }

    /// The sampled address.
    #[inline]
    pub fn leaf(&self) -> LocationId {
        LocationId(self.locations[0])
    }

    /// The sampled address, then its callers. A cut stack ends in [`LocationId::CUT`].
    #[inline]
    pub fn locations(
        &self,
        code: &Code,
    ) -> impl DoubleEndedIterator<Item = LocationId> + Clone + use<'a> {
        std::iter::once(self.leaf()).chain(self.callers(code))
    }

    /// [`Entry::locations`] without the first.
    #[inline]
    pub fn callers(
        &self,
        code: &Code,
    ) -> impl DoubleEndedIterator<Item = LocationId> + Clone + use<'a> {
        // With precise events, a callchain starts a few instructions after the sampled one.
        let repeats_leaf = self.flags & Key::SKID != 0
            && self.locations.get(1).is_some_and(|&second| {
                code.function_at(LocationId(second)) == code.function_at(self.leaf())
            });
        let callers = &self.locations[1 + usize::from(repeats_leaf)..];
        callers.iter().map(|&number| LocationId(number))
    }
}
