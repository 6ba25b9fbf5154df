//! Finds what a reader of a profile should know: samples without names, and stacks without roots.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::missing_dwarf::MissingDwarf;
use super::reader::Reader;
use crate::format::sample_bit;
use crate::model::{
    Advice, Dimension, Endings, Entry, EventProfile, NOTABLE_PERCENT, NoSamples, Notice,
};
use crate::model::{Origin, Profile, UnnamedShare};
use crate::session::Objects;

impl Profile {
    /// Completes the notices of its one source, which end with `last`. Only a recording has a reader.
    pub(super) fn add_notices(&mut self, reader: Option<&Reader>, last: Vec<Notice>) {
        let recording = &self.sources[0].recording;
        let (file, tally) = (|| recording.name.clone(), &recording.tally);
        let mut notices = Vec::new();
        if self.events.iter().all(|event| event.entries().len() == 0) {
            let has_samples = self.events.iter().any(|event| event.total.samples > 0);
            let why = match () {
                _ if has_samples || tally.sample_count() > 0 => NoSamples::Filtered,
                _ if reader.is_none() || tally.few_samples.is_some() => NoSamples::Unexplained,
                _ if tally.off_cpu => NoSamples::NothingRanOrWaited,
                _ => NoSamples::NothingRan,
            };
            notices.push(Notice::NoSamples { file: file(), why });
        }
        notices.extend(tally.few_samples.clone().map(Notice::FromRecorder));
        notices.extend(
            tally
                .unread_runtimes
                .iter()
                .cloned()
                .map(Notice::FromRecorder),
        );
        let has_cgroups = (recording.events.iter()).any(|it| it.attr.samples(sample_bit::CGROUP));
        if self.label_index(Dimension::Cgroup).is_some() && !has_cgroups {
            notices.push(Notice::NoCgroups { file: file() });
        }
        if let Some(busiest) = self.busiest_event().map(|event| &self.events[event]) {
            notices.extend(self.unnamed(busiest));
            notices.extend(MissingDwarf::of_event(self.code(), busiest));
        }
        if let Some(reader) = reader {
            let (advice, endings) = (
                Advice::of(recording, reader.session().timeline()),
                self.endings(),
            );
            notices.extend(advice.cut_stacks(endings, endings.iter().sum()));
        }
        self.sources[0]
            .notices
            .extend(notices.into_iter().chain(last));
    }

    fn unnamed(&self, event: &EventProfile) -> Option<Notice> {
        let code = self.code();
        let by_object = add_up(event, code.objects().len(), |entry| {
            let is_unnamed = code.function_at(entry.leaf()).is_unnamed();
            let object = code.address(entry.leaf()).object.index();
            (object, if is_unnamed { entry.weight.period } else { 0 })
        });
        let mut periods = BTreeMap::<_, u128>::new();
        for (index, (object, period)) in code.objects().iter().zip(by_object).enumerate() {
            let key = (
                &object.name,
                &object.why_unnamed,
                index == Objects::UNKNOWN.index(),
            );
            *periods.entry(key).or_default() += period;
        }
        let percent = |period: u128| 100.0 * period as f64 / event.total.period.max(1) as f64;
        let all = percent(periods.values().sum());
        let mut periods: Vec<_> = periods.into_iter().filter(|it| it.1 > 0).collect();
        periods.sort_by_key(|(_, period)| std::cmp::Reverse(*period));
        let objects = (periods.into_iter()).map(|((dso, why, is_unmapped), period)| UnnamedShare {
            dso: dso.clone(),
            percent: percent(period),
            why: why.clone(),
            is_unmapped,
        });
        (all >= NOTABLE_PERCENT).then(|| Notice::Unnamed {
            event: event.name.clone(),
            percent: all,
            objects: objects.collect(),
        })
    }

    fn endings(&self) -> Endings {
        let mut endings = Endings::default();
        for event in self.events.iter().filter(|it| it.origin != Origin::Time) {
            let counts = add_up(event, endings.len(), |it| {
                (it.stop() as usize, it.weight.samples)
            });
            (endings.iter_mut().zip(counts)).for_each(|(sum, count)| *sum += count as u64);
        }
        endings
    }
}

/// `count` sums. `part` says to which of them an entry adds, and how much.
fn add_up(
    event: &EventProfile,
    count: usize,
    part: impl Fn(Entry) -> (usize, u64) + Sync,
) -> Vec<u128> {
    let zeros = || vec![0; count];
    let add = |mut sums: Vec<u128>, (index, amount): (usize, u64)| {
        sums[index] += u128::from(amount);
        sums
    };
    let sums = event.par_entries().map(&part).fold(zeros, add);
    sums.reduce(zeros, |a, b| a.iter().zip(b).map(|(a, b)| a + b).collect())
}
