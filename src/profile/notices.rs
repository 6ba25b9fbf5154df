//! What a reader of a profile should know: samples without names, and stacks without roots.

use std::collections::BTreeMap;

use super::{Dimension, LocationId, Profile};
use crate::base::{Name, StopReason, escape};
use crate::format::sample_bit;
use crate::session::{Advice, NOTABLE_PERCENT, Objects};

const MOST_OBJECTS: usize = 4;

impl Profile {
    /// The lines to print after any view of this profile; none when all is well.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.recording().notices();
        notices.extend(self.few_samples());
        notices.extend(self.missing_cgroups());
        if let Some(busiest) = self.busiest_event() {
            notices.extend(self.unnamed(busiest));
        }
        notices.extend(self.missing_dwarf());
        notices.extend(self.cut());
        notices.extend(self.events.iter().flat_map(|event| event.notices.clone()));
        notices
    }

    fn few_samples(&self) -> Vec<String> {
        let (name, tally) = (&self.recording().name, &self.recording().tally);
        let mut lines = Vec::new();
        if self.events.iter().all(|event| event.entries().len() == 0) {
            let is_filtered =
                tally.sample_count() > 0 || self.events.iter().any(|event| event.total.samples > 0);
            lines.push(match tally.few_samples {
                _ if is_filtered => format!("No sample of {name} passes the filters."),
                Some(_) => format!("{name} has no samples."),
                None if !tally.off_cpu => format!(
                    "{name} has no samples: what it watched hardly ran, or its events did not occur. 'reperf record --off-cpu' shows where threads wait."
                ),
                None => format!("{name} has no samples: no thread that it watched ran or waited."),
            });
        }
        lines.extend(tally.few_samples.iter().map(|why| escape(why).into_owned()));
        lines
    }

    fn missing_cgroups(&self) -> Option<String> {
        let recording = self.recording();
        let has_cgroups = (recording.events.iter()).any(|it| it.attr.samples(sample_bit::CGROUP));
        let line = || {
            format!(
                "{} holds no cgroups; record with --all-cgroups.",
                recording.name
            )
        };
        (self.dimension(Dimension::Cgroup).is_some() && !has_cgroups).then(line)
    }

    fn unnamed(&self, event: usize) -> Vec<String> {
        let (event, code) = (&self.events[event], self.code());
        let mut shares: BTreeMap<(&Name, &str), u128> = BTreeMap::new();
        let mut by_object = vec![0u128; code.objects().len()];
        let mut by_location = vec![0u64; code.location_count()];
        for entry in event.entries() {
            let period = &mut by_location[entry.leaf().index()];
            *period = period.saturating_add(entry.weight.period);
        }
        for (location, period) in (0..).map(LocationId).zip(by_location) {
            if period > 0 && code.function_at(location).is_unnamed() {
                by_object[code.location(location).object.index()] += u128::from(period);
            }
        }
        for (index, (object, period)) in code.objects().iter().zip(by_object).enumerate() {
            let why = match object.why_unnamed.as_deref() {
                Some(why) => why,
                None if index == Objects::UNKNOWN.index() => {
                    "the recording shows nothing mapped there; for kernel addresses, record as root"
                }
                None => "no symbol covers these addresses",
            };
            *shares.entry((code.dso(object.dso), why)).or_default() += period;
        }
        let percent = |period: u128| 100.0 * period as f64 / event.total.period.max(1) as f64;
        let all = percent(shares.values().sum());
        if all < NOTABLE_PERCENT {
            return Vec::new();
        }
        let mut shares: Vec<_> = shares
            .into_iter()
            .filter(|(_, period)| *period > 0)
            .collect();
        shares.sort_by_key(|(_, period)| std::cmp::Reverse(*period));
        let mut lines = vec![format!("{all:.2}% of {} has no symbol name:", event.name)];
        let shown = shares.iter().take(MOST_OBJECTS);
        lines.extend(
            shown.map(|((dso, why), period)| format!("{:>8.2}%  {dso}: {why}", percent(*period))),
        );
        if let Some(rest @ [_, ..]) = shares.get(MOST_OBJECTS..) {
            let share = percent(rest.iter().map(|(_, period)| period).sum());
            lines.push(format!("{share:>8.2}%  in {} other objects", rest.len()));
        }
        lines
    }

    fn cut(&self) -> Vec<String> {
        let mut samples = [0; StopReason::ALL.len()];
        let recorded = &self.events[..self.recording().events.len()];
        for entry in recorded.iter().flat_map(|event| event.entries()) {
            samples[entry.stop() as usize] += entry.weight.samples;
        }
        let advice = Advice::of(self.recording(), self.reader.session().timeline());
        advice.cut_stacks(&samples, samples.iter().sum())
    }
}
