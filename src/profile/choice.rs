//! Which of a profile's events a view shows.

use super::Profile;
use super::derived::Origin;
use crate::events::EventName;
use crate::format::Attr;

impl Profile {
    /// The attr of an event, or of the recorded event that it was derived from.
    pub fn attr(&self, event: usize) -> &Attr {
        let recorded = match self.events[event].origin {
            Origin::Recorded | Origin::Superseded | Origin::AddedTo(_) => event,
            Origin::Time(source) | Origin::Latency(source) => source,
        };
        &self.recording().events[recorded].attr
    }

    /// Whether an event's periods are nanoseconds.
    pub fn counts_time(&self, event: usize) -> bool {
        matches!(self.events[event].origin, Origin::Time(_)) || self.attr(event).is_clock()
    }

    /// Whether views offer an event without being asked for it by name.
    pub fn is_shown(&self, event: usize) -> bool {
        matches!(
            self.events[event].origin,
            Origin::Recorded | Origin::Time(_)
        )
    }

    /// The events that views offer: those that are shown and have samples.
    pub fn shown_events(&self) -> Vec<usize> {
        let has_samples = |event: usize| self.events[event].total.samples > 0;
        let events = 0..self.events.len();
        events
            .filter(|&event| self.is_shown(event) && has_samples(event))
            .collect()
    }

    /// The event on which a view of one event opens: wall-clock time if waits were recorded, and
    /// otherwise the one with the most samples.
    pub fn busiest_event(&self) -> Option<usize> {
        self.shown_events().into_iter().rev().max_by_key(|&index| {
            let event = &self.events[index];
            (matches!(event.origin, Origin::Time(_)), event.total.samples)
        })
    }

    /// The event of this name or, failing that, those that differ from it only in their modifiers,
    /// terms or core PMU, but not on another kind of core. `cpu-clock` and `task-clock` stand for
    /// each other.
    pub fn events_named(&self, name: &str) -> Vec<usize> {
        let likenesses: [fn(&EventName, &EventName) -> bool; 4] = [
            EventName::eq,
            EventName::answers_to,
            |a, b| a.plain() == b.plain() && a.shares_cores(b),
            |a, b| CLOCKS.contains(&a.plain()) && CLOCKS.contains(&b.plain()),
        ];
        let wanted = EventName::new(name);
        let known: Vec<_> = (self.events.iter().enumerate())
            .filter(|(_, event)| !matches!(event.origin, Origin::AddedTo(_)))
            .map(|(index, event)| (index, EventName::new(&event.name.text())))
            .collect();
        let mut found = likenesses.iter().map(|is_like| -> Vec<usize> {
            let like = known.iter().filter(|(_, name)| is_like(name, &wanted));
            like.map(|(index, _)| *index).collect()
        });
        found.find(|events| !events.is_empty()).unwrap_or_default()
    }

    /// The event that weighs this one's samples by latency, if the query asked for it.
    pub fn latency_of(&self, event: usize) -> Option<usize> {
        let is_twin = |twin: &super::EventProfile| twin.origin == Origin::Latency(event);
        self.events.iter().position(is_twin)
    }
}

const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];
