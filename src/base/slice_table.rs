use std::hash::Hasher;

use hashbrown::HashTable;

/// Numbers distinct slices of words in order of arrival, and stores them end to end.
#[derive(Clone, Debug, Default)]
pub struct SliceTable {
    words: Vec<u32>,
    ends: Vec<usize>,
    /// Half of each slice's hash, so that growing reads no slice again, and its number.
    index: HashTable<(u32, u32)>,
}

impl SliceTable {
    /// The number of `slice`, and whether it is new.
    #[inline]
    pub fn intern(&mut self, slice: &[u32]) -> (usize, bool) {
        let mut hasher = rustc_hash::FxHasher::default();
        std::hash::Hash::hash(slice, &mut hasher);
        let hash = hasher.finish() as u32;
        let spread = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let same =
            |&(other, number): &(u32, u32)| other == hash && self.get(number as usize) == slice;
        if let Some(&(_, number)) = self.index.find(spread(hash), same) {
            return (number as usize, false);
        }
        let number = self.len();
        self.words.extend_from_slice(slice);
        self.ends.push(self.words.len());
        self.index
            .insert_unique(spread(hash), (hash, number as u32), |&(hash, _)| {
                spread(hash)
            });
        (number, true)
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
        self.index = HashTable::new();
    }
}
