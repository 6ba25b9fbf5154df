//! What each thread is doing, as far as the records that have gone by say.

use rustc_hash::FxHashMap;

use crate::base::{CpuSet, Name};
use crate::capture::recorder::output::put_note;
use crate::format::{
    Activity, Endian, EventTable, Note, RawRecord, Record, Sample, SampleId, ThreadState, Writer,
    record_kind,
};

/// How long a thread that has exited may go without a record, and still have more.
const LONGEST_EXIT: u64 = 10_000_000_000;

pub struct ThreadStates {
    /// As the recording has them.
    events: EventTable,
    /// The CPUs that are recorded, unless all are.
    cpus: Option<CpuSet>,
    threads: FxHashMap<u32, Thread>,
    /// Who runs on each CPU. A thread that execs, or leaves a cgroup, has no last switch.
    running: FxHashMap<u32, u32>,
    /// When the present file began, and the time of its newest record.
    begun: u64,
    newest: u64,
    next_sweep: u64,
}

struct Thread {
    /// Of its latest record.
    id: SampleId,
    activity: Activity,
    has_exited: bool,
    /// The sample taken as it last left its CPU.
    sample: Vec<u8>,
}

impl ThreadStates {
    pub fn new(events: EventTable, cpus: Option<CpuSet>) -> Self {
        Self {
            events,
            cpus,
            threads: FxHashMap::default(),
            running: FxHashMap::default(),
            begun: 0,
            newest: 0,
            next_sweep: 0,
        }
    }

    pub fn newest(&self) -> u64 {
        self.newest
    }

    /// Takes in records on their way to the output, and appends what it should get in their place.
    pub fn pass(&mut self, records: &[u8], out: &mut Vec<u8>) {
        for raw in RawRecord::all(records, Endian::NATIVE) {
            if let Some(mut found) = ThreadState::of(raw) {
                let known = self.threads.get(&found.tid);
                if known.is_none_or(|known| known.id.time < found.time) {
                    found.time = found.time.max(self.begun);
                    self.put(found, out);
                }
            } else if let Some(id) = self.switch_elsewhere(raw) {
                let known = self.threads.get(&id.tid);
                let state = Thread::new(id, Activity::Elsewhere).state(id.time, Name::default());
                match known.is_some_and(Thread::is_waiting) {
                    true => self.put(state, out),
                    false => self.apply_note(&state),
                }
            } else {
                self.observe(raw);
                out.extend_from_slice(raw.bytes);
            }
        }
    }

    fn put(&mut self, state: ThreadState, out: &mut Vec<u8>) {
        self.apply_note(&state);
        put_note(Note::ThreadState(state), out);
    }

    /// The trailer of a switch on a CPU that is not recorded.
    fn switch_elsewhere(&self, raw: RawRecord) -> Option<SampleId> {
        let is_switch = matches!(raw.kind, record_kind::SWITCH | record_kind::SWITCH_CPU_WIDE);
        let cpus = self.cpus.as_ref().filter(|_| is_switch)?;
        self.trailer(raw).filter(|id| !cpus.contains(id.cpu))
    }

    fn trailer(&self, raw: RawRecord) -> Option<SampleId> {
        SampleId::decode_trailer(raw, &self.events[0].attr).ok()
    }

    /// Takes in a record of the recording.
    pub fn observe(&mut self, raw: RawRecord) -> Option<()> {
        if raw.kind == record_kind::SAMPLE {
            return self.observe_sample(raw);
        }
        let id = self.trailer(raw)?;
        match Record::decode(raw).ok()? {
            Record::Switch { out: false, .. } => self.enter(id, Activity::Running)?.sample.clear(),
            Record::Switch { preempted, .. } => {
                let activity = match preempted {
                    true => Activity::Preempted,
                    false => Activity::Blocked,
                };
                // Records were lost, so the sample is of an earlier switch.
                if let Some(thread) = self.threads.get_mut(&id.tid).filter(|it| it.is_waiting()) {
                    thread.sample.clear();
                }
                self.enter(id, activity);
            }
            Record::Exit(task) => {
                let id = SampleId {
                    tid: task.tid,
                    ..id
                };
                self.enter(id, Activity::Running)?.has_exited = true;
                self.sweep();
            }
            Record::Fork { task, .. } => _ = self.threads.remove(&task.tid),
            Record::Comm {
                tid, exec: true, ..
            } => self.threads.get_mut(&tid)?.has_exited = false,
            Record::Note(Note::ThreadState(state)) => self.apply_note(&state),
            Record::Note(Note::Stopped { .. }) => {
                self.threads.retain(|_, thread| thread.has_exited);
                self.running.clear();
            }
            _ => {}
        }
        Some(())
    }

    fn observe_sample(&mut self, raw: RawRecord) -> Option<()> {
        let attr = &self.events[self.events.event_of(raw)?].attr;
        let (id, leaves) = (Sample::decode(raw, attr).ok()?.id, attr.counts_switches());
        self.newest = self.newest.max(id.time);
        // Other samples can come just after the record of a switch.
        if !leaves && self.threads.get(&id.tid).is_some_and(Thread::is_waiting) {
            return None;
        }
        let thread = self.enter(id, Activity::Running)?;
        if leaves {
            thread.sample.clear();
            thread.sample.extend_from_slice(raw.bytes);
        }
        Some(())
    }

    fn apply_note(&mut self, state: &ThreadState) {
        let id = SampleId {
            pid: state.pid,
            tid: state.tid,
            cpu: state.cpu,
            time: state.time,
            ..SampleId::default()
        };
        let has_exited = state.activity == Activity::Exited;
        let activity = if has_exited {
            Activity::Preempted
        } else {
            state.activity
        };
        if let Some(thread) = self.enter(id, activity) {
            thread.has_exited |= has_exited;
            thread.sample = state.sample.to_vec();
        }
    }

    fn enter(&mut self, id: SampleId, activity: Activity) -> Option<&mut Thread> {
        self.newest = self.newest.max(id.time);
        match activity {
            Activity::Running => _ = self.running.insert(id.cpu, id.tid),
            _ if self.running.get(&id.cpu) == Some(&id.tid) => _ = self.running.remove(&id.cpu),
            _ => {}
        }
        if !SampleId::is_thread(id.tid) {
            return None;
        }
        let thread = (self.threads.entry(id.tid)).or_insert_with(|| Thread::new(id, activity));
        (thread.id, thread.activity) = (id, activity);
        Some(thread)
    }

    fn sweep(&mut self) {
        if self.newest >= self.next_sweep {
            let old = self.newest.saturating_sub(LONGEST_EXIT);
            (self.threads).retain(|_, thread| !thread.has_exited || thread.id.time > old);
            self.next_sweep = self.newest + LONGEST_EXIT;
        }
    }

    fn is_running(&self, thread: &Thread) -> bool {
        thread.activity == Activity::Running
            && self.running.get(&thread.id.cpu) == Some(&thread.id.tid)
    }

    /// Appends notes for the runs that still go on as a file ends at `time`.
    pub fn end_file(&mut self, time: u64, out: &mut Vec<u8>) {
        for thread in self.threads.values() {
            if self.is_running(thread) && !thread.has_exited && thread.id.time < time {
                let state = thread.state(time, Name::default());
                put_note(Note::ThreadState(state), out);
            }
        }
        self.begun = time + 1;
    }

    /// Appends the notes with which a file begins, if the records up to `time` are not in it.
    pub fn describe(&self, time: u64, out: &mut Vec<u8>) {
        for thread in self.threads.values() {
            let mut state = thread.state(time + 1, Name::default());
            let goes_on = self.is_running(thread) || thread.activity == Activity::Preempted;
            match thread.has_exited {
                true if goes_on => state.activity = Activity::Exited,
                false if goes_on || thread.is_waiting() => state.sample = self.fit(&thread.sample),
                _ => continue,
            }
            put_note(Note::ThreadState(state), out);
        }
    }

    /// Shortens the copy of the stack in a sample that is too large for a note.
    fn fit(&self, sample: &[u8]) -> Name {
        let shortened = |excess: usize| {
            let raw = RawRecord::first(sample, Endian::NATIVE).ok()??;
            let attr = &self.events[self.events.event_of(raw)?].attr;
            let (mut sample, mut bytes) = (Sample::decode(raw, attr).ok()?, Vec::new());
            sample.user_stack =
                &sample.user_stack[..sample.user_stack.len().checked_sub(excess)?];
            sample.encode(attr, &mut Writer::native(&mut bytes)).ok()?;
            Some(bytes[..].into())
        };
        match sample.len().saturating_sub(ThreadState::MAX_SAMPLE) {
            0 => sample.into(),
            excess => shortened(excess).unwrap_or_default(),
        }
    }
}

impl Thread {
    fn new(id: SampleId, activity: Activity) -> Self {
        Self {
            id,
            activity,
            has_exited: false,
            sample: Vec::new(),
        }
    }

    fn is_waiting(&self) -> bool {
        matches!(self.activity, Activity::Blocked | Activity::Preempted)
    }

    fn state(&self, time: u64, sample: Name) -> ThreadState {
        ThreadState {
            pid: self.id.pid,
            tid: self.id.tid,
            cpu: self.id.cpu,
            time,
            activity: self.activity,
            sample,
        }
    }
}
