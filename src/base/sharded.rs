use parking_lot::{Mutex, MutexGuard};

use super::parallel;

/// More would make each batch too small to pay for its lock.
const MOST_SHARDS: usize = 64;

/// A table that all workers fill at once, in parts that each have a lock.
///
/// Nothing is stored twice and nothing has to be merged, however many workers there are.
pub struct Sharded<T>(Vec<Mutex<T>>);

impl<T: Default> Default for Sharded<T> {
    fn default() -> Self {
        let count = (2 * parallel::width() - 1).next_power_of_two();
        Self(
            (0..count.min(MOST_SHARDS))
                .map(|_| Mutex::default())
                .collect(),
        )
    }
}

impl<T> Sharded<T> {
    #[inline]
    fn index(&self, key: u64) -> usize {
        (key.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 48) as usize & (self.0.len() - 1)
    }

    /// The part that holds `key`.
    pub fn lock(&self, key: u64) -> MutexGuard<'_, T> {
        self.0[self.index(key)].lock()
    }

    /// Calls `work` once for each part, with the positions in `keys` of those that it holds.
    pub fn for_each_batch(
        &self,
        keys: impl Iterator<Item = u64>,
        mut work: impl FnMut(&mut T, &[u32]),
    ) {
        let mut batches: Vec<_> = self.0.iter().map(|part| (part, Vec::new())).collect();
        for (position, key) in (0..).zip(keys) {
            batches[self.index(key)].1.push(position);
        }
        batches.retain(|(_, batch)| !batch.is_empty());
        // It waits for a part only when every one that it still needs is busy.
        while let Some((part, batch)) = {
            batches.retain(|(part, batch)| {
                part.try_lock().map(|mut it| work(&mut it, batch)).is_none()
            });
            batches.pop()
        } {
            work(&mut part.lock(), &batch);
        }
    }

    pub fn parts(&mut self) -> impl Iterator<Item = &mut T> {
        (self.0.iter_mut()).map(Mutex::get_mut)
    }
}
