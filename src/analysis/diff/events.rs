//! Finds the same event in several recordings.

use crate::base::{CpuMode, Name};
use crate::events::EventName;
use crate::format::{Attr, Flag, event_kind};
use crate::model::{EventProfile, Notice, Origin, Profile, Unit, Unlike};

/// An event of the baseline, and its counterparts.
#[derive(Clone, Debug)]
pub struct EventPair {
    pub name: Name,
    /// Its index in each profile. The baseline and at least one other have it.
    pub events: Vec<Option<usize>>,
    pub unit: Unit,
}

#[derive(Clone, Debug, Default)]
pub struct Pairing {
    pub pairs: Vec<EventPair>,
    /// One for each event that some file lacks, and for each pair that is not quite alike.
    pub notes: Vec<Notice>,
}

#[derive(Debug, thiserror::Error)]
pub enum PairingError {
    #[error("the recordings have no event in common ({0}); record them with the same -e")]
    NothingInCommon(String),
    #[error("'{0}' is not an event that the recordings share ({1})")]
    NotShared(String, String),
}

#[derive(Clone, Copy)]
struct Event<'a> {
    index: usize,
    name: &'a Name,
    /// `None` for a derived or imported event, which is known by its name alone.
    attr: Option<&'a Attr>,
    profile: &'a EventProfile,
}

/// Pairs events in any order. If `chosen` names any, the others are left out.
pub fn pair_events(profiles: &[Profile], chosen: &[String]) -> Result<Pairing, PairingError> {
    let all: Vec<Vec<Event>> = profiles.iter().map(events_of).collect();
    let baseline = all.first().map_or(&[][..], Vec::as_slice);
    let matches: Vec<_> = all
        .iter()
        .map(|events| counterparts(baseline, events))
        .collect();
    let is_chosen = |event: &Event| {
        chosen.is_empty() && event.profile.is_shown()
            || chosen.iter().any(|name| event.answers_to(name))
    };
    let file = |index: usize| profiles[index].name();
    let mut pairing = Pairing::default();
    let mut paired = Vec::new();
    for (position, event) in baseline.iter().enumerate() {
        let found: Vec<Option<Event>> = matches.iter().map(|each| each[position]).collect();
        if !found.iter().flatten().any(is_chosen) {
            continue;
        }
        for (index, other) in found.iter().enumerate().skip(1) {
            pairing.notes.extend(match other {
                Some(other) => event.difference(other, [file(0), file(index)]),
                None => Some(event.missing(file(0), file(index))),
            });
        }
        if found[1..].iter().any(Option::is_some) {
            pairing.pairs.push(EventPair {
                name: event.profile.title(),
                events: found
                    .iter()
                    .map(|event| Some(event.as_ref()?.index))
                    .collect(),
                unit: event.profile.unit().clone(),
            });
            paired.extend(found.into_iter().flatten());
        }
    }
    for (index, events) in all.iter().enumerate().skip(1) {
        let is_lone = |event: &&Event| {
            matches[index]
                .iter()
                .flatten()
                .all(|known| known.index != event.index)
        };
        let lone = events
            .iter()
            .filter(is_lone)
            .filter(|event| is_chosen(event));
        pairing
            .notes
            .extend(lone.map(|event| event.missing(file(index), file(0))));
    }
    let inventory = || {
        let list = |(index, events): (usize, &Vec<Event>)| {
            let names: Vec<String> = events.iter().map(|event| event.name.to_string()).collect();
            format!("{} has {}", file(index), names.join(", "))
        };
        all.iter()
            .enumerate()
            .map(list)
            .collect::<Vec<_>>()
            .join("; ")
    };
    match chosen
        .iter()
        .find(|name| !paired.iter().any(|event| event.answers_to(name)))
    {
        Some(name) => Err(PairingError::NotShared(name.clone(), inventory())),
        None if paired.is_empty() => Err(PairingError::NothingInCommon(inventory())),
        None => Ok(pairing),
    }
}

fn events_of(profile: &Profile) -> Vec<Event<'_>> {
    let events = profile
        .events
        .iter()
        .enumerate()
        .filter(|(_, event)| event.origin != Origin::Summed)
        .map(|(index, event)| Event {
            index,
            name: &event.name,
            attr: event.attr.as_ref().filter(|_| event.origin != Origin::Time),
            profile: event,
        });
    events
        .filter(|event| !event.attr.is_some_and(Attr::is_dummy))
        .collect()
}

/// For each event of the baseline, the closest of `events` that no closer pair has taken.
fn counterparts<'a>(baseline: &[Event], events: &[Event<'a>]) -> Vec<Option<Event<'a>>> {
    let likenesses: [fn(&Event, &Event) -> bool; 5] = [
        |a, b| a.name == b.name,
        |a, b| a.counts_as(b) && a.modes() == b.modes(),
        |a, b| a.counts_as(b),
        |a, b| a.is_same_counter(b) && a.parts().shares_cores(&b.parts()),
        |a, b| a.is_clock() && b.is_clock(),
    ];
    let (mut found, mut free) = (vec![None; baseline.len()], events.to_vec());
    for is_like in likenesses {
        for (slot, event) in found
            .iter_mut()
            .zip(baseline)
            .filter(|(slot, _)| slot.is_none())
        {
            let position = free.iter().position(|other| {
                event.profile.unit() == other.profile.unit() && is_like(event, other)
            });
            *slot = position.map(|position| free.remove(position));
        }
    }
    found
}

impl Event<'_> {
    fn is_clock(&self) -> bool {
        // Go, and the stores of profiles that follow it, call CPU time `cpu`.
        *self.profile.unit() == Unit::Nanoseconds && (self.attr.is_some() || **self.name == *b"cpu")
    }

    fn parts(&self) -> EventName {
        EventName::new(&self.name.text())
    }

    fn counts_as(&self, other: &Event) -> bool {
        self.is_same_counter(other) && self.parts().core == other.parts().core
    }

    /// The numbers of PMUs and of other kinds of event change from boot to boot, so those go by name.
    fn is_same_counter(&self, other: &Event) -> bool {
        use event_kind::{HARDWARE, HW_CACHE, SOFTWARE};
        let generic = |event: &Event| {
            let attr = event.attr?;
            [HARDWARE, SOFTWARE, HW_CACHE]
                .contains(&attr.kind)
                .then_some((attr.kind, attr.config as u32))
        };
        generic(self).is_some() && generic(self) == generic(other)
            || self.parts().bare() == other.parts().bare()
    }

    fn answers_to(&self, name: &str) -> bool {
        let own = self.name.text();
        // A PMU's name stands for all its events.
        own.split('/').next() == Some(name) || self.parts().answers_to(&EventName::new(name))
    }

    /// The only mode that it covers, if it does not cover both.
    fn modes(&self) -> Option<CpuMode> {
        match [Flag::ExcludeUser, Flag::ExcludeKernel]
            .map(|flag| self.attr.is_some_and(|it| it.has(flag)))
        {
            [false, true] => Some(CpuMode::User),
            [true, false] => Some(CpuMode::Kernel),
            _ => None,
        }
    }

    fn missing(&self, file: String, other: String) -> Notice {
        Notice::NotCompared {
            event: self.name.clone(),
            file,
            other,
        }
    }

    fn difference(&self, other: &Event, files: [String; 2]) -> Option<Notice> {
        let how = if self.attr.and(other.attr).is_some() && self.modes() != other.modes() {
            Unlike::Modes([self.modes(), other.modes()])
        } else if self.parts().core != other.parts().core {
            Unlike::Cores
        } else {
            (!self.counts_as(other)).then_some(Unlike::Clocks)?
        };
        let events = [self.name, other.name].map(Name::clone);
        Some(Notice::UnlikeEvents { events, files, how })
    }
}
