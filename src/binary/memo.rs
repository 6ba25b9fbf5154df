use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Computes one value per key, once, while other keys go ahead on other threads.
///
/// A computation must not wait on rayon: its thread could steal a job that asks for the same key.
pub(crate) struct Memo<K, V>(Mutex<FxHashMap<K, Arc<OnceLock<V>>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Memo<K, V> {
    pub(crate) fn get(&self, key: &K, compute: impl FnOnce() -> V) -> V {
        let cell = Arc::clone(self.0.lock().entry(key.clone()).or_default());
        cell.get_or_init(compute).clone()
    }
}
