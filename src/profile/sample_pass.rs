//! The consumer that gives each sample of a chunk its stack, labels and values.

use super::derived::{Derivation, Share};
use super::driver::Consumer;
use super::fields::TraceField;
use super::hybrid::CoreSums;
use super::pending::{Pending, Shared};
use super::query::{Measure, Query};
use super::reader::Reader;
use super::walker::{Walker, WalkerCache};
use crate::format::{Branch, RawRecord, Sample, SampleId, ThreadState};
use crate::model::{Dimension, EntryKey, Label, LocationId, Marker, Weight};
use crate::session::{Hit, Item, Moment};

/// What is the same for all chunks of a window.
pub(super) struct Plan<'a> {
    reader: &'a Reader,
    query: &'a Query,
    derivation: Option<&'a Derivation>,
    /// The times that ranges in percent are of.
    run: (u64, u64),
    /// The index and the width of each label that is a slice of time.
    time_labels: Vec<(usize, u64)>,
    /// One for each recorded event.
    events: Vec<EventPlan<'a>>,
}

struct EventPlan<'a> {
    /// The event that takes its samples.
    into: usize,
    /// Its field, if any, for each of the query's labels, and for each of its measures.
    label_fields: Vec<Option<TraceField<'a>>>,
    value_fields: Vec<Option<TraceField<'a>>>,
}

/// What a worker keeps from chunk to chunk.
#[derive(Default)]
pub(super) struct Worker {
    cache: WalkerCache,
    pending: Pending,
}

/// The sums of all samples, whether their tasks pass the filter or not.
#[derive(Default)]
pub(super) struct Totals {
    /// Event by event, one for each value.
    weights: Vec<Weight>,
    /// How many values of fields were below zero.
    pub negative: u64,
}

pub(super) struct SamplePass<'a> {
    plan: &'a Plan<'a>,
    shared: &'a Shared,
    walker: Walker<'a>,
    pending: Pending,
    totals: Totals,
    /// The present sample's values after its first.
    further: Vec<u64>,
    key: EntryKey,
    /// What holds for as long as the walker's view does.
    task: Option<Task>,
    text: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Task {
    is_selected: bool,
    /// Those of its labels that have been asked for, in the order of [`TASK_LABELS`].
    labels: [Option<u64>; 4],
}

const TASK_LABELS: [Dimension; 4] = {
    use Dimension::*;
    [Comm, CommandLine, Thread, Process]
};

impl<'a> Plan<'a> {
    pub fn new(
        reader: &'a Reader,
        query: &'a Query,
        sums: &CoreSums,
        derivation: Option<&'a Derivation>,
    ) -> Self {
        let of_event = |event: usize| {
            let of_label = |label: &Label| match label {
                Label::Named(name) => reader.trace_field(event, name),
                Label::Dimension(_) => None,
            };
            let of_measure = |measure: &Measure| match measure {
                Measure::Field(name, _) => reader.trace_field(event, name),
                _ => None,
            };
            EventPlan {
                into: sums.destination(event),
                label_fields: query.labels.iter().map(of_label).collect(),
                value_fields: query.measures().map(of_measure).collect(),
            }
        };
        let time_label = |(index, label): (usize, &Label)| match *label {
            Label::Dimension(Dimension::Time(quantum)) => Some((index, quantum)),
            _ => None,
        };
        let sampled = reader.recording().tally.sample_times.unwrap_or_default();
        Self {
            reader,
            query,
            derivation,
            time_labels: query
                .labels
                .iter()
                .enumerate()
                .filter_map(time_label)
                .collect(),
            run: derivation.map_or(sampled, |derivation| derivation.run),
            events: (0..reader.recording().events.len()).map(of_event).collect(),
        }
    }

    fn parallelism(&self, time: u64) -> u64 {
        (self.derivation).map_or(1, |it| it.schedule.parallelism(time))
    }
}

impl Totals {
    /// Those of one event, which has `values` values.
    #[inline]
    pub fn of_event(&mut self, event: usize, values: usize) -> &mut [Weight] {
        let end = (event + 1) * values;
        if self.weights.len() < end {
            self.weights.resize(end, Weight::default());
        }
        &mut self.weights[end - values..end]
    }

    pub fn add(&mut self, other: &Self) {
        self.negative += other.negative;
        let sums = self.of_event(0, other.weights.len()).iter_mut();
        sums.zip(&other.weights).for_each(|(sum, it)| *sum += *it);
    }
}

impl Consumer for SamplePass<'_> {
    type Kept = Worker;
    type Output = Totals;

    #[inline]
    fn add(&mut self, item: Item, raw: RawRecord) {
        match (item, self.plan.derivation) {
            (Item::Hit(hit), derivation) => {
                self.add_sample(&hit);
                if let Some(derivation) = derivation.filter(|_| hit.event == hit.sampler) {
                    self.add_intervals(derivation, &hit);
                }
            }
            (Item::Other { id, moment }, Some(it)) => self.add_other(it, raw, id, moment),
            (Item::Other { .. }, None) => {}
        }
    }

    fn finish(self) -> (Worker, Totals) {
        let (cache, mut pending) = (self.walker.finish(), self.pending);
        pending.flush(&cache.locations, self.shared, self.plan.query);
        (Worker { cache, pending }, self.totals)
    }
}

impl<'a> SamplePass<'a> {
    pub fn new(plan: &'a Plan<'a>, shared: &'a Shared, worker: Worker) -> Self {
        let Query {
            granularity,
            detail,
            ..
        } = *plan.query;
        Self {
            plan,
            shared,
            walker: Walker::new(plan.reader, worker.cache, granularity, detail),
            pending: worker.pending,
            totals: Totals::default(),
            further: Vec::new(),
            key: EntryKey::default(),
            task: None,
            text: Vec::new(),
        }
    }

    #[inline]
    fn add_sample(&mut self, hit: &Hit) {
        let Plan {
            query,
            run,
            derivation,
            ..
        } = *self.plan;
        let (event, time) = (self.plan.events[hit.event].into, hit.sample.id.time);
        if !query.filter.covers(&hit.sample.id, run) {
            return;
        }
        let Some(period) = self.measure(0, &query.cost, hit) else {
            return;
        };
        self.further.clear();
        for (index, measure) in (1..).zip(&query.further_values) {
            let value = self.measure(index, measure, hit);
            self.further.push(value.unwrap_or(0));
        }
        let share = |period| Share {
            event,
            period,
            time,
            marker: None,
        };
        if query.branches {
            for (branch, position) in hit.sample.branches.iter().zip(hit.moment.position..) {
                let moment = Moment {
                    position,
                    ..hit.moment
                };
                self.add_shares(&Hit { moment, ..*hit }, Stack::Branch(branch), &[share(1)]);
            }
            return;
        }
        match derivation.and_then(|it| it.share_running(hit)) {
            Some([on_cpu, wall_clock]) => {
                self.add_shares(hit, Stack::Sampled, &[share(period), on_cpu, wall_clock])
            }
            None => self.add_shares(hit, Stack::Sampled, &[share(period)]),
        }
    }

    /// The value at `index` of the query's measures. `None` if the sample lacks its field.
    #[inline(always)]
    fn measure(&mut self, index: usize, measure: &Measure, hit: &Hit) -> Option<u64> {
        let attr = || &self.plan.reader.recording().events[hit.sampler].attr;
        Some(match measure {
            Measure::Period => hit.period,
            Measure::Weight => hit.sample.weights(attr())[0].max(1),
            Measure::Latency => {
                let threads = self.plan.parallelism(hit.sample.id.time);
                divide(hit.period, threads, hit.moment.position)
            }
            Measure::Field(..) => {
                let field = self.field(hit, |event| event.value_fields[index])?.field;
                let number = field.number(hit.sample.raw)?;
                let is_negative = field.is_signed() && (number as i64) < 0;
                self.totals.negative += u64::from(is_negative);
                if is_negative { 0 } else { number }
            }
        })
    }

    /// In a group that is read, the raw data is the leader's.
    fn field(
        &self,
        hit: &Hit,
        of: impl Fn(&EventPlan<'a>) -> Option<TraceField<'a>>,
    ) -> Option<TraceField<'a>> {
        of(&self.plan.events[hit.sampler]).filter(|_| !hit.sample.raw.is_empty())
    }

    /// Adds the intervals that a record other than a sample stands for.
    fn add_other(
        &mut self,
        derivation: &Derivation,
        raw: RawRecord,
        mut id: SampleId,
        mut moment: Moment,
    ) {
        let (recording, state) = (self.plan.reader.recording(), ThreadState::of(raw));
        let mut held = None;
        if let Some(state) = &state {
            (id.pid, id.tid, id.cpu) = (state.pid, state.tid, state.cpu);
            (id.time, moment.time) = (state.time, state.time);
            held = state.decode_sample(&recording.events, recording.endian);
        }
        let bare = || Sample {
            id,
            ..Sample::default()
        };
        let (sampler, sample) = held.unwrap_or_else(|| (0, bare()));
        let hit = Hit {
            event: sampler,
            period: 0,
            sampler,
            sample: &sample,
            moment,
        };
        self.add_intervals(derivation, &hit);
    }

    fn add_intervals(&mut self, derivation: &Derivation, hit: &Hit) {
        for interval in derivation.intervals_at(hit.moment.position) {
            let (id, cgroup) = (hit.sample.id, interval.cgroup);
            let mut shares = Vec::new();
            derivation.share_interval(self.plan.query, id.cpu, interval, &mut shares);
            if shares.is_empty() {
                continue;
            } else if interval.has_stack {
                self.add_shares(hit, Stack::Sampled, &shares);
            } else {
                let sample = &Sample {
                    id,
                    cgroup,
                    ..Sample::default()
                };
                self.add_shares(&Hit { sample, ..*hit }, Stack::Unknown, &shares);
            }
        }
    }

    /// Adds what a record gives each event to the totals and, if its task passes the filter, to entries.
    #[inline(always)]
    fn add_shares(&mut self, hit: &Hit, stack: Stack, shares: &[Share]) {
        let query = self.plan.query;
        if self.walker.enter(hit) || self.task.is_none() {
            let is_selected = query.filter.selects(self.walker.view());
            self.task = Some(Task {
                is_selected,
                ..Task::default()
            });
        }
        let threads = || self.plan.parallelism(hit.sample.id.time) as u32;
        let is_selected = self.task.is_some_and(|task| task.is_selected)
            && (query.parallelism.is_empty() || query.parallelism.contains(threads()));
        if is_selected {
            self.make_key(hit, stack);
        }
        for &share in shares {
            let totals = self.totals.of_event(share.event, 1 + self.further.len());
            let one = |period| Weight { samples: 1, period };
            totals[0] += one(share.period);
            (totals[1..].iter_mut().zip(&self.further)).for_each(|(sum, &it)| *sum += one(it));
            if !is_selected {
                continue;
            }
            // The parts of one wait may fall in different slices of time.
            for &(index, quantum) in &self.plan.time_labels {
                let slice = share.time - share.time % quantum.max(1);
                EntryKey::change_label(&mut self.key.0, index, |_| slice);
            }
            (self.pending).push(&self.key, share, hit.moment.position, query.stacks);
        }
    }

    #[inline(always)]
    fn make_key(&mut self, hit: &Hit, stack: Stack) {
        let query = self.plan.query;
        self.key.begin(hit.sample.mode());
        for (index, label) in query.labels.iter().enumerate() {
            let value = match *label {
                Label::Dimension(dimension) => self.dimension(dimension, hit, stack),
                Label::Named(_) => self.field_label(index, hit),
            };
            self.key.push_label(value);
        }
        match stack {
            Stack::Branch(it) => self.key.0.push(self.walker.locate_anywhere(it.to).0),
            Stack::Unknown => self.key.0.push(LocationId::from(Marker::UnknownStack).0),
            Stack::Sampled => {
                let limit = if query.stacks {
                    query.max_stack
                } else {
                    Some(0)
                };
                let walk = self.walker.walk_up_to(hit, limit, &mut self.key.0);
                self.key.set_stop(walk.stop, walk.skid);
            }
        }
        (self.further.iter()).for_each(|&value| self.key.push_value(value));
    }

    fn field_label(&mut self, index: usize, hit: &Hit) -> u64 {
        let Some(field) = self.field(hit, |event| event.label_fields[index]) else {
            return Label::ABSENT;
        };
        self.text.clear();
        field.write(self.plan.reader, hit.sample.raw, &mut self.text);
        self.pending.text(&self.text)
    }

    /// The label at `index` of [`TASK_LABELS`].
    #[inline(always)]
    fn task_label(&mut self, index: usize, moment: Moment) -> u64 {
        let known = self.task.and_then(|task| task.labels[index]);
        known.unwrap_or_else(|| self.find_task_label(index, moment))
    }

    fn find_task_label(&mut self, index: usize, moment: Moment) -> u64 {
        let (view, timeline) = (self.walker.view(), self.plan.reader.session().timeline());
        let numbered = |tid: u32| thread_label(tid, &timeline.last_comm(tid, moment));
        let value = match TASK_LABELS[index] {
            Dimension::Thread => self.pending.text(&numbered(view.tid)),
            Dimension::Process => self.pending.text(&numbered(view.pid)),
            Dimension::CommandLine if let Some(arguments) = timeline.command_line(view) => {
                let words: Vec<&[u8]> = arguments.split(|&byte| byte == 0).collect();
                self.pending.text(words.join(&b' ').trim_ascii_end())
            }
            _ if let Some(comm) = view.own_comm() => self.pending.text(comm),
            _ => self.pending.text(&view.comm()),
        };
        self.task
            .iter_mut()
            .for_each(|task| task.labels[index] = Some(value));
        value
    }

    #[inline]
    fn dimension(&mut self, dimension: Dimension, hit: &Hit, stack: Stack) -> u64 {
        use Dimension::*;
        let (sample, reader) = (hit.sample, self.plan.reader);
        let attr = || &reader.recording().events[hit.sampler].attr;
        let branch = || match stack {
            Stack::Branch(branch) => (branch.from, branch.flags),
            _ => Default::default(),
        };
        match dimension {
            Comm => self.task_label(0, hit.moment),
            CommandLine => self.task_label(1, hit.moment),
            Thread => self.task_label(2, hit.moment),
            Process => self.task_label(3, hit.moment),
            // Each share sets its own time.
            Source | Time(_) => 0,
            Ip => sample.ip,
            Cgroup => {
                let path = reader.session().timeline().cgroup_path(sample.cgroup);
                self.pending.text(path.map_or(b"N/A", |path| path))
            }
            Trace => {
                self.text.clear();
                reader.write_trace(attr(), sample.raw, &mut self.text);
                self.pending.text(&self.text)
            }
            Pid => sample.id.pid.into(),
            Tid => sample.id.tid.into(),
            Cpu => sample.id.cpu.into(),
            Parallelism => self.plan.parallelism(sample.id.time),
            DataAddress => sample.addr,
            DataLocation => self.walker.locate_anywhere(sample.addr).0.into(),
            PhysicalAddress => sample.physical_addr,
            DataSource => sample.data_source,
            Weight => sample.weights(attr())[0],
            InstructionLatency => sample.weights(attr())[1],
            DataPageSize => sample.data_page_size,
            CodePageSize => sample.code_page_size,
            BranchSource => self.walker.locate_anywhere(branch().0).0.into(),
            BranchPrediction if branch().1.mispredicted => 2,
            BranchPrediction => branch().1.predicted.into(),
            BranchCycles => branch().1.cycles.into(),
            BranchAborted => branch().1.aborted.into(),
            BranchInTransaction => branch().1.in_transaction.into(),
        }
    }
}

/// What an entry has for its stack.
#[derive(Clone, Copy)]
enum Stack {
    Sampled,
    /// The target of a taken branch.
    Branch(Branch),
    Unknown,
}

/// The text of [`Dimension::Thread`].
pub(super) fn thread_label(tid: u32, comm: &[u8]) -> Vec<u8> {
    [format!("{:7}:", tid as i32).as_bytes(), comm].concat()
}

/// Rounds up as often as the remainder says, so that samples of period 1 do not all become zero.
fn divide(period: u64, threads: u64, position: u64) -> u64 {
    let scattered = position.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    period / threads + u64::from(scattered % threads < period % threads)
}
