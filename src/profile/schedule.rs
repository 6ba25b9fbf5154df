//! When each thread ran and when it waited, worked out from switch records.

use std::io;

use rayon::slice::ParallelSliceMut;

use super::reader::Reader;
use crate::base::parallel;
use crate::format::{Record, SampleId};
use crate::session::{Chunk, Item, Moment};

/// The kernel samples a switch and records it in one step. Where records were lost, a sample that
/// is more nanoseconds than this before a switch record may be of another switch.
const SAME_SWITCH: u64 = 50_000;

/// The time from a thread's leaving a CPU to its return.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    /// That of the sample that holds its stack or, if there is none, of its switch record.
    position: u64,
    pub start: u64,
    pub end: u64,
    pub preempted: bool,
}

#[derive(Default)]
pub(super) struct Schedule {
    /// Sorted by position.
    waits: Vec<Wait>,
    /// When each run on a CPU started, and when each ended, both sorted.
    starts: Vec<u64>,
    ends: Vec<u64>,
    /// The sum of all runs, in nanoseconds.
    pub running: u64,
    /// The sum of each event's periods, the idle task apart.
    pub periods: Vec<u64>,
    /// Waits whose end is not in the recording.
    pub unended: u64,
    /// When the recording ends.
    pub end: u64,
}

#[derive(Clone, Copy)]
struct Mark {
    tid: u32,
    kind: Kind,
    moment: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Forked,
    In,
    Sampled,
    /// A sample of the event that fires as a thread leaves its CPU.
    Leaving,
    Blocked,
    Preempted,
    Exited,
}

/// Whether a tid names one thread. Every CPU's idle task has tid 0.
pub(super) fn is_thread(tid: u32) -> bool {
    tid != 0 && tid != SampleId::UNKNOWN
}

impl Schedule {
    /// `chunks` are the whole recording. `switch_event` is the event that samples switches.
    pub fn read(
        reader: &Reader,
        chunks: &[Chunk],
        switch_event: Option<usize>,
    ) -> io::Result<Self> {
        let (recording, mut marks) = (reader.recording(), Vec::new());
        let mut schedule = Self {
            periods: vec![0; recording.events.len()],
            ..Self::default()
        };
        let read = |index| marks_of(reader, &chunks[index], switch_event);
        for part in parallel::map(chunks.len(), read) {
            let (more, periods) = part?;
            marks.extend(more);
            for (sum, period) in schedule.periods.iter_mut().zip(periods) {
                *sum = sum.saturating_add(period);
            }
        }
        let last = marks.iter().map(|mark| mark.moment.time).max();
        let mut stops = recording.tally.stops.clone();
        stops.sort_unstable();
        schedule.end = last.max(stops.last().copied()).unwrap_or(0);
        marks.par_sort_unstable_by_key(|mark| (mark.tid, mark.moment));
        let patience = match recording.tally.lost() {
            0 => u64::MAX,
            _ => SAME_SWITCH,
        };
        for thread in marks.chunk_by(|a, b| a.tid == b.tid) {
            schedule.add_runs(thread);
            schedule.add_waits(thread, &stops, patience);
        }
        schedule.waits.sort_unstable_by_key(|wait| wait.position);
        schedule.starts.par_sort_unstable();
        schedule.ends.par_sort_unstable();
        Ok(schedule)
    }

    /// When the first thread was seen.
    pub fn start(&self) -> u64 {
        self.starts.first().copied().unwrap_or(self.end)
    }

    /// The wait that the record at `position` stands for.
    pub fn wait_at(&self, position: u64) -> Option<Wait> {
        let found = self
            .waits
            .binary_search_by_key(&position, |wait| wait.position);
        found.ok().map(|index| self.waits[index])
    }

    /// The number of threads on a CPU at `time`; at least one.
    pub fn parallelism(&self, time: u64) -> u64 {
        let started = self.starts.partition_point(|&start| start <= time);
        let ended = self.ends.partition_point(|&end| end < time);
        (started - ended).max(1) as u64
    }

    /// Where a switch record is missing, as at a thread's start, its samples bound the run.
    fn add_runs(&mut self, thread: &[Mark]) {
        let is_one_run = |a: &Mark, b: &Mark| {
            matches!(a.kind, Kind::In | Kind::Sampled | Kind::Leaving)
                && !matches!(b.kind, Kind::In | Kind::Forked)
        };
        for run in thread.chunk_by(is_one_run) {
            if run[0].kind != Kind::Forked {
                let (start, end) = (run[0].moment.time, run[run.len() - 1].moment.time);
                self.starts.push(start);
                self.ends.push(end);
                self.running = self.running.saturating_add(end - start);
            }
        }
    }

    /// Nothing is known of a thread past one of `stops`, so its wait ends there.
    fn add_waits(&mut self, thread: &[Mark], stops: &[u64], patience: u64) {
        let (mut exited, mut leaving) = (false, None);
        for (index, &Mark { kind, moment, .. }) in thread.iter().enumerate() {
            match kind {
                Kind::Forked | Kind::Exited => exited = kind == Kind::Exited,
                Kind::Leaving => leaving = Some(moment),
                Kind::In => leaving = None,
                Kind::Sampled => {}
                Kind::Blocked | Kind::Preempted => {
                    let sample = leaving
                        .take()
                        .filter(|at| moment.time - at.time <= patience);
                    let stop = stops.get(stops.partition_point(|&stop| stop < moment.time));
                    let stop = stop.copied().unwrap_or(self.end);
                    let next = first_sign_of_life(&thread[index + 1..], moment.time);
                    let end = match next.filter(|next| next.moment.time <= stop) {
                        Some(next) if next.kind == Kind::In => next.moment.time,
                        _ if exited => continue,
                        None => stop,
                        Some(_) => {
                            self.unended += 1;
                            continue;
                        }
                    };
                    self.waits.push(Wait {
                        position: sample.unwrap_or(moment).position,
                        start: moment.time,
                        end,
                        preempted: kind == Kind::Preempted,
                    });
                }
            }
        }
    }
}

/// The first of the marks after a switch at `left` that is not part of a switch: a thread can be
/// sampled just after the record of its leaving, and just before that of its return.
fn first_sign_of_life(later: &[Mark], left: u64) -> Option<&Mark> {
    let next = later.iter().find(|mark| mark.kind != Kind::Sampled);
    let back = next.map_or(u64::MAX, |next| next.moment.time);
    later.iter().find(|Mark { kind, moment, .. }| {
        *kind != Kind::Sampled || (moment.time - left).min(back - moment.time) > SAME_SWITCH
    })
}

/// The marks of one chunk, and the sum of each event's periods in it.
fn marks_of(
    reader: &Reader,
    chunk: &Chunk,
    switch_event: Option<usize>,
) -> io::Result<(Vec<Mark>, Vec<u64>)> {
    let (mut marks, mut periods) = (Vec::new(), vec![0u64; reader.recording().events.len()]);
    reader.session().visit(chunk, |item, raw| {
        let (tid, kind, moment) = match item {
            Item::Hit(hit) if !is_thread(hit.sample.id.tid) => return,
            Item::Hit(hit) => {
                periods[hit.event] = periods[hit.event].saturating_add(hit.period);
                let leaves = Some(hit.sampler) == switch_event;
                let kind = if leaves { Kind::Leaving } else { Kind::Sampled };
                (hit.sample.id.tid, kind, hit.moment)
            }
            Item::Other { id, moment } => match Record::decode(raw) {
                Ok(Record::Switch { out: false, .. }) => (id.tid, Kind::In, moment),
                Ok(Record::Switch { preempted, .. }) if preempted => {
                    (id.tid, Kind::Preempted, moment)
                }
                Ok(Record::Switch { .. }) => (id.tid, Kind::Blocked, moment),
                Ok(Record::Fork { task, .. }) if id.time != 0 => (task.tid, Kind::Forked, moment),
                Ok(Record::Exit(task)) => (task.tid, Kind::Exited, moment),
                _ => return,
            },
        };
        if is_thread(tid) {
            marks.push(Mark { tid, kind, moment });
        }
    })?;
    Ok((marks, periods))
}
