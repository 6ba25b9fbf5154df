//! The notice about `.dwo` files and dwz supplements that sampled code needs and that are gone.

use std::collections::BTreeMap;

use super::{Code, LocationId, Profile, Steps};
use crate::base::Name;
use crate::session::NOTABLE_PERCENT;
use crate::symbols::MissingFile;

/// Adds up the samples whose stacks may lack inlined functions.
#[derive(Default)]
pub struct MissingDwarf {
    /// By the object's path and a file of it: the period of the stacks that first need that file.
    periods: BTreeMap<Name, BTreeMap<MissingFile, u128>>,
    total: u128,
}

impl MissingDwarf {
    /// Counts samples, since the periods of several events do not add up.
    pub fn add_steps(&mut self, code: &Code, steps: &Steps) {
        if code.missing.is_empty() {
            self.total += steps.len() as u128;
            return;
        }
        (steps.iter()).for_each(|step| self.add(code, step.locations(), 1));
    }

    /// `stack` is innermost first.
    fn add(&mut self, code: &Code, mut stack: impl Iterator<Item = LocationId>, period: u64) {
        self.total += u128::from(period);
        if let Some((location, file)) = stack.find_map(|at| Some((at, code.missing.get(&at)?))) {
            let object = &code.object(code.location(location).object).key.path;
            let files = self.periods.entry(object.clone()).or_default();
            *files.entry(file.clone()).or_default() += u128::from(period);
        }
    }

    /// A line for each object. `whole` says what the samples are of.
    pub fn notices(&self, whole: impl std::fmt::Display) -> Vec<String> {
        let line = |(object, files): (&Name, &BTreeMap<MissingFile, u128>)| {
            let share = 100.0 * files.values().sum::<u128>() as f64 / self.total.max(1) as f64;
            let (costliest, _) = files.iter().max_by_key(|(_, period)| **period)?;
            let why = explain_missing(object, costliest, files.len() - 1);
            (share >= NOTABLE_PERCENT).then(|| {
                format!("Inlined functions are not shown for {share:.2}% of {whole}: {why}")
            })
        };
        self.periods.iter().filter_map(line).collect()
    }
}

/// What is wrong and what to do. `others` is how many more files of `object` are missing.
pub fn explain_missing(object: &Name, file: &MissingFile, others: usize) -> String {
    match file {
        MissingFile::SplitUnit(path) => {
            let (files, them) = match others {
                0 => (format!("{path} is"), "it"),
                _ => (format!("{path} and {others} more .dwo files are"), "them"),
            };
            format!(
                "{files} missing, or of another build. Put {them} back, there or beside {object}, \
                 or supply {object}.dwp."
            )
        }
        MissingFile::Supplement(path) => format!(
            "{path}, into which dwz moved DWARF of {object}, is missing, or of another build. \
             Put it back, or install the debug package that holds it."
        ),
    }
}

impl Profile {
    pub(super) fn missing_dwarf(&self) -> Vec<String> {
        let code = self.code();
        let Some(event) = self.busiest_event().filter(|_| !code.missing.is_empty()) else {
            return Vec::new();
        };
        let (event, mut missing) = (&self.events[event], MissingDwarf::default());
        for entry in event.entries() {
            missing.add(code, entry.locations(code), entry.weight.period);
        }
        missing.total = missing.total.max(event.total.period.into());
        missing.notices(&event.name)
    }
}
