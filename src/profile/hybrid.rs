//! A hybrid CPU records an event once for each kind of core. A profile adds these up.

use super::query::Query;
use super::reader::Reader;
use crate::events::{EventName, is_core_pmu};
use crate::format::event_kind;
use crate::model::{EventProfile, Notice, Origin};

/// The recorded events that differ only in their core PMU.
#[derive(Default)]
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
    /// Looks at the events again, if a stream has brought more.
    pub fn update(&mut self, reader: &Reader, query: &Query) {
        let recorded = reader.recording().events.len();
        if recorded == self.recorded {
            return;
        }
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
        *self = Self { recorded, sums };
    }

    /// The event that takes this one's samples.
    pub fn destination(&self, event: usize) -> usize {
        let sum = self.sums.iter().find(|sum| sum.events.contains(&event));
        sum.map_or(event, |sum| sum.events[0])
    }

    /// Names each sum, and marks the events that it has emptied. Returns the sums' notices.
    pub fn describe(&self, events: &mut [EventProfile]) -> Vec<(usize, Notice)> {
        let mut notices = Vec::new();
        for sum in &self.sums {
            let parts = sum
                .events
                .iter()
                .map(|&it| events[it].name.clone())
                .collect();
            (sum.events[1..].iter()).for_each(|&event| events[event].origin = Origin::Summed);
            events[sum.events[0]].name = sum.name.as_str().into();
            if let Core::Named(_) = sum.cores[0] {
                let event = sum.name.as_str().into();
                notices.push((sum.events[0], Notice::CoreSum { event, parts }));
            }
        }
        notices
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
