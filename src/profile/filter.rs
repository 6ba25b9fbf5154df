//! Which samples count.

use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use super::query::Query;
use crate::base::{CpuSet, Name};
use crate::format::SampleId;
use crate::model::{Dimension, Entry, FrameTable, LocationId, Profile};
use crate::session::View;

/// An empty list lets everything through.
///
/// As in perf, samples outside `cpus` and `times` are left out of totals too, while those of other
/// tasks and code stay in the totals that shares are taken of.
#[derive(Clone, Debug, Default)]
pub struct SampleFilter {
    /// The names that threads had when they were sampled.
    pub comms: Vec<Name>,
    /// Short names or paths of objects.
    pub dsos: Vec<Name>,
    /// Inlined functions are found only if the query's detail looks them up.
    pub symbols: Vec<Name>,
    /// In a profile, `dsos` and `symbols` apply to callers too, not to the sampled address alone.
    pub in_callers: bool,
    /// Processes.
    pub pids: Vec<u32>,
    /// Threads.
    pub tids: Vec<u32>,
    /// The CPUs that samples were taken on.
    pub cpus: CpuSet,
    /// When they were taken.
    pub times: TimeRanges,
}

impl SampleFilter {
    /// `run` holds the times of the recording's first and last samples.
    #[inline]
    pub fn covers(&self, id: &SampleId, run: (u64, u64)) -> bool {
        let within = |range: &TimeRange| range.nanoseconds(run).contains(&id.time);
        (self.cpus.is_empty() || self.cpus.contains(id.cpu))
            && (self.times.0.is_empty() || self.times.0.iter().any(within))
    }

    /// The parts that count of a span of time that began on `cpu`, in order and apart.
    pub(super) fn clip(&self, cpu: u32, span: Range<u64>, run: (u64, u64)) -> Vec<Range<u64>> {
        if !self.cpus.is_empty() && !self.cpus.contains(cpu) {
            return Vec::new();
        } else if self.times.is_empty() {
            return vec![span];
        }
        let mut ranges: Vec<_> = self
            .times
            .0
            .iter()
            .map(|range| range.nanoseconds(run))
            .collect();
        ranges.sort_by_key(|range| *range.start());
        let mut done = span.start;
        let part = |range: &RangeInclusive<u64>| {
            let part = done.max(*range.start())..span.end.min(range.end().saturating_add(1));
            done = done.max(part.end);
            (!part.is_empty()).then_some(part)
        };
        ranges.iter().filter_map(part).collect()
    }

    /// Whether [`SampleFilter::selects_code`] can refuse anything.
    pub fn limits_code(&self) -> bool {
        !self.dsos.is_empty() || !self.symbols.is_empty()
    }

    /// Whether a location passes `dsos` and `symbols`.
    #[inline]
    pub fn selects_code(&self, code: &FrameTable, location: LocationId) -> bool {
        let in_object = |name: &Name| {
            let object = code.object(code.address(location).object);
            name == code.dso(object.dso) || *name == object.key.path
        };
        let in_function = |name: &Name| {
            let mut frames = code.frames_at(location).map(|frame| code.frame(frame));
            frames.any(|frame| code.function(frame.function).answers_to(name))
        };
        (self.dsos.is_empty() || self.dsos.iter().any(in_object))
            && (self.symbols.is_empty() || self.symbols.iter().any(in_function))
    }

    /// Whether a thread passes `pids`, `tids` and `comms`.
    pub fn selects(&self, view: &View) -> bool {
        (self.pids.is_empty() || self.pids.contains(&view.pid))
            && (self.tids.is_empty() || self.tids.contains(&view.tid))
            && (self.comms.is_empty() || self.comms.contains(&view.comm()))
    }
}

impl Profile {
    /// Drops the entries whose code the query's filter refuses, which is known only once it is named.
    pub(super) fn apply_filter(&mut self, query: &Query) {
        let (code, filter) = (&self.code, &query.filter);
        let depth = if filter.in_callers { usize::MAX } else { 1 };
        let branch_source = self.label_index(Dimension::BranchSource);
        let is_selected = |entry: Entry| {
            let from = branch_source.map(|index| LocationId(entry.label(index) as u32));
            let mut locations = entry.locations(code).take(depth).chain(from);
            locations.any(|location| filter.selects_code(code, location))
        };
        for event in &mut self.events {
            if filter.limits_code() {
                event.retain(is_selected);
            }
            if query.relative {
                event.recount();
            }
        }
    }
}

/// perf's `--time`: `START,STOP` in seconds with spaces between ranges, or `10%/2,50%-75%`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TimeRanges(Vec<TimeRange>);

#[derive(Clone, Debug, PartialEq)]
enum TimeRange {
    Nanoseconds(RangeInclusive<u64>),
    Percent(f64, f64),
}

/// Text that is no [`TimeRanges`].
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a time range; write START,STOP in seconds, or 10%/2, or 0%-25%")]
pub struct TimeRangeError(String);

impl TimeRanges {
    /// Whether they let every time through.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether they depend on when the recording ends.
    pub fn are_relative(&self) -> bool {
        (self.0.iter()).any(|range| matches!(range, TimeRange::Percent(..)))
    }
}

impl FromIterator<Self> for TimeRanges {
    fn from_iter<I: IntoIterator<Item = Self>>(lists: I) -> Self {
        Self(lists.into_iter().flat_map(|list| list.0).collect())
    }
}

impl TimeRange {
    fn nanoseconds(&self, (first, last): (u64, u64)) -> RangeInclusive<u64> {
        let at = |percent: f64| {
            first.saturating_add(((last - first) as f64 * percent / 100.0).round() as u64)
        };
        match *self {
            Self::Nanoseconds(ref range) => range.clone(),
            Self::Percent(start, 100.0..) => at(start)..=last,
            // Neighbouring slices share no sample.
            Self::Percent(start, stop) => at(start)..=at(stop).saturating_sub(1),
        }
    }

    fn parse_seconds(text: &str) -> Option<Self> {
        let (start, stop) = text.split_once(',').unwrap_or((text, ""));
        let bound = |text: &str, open| {
            if text.is_empty() {
                Some(open)
            } else {
                nanoseconds(text)
            }
        };
        let range = bound(start, 0)?..=bound(stop, u64::MAX)?;
        (!range.is_empty()).then_some(Self::Nanoseconds(range))
    }

    fn parse_percent(text: &str) -> Option<Self> {
        let percent = |text: &str| text.trim().strip_suffix('%')?.parse::<f64>().ok();
        let (start, stop) = if let Some((start, stop)) = text.split_once('-') {
            (percent(start)?, percent(stop)?)
        } else {
            let (width, number) = text.split_once('/').unwrap_or((text, "1"));
            let (width, number) = (
                percent(width)?,
                f64::from(number.trim().parse::<u32>().ok()?),
            );
            (width * (number - 1.0), width * number)
        };
        (0.0 <= start && start < stop && stop <= 100.0).then_some(Self::Percent(start, stop))
    }
}

/// Exact, since a float cannot hold nanoseconds of uptime.
fn nanoseconds(seconds: &str) -> Option<u64> {
    let (whole, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    (fraction.len() <= 9).then(|| format!("{whole}{fraction:0<9}").parse().ok())?
}

impl FromStr for TimeRanges {
    type Err = TimeRangeError;

    fn from_str(text: &str) -> Result<Self, TimeRangeError> {
        let ranges: Option<Vec<_>> = match text.contains('%') {
            true => text.split(',').map(TimeRange::parse_percent).collect(),
            false => text
                .split_whitespace()
                .map(TimeRange::parse_seconds)
                .collect(),
        };
        ranges.map(Self).ok_or_else(|| TimeRangeError(text.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<RangeInclusive<u64>> {
        let parsed: TimeRanges = text.parse().unwrap();
        parsed
            .0
            .iter()
            .map(|range| range.nanoseconds((1000, 2000)))
            .collect()
    }

    #[test]
    fn reads_each_of_perfs_forms() {
        assert_eq!(
            ranges("1.5,2.000000001 ,3"),
            [1_500_000_000..=2_000_000_001, 0..=3_000_000_000]
        );
        assert_eq!(ranges("10%/2,50%-100%"), [1100..=1199, 1500..=2000]);
        for bad in ["2,1", "x", "10%/11", "10%/0", "50%-20%", "1.0000000001,"] {
            assert!(bad.parse::<TimeRanges>().is_err(), "{bad}");
        }
    }
}
