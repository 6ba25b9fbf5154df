use std::hash::BuildHasher;

use super::ProbeTable;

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
    /// The number of `slice`, and whether it is new.
    #[inline]
    pub fn intern(&mut self, slice: &[u32]) -> (usize, bool) {
        let key = match *slice {
            [first, second] => u64::from(first) << 32 | u64::from(second),
            _ => rustc_hash::FxBuildHasher.hash_one(slice),
        };
        let (next, len) = (self.ends.len(), slice.len());
        let same =
            |number: u32| len == 2 || self.words[..self.ends[number as usize]].ends_with(slice);
        let number = self
            .index
            .find_or_insert((key, len as u32), same, || next as u32) as usize;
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

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Frees the index. Slices interned later may repeat earlier ones.
    pub fn freeze(&mut self) {
        self.index = ProbeTable::default();
    }
}
