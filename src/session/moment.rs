//! The order of records, and values that change along it.

/// Where a record stands in the order of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    /// Zero throughout a recording that cannot be ordered by time.
    pub time: u64,
    /// Its place in the recording, which breaks ties.
    pub position: u64,
}

impl Moment {
    /// Later than every record.
    pub const END: Self = Self::new(u64::MAX, u64::MAX);

    pub(crate) const fn new(time: u64, position: u64) -> Self {
        Self { time, position }
    }
}

/// The moments during which an answer holds.
pub type Span = std::ops::Range<Moment>;

/// Each version of a value, with the moment from which it holds.
#[derive(Debug)]
pub(super) struct Versions<T>(Vec<(Moment, T)>);

impl<T> Default for Versions<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Versions<T> {
    /// A change that arrives late takes effect with the newest one.
    pub fn push(&mut self, moment: Moment, value: T) {
        let newest = self.0.last().map_or(moment, |(since, _)| *since);
        self.0.push((moment.max(newest), value));
    }

    pub fn latest(&self) -> Option<&T> {
        self.0.last().map(|(_, value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn latest_mut(&mut self) -> Option<&mut T> {
        self.0.last_mut().map(|(_, value)| value)
    }

    /// The value at `moment`. Narrows `span` to when that is the answer.
    pub fn at(&self, moment: Moment, span: &mut Span) -> Option<&T> {
        let next = self.0.partition_point(|(since, _)| *since <= moment);
        if let Some((until, _)) = self.0.get(next) {
            span.end = span.end.min(*until);
        }
        let (since, value) = &self.0[next.checked_sub(1)?];
        span.start = span.start.max(*since);
        Some(value)
    }

    /// The last of the leading values for which `holds` is true.
    pub fn last_where(&self, holds: impl Fn(&T) -> bool) -> Option<&T> {
        let count = self.0.partition_point(|(_, value)| holds(value));
        Some(&self.0[count.checked_sub(1)?].1)
    }

    pub fn forget_before(&mut self, moment: Moment) {
        let current = self.0.partition_point(|(since, _)| *since <= moment);
        self.0.drain(..current.saturating_sub(1));
    }
}
