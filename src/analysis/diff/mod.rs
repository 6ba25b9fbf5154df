//! The same event in several recordings, row by row. The first recording is the baseline.

mod align;
mod events;
mod names;
mod noise;

use std::borrow::Cow;
use std::cmp::Reverse;

pub use align::{align, merge_objects};
pub use events::{EventPair, pair_events};
pub use noise::{Bar, Change};

use super::{Hist, HistOptions};
use crate::base::parallel;
use crate::model::{Profile, Weight};

/// One event in all recordings.
pub struct Comparison<'a> {
    pub pair: &'a EventPair,
    /// In the order of their labels.
    pub rows: Vec<Row<'a>>,
    /// For each recording, what shares are taken of.
    pub totals: Vec<Weight>,
    /// For each recording, the samples that passed the filters.
    pub selected: Vec<Weight>,
    /// `None` if a file does not say how many samples were taken, so that noise is unknown.
    pub bar: Option<Bar>,
}

/// What `--fail-above` makes of a total that grew past its limit.
pub enum Verdict {
    Regression,
    WithinNoise,
}

pub struct Row<'a> {
    /// One for each sort key, safe on a terminal.
    pub labels: Vec<Cow<'a, str>>,
    /// One for each recording; no samples where it lacks the row.
    pub costs: Vec<Weight>,
    /// Its place by cost in each recording that has it, from one. Equal costs share a place.
    pub ranks: Vec<Option<usize>>,
}

impl<'a> Comparison<'a> {
    /// `profiles` have been through [`align`].
    pub fn build(profiles: &'a [Profile], pair: &'a EventPair, options: &HistOptions) -> Self {
        let files = profiles.len();
        let hists = parallel::map(files, |file| {
            Some(Hist::build(
                &profiles[file],
                pair.events[file]?,
                options.clone(),
            ))
        });
        let mut rows = indexmap::IndexMap::<_, _, rustc_hash::FxBuildHasher>::default();
        let (mut totals, mut selected) = (
            vec![Weight::default(); files],
            vec![Weight::default(); files],
        );
        for (file, hist) in hists.iter().enumerate() {
            let Some(hist) = hist else { continue };
            totals[file] = hist.total;
            for (index, row) in hist.rows.iter().enumerate() {
                let keys = options.keys.iter().enumerate();
                let labels =
                    keys.map(|(at, key)| key.label(&profiles[file], hist.value(index, at)));
                let costs = rows.entry(labels.collect::<Vec<_>>());
                costs.or_insert_with(|| vec![Weight::default(); files])[file] += row.children;
                selected[file] += row.own;
            }
        }
        rows.sort_unstable_keys();
        let row = |(labels, costs)| Row {
            labels,
            costs,
            ranks: vec![None; files],
        };
        let mut rows: Vec<Row> = rows.into_iter().map(row).collect();
        (0..files).for_each(|file| rank(&mut rows, file));
        let samples = rows
            .iter()
            .map(|row| row.costs.iter().map(|cost| cost.samples).sum());
        let has_counts = !profiles.iter().any(Profile::lacks_sample_counts);
        Self {
            pair,
            bar: has_counts.then(|| Bar::for_table(samples)),
            rows,
            totals,
            selected,
        }
    }

    /// The recordings, other than the baseline, that have the event.
    pub fn later_files(&self) -> impl Iterator<Item = usize> {
        (1..self.totals.len()).filter(|&file| self.pair.events[file].is_some())
    }

    pub fn change(&self, row: &Row, file: usize) -> Change {
        Change {
            before: row.costs[0],
            after: row.costs[file],
            bar: self.bar.unwrap_or(Bar::NONE),
        }
    }

    /// Of all the samples that passed the filters.
    pub fn total_change(&self, file: usize) -> Change {
        Change {
            before: self.selected[0],
            after: self.selected[file],
            bar: self.bar.map_or(Bar::NONE, |_| Bar::SINGLE),
        }
    }

    /// `None` unless that recording's total grew by more than `limit` percent.
    pub fn judge(&self, file: usize, limit: f64) -> Option<Verdict> {
        let change = self.total_change(file);
        match change.is_regression(limit) {
            true => Some(Verdict::Regression),
            false => (change.percent()? > limit).then_some(Verdict::WithinNoise),
        }
    }

    /// A row's percentage of one recording.
    pub fn share(&self, row: &Row, file: usize) -> f64 {
        self.totals[file].percent(row.costs[file].period)
    }
}

impl Row<'_> {
    pub fn is_in(&self, file: usize) -> bool {
        self.costs[file].samples > 0
    }

    /// How many places it has moved down from the baseline.
    pub fn displacement(&self, file: usize) -> Option<i64> {
        Some(self.ranks[file]? as i64 - self.ranks[0]? as i64)
    }
}

fn rank(rows: &mut [Row], file: usize) {
    let mut present: Vec<&mut Row> = rows.iter_mut().filter(|row| row.is_in(file)).collect();
    present.sort_unstable_by_key(|row| Reverse(row.costs[file].period));
    let mut place = 1;
    for tie in present.chunk_by_mut(|a, b| a.costs[file].period == b.costs[file].period) {
        tie.iter_mut().for_each(|row| row.ranks[file] = Some(place));
        place += tie.len();
    }
}
