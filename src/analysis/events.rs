//! Finds events by the names that users give them.

use crate::base::{Name, listed};
use crate::events::EventName;
use crate::model::{EventProfile, Notice, Origin, Profile, Unit};

const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error("{0} has no event '{1}'; choose with -e from {events}", events = listed(.2))]
    Missing(String, Name, Vec<Name>),
    #[error("{0} of {1} is in another unit than in the files before it; show them one at a time")]
    OtherUnit(Name, String),
}

/// Picks the same event in one profile after another, for a view that adds them up.
#[derive(Default)]
pub struct EventChoice {
    /// If the user gave none, the first profile that has samples decides.
    pub name: Option<String>,
    /// Where the choice was not plain.
    pub notices: Vec<Notice>,
    /// That of the events picked so far.
    unit: Option<Unit>,
}

impl Profile {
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
            .filter(|(_, event)| event.origin != Origin::Summed)
            .map(|(index, event)| (index, EventName::new(&event.name.text())))
            .collect();
        let mut found = likenesses.iter().map(|is_like| -> Vec<usize> {
            let like = known.iter().filter(|(_, name)| is_like(name, &wanted));
            like.map(|(index, _)| *index).collect()
        });
        found.find(|events| !events.is_empty()).unwrap_or_default()
    }
}

/// [`Profile::events_named`], of which there must be one at least.
pub fn require_events(profile: &Profile, name: &str) -> Result<Vec<usize>, EventError> {
    let found = profile.events_named(name);
    if !found.is_empty() {
        return Ok(found);
    }
    let is_offered = |event: &&EventProfile| match event.origin {
        Origin::Summed => false,
        Origin::Time => true,
        Origin::Recorded | Origin::Superseded => !event.is_dummy(),
    };
    let offered = profile.events.iter().filter(is_offered);
    let offered = offered.map(|event| event.name.clone()).collect();
    Err(EventError::Missing(profile.name(), name.into(), offered))
}

impl EventChoice {
    pub fn new(name: Option<String>) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    /// The events of `profile` to add up.
    pub fn choose(&mut self, profile: &Profile) -> Result<Vec<usize>, EventError> {
        let file = profile.name();
        let names = |events: &[usize]| {
            Vec::from_iter(events.iter().map(|&it| profile.events[it].name.clone()))
        };
        let (events, notice) = match (self.name.clone(), profile.busiest_event()) {
            (Some(wanted), _) => {
                let events = require_events(profile, &wanted)?;
                let notice = match &names(&events)[..] {
                    [only] if self.unit.is_none() || only.text() == wanted => None,
                    [only] => Some(Notice::EventTakenFor {
                        file,
                        event: only.clone(),
                        wanted,
                    }),
                    several => Some(Notice::EventsAdded {
                        file,
                        events: several.into(),
                    }),
                };
                (events, notice)
            }
            (None, Some(busiest)) => {
                let (shown, mut others) =
                    (profile.events[busiest].name.clone(), profile.shown_events());
                others.retain(|&event| event != busiest);
                // Another recording may have it on other kinds of core.
                self.name = Some(EventName::new(&shown.text()).on_all_cores);
                let others = names(&others);
                (
                    vec![busiest],
                    (!others.is_empty()).then_some(Notice::OtherEvents {
                        file,
                        shown,
                        others,
                    }),
                )
            }
            (None, None) => return Ok(Vec::new()),
        };
        let event = &profile.events[events[0]];
        if self.unit.get_or_insert_with(|| event.unit().clone()) != event.unit() {
            return Err(EventError::OtherUnit(event.name.clone(), profile.name()));
        }
        self.notices.extend(notice);
        Ok(events)
    }
}
