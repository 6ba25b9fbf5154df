//! Numbers the places in runtimes' code that a recording's samples were in.

use parking_lot::Mutex;

use crate::base::{Interner, RuntimeLocation};
use crate::format::Note;

/// About 200 MB, and fifty times the lines that are sampled in a large service.
const MAX_LOCATIONS: usize = 1 << 20;

/// Shared by all that unwind.
#[derive(Default)]
pub struct Locations(Mutex<Interner<RuntimeLocation>>);

impl Locations {
    /// `None` if there is no room for it.
    pub fn number(&self, location: RuntimeLocation) -> Option<u32> {
        let mut all = self.0.lock();
        let number = match all.len() < MAX_LOCATIONS && Note::has_room_for(&location) {
            true => all.insert_full(location).0,
            false => all.get_index_of(&location)?,
        };
        Some(number as u32)
    }

    pub fn get(&self, number: u32) -> Option<RuntimeLocation> {
        self.0.lock().get_index(number as usize).cloned()
    }

    pub fn is_full(&self) -> bool {
        self.0.lock().len() == MAX_LOCATIONS
    }
}
