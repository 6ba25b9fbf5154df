//! Which of a profile's events a view shows.

use super::Profile;
use super::derived::{Origin, is_clock};
use crate::format::Attr;

impl Profile {
    /// The attr of an event, or of the recorded event that it was derived from.
    pub fn attr(&self, event: usize) -> &Attr {
        let recorded = match self.events[event].origin {
            Origin::Recorded | Origin::Superseded => event,
            Origin::Time(source) | Origin::Latency(source) => source,
        };
        &self.recording().events[recorded].attr
    }

    /// Whether an event's periods are nanoseconds.
    pub fn counts_time(&self, event: usize) -> bool {
        matches!(self.events[event].origin, Origin::Time(_)) || is_clock(self.attr(event))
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

    /// The event of this name or, failing that, those that differ from it only in their modifiers
    /// or PMU. `cpu-clock` and `task-clock` stand for each other.
    pub fn events_named(&self, name: &str) -> Vec<usize> {
        let all = |test: &dyn Fn(&str) -> bool| -> Vec<usize> {
            let events = 0..self.events.len();
            events
                .filter(|&event| test(&self.events[event].name.text()))
                .collect()
        };
        let mut found = all(&|known| known == name);
        if found.is_empty() {
            found = all(&|known| plain(known) == plain(name));
        }
        if found.is_empty() && CLOCKS.contains(&plain(name)) {
            found = all(&|known| CLOCKS.contains(&plain(known)));
        }
        found
    }

    /// The event that weighs this one's samples by latency, if the query asked for it.
    pub fn latency_of(&self, event: usize) -> Option<usize> {
        let is_twin = |twin: &super::EventProfile| twin.origin == Origin::Latency(event);
        self.events.iter().position(is_twin)
    }
}

const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];

/// `cycles` for `cycles:P`, `cycles/period=9/` and `cpu_core/cycles/u`.
fn plain(name: &str) -> &str {
    let name = match name.split('/').collect::<Vec<_>>()[..] {
        [pmu, event, _] if pmu.starts_with("cpu_") && !event.contains('=') => event,
        [event, _, _] if event != "cpu" && !event.contains('_') && name.contains('=') => event,
        _ => name,
    };
    match name.rsplit_once(':') {
        Some((event, modifiers)) if modifiers.chars().all(|c| "ukhIGHpPSDWe".contains(c)) => event,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn modifiers_and_hybrid_pmus_do_not_tell_events_apart() {
        for name in [
            "cycles",
            "cycles:Pu",
            "cycles/period=9/",
            "cpu_core/cycles/u",
        ] {
            assert_eq!(plain(name), "cycles");
        }
        for name in ["sched:sched_switch", "cpu/event=0x3c/", "msr/tsc/"] {
            assert_eq!(plain(name), name);
        }
    }
}
