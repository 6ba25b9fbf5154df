//! Numbers the locations that workers meet.
//!
//! The table outgrows the CPU's cache, and a lookup that waits for memory costs more than all else
//! that is done for a sample. So a worker remembers only recent locations, lists the others, and
//! looks a whole chunk's worth up at once, where the waits overlap.

use rustc_hash::FxHashMap;

use super::code::{Location, LocationId};
use super::reader::Reader;
use crate::base::{CpuMode, ObjectId, ProbeKey, ProbeTable};

/// Marks a number that is an index into a worker's list.
const PROVISIONAL: u32 = 1 << 31;
/// A worker remembers two to this power of locations, in a quarter of a usual second-level cache.
const RECENT_BITS: u32 = 14;
/// No location has this mode.
const NO_KEY: ProbeKey = (0, u32::MAX);

/// Every location of a recording, by number.
pub(super) struct Locations {
    all: Vec<Location>,
    plain: ProbeTable,
    /// Those with an epoch, which does not fit in a [`ProbeKey`].
    others: FxHashMap<Location, LocationId>,
}

/// What one worker knows of [`Locations`], which spares it the lock.
#[derive(Default)]
pub(super) struct LocationCache {
    /// The two parts of a key and its number. A location has one place here, which others may take.
    recent: Vec<(u64, u32, u32)>,
    others: FxHashMap<Location, LocationId>,
    listed: Vec<ProbeKey>,
    numbers: Vec<u32>,
}

/// Turns the provisional numbers that walks gave into those of [`LocationId`]s.
pub struct Numbers<'a>(&'a [u32]);

#[inline]
fn key_of(location: &Location) -> ProbeKey {
    let flags = u32::from(location.is_span) << 1 | u32::from(location.is_return);
    (
        location.offset,
        location.object.0 << 5 | (location.mode as u32) << 2 | flags,
    )
}

fn location_of((offset, rest): ProbeKey) -> Location {
    Location {
        object: ObjectId(rest >> 5),
        offset,
        epoch: 0,
        mode: CpuMode::from_number(rest as u8 >> 2 & 7),
        is_span: rest & 2 != 0,
        is_return: rest & 1 != 0,
    }
}

impl Default for Locations {
    fn default() -> Self {
        let mut locations = Self {
            all: Vec::new(),
            plain: ProbeTable::default(),
            others: FxHashMap::default(),
        };
        locations.intern(Location::CUT);
        locations
    }
}

impl Locations {
    #[inline]
    pub fn intern(&mut self, location: Location) -> LocationId {
        let mut add = || {
            self.all.push(location);
            self.all.len() as u32 - 1
        };
        match location.epoch {
            0 => LocationId(self.plain.find_or_insert(key_of(&location), |_| true, add)),
            _ => *self
                .others
                .entry(location)
                .or_insert_with(|| LocationId(add())),
        }
    }
}

impl std::ops::Deref for Locations {
    type Target = [Location];

    fn deref(&self) -> &[Location] {
        &self.all
    }
}

impl LocationCache {
    /// The final number, at once.
    pub fn id(&mut self, reader: &Reader, location: Location) -> LocationId {
        let shared = || reader.locations().intern(location);
        if location.epoch != 0 {
            return *self.others.entry(location).or_insert_with(shared);
        }
        let key = key_of(&location);
        let slot = self.slot(key);
        if (slot.0, slot.1) != key || slot.2 & PROVISIONAL != 0 {
            *slot = (key.0, key.1, shared().0);
        }
        LocationId(slot.2)
    }

    /// A number that [`LocationCache::settle`] will make final.
    #[inline(always)]
    pub fn provisional(&mut self, reader: &Reader, location: Location) -> u32 {
        if location.epoch != 0 {
            return self.id(reader, location).0;
        }
        let (key, next) = (key_of(&location), PROVISIONAL | self.listed.len() as u32);
        let slot = self.slot(key);
        if (slot.0, slot.1) == key {
            return slot.2;
        }
        *slot = (key.0, key.1, next);
        self.listed.push(key);
        next
    }

    pub fn settle(&mut self, reader: &Reader) -> Numbers<'_> {
        self.numbers.clear();
        for keys in self.listed.chunks(4 * ProbeTable::BATCH) {
            let mut shared = reader.locations();
            shared.plain.warm(keys.iter().copied());
            self.numbers
                .extend(keys.iter().map(|&key| shared.intern(location_of(key)).0));
        }
        for index in 0..self.listed.len() {
            let (key, number) = (self.listed[index], self.numbers[index]);
            *self.slot(key) = (key.0, key.1, number);
        }
        self.listed.clear();
        Numbers(&self.numbers)
    }

    #[inline]
    fn slot(&mut self, key: ProbeKey) -> &mut (u64, u32, u32) {
        if self.recent.is_empty() {
            self.recent = vec![(NO_KEY.0, NO_KEY.1, 0); 1 << RECENT_BITS];
        }
        // A poor hash costs only misses here, and each frame waits for it.
        let hash = (key.0 ^ u64::from(key.1) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &mut self.recent[(hash >> (64 - RECENT_BITS)) as usize]
    }
}

impl Numbers<'_> {
    #[inline]
    pub fn apply(&self, locations: &mut [u32]) {
        for number in locations {
            *number = self
                .0
                .get((*number ^ PROVISIONAL) as usize)
                .copied()
                .unwrap_or(*number);
        }
    }
}
