//! When each thread ran and when it waited, worked out from switch records.

use std::ops::Range;

use rayon::slice::ParallelSliceMut;

use super::cpu_time::CpuTime;
use super::marks::{self, Kind, Mark};
use super::reader::Reader;
use crate::session::{self, Chunk};

/// The kernel samples a switch and records it in one step. Where records were lost, a sample that
/// is more nanoseconds than this before a switch record may be of another switch.
const SAME_SWITCH: u64 = 50_000;

/// Some of a thread's time that no sample's period stands for.
#[derive(Clone, Debug)]
pub(super) struct Interval {
    /// That of the record which holds its stack or, if none does, of one that names its thread.
    pub position: u64,
    pub has_stack: bool,
    pub state: State,
    pub span: Range<u64>,
    /// In nanoseconds, spread evenly over the span. A wait's is the span's length.
    pub weight: u64,
    /// That of the thread's latest sample.
    pub cgroup: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Running,
    Blocked,
    Preempted,
}

impl Interval {
    /// The weight of a part of the span. Those of all parts add up exactly.
    pub fn weight_of(&self, part: &Range<u64>) -> u64 {
        let (start, len) = (self.span.start, self.span.end - self.span.start);
        let before =
            |time: u64| u128::from(self.weight) * u128::from(time - start) / u128::from(len.max(1));
        (before(part.end) - before(part.start)) as u64
    }
}

#[derive(Default)]
pub(super) struct Schedule {
    /// Sorted by position.
    intervals: Vec<Interval>,
    /// When each run on a CPU started, and when each ended, both sorted.
    starts: Vec<u64>,
    ends: Vec<u64>,
    pub cpu_time: CpuTime,
    /// Waits whose end is not in the recording.
    pub unended: u64,
    /// When the first thread was seen, and when the recording ends.
    pub start: u64,
    pub end: u64,
}

impl Schedule {
    /// `chunks` are the whole recording. `switch_events` sample switches, and `cpu_events` running.
    pub fn read(
        reader: &Reader,
        chunks: &[Chunk],
        switch_events: &[usize],
        cpu_events: &[usize],
    ) -> Result<Self, session::Error> {
        let recording = reader.recording();
        let mut marks = marks::read(reader, chunks, switch_events)?;
        for thread in marks.chunk_by_mut(|a, b| a.tid == b.tid) {
            spread_cgroups(thread);
        }
        let mut stops = recording.tally.stops.clone();
        stops.sort_unstable();
        let end = marks.iter().map(Mark::time).max();
        let end = end.max(stops.last().copied()).unwrap_or(0);
        let scheduled = (marks.iter()).filter(|it| !matches!(it.kind, Kind::Forked | Kind::Exited));
        let threads = || marks.chunk_by(|a, b| a.tid == b.tid);
        let all_runs = threads().flat_map(|thread| runs(thread, &stops));
        let mut schedule = Self {
            start: scheduled.map(Mark::time).min().unwrap_or(end),
            end,
            cpu_time: CpuTime::new(&recording.events, cpu_events, all_runs),
            ..Self::default()
        };
        let patience = match recording.tally.lost() {
            0 => u64::MAX,
            _ => SAME_SWITCH,
        };
        for thread in threads() {
            let runs: Vec<_> = runs(thread, &stops).collect();
            schedule
                .starts
                .extend(runs.iter().map(|run| span(run).start));
            schedule.ends.extend(runs.iter().map(|run| span(run).end));
            (schedule.cpu_time).balance(thread, &runs, &mut schedule.intervals);
            schedule.add_waits(thread, &stops, patience);
        }
        (schedule.intervals).par_sort_by_key(|interval| interval.position);
        schedule.starts.par_sort_unstable();
        schedule.ends.par_sort_unstable();
        Ok(schedule)
    }

    /// The intervals that the record at `position` stands for.
    pub fn intervals_at(&self, position: u64) -> impl Iterator<Item = &Interval> {
        let first = (self.intervals).partition_point(|interval| interval.position < position);
        (self.intervals[first..].iter()).take_while(move |interval| interval.position == position)
    }

    /// The number of threads on a CPU at `time`; at least one.
    pub fn parallelism(&self, time: u64) -> u64 {
        let started = self.starts.partition_point(|&start| start <= time);
        let ended = self.ends.partition_point(|&end| end < time);
        (started - ended).max(1) as u64
    }

    /// Nothing is known of a thread past one of `stops`, so its wait ends there.
    fn add_waits(&mut self, thread: &[Mark], stops: &[u64], patience: u64) {
        let (mut exited, mut leaving) = (false, None);
        for (index, mark) in thread.iter().enumerate() {
            match mark.kind {
                Kind::Forked | Kind::Exited => exited = mark.kind == Kind::Exited,
                Kind::Leaving => leaving = Some(mark),
                Kind::In | Kind::Elsewhere => leaving = None,
                Kind::Running => {}
                Kind::Blocked | Kind::Preempted => {
                    let start = mark.time();
                    let is_own = |sample: &&Mark| {
                        !mark.is_stated
                            && start - sample.time() <= patience
                            && next_stop(stops, sample.time()) == next_stop(stops, start)
                    };
                    let holder = leaving.take().filter(is_own).unwrap_or(mark);
                    let stop = next_stop(stops, start).unwrap_or(self.end);
                    let next = first_sign_of_life(&thread[index + 1..], start);
                    let end = match next.filter(|next| next.time() <= stop) {
                        Some(next) if next.kind == Kind::In || next.is_stated => next.time(),
                        _ if exited => continue,
                        None => stop,
                        Some(_) => {
                            self.unended += 1;
                            continue;
                        }
                    };
                    self.intervals.push(Interval {
                        position: holder.moment.position,
                        has_stack: holder.has_stack,
                        state: match mark.kind {
                            Kind::Preempted => State::Preempted,
                            _ => State::Blocked,
                        },
                        span: start..end,
                        weight: end - start,
                        cgroup: holder.cgroup,
                    });
                }
            }
        }
    }
}

/// Gives each of a thread's marks the cgroup of the sample before it, or else of the first.
fn spread_cgroups(thread: &mut [Mark]) {
    for life in thread.chunk_by_mut(|_, next| next.kind != Kind::Forked) {
        let first = life.iter().map(|mark| mark.cgroup).find(|&id| id != 0);
        let mut latest = first.unwrap_or(0);
        for mark in life {
            latest = if mark.cgroup == 0 {
                latest
            } else {
                mark.cgroup
            };
            mark.cgroup = latest;
        }
    }
}

fn next_stop(stops: &[u64], time: u64) -> Option<u64> {
    (stops.get(stops.partition_point(|&stop| stop < time))).copied()
}

/// From the first mark of a run to its last.
pub(super) fn span(run: &[Mark]) -> Range<u64> {
    run[0].time()..run[run.len() - 1].time()
}

/// The marks of each of a thread's stays on a CPU. Where a switch record is missing, as at the start
/// of a recording, its samples bound the run.
fn runs<'a>(thread: &'a [Mark], stops: &'a [u64]) -> impl Iterator<Item = &'a [Mark]> {
    let is_on_cpu = |mark: &Mark| matches!(mark.kind, Kind::In | Kind::Running | Kind::Leaving);
    let mut left = None;
    let is_one_run = move |a: &Mark, b: &Mark| {
        // A sample just after the record of a switch is the last of a run, not the first of one.
        let is_stray = a.kind == Kind::Running
            && !a.is_stated
            && left.is_some_and(|left| a.time() - left <= SAME_SWITCH);
        left = a.starts_wait().then_some(a.time());
        is_on_cpu(a)
            && !is_stray
            && !matches!(b.kind, Kind::In | Kind::Forked | Kind::Elsewhere)
            && next_stop(stops, a.time()) == next_stop(stops, b.time())
    };
    (thread.chunk_by(is_one_run)).filter(move |run| is_on_cpu(&run[0]))
}

/// The first of the marks after a switch at `left` that is not part of a switch: a thread can be
/// sampled just after the record of its leaving, and just before that of its return.
fn first_sign_of_life(later: &[Mark], left: u64) -> Option<&Mark> {
    let next = later.iter().find(|mark| mark.kind != Kind::Running);
    let back = next.map_or(u64::MAX, Mark::time);
    later.iter().find(|mark| {
        mark.kind != Kind::Running || (mark.time() - left).min(back - mark.time()) > SAME_SWITCH
    })
}
