//! The hists of a group of events side by side, in the order in which their rows are shown.

use std::hint::black_box;
use std::ops::Range;
use std::str::FromStr;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::hist::{Hist, HistOptions, Row};
use super::sort_key::{SortKey, UnknownKey};
use crate::base::parallel;
use crate::profile::{FunctionId, Profile};

const PARALLEL_SORT_LINES: usize = 4096;
/// Later events of a group break no ties, since sorting recurses once for each.
const RANKED_EVENTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Overhead,
    Children,
    Latency,
    ChildrenLatency,
    Kernel,
    User,
    Samples,
    Period,
}

/// A column, or something to order rows by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Metric(Metric),
    Key(SortKey),
}

/// One number by which lines are sorted.
#[derive(Clone, Copy)]
enum Rank {
    Metric(Metric, usize),
    Depth,
    /// The rough rank of the key at this index, and then its exact order.
    Key(usize),
    Exact(usize),
}

pub struct Table {
    /// The indexes of the events in the profile.
    pub events: Vec<usize>,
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
    const NAMED: [(&str, Self); 8] = [
        ("overhead", Self::Overhead),
        ("overhead_children", Self::Children),
        ("latency", Self::Latency),
        ("latency_children", Self::ChildrenLatency),
        ("overhead_sys", Self::Kernel),
        ("overhead_us", Self::User),
        ("sample", Self::Samples),
        ("period", Self::Period),
    ];

    #[inline]
    pub fn of(self, row: &Row) -> u64 {
        match self {
            Self::Overhead | Self::Period => row.own.period,
            Self::Children => row.children.period,
            Self::Latency => row.latency,
            Self::ChildrenLatency => row.children_latency,
            Self::Kernel => row.kernel,
            Self::User => row.user,
            Self::Samples => row.own.samples,
        }
    }

    pub fn is_latency(self) -> bool {
        matches!(self, Self::Latency | Self::ChildrenLatency)
    }

    /// Whether it is shown as a share of the event's total.
    pub fn is_share(self) -> bool {
        !matches!(self, Self::Samples | Self::Period)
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
            events: events.to_vec(),
            hists,
            rows,
            order: Vec::new(),
        };
        let fields = order
            .iter()
            .copied()
            .chain(options.keys.iter().copied().map(Field::Key));
        table.order = table.sorted(profile, &fields.collect::<Vec<_>>());
        table
    }

    /// Sorts by one number at a time, and goes on only within the runs that it leaves tied.
    /// That reads each row once for each number, where comparing rows would read them many times.
    fn sorted(&self, profile: &Profile, fields: &[Field]) -> Vec<u32> {
        let (hists, mut ranks) = (0..self.hists.len(), Vec::new());
        let keys = &self.hists[0].options.keys;
        for &field in fields {
            match field {
                Field::Metric(metric) => ranks.extend(
                    hists
                        .clone()
                        .take(RANKED_EVENTS)
                        .map(|event| Rank::Metric(metric, event)),
                ),
                Field::Key(key) => {
                    ranks.extend(keys.iter().position(|known| *known == key).map(Rank::Key))
                }
            }
            let of_children = matches!(
                field,
                Field::Metric(Metric::Children | Metric::ChildrenLatency)
            );
            ranks.extend(of_children.then_some(Rank::Depth));
        }
        let mut lines: Vec<(u64, u32)> = (0..self.rows.len() / hists.len())
            .map(|line| (0, line as u32))
            .collect();
        self.sort_run(profile, &mut lines, &ranks);
        lines.into_iter().map(|(_, line)| line).collect()
    }

    fn sort_run(&self, profile: &Profile, lines: &mut [(u64, u32)], ranks: &[Rank]) {
        let (Some((&rank, later)), 2..) = (ranks.split_first(), lines.len()) else {
            return;
        };
        let keys = &self.hists[0].options.keys;
        let is_long = lines.len() > PARALLEL_SORT_LINES;
        let read = |(number, line): &mut (u64, u32)| {
            let line = self.unordered(*line);
            *number = match rank {
                Rank::Metric(metric, event) => !line.metrics(metric).nth(event).unwrap_or(0),
                Rank::Depth => line.depth().into(),
                Rank::Key(index) => keys[index].rough_rank(profile, line.value(index)),
                Rank::Exact(index) => line.value(index),
            };
        };
        match is_long {
            true => lines
                .par_iter_mut()
                .with_min_len(PARALLEL_SORT_LINES)
                .for_each(read),
            false => lines.iter_mut().for_each(read),
        }
        match rank {
            Rank::Exact(index) => {
                lines.sort_unstable_by(|a, b| keys[index].compare(profile, a.0, b.0))
            }
            // Ties stay in the order of their rows, which the next number is read from.
            _ if is_long && !lines.is_sorted() => {
                radsort::sort_by_key(lines, |(number, _)| *number)
            }
            _ => lines.sort_by_key(|(number, _)| *number),
        }
        let exact: Vec<Rank>;
        let later = match rank {
            Rank::Key(index) => {
                exact = [&[Rank::Exact(index)], later].concat();
                &exact
            }
            _ => later,
        };
        let ties = lines
            .chunk_by_mut(|a, b| a.0 == b.0)
            .filter(|tie| tie.len() > 1);
        if is_long {
            ties.collect::<Vec<_>>()
                .into_par_iter()
                .for_each(|tie| self.sort_run(profile, tie, later));
        } else {
            ties.for_each(|tie| self.sort_run(profile, tie, later));
        }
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

    pub fn len(&self) -> usize {
        self.order.len()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    #[inline]
    pub fn line(&self, index: usize) -> Line<'_> {
        self.unordered(self.order[index])
    }

    /// Brings what these lines show into the CPU's cache. Rows lie in no order, and here the waits
    /// for them overlap.
    pub fn warm(&self, profile: &Profile, lines: Range<usize>) {
        let (hist, code) = (&self.hists[0], profile.code());
        let rows: Vec<usize> = lines.filter_map(|index| self.line(index).row(0)).collect();
        black_box(rows.iter().fold(0, |sum, &row| {
            sum ^ hist.rows[row].own.period ^ u64::from(hist.rows[row].depth)
        }));
        if let Some(key) = hist.options.keys.iter().position(SortKey::is_function) {
            let ids: Vec<u64> = rows.iter().map(|&row| hist.value(row, key)).collect();
            black_box(ids.iter().fold(0, |sum, &id| {
                sum ^ code.function(FunctionId(id as u32)).start
            }));
        }
    }

    /// The lines that are shown, in the order that is quickest to read.
    pub fn lines_in_any_order(&self) -> impl IndexedParallelIterator<Item = Line<'_>> {
        let is_whole = self.order.len() * self.hists.len() == self.rows.len();
        let lines = self
            .order
            .par_iter()
            .enumerate()
            .with_min_len(PARALLEL_SORT_LINES);
        lines.map(move |(index, &line)| self.unordered(if is_whole { index as u32 } else { line }))
    }

    pub fn lines(&self) -> impl ExactSizeIterator<Item = Line<'_>> {
        self.order.iter().map(|&line| self.unordered(line))
    }

    #[inline]
    fn unordered(&self, line: u32) -> Line<'_> {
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

    /// The metric for each event.
    #[inline]
    pub fn metrics(&self, metric: Metric) -> impl Iterator<Item = u64> + use<'a> {
        let cells = self.hists.iter().zip(self.rows);
        cells.map(move |(hist, row)| row.map_or(0, |row| metric.of(&hist.rows[row as usize])))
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
    fn depth(&self) -> u32 {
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
