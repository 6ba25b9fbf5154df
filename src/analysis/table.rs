//! The hists of a group of events side by side, in the order in which their rows are shown.

use std::str::FromStr;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::hist::{Hist, HistOptions, Row};
use super::ranking;
use super::sort_key::{SortKey, UnknownKey};
use crate::base::parallel;
use crate::model::Profile;

pub(super) const LINES_PER_TASK: usize = 4096;

/// A number that each row has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// The share of the samples in its own code.
    Overhead,
    /// The share of the samples with it anywhere in their stacks.
    Children,
    /// [`Metric::Overhead`] weighed by latency.
    Latency,
    /// [`Metric::Children`] weighed by latency.
    ChildrenLatency,
    /// The part of [`Metric::Overhead`] that is in the kernel.
    Kernel,
    /// The part that is in user space.
    User,
    /// The number of its own samples.
    Samples,
    /// The sum of their periods.
    Period,
    /// That sum, to be shown in its unit.
    Cost,
    /// The same with children.
    ChildrenCost,
}

/// A column, or something to order rows by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// A number.
    Metric(Metric),
    /// What a row is.
    Key(SortKey),
}

/// The hists of some events side by side, with their lines in order. A report prints one.
pub struct Table {
    /// One for each event.
    pub hists: Vec<Hist>,
    /// For each line, its row in each hist.
    rows: Vec<Option<u32>>,
    order: Vec<u32>,
}

/// The rows, one from each event that has it, that share their key values.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    hists: &'a [Hist],
    rows: &'a [Option<u32>],
}

impl Metric {
    const NAMED: [(&str, Self); 10] = [
        ("overhead", Self::Overhead),
        ("overhead_children", Self::Children),
        ("latency", Self::Latency),
        ("latency_children", Self::ChildrenLatency),
        ("overhead_sys", Self::Kernel),
        ("overhead_us", Self::User),
        ("sample", Self::Samples),
        ("period", Self::Period),
        ("cost", Self::Cost),
        ("cost_children", Self::ChildrenCost),
    ];

    /// Each metric that counts children, with the one that does not.
    pub const WITH_CHILDREN: [(Self, Self); 3] = [
        (Self::Children, Self::Overhead),
        (Self::ChildrenLatency, Self::Latency),
        (Self::ChildrenCost, Self::Cost),
    ];

    /// Its value in a row.
    #[inline]
    pub fn of(self, row: &Row) -> u64 {
        match self {
            Self::Overhead | Self::Period | Self::Cost => row.own.period,
            Self::Children | Self::ChildrenCost => row.children.period,
            Self::Latency => row.latency,
            Self::ChildrenLatency => row.children_latency,
            Self::Kernel => row.kernel,
            Self::User => row.user,
            Self::Samples => row.own.samples,
        }
    }

    /// Whether it counts a row's children.
    pub fn is_of_children(self) -> bool {
        Self::WITH_CHILDREN.iter().any(|pair| pair.0 == self)
    }

    /// Whether it needs the value of that name.
    pub fn is_latency(self) -> bool {
        matches!(self, Self::Latency | Self::ChildrenLatency)
    }

    /// Whether it is shown as a share of the event's total.
    pub fn is_share(self) -> bool {
        !matches!(
            self,
            Self::Samples | Self::Period | Self::Cost | Self::ChildrenCost
        )
    }
}

impl FromStr for Field {
    type Err = UnknownKey;

    fn from_str(name: &str) -> Result<Self, UnknownKey> {
        match Metric::NAMED
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))
        {
            Some(&(_, metric)) => Ok(Self::Metric(metric)),
            None => name.parse().map(Self::Key),
        }
    }
}

impl Table {
    /// `events` is not empty. `order` goes from the most significant field; metrics descend and keys ascend.
    pub fn build(
        profile: &Profile,
        events: &[usize],
        options: &HistOptions,
        order: &[Field],
    ) -> Self {
        let hists = parallel::map(events.len(), |index| {
            Hist::build(profile, events[index], options.clone())
        });
        let rows = join(&hists);
        let mut table = Self {
            hists,
            rows,
            order: Vec::new(),
        };
        let fields = order
            .iter()
            .copied()
            .chain(options.keys.iter().copied().map(Field::Key));
        table.order = ranking::sorted(&table, profile, fields);
        table
    }

    /// Leaves out the lines whose share of every event is below `percent`.
    pub fn limit(&mut self, percent: f64) {
        if percent <= 0.0 {
            return;
        }
        let mut order = std::mem::take(&mut self.order);
        order.retain(|&line| {
            let line = self.unordered(line);
            line.shares(Metric::Children)
                .chain(line.shares(Metric::ChildrenLatency))
                .any(|share| share >= percent)
        });
        self.order = order;
    }

    /// The number of lines that are shown.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// With those that are not shown.
    pub(super) fn line_count(&self) -> usize {
        self.rows.len() / self.hists.len()
    }

    /// Whether no line is shown.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// One of [`Table::lines`].
    #[inline]
    pub fn line(&self, index: usize) -> Line<'_> {
        self.unordered(self.order[index])
    }

    /// The lines that are shown, in the order that is quickest to read.
    pub fn lines_in_any_order(&self) -> impl IndexedParallelIterator<Item = Line<'_>> {
        let is_whole = self.order.len() == self.line_count();
        let lines = self
            .order
            .par_iter()
            .enumerate()
            .with_min_len(LINES_PER_TASK);
        lines.map(move |(index, &line)| self.unordered(if is_whole { index as u32 } else { line }))
    }

    /// The lines that are shown, in order.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = Line<'_>> {
        self.order.iter().map(|&line| self.unordered(line))
    }

    #[inline]
    pub(super) fn unordered(&self, line: u32) -> Line<'_> {
        let width = self.hists.len();
        Line {
            hists: &self.hists,
            rows: &self.rows[line as usize * width..][..width],
        }
    }
}

fn join(hists: &[Hist]) -> Vec<Option<u32>> {
    if let [only] = hists {
        return (0..only.rows.len() as u32).map(Some).collect();
    }
    let (mut lines, mut rows) = (FxHashMap::default(), Vec::new());
    for (event, hist) in hists.iter().enumerate() {
        for row in 0..hist.rows.len() {
            let start = *lines.entry(hist.values(row)).or_insert(rows.len());
            rows.resize(rows.len().max(start + hists.len()), None);
            rows[start + event] = Some(row as u32);
        }
    }
    rows
}

impl<'a> Line<'a> {
    /// Its row in the hist of the table's event number `event`.
    pub fn row(&self, event: usize) -> Option<usize> {
        self.rows[event].map(|row| row as usize)
    }

    #[inline]
    pub(super) fn metric(&self, metric: Metric, event: usize) -> u64 {
        self.row(event)
            .map_or(0, |row| metric.of(&self.hists[event].rows[row]))
    }

    /// The metric for each event.
    #[inline]
    pub fn metrics(&self, metric: Metric) -> impl Iterator<Item = u64> + use<'a> {
        let line = *self;
        (0..self.hists.len()).map(move |event| line.metric(metric, event))
    }

    /// The metric for each event, in percent of that event's total.
    pub fn shares(&self, metric: Metric) -> impl Iterator<Item = f64> + use<'a> {
        self.metrics(metric)
            .zip(self.hists)
            .map(move |(period, hist)| match metric.is_latency() {
                true => hist.latency_total.percent(period),
                false => hist.total.percent(period),
            })
    }

    /// Its value for the key at `index` of the options.
    #[inline]
    pub fn value(&self, index: usize) -> u64 {
        self.any().map_or(0, |(hist, row)| hist.value(row, index))
    }

    #[inline]
    pub(super) fn depth(&self) -> u32 {
        self.any().map_or(0, |(hist, row)| hist.rows[row].depth)
    }

    #[inline]
    fn any(&self) -> Option<(&'a Hist, usize)> {
        if let ([hist, ..], [Some(row), ..]) = (self.hists, self.rows) {
            return Some((hist, *row as usize));
        }
        self.hists
            .iter()
            .zip(self.rows)
            .find_map(|(hist, row)| Some((hist, (*row)? as usize)))
    }
}
