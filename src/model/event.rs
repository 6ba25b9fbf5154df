//! One event's samples, and what they measure.

use rayon::prelude::*;

use super::{Entry, EntryTable, TimedSample, Weight};
use crate::base::Name;
use crate::format::Attr;

/// The events that divide up each thread's time, in nanoseconds.
pub const TIME_EVENTS: [&str; 4] = ["wall-clock", "on-cpu", "blocked", "preempted"];

/// One event's entries.
#[derive(Clone, Debug, Default)]
pub struct EventProfile {
    /// As perf spells it.
    pub name: Name,
    /// Whether it was recorded or derived.
    pub origin: Origin,
    /// Its attr, or that of the recorded event whose samples it has. `None` in other formats.
    pub attr: Option<Attr>,
    /// Whether its samples were taken with their callers.
    pub has_stacks: bool,
    /// What its samples measure. The first is the cost, which [`Weight::period`] holds.
    pub values: Vec<ValueType>,
    /// Includes the samples of tasks and code that a filter left out.
    pub total: Weight,
    /// The same for each value after the first.
    pub(crate) further_totals: Vec<u64>,
    /// For each source in turn, its samples in time order, if they were asked for.
    pub timed: Vec<TimedSample>,
    tables: Vec<EntryTable>,
    /// Each entry's table, and its index there.
    order: Vec<(u32, u32)>,
}

/// Where an event of a profile comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// It is in the file.
    #[default]
    Recorded,
    /// Recorded, and told better by [`TIME_EVENTS`].
    Superseded,
    /// Recorded on one kind of core, and empty: another event holds the samples of all kinds.
    Summed,
    /// One of [`TIME_EVENTS`], which are derived from switch records.
    Time,
}

/// Something that samples measure. Values of one type are combined by adding them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueType {
    /// [`ValueType::PERIOD`], [`ValueType::LATENCY`], or the name of a field.
    pub name: Name,
    /// What one of it is.
    pub unit: Unit,
}

/// What a value counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    /// Events, or something that the file does not name.
    #[default]
    Count,
    /// Time.
    Nanoseconds,
    /// Memory or data.
    Bytes,
    /// Another unit that a pprof file names.
    Other(Name),
}

impl ValueType {
    /// The name of what an event counts by itself.
    pub const PERIOD: &str = "period";
    /// The name of the period divided by the number of threads that were running.
    pub const LATENCY: &str = "latency";
}

impl Unit {
    /// Its name in pprof and JSON.
    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        match self {
            Self::Count => "count".into(),
            Self::Nanoseconds => "nanoseconds".into(),
            Self::Bytes => "bytes".into(),
            Self::Other(name) => name.text(),
        }
    }
}

impl EventProfile {
    /// An event with no samples yet.
    pub(crate) fn new(
        name: Name,
        origin: Origin,
        values: impl IntoIterator<Item = ValueType>,
    ) -> Self {
        let values = Vec::from_iter(values);
        Self {
            name,
            origin,
            further_totals: vec![0; values.len().saturating_sub(1)],
            values,
            ..Self::default()
        }
    }

    /// In order of first appearance.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> + Clone {
        (0..self.order.len()).map(|index| self.entry(index))
    }

    /// [`EventProfile::entries`], for a pass that threads share.
    pub(crate) fn par_entries(&self) -> impl IndexedParallelIterator<Item = Entry<'_>> {
        let indexes = (0..self.order.len()).into_par_iter();
        indexes.with_min_len(8192).map(|index| self.entry(index))
    }

    /// One of [`EventProfile::entries`].
    #[inline]
    pub fn entry(&self, index: usize) -> Entry<'_> {
        let (table, index) = self.order[index];
        self.tables[table as usize].entry(index as usize)
    }

    /// The unit of its cost.
    pub fn unit(&self) -> &Unit {
        self.values.first().map_or(&Unit::Count, |cost| &cost.unit)
    }

    /// Its name, after that of its cost unless that is its period: `bytes_req of kmem:kmalloc`.
    pub fn title(&self) -> Name {
        match self.values.first() {
            Some(cost) if *cost.name != *ValueType::PERIOD.as_bytes() => {
                format!("{} of {}", cost.name, self.name).into()
            }
            _ => self.name.clone(),
        }
    }

    /// The index of the value with this name, for [`Entry::weight_by`].
    pub fn value_index(&self, name: &str) -> Option<usize> {
        (self.values.iter()).position(|value| *value.name == *name.as_bytes())
    }

    /// [`EventProfile::total`] by the value at this index.
    pub fn total_by(&self, value: usize) -> Weight {
        let further = value.checked_sub(1).map(|at| self.further_totals[at]);
        Weight {
            period: further.unwrap_or(self.total.period),
            ..self.total
        }
    }

    /// Whether views offer it without being asked for it by name.
    pub fn is_shown(&self) -> bool {
        matches!(self.origin, Origin::Recorded | Origin::Time)
    }

    /// Whether it was recorded only to track tasks and mappings.
    pub fn is_dummy(&self) -> bool {
        self.attr.as_ref().is_some_and(Attr::is_dummy)
    }

    /// Drops the entries that `keep` refuses. The totals stay.
    pub fn retain(&mut self, keep: impl Fn(Entry) -> bool + Sync) {
        let kept: Vec<bool> = self.par_entries().map(&keep).collect();
        let (mut moved, mut indexes) = (Vec::with_capacity(kept.len()), 0..);
        moved.extend(kept.iter().map(|&kept| kept.then(|| indexes.next())?));
        let mut kept = kept.into_iter();
        self.order.retain(|_| kept.next() == Some(true));
        self.timed.retain_mut(|sample| {
            let entry = moved[sample.entry as usize];
            entry.map(|entry| sample.entry = entry).is_some()
        });
    }

    /// Makes the totals those of the entries alone.
    pub fn recount(&mut self) {
        let sum = |value| self.entries().map(|entry| entry.weight_by(value)).sum();
        let totals: Vec<Weight> = (0..self.values.len()).map(sum).collect();
        self.set_totals(&totals);
    }

    /// `totals` has one for each value.
    pub(crate) fn set_totals(&mut self, totals: &[Weight]) {
        self.total = totals.first().copied().unwrap_or_default();
        self.further_totals = totals.iter().skip(1).map(|it| it.period).collect();
    }

    /// Takes its entries from `tables`, in an order that does not depend on which holds which.
    pub(crate) fn fill(&mut self, mut tables: Vec<EntryTable>) {
        let mut firsts = Vec::with_capacity(tables.iter().map(EntryTable::len).sum());
        for (number, table) in (0u32..).zip(&mut tables) {
            table.drop_index();
            firsts.extend((table.firsts().zip(0u32..)).map(|(first, at)| (first, (number, at))));
        }
        firsts.par_sort_by_key(|(first, _)| *first);
        self.order = firsts.into_iter().map(|(_, entry)| entry).collect();
        if tables.iter().any(|table| !table.timed.is_empty()) {
            let mut moved: Vec<_> = tables.iter().map(|table| vec![0; table.len()]).collect();
            for (index, &(table, at)) in (0..).zip(&self.order) {
                moved[table as usize][at as usize] = index;
            }
            for (table, moved) in tables.iter_mut().zip(moved) {
                let timed = std::mem::take(&mut table.timed).into_iter();
                self.timed.extend(timed.map(|sample| TimedSample {
                    entry: moved[sample.entry as usize],
                    ..sample
                }));
            }
        }
        self.tables = tables;
    }

    pub(super) fn scale(&mut self, factor: f64) {
        let times = |value: u64| value as f64 * factor;
        let sum = |event: &Self, value| -> Weight {
            event.entries().map(|entry| entry.weight_by(value)).sum()
        };
        let values = 0..self.values.len();
        let rests: Vec<_> = values.map(|it| self.total_by(it) - sum(self, it)).collect();
        for table in &mut self.tables {
            table.scale(|value| times(value).ceil() as u64);
        }
        // What rounding adds to the entries is added to the total, or shares would exceed 100%.
        let total = |(value, rest): (usize, &Weight)| Weight {
            samples: times(self.total.samples).round() as u64,
            period: (sum(self, value).period).saturating_add(times(rest.period).round() as u64),
        };
        self.set_totals(&Vec::from_iter(rests.iter().enumerate().map(total)));
        self.timed.clear();
    }
}
