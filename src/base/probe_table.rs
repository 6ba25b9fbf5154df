/// A map from 96-bit keys to numbers, for the lookups that every sample makes.
///
/// Those tables outgrow the CPU's cache, so a lookup costs what it misses. Here a key and its
/// number share 16 bytes, and a lookup misses once; a general map also reads a table of tags.
#[derive(Clone, Debug, Default)]
pub struct ProbeTable {
    /// A power of two of them, or none.
    slots: Vec<Slot>,
    len: usize,
}

pub type ProbeKey = (u64, u32);

/// Not zero, because fresh zeroed pages that are read before they are written fault twice.
const FREE: u32 = u32::MAX;
/// Below this many slots a table grows fourfold, since rehashing costs more than the memory.
const SMALL: usize = 1 << 18;

/// The two parts of a key, and its number.
type Slot = (u64, u32, u32);

impl ProbeTable {
    /// How many keys to [`ProbeTable::warm`] at a time.
    pub const BATCH: usize = 64;

    /// The number under `key` that `is_same` accepts. If there is none, it adds the one that `new` gives.
    #[inline]
    pub fn find_or_insert(
        &mut self,
        key: ProbeKey,
        is_same: impl Fn(u32) -> bool,
        new: impl FnOnce() -> u32,
    ) -> u32 {
        if 4 * self.len >= 3 * self.slots.len() {
            self.grow();
        }
        let slot = self.probe(key, is_same);
        if self.slots[slot].2 == FREE {
            self.slots[slot] = (key.0, key.1, new());
            self.len += 1;
        }
        self.slots[slot].2
    }

    /// Brings the slots of these keys into the CPU's cache. The loads depend on nothing, so they
    /// wait for memory together rather than in turn.
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = ProbeKey>) {
        if !self.slots.is_empty() {
            std::hint::black_box(keys.fold(0, |sum, key| sum ^ self.slots[self.home(key)].2));
        }
    }

    #[inline]
    fn home(&self, key: ProbeKey) -> usize {
        let product = u128::from(key.0 ^ u64::from(key.1).wrapping_mul(0xd6e8_feb8_6659_fd93))
            * 0x9e37_79b9_7f4a_7c15;
        let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        // The top bits choose the slot, so growing copies slots in order.
        (hash >> (64 - self.slots.len().trailing_zeros())) as usize
    }

    #[inline]
    fn probe(&self, key: ProbeKey, is_same: impl Fn(u32) -> bool) -> usize {
        let mut slot = self.home(key);
        loop {
            let (wide, narrow, number) = self.slots[slot];
            if number == FREE || (wide, narrow) == key && is_same(number) {
                return slot;
            }
            slot = (slot + 1) & (self.slots.len() - 1);
        }
    }

    #[cold]
    fn grow(&mut self) {
        let factor = if self.slots.len() < SMALL { 4 } else { 2 };
        let larger = vec![(0, 0, FREE); (factor * self.slots.len()).max(64)];
        for old in std::mem::replace(&mut self.slots, larger)
            .into_iter()
            .filter(|slot| slot.2 != FREE)
        {
            let slot = self.probe((old.0, old.1), |_| false);
            self.slots[slot] = old;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_survive_growth_and_equal_keys_can_be_told_apart() {
        let mut table = ProbeTable::default();
        for round in 0..2 {
            for number in 0..1000 {
                let new = || if round == 0 { number } else { 5000 };
                assert_eq!(
                    table.find_or_insert(
                        (u64::from(number / 2) << 12, 7),
                        |known| known == number,
                        new
                    ),
                    number
                );
            }
        }
    }
}
