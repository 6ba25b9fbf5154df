//! Numbers the locations that workers meet.
//!
//! All workers share the table, and a lock for each frame would cost more than all else that is done
//! for a sample. So a worker remembers recent locations, lists the others, and looks a whole chunk's
//! worth up at once.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::{CpuMode, ObjectId, Sharded};
use crate::model::{Address, FrameTable, Location, LocationId, Marker};

/// An [`Address`] in twelve bytes.
type Key = (u64, u32);

/// Marks a number that is an index into a worker's list.
const PROVISIONAL: u32 = 1 << 31;
/// A worker remembers two to this power of locations, in a quarter of a usual second-level cache.
const RECENT_BITS: u32 = 14;
/// No address has this mode.
const NO_KEY: Key = (0, u32::MAX);

/// The number of every location of a recording. The markers come first, in their order.
pub(super) struct Locations {
    shards: Sharded<Shard>,
    count: AtomicU32,
}

#[derive(Default)]
struct Shard {
    /// The two parts of each key, and its number.
    native: HashTable<(u64, u32, u32)>,
    /// Those that do not fit in a [`Key`].
    others: FxHashMap<Location, u32>,
    /// Those that the frame table does not have yet.
    new: Vec<(u32, Location)>,
}

/// What one worker knows of [`Locations`].
#[derive(Default)]
pub(super) struct LocationCache {
    /// The two parts of a key and its number. An address has one place here, which others may take.
    recent: Vec<(u64, u32, u32)>,
    others: FxHashMap<Location, LocationId>,
    listed: Vec<Key>,
    /// The final number of each address that was listed in the last chunk.
    numbers: Vec<u32>,
}

#[inline]
fn key_of(address: &Address) -> Key {
    let flags = u32::from(address.is_span) << 1 | u32::from(address.is_return);
    (
        address.offset,
        address.object.0 << 5 | (address.mode as u32) << 2 | flags,
    )
}

fn address_of((offset, rest): Key) -> Address {
    Address {
        object: ObjectId(rest >> 5),
        offset,
        mode: CpuMode::from_number(rest as u8 >> 2 & 7),
        is_span: rest & 2 != 0,
        is_return: rest & 1 != 0,
    }
}

impl From<Marker> for LocationId {
    fn from(marker: Marker) -> Self {
        Self(marker as u32)
    }
}

impl Default for Locations {
    fn default() -> Self {
        let (shards, count) = Default::default();
        let locations = Self { shards, count };
        for marker in Marker::ALL {
            locations.intern(Location::Marker(marker));
        }
        locations
    }
}

impl Locations {
    pub fn intern(&self, location: Location) -> LocationId {
        let shard = &mut self.shards.lock(location.address().offset);
        LocationId(self.intern_in(shard, location))
    }

    #[inline]
    fn intern_in(&self, shard: &mut Shard, location: Location) -> u32 {
        let mut add = || {
            let number = self.count.fetch_add(1, Relaxed);
            shard.new.push((number, location));
            number
        };
        match location {
            Location::Native(at) => {
                let (key, hash) = (key_of(&at), |key: Key| FxBuildHasher.hash_one(key));
                let entry = (shard.native).entry(
                    hash(key),
                    |it| (it.0, it.1) == key,
                    |it| hash((it.0, it.1)),
                );
                entry.or_insert_with(|| (key.0, key.1, add())).get().2
            }
            _ => *shard.others.entry(location).or_insert_with(add),
        }
    }

    /// Appends the locations that `code` lacks, as yet without frames.
    pub fn move_new_to(&mut self, code: &mut FrameTable) {
        let blank = (Location::Marker(Marker::Cut), 0..0);
        code.locations.resize(*self.count.get_mut() as usize, blank);
        let new = self
            .shards
            .parts()
            .flat_map(|it| std::mem::take(&mut it.new));
        new.for_each(|(number, location)| code.locations[number as usize].0 = location);
    }
}

impl LocationCache {
    /// The final number, at once.
    pub fn id(&mut self, all: &Locations, location: Location) -> LocationId {
        let Location::Native(address) = &location else {
            return *self
                .others
                .entry(location)
                .or_insert_with(|| all.intern(location));
        };
        let key = key_of(address);
        let slot = self.slot(key);
        if (slot.0, slot.1) != key || slot.2 & PROVISIONAL != 0 {
            *slot = (key.0, key.1, all.intern(location).0);
        }
        LocationId(slot.2)
    }

    /// A number that [`LocationCache::make_final`] will replace.
    #[inline(always)]
    pub fn provisional(&mut self, address: Address) -> u32 {
        let (key, next) = (key_of(&address), PROVISIONAL | self.listed.len() as u32);
        let slot = self.slot(key);
        if (slot.0, slot.1) == key {
            return slot.2;
        }
        *slot = (key.0, key.1, next);
        self.listed.push(key);
        next
    }

    /// Looks up the addresses that have provisional numbers.
    pub fn look_up(&mut self, all: &Locations) {
        self.numbers.resize(self.listed.len(), 0);
        let offsets = self.listed.iter().map(|key| key.0);
        all.shards.for_each_batch(offsets, |shard, batch| {
            for &at in batch {
                let location = Location::Native(address_of(self.listed[at as usize]));
                self.numbers[at as usize] = all.intern_in(shard, location);
            }
        });
        for index in 0..self.listed.len() {
            let (key, number) = (self.listed[index], self.numbers[index]);
            *self.slot(key) = (key.0, key.1, number);
        }
        self.listed.clear();
    }

    /// Replaces the provisional numbers from before the last [`LocationCache::look_up`].
    #[inline]
    pub fn make_final(&self, locations: &mut [u32]) {
        for number in locations {
            *number = *self
                .numbers
                .get((*number ^ PROVISIONAL) as usize)
                .unwrap_or(number);
        }
    }

    #[inline]
    fn slot(&mut self, key: Key) -> &mut (u64, u32, u32) {
        if self.recent.is_empty() {
            self.recent = vec![(NO_KEY.0, NO_KEY.1, 0); 1 << RECENT_BITS];
        }
        // A poor hash costs only misses here, and each frame waits for it.
        let hash = (key.0 ^ u64::from(key.1) << 40).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &mut self.recent[(hash >> (64 - RECENT_BITS)) as usize]
    }
}
