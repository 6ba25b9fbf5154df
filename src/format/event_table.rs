//! The events of a recording, and how a record says which one it belongs to.

use rustc_hash::FxHashMap;

use super::attr::{Attr, Flag, sample_bit as bit};
use super::bytes::Words;
use super::frame::{RawRecord, record_kind};
use crate::base::Name;

/// Every line of `script` is padded to the longest name, so one huge name must not count.
const NAME_LIMIT: usize = 1024;

/// One event of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EventDescription {
    /// What it counts, and what its samples hold.
    pub attr: Attr,
    /// The ids that its records carry: one for each fd that it was opened as.
    pub ids: Vec<u64>,
    /// Its name, if the recording gives one.
    pub name: Option<Name>,
}

/// A recording's events. It derefs to a slice, and events are known by their index in that.
#[derive(Clone, Debug, Default)]
pub struct EventTable {
    events: Vec<EventDescription>,
    by_id: FxHashMap<u64, u32>,
}

impl EventTable {
    pub(crate) fn push(&mut self, mut event: EventDescription) {
        let name = event.name.take();
        let index = self.events.len() as u32;
        self.by_id.extend(event.ids.iter().map(|&id| (id, index)));
        self.events.push(event);
        name.iter()
            .for_each(|name| self.rename(index as usize, name));
    }

    pub(crate) fn rename(&mut self, index: usize, name: &[u8]) {
        self.events[index].name = Some(name[..name.len().min(NAME_LIMIT)].into());
    }

    /// The index of the event that has this id.
    #[inline]
    pub fn with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).map(|&index| index as usize)
    }

    /// Whether samples carry what is needed to tell the events apart.
    pub fn is_unambiguous(&self) -> bool {
        self.events.len() <= 1 || self.events[0].attr.samples(bit::ID | bit::IDENTIFIER)
    }

    /// The event of a kernel record; `None` if its id is not listed.
    #[inline]
    pub fn event_of(&self, raw: RawRecord) -> Option<usize> {
        // The id is at the same place for all events, so the first one's layout finds it.
        let first = &self.events.first()?.attr;
        if self.events.len() == 1 || !self.is_unambiguous() {
            return Some(0);
        }
        let words = Words::new(raw.body().rest(), raw.endian);
        let skipped = |bits: u64| match first.samples(bit::IDENTIFIER) {
            true => 0,
            false => (first.sample_type & bits).count_ones() as usize,
        };
        let at = if raw.kind == record_kind::SAMPLE {
            skipped(bit::IP | bit::TID | bit::TIME | bit::ADDR)
        } else if first.has(Flag::SampleIdAll) {
            words
                .len()
                .checked_sub(1 + skipped(bit::STREAM_ID | bit::CPU))?
        } else {
            return Some(0);
        };
        match words.get(at)? {
            0 => Some(0),
            id => self.with_id(id),
        }
    }
}

impl std::ops::Deref for EventTable {
    type Target = [EventDescription];

    fn deref(&self) -> &[EventDescription] {
        &self.events
    }
}

impl FromIterator<EventDescription> for EventTable {
    fn from_iter<I: IntoIterator<Item = EventDescription>>(events: I) -> Self {
        let mut table = Self::default();
        events.into_iter().for_each(|event| table.push(event));
        table
    }
}
