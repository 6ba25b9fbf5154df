//! A hybrid CPU records an event once for each kind of core. A profile adds these up.

use super::derived::Origin;
use super::entries::EventProfile;
use super::query::Query;
use super::reader::Reader;
use crate::events::{EventName, is_core_pmu};
use crate::format::event_kind;

/// The recorded events that differ only in their core PMU.
pub(super) struct CoreSums {
    recorded: usize,
    sums: Vec<Sum>,
}

struct Sum {
    name: String,
    /// The first holds the samples of all.
    events: Vec<usize>,
    cores: Vec<Core>,
}

#[derive(PartialEq)]
enum Core {
    Named(String),
    /// The type of its PMU, for an event that the user named or that has no name.
    Numbered(u32),
}

impl CoreSums {
    pub fn find(reader: &Reader, query: &Query) -> Self {
        let recorded = reader.recording().events.len();
        let mut sums: Vec<Sum> = Vec::new();
        for event in (0..recorded).filter(|_| !query.cores_apart) {
            let EventName { core, on_all_cores } = EventName::new(&reader.event_name(event).text());
            let Some(core) = core.map(Core::Named).or_else(|| core_of(reader, event)) else {
                continue;
            };
            // The same event may be there twice on each kind of core, as for two cgroups.
            let lacks_it = |sum: &&mut Sum| sum.name == on_all_cores && !sum.cores.contains(&core);
            match sums.iter_mut().find(lacks_it) {
                Some(sum) => {
                    sum.events.push(event);
                    sum.cores.push(core);
                }
                None => sums.push(Sum {
                    name: on_all_cores,
                    events: vec![event],
                    cores: vec![core],
                }),
            }
        }
        sums.retain(|sum| sum.events.len() > 1);
        Self { recorded, sums }
    }

    /// For each of `count` events, the one that takes its samples. With `has_latency`, a twin of
    /// each recorded event follows them.
    pub fn destinations(&self, count: usize, has_latency: bool) -> Vec<usize> {
        let mut destinations: Vec<usize> = (0..count).collect();
        for Sum { events, .. } in &self.sums {
            for &event in events {
                destinations[event] = events[0];
                if has_latency {
                    destinations[self.recorded + event] = self.recorded + events[0];
                }
            }
        }
        destinations
    }

    /// Names each sum, given the names of its parts, and marks the events that it has emptied.
    pub fn describe(&self, events: &mut [EventProfile]) {
        for sum in &self.sums {
            let parts = sum.events.iter().map(|&event| events[event].name.text());
            let parts = parts.collect::<Vec<_>>().join(", ");
            let first = &mut events[sum.events[0]];
            first.name = sum.name.as_str().into();
            if first.total.samples > 0 && matches!(sum.cores[0], Core::Named(_)) {
                let name = &first.name;
                let line = format!("{name} adds up the kinds of core; -e chooses one: {parts}.");
                first.notices.push(line);
            }
            for &event in &sum.events[1..] {
                events[event].origin = Origin::AddedTo(sum.events[0]);
            }
        }
    }
}

fn core_of(reader: &Reader, event: usize) -> Option<Core> {
    let recording = reader.recording();
    let attr = &recording.events[event].attr;
    let mut pmus = recording.features.pmus.iter();
    match attr.kind {
        event_kind::HARDWARE | event_kind::HW_CACHE => attr.extended_type(),
        kind => pmus
            .any(|pmu| pmu.0 == kind && is_core_pmu(&pmu.1.text()))
            .then_some(kind),
    }
    .map(Core::Numbered)
}
