//! The records that say what each thread was doing, reduced to what a schedule needs.

use rayon::slice::ParallelSliceMut;

use super::driver::{Consumer, Driver};
use super::reader::Reader;
use crate::format::{Activity, RawRecord, Record, SampleId, ThreadState};
use crate::session::{self, Chunk, Item, Moment};

#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub tid: u32,
    pub kind: Kind,
    /// The recorder stated it. Otherwise it is when the kernel saw it happen.
    pub is_stated: bool,
    /// Its record holds a stack.
    pub has_stack: bool,
    pub moment: Moment,
    /// A sample's event, period and cgroup.
    pub event: u32,
    pub period: u64,
    pub cgroup: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Forked,
    In,
    /// A sample, or another sign that it is on a CPU.
    Running,
    /// A sample of the event that fires as a thread leaves its CPU.
    Leaving,
    Blocked,
    Preempted,
    /// It came onto a CPU that is not recorded.
    Elsewhere,
    Exited,
}

impl Mark {
    pub fn time(&self) -> u64 {
        self.moment.time
    }

    pub fn starts_wait(&self) -> bool {
        matches!(self.kind, Kind::Blocked | Kind::Preempted)
    }

    fn new(tid: u32, kind: Kind, moment: Moment) -> Self {
        Self {
            tid,
            kind,
            is_stated: false,
            has_stack: false,
            moment,
            event: 0,
            period: 0,
            cgroup: 0,
        }
    }
}

struct MarkPass<'a> {
    reader: &'a Reader,
    switch_events: &'a [usize],
    marks: Vec<Mark>,
}

impl Consumer for MarkPass<'_> {
    type Kept = ();
    type Output = Vec<Mark>;

    fn add(&mut self, item: Item, raw: RawRecord) {
        let mark = mark_of(self.reader, item, raw, self.switch_events);
        (self.marks).extend(mark.filter(|mark| SampleId::is_thread(mark.tid)));
    }

    fn finish(self) -> ((), Vec<Mark>) {
        ((), self.marks)
    }
}

/// The marks of `chunks`, by thread and then by time. `switch_events` are those that sample switches.
pub(super) fn read(
    reader: &Reader,
    chunks: &[Chunk],
    switch_events: &[usize],
) -> Result<Vec<Mark>, session::Error> {
    let parts = Driver::default().run(reader.session(), chunks, |(), _| MarkPass {
        reader,
        switch_events,
        marks: Vec::new(),
    })?;
    let mut marks: Vec<Mark> = parts.into_iter().flatten().collect();
    marks.par_sort_unstable_by_key(|mark| (mark.tid, mark.moment));
    // A record that reached the recorder late disproves what it had stated meanwhile.
    marks.dedup_by(|mark, earlier| {
        mark.is_stated && mark.tid == earlier.tid && mark.moment.position < earlier.moment.position
    });
    Ok(marks)
}

fn mark_of(reader: &Reader, item: Item, raw: RawRecord, switch_events: &[usize]) -> Option<Mark> {
    let (id, moment) = match item {
        Item::Hit(hit) => {
            let leaves = switch_events.contains(&hit.sampler);
            let kind = if leaves { Kind::Leaving } else { Kind::Running };
            return Some(Mark {
                has_stack: true,
                event: hit.event as u32,
                period: hit.period,
                cgroup: hit.sample.cgroup,
                ..Mark::new(hit.sample.id.tid, kind, hit.moment)
            });
        }
        Item::Other { id, moment } => (id, moment),
    };
    if let Some(state) = ThreadState::of(raw) {
        return Some(stated(reader, &state, moment.position));
    }
    let (tid, kind) = match Record::decode(raw).ok()? {
        Record::Switch { out: false, .. } => (id.tid, Kind::In),
        Record::Switch { preempted, .. } if preempted => (id.tid, Kind::Preempted),
        Record::Switch { .. } => (id.tid, Kind::Blocked),
        Record::Fork { task, .. } if id.time != 0 => (task.tid, Kind::Forked),
        Record::Exit(task) => (task.tid, Kind::Exited),
        _ => return None,
    };
    Some(Mark::new(tid, kind, moment))
}

fn stated(reader: &Reader, state: &ThreadState, position: u64) -> Mark {
    let recording = reader.recording();
    let sample = state.decode_sample(&recording.events, recording.endian);
    let kind = match state.activity {
        Activity::Running if sample.is_some() => Kind::Leaving,
        Activity::Running => Kind::Running,
        Activity::Blocked => Kind::Blocked,
        Activity::Preempted => Kind::Preempted,
        Activity::Exited => Kind::Exited,
        Activity::Elsewhere => Kind::Elsewhere,
    };
    let time = state.time;
    Mark {
        is_stated: true,
        has_stack: sample.is_some(),
        cgroup: sample.map_or(0, |(_, sample)| sample.cgroup),
        ..Mark::new(state.tid, kind, Moment { time, position })
    }
}
