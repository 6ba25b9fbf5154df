//! Numbers the locations that workers meet.
//!
//! The tables outgrow the CPU's cache, and a lookup that waits for memory costs more than all else
//! that is done for a sample. So a worker only lists what it meets, and looks a whole chunk's worth
//! up at once, where the waits overlap.

use rustc_hash::FxHashMap;

use super::code::{Location, LocationId};
use super::reader::Reader;
use crate::base::{CpuMode, ObjectId, ProbeKey, ProbeTable};

/// Marks a number that is an index into a worker's list.
const PROVISIONAL: u32 = 1 << 31;

/// Every location of a recording, by number.
pub(super) struct Locations {
    all: Vec<Location>,
    plain: ProbeTable,
    /// Those with an epoch, which does not fit in a [`ProbeKey`].
    others: FxHashMap<Location, LocationId>,
}

/// One worker's share of [`Locations`], which spares it the lock.
#[derive(Default)]
pub(super) struct LocationCache {
    plain: ProbeTable,
    others: FxHashMap<Location, LocationId>,
    listed: Vec<ProbeKey>,
    numbers: Vec<u32>,
}

/// Turns the provisional numbers that walks gave into those of [`LocationId`]s.
pub struct Numbers<'a>(&'a [u32]);

#[inline]
fn key_of(location: &Location) -> ProbeKey {
    (
        location.offset,
        location.object.0 << 4 | (location.mode as u32) << 1 | u32::from(location.is_return),
    )
}

fn location_of((offset, rest): ProbeKey) -> Location {
    let mode = CpuMode::from_number(rest as u8 >> 1 & 7);
    Location {
        object: ObjectId(rest >> 4),
        offset,
        epoch: 0,
        mode,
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
    pub fn id(&mut self, reader: &Reader, location: Location) -> LocationId {
        let shared = || reader.locations().intern(location);
        match location.epoch {
            0 => LocationId(
                self.plain
                    .find_or_insert(key_of(&location), |_| true, || shared().0),
            ),
            _ => *self.others.entry(location).or_insert_with(shared),
        }
    }

    /// A number that [`LocationCache::settle`] will make final.
    #[inline]
    pub fn provisional(&mut self, reader: &Reader, location: Location) -> u32 {
        if location.epoch != 0 {
            return self.id(reader, location).0;
        }
        self.listed.push(key_of(&location));
        PROVISIONAL | (self.listed.len() as u32 - 1)
    }

    pub fn settle(&mut self, reader: &Reader) -> Numbers<'_> {
        let mut unknown = Vec::new();
        self.numbers.clear();
        for keys in self.listed.chunks(ProbeTable::BATCH) {
            self.plain.warm(keys.iter().copied());
            for &key in keys {
                let number = self.plain.find(key);
                unknown.extend(number.is_none().then_some(self.numbers.len()));
                self.numbers.push(number.unwrap_or(0));
            }
        }
        for indexes in unknown.chunks(ProbeTable::BATCH) {
            let keys = indexes.iter().map(|&index| self.listed[index]);
            self.plain.warm(keys.clone());
            let mut shared = reader.locations();
            shared.plain.warm(keys.clone());
            for (&index, key) in indexes.iter().zip(keys) {
                self.numbers[index] =
                    self.plain
                        .find_or_insert(key, |_| true, || shared.intern(location_of(key)).0);
            }
        }
        self.listed.clear();
        Numbers(&self.numbers)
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
