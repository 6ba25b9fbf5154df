use std::hash::BuildHasher;

use super::{ProbeKey, ProbeTable};

/// Numbers distinct slices of words in order of arrival, and stores them end to end.
#[derive(Clone, Debug, Default)]
pub struct SliceTable {
    words: Vec<u32>,
    ends: Vec<usize>,
    /// The key of a slice of two words is those words, so it is found without reading `words`.
    /// That of a longer one is its hash, and its length.
    index: ProbeTable,
}

impl SliceTable {
    #[inline]
    pub fn key_of(slice: &[u32]) -> ProbeKey {
        match *slice {
            [first, second] => (u64::from(first) << 32 | u64::from(second), 2),
            _ => (
                rustc_hash::FxBuildHasher.hash_one(slice),
                slice.len() as u32,
            ),
        }
    }

    /// See [`ProbeTable::warm`].
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = ProbeKey>) {
        self.index.warm(keys);
    }

    /// The number of `slice`, and whether it is new.
    pub fn intern(&mut self, slice: &[u32]) -> (usize, bool) {
        self.intern_keyed(slice, Self::key_of(slice))
    }

    /// `key` is the slice's [`SliceTable::key_of`].
    #[inline]
    pub fn intern_keyed(&mut self, slice: &[u32], key: ProbeKey) -> (usize, bool) {
        let (next, len) = (self.ends.len(), slice.len());
        let same =
            |number: u32| len == 2 || self.words[..self.ends[number as usize]].ends_with(slice);
        let number = self.index.find_or_insert(key, same, || next as u32) as usize;
        if number == next {
            self.words.extend_from_slice(slice);
            self.ends.push(self.words.len());
        }
        (number, number == next)
    }

    #[inline]
    pub fn get(&self, number: usize) -> &[u32] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.words[start..self.ends[number]]
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Freezes it, adds all of `other`'s slices, and returns their numbers.
    pub fn append(&mut self, other: &Self) -> std::ops::Range<usize> {
        let (first, start) = (self.len(), self.words.len());
        self.freeze();
        self.words.extend_from_slice(&other.words);
        self.ends.extend(other.ends.iter().map(|end| start + end));
        first..self.len()
    }

    /// Frees the index. Slices interned later may repeat earlier ones.
    pub fn freeze(&mut self) {
        self.index = ProbeTable::default();
    }
}
