//! The functions that samples fell in, each with its cost by instruction.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::base::ObjectId;
use crate::model::{Entry, FunctionId, LocationId, Profile, Weight};
use crate::symbols::Place;

/// One function of one build, with its own samples of one event.
#[derive(Clone, Debug)]
pub struct Subject {
    pub function: FunctionId,
    pub object: ObjectId,
    pub weight: Weight,
    pub(super) epoch: u32,
    /// By offset in the object, ascending.
    pub(super) costs: Vec<(u64, Weight)>,
    /// The same by location, in no order.
    pub(super) locations: Vec<(LocationId, Weight)>,
}

impl Subject {
    /// The functions that `entries` were sampled in, costliest first. Two builds that share a file
    /// name and a function's place make two subjects with one `function`.
    pub fn all<'a>(profile: &Profile, entries: impl Iterator<Item = Entry<'a>>) -> Vec<Self> {
        let code = profile.code();
        let mut by_location: FxHashMap<LocationId, Weight> = FxHashMap::default();
        for entry in entries {
            *by_location.entry(entry.leaf()).or_default() += entry.weight;
        }
        let mut subjects = FxHashMap::default();
        for (id, weight) in by_location {
            let (location, epoch) = (code.address(id), code.location(id).epoch());
            let function = code.frame(code.outer_frame(id)).function;
            let build = code
                .object(location.object)
                .key
                .identity
                .ok_or(location.object);
            let subject = subjects.entry((function, build, epoch)).or_insert(Self {
                function,
                object: location.object,
                weight: Weight::default(),
                epoch,
                costs: Vec::new(),
                locations: Vec::new(),
            });
            subject.object = subject.object.min(location.object);
            subject.weight += weight;
            subject.locations.push((id, weight));
            subject.costs.push((location.offset, weight));
        }
        let mut subjects: Vec<Self> = subjects.into_values().collect();
        subjects
            .iter_mut()
            .for_each(|subject| subject.costs.sort_by_key(|cost| cost.0));
        subjects.sort_by_key(|subject| {
            let function = code.function(subject.function);
            (
                Reverse(subject.weight.period),
                code.dso(function.dso),
                function.name(),
                function.start,
                subject.object,
                subject.epoch,
            )
        });
        subjects
    }

    pub(super) fn place(&self, offset: u64) -> Place {
        Place {
            offset,
            epoch: self.epoch,
        }
    }
}
