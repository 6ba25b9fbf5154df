//! The notice about `.dwo` files and dwz supplements that sampled code needs and that are gone.

use std::collections::BTreeMap;

use super::Steps;
use crate::base::Name;
use crate::model::{EventProfile, FrameTable, LocationId, MissingFile, NOTABLE_PERCENT, Notice};

/// Adds up the samples whose stacks may lack inlined functions.
#[derive(Default)]
pub struct MissingDwarf {
    /// By the object's path and a file of it: the period of the stacks that first need that file.
    periods: BTreeMap<Name, BTreeMap<MissingFile, u128>>,
    total: u128,
}

impl MissingDwarf {
    /// Counts samples, since the periods of several events do not add up.
    pub fn add_steps(&mut self, code: &FrameTable, steps: &Steps) {
        if code.missing.is_empty() {
            self.total += steps.len() as u128;
            return;
        }
        (steps.iter()).for_each(|step| self.add(code, step.locations(), 1));
    }

    /// `stack` is innermost first.
    fn add(&mut self, code: &FrameTable, mut stack: impl Iterator<Item = LocationId>, period: u64) {
        self.total += u128::from(period);
        if let Some((location, file)) = stack.find_map(|at| Some((at, code.missing.get(&at)?))) {
            let object = &code.object(code.address(location).object).key.path;
            let files = self.periods.entry(object.clone()).or_default();
            *files.entry(file.clone()).or_default() += u128::from(period);
        }
    }

    /// One for each object. The samples are those of `event`, or else of all events.
    pub fn notices(&self, event: Option<&Name>) -> Vec<Notice> {
        let notice = |(object, files): (&Name, &BTreeMap<MissingFile, u128>)| {
            let percent = 100.0 * files.values().sum::<u128>() as f64 / self.total.max(1) as f64;
            let (costliest, _) = files.iter().max_by_key(|(_, period)| **period)?;
            (percent >= NOTABLE_PERCENT).then(|| Notice::MissingDwarf {
                event: event.cloned(),
                percent,
                object: object.clone(),
                missing: costliest.clone(),
                others: files.len() - 1,
            })
        };
        self.periods.iter().filter_map(notice).collect()
    }

    /// The notices on one event of a profile.
    pub(super) fn of_event(code: &FrameTable, event: &EventProfile) -> Vec<Notice> {
        let mut missing = Self::default();
        for entry in event.entries().take_while(|_| !code.missing.is_empty()) {
            missing.add(code, entry.locations(code), entry.weight.period);
        }
        missing.total = missing.total.max(event.total.period.into());
        missing.notices(Some(&event.name))
    }
}
