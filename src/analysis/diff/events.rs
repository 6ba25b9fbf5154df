//! Finds the same event in several recordings.

use crate::base::Name;
use crate::events::EventName;
use crate::format::{Attr, Flag, event_kind};
use crate::profile::{Origin, Profile};

/// An event of the baseline, and its counterparts.
#[derive(Clone, Debug)]
pub struct EventPair {
    pub name: Name,
    /// Its index in each profile. The baseline and at least one other have it.
    pub events: Vec<Option<usize>>,
    /// Its periods are nanoseconds.
    pub is_time: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Pairing {
    pub pairs: Vec<EventPair>,
    /// A line for each event that some file lacks, and for each pair that is not quite alike.
    pub notes: Vec<String>,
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
    /// `None` for a derived event, which is known by its name alone.
    attr: Option<&'a Attr>,
    is_time: bool,
    /// It is compared even if not asked for by name.
    is_shown: bool,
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
        chosen.is_empty() && event.is_shown || chosen.iter().any(|name| event.answers_to(name))
    };
    let file = |index: usize| &profiles[index].recording().name;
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
                name: event.name.clone(),
                events: found
                    .iter()
                    .map(|event| Some(event.as_ref()?.index))
                    .collect(),
                is_time: event.is_time,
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
        .filter(|(_, event)| !matches!(event.origin, Origin::AddedTo(_)))
        .map(|(index, event)| Event {
            index,
            name: &event.name,
            attr: matches!(event.origin, Origin::Recorded | Origin::Superseded)
                .then(|| profile.attr(index)),
            is_time: profile.counts_time(index),
            is_shown: profile.is_shown(index),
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
            let position = free.iter().position(|other| is_like(event, other));
            *slot = position.map(|position| free.remove(position));
        }
    }
    found
}

impl Event<'_> {
    fn is_clock(&self) -> bool {
        self.is_time && self.attr.is_some()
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

    fn modes(&self) -> &'static str {
        let excludes = |flag| self.attr.is_some_and(|attr| attr.has(flag));
        match (excludes(Flag::ExcludeUser), excludes(Flag::ExcludeKernel)) {
            (false, true) => "only user space",
            (true, false) => "only the kernel",
            _ => "user space and the kernel",
        }
    }

    fn missing(&self, owner: &str, other: &str) -> String {
        format!(
            "Warning: {} of {owner} is not in {other}, so it is not compared with it.",
            self.name
        )
    }

    fn difference(&self, other: &Event, [own_file, other_file]: [&String; 2]) -> Option<String> {
        let (name, other_name) = (self.name, other.name);
        if self.modes() != other.modes() {
            return Some(format!(
                "Warning: {name} of {own_file} covers {}, but {other_name} of {other_file} covers {}; record both alike.",
                self.modes(),
                other.modes()
            ));
        }
        if self.parts().core != other.parts().core {
            return Some(format!(
                "Warning: {name} of {own_file} is compared with {other_name} of {other_file}, but one covers only one kind of core."
            ));
        }
        (!self.counts_as(other)).then(|| {
            format!("{name} of {own_file} is compared with {other_name} of {other_file}; both count CPU time.")
        })
    }
}
