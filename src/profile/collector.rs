//! The parallel pass that turns chunks into entries.

use std::io;
use std::sync::{Mutex, PoisonError};

use super::code::LocationId;
use super::derived::{Derivation, Share};
use super::entries::{Entry, EventProfile, Key, Weight};
use super::grain::Grain;
use super::hybrid::CoreSums;
use super::pending::Pending;
use super::query::{Dimension, Query};
use super::reader::Reader;
use super::walker::{Walker, WalkerCache};
use crate::base::{Interner, Name, parallel};
use crate::format::{Branch, RawRecord, Sample, SampleId, ThreadState};
use crate::session::{Chunk, Hit, Item, Moment};

/// Gathers the samples of any number of windows.
pub struct Collector {
    query: Query,
    workers: Vec<Worker>,
    texts: Mutex<Interner<Name>>,
    derivation: Option<Derivation>,
}

#[derive(Default)]
struct Worker {
    cache: WalkerCache,
    events: Vec<EventProfile>,
    pending: Pending,
}

/// The work on one chunk.
struct Pass<'a> {
    reader: &'a Reader,
    query: &'a Query,
    texts: &'a Mutex<Interner<Name>>,
    derivation: Option<&'a Derivation>,
    shares: Vec<Share>,
    walker: Walker<'a>,
    events: &'a mut [EventProfile],
    pending: &'a mut Pending,
    key: Key,
    run: (u64, u64),
    /// What holds for as long as the walker's view does.
    task: Option<Task>,
}

#[derive(Clone, Copy, Default)]
struct Task {
    selected: bool,
    comm: Option<u64>,
    thread: Option<u64>,
    process: Option<u64>,
    command_line: Option<u64>,
}

impl Collector {
    pub fn new(query: Query) -> Self {
        let workers = std::iter::repeat_with(Worker::default)
            .take(parallel::width())
            .collect();
        Self {
            query,
            workers,
            texts: Mutex::default(),
            derivation: None,
        }
    }

    /// Reads the switch records, if the query or the recording calls for derived events.
    /// `chunks` are the whole recording.
    pub(super) fn derive(&mut self, reader: &Reader, chunks: &[Chunk]) -> io::Result<()> {
        self.derivation = Derivation::new(reader, &self.query, chunks)?;
        Ok(())
    }

    fn event_count(&self, reader: &Reader) -> usize {
        let derivation = self.derivation.as_ref();
        derivation.map_or(reader.recording().events.len(), Derivation::event_count)
    }

    /// Adds the samples of `chunks`. `progress` is told the size of each chunk that is done.
    pub fn add(
        &mut self,
        reader: &Reader,
        chunks: &[Chunk],
        progress: &(dyn Fn(usize) + Sync),
    ) -> io::Result<()> {
        let (recording, event_count) = (reader.recording(), self.event_count(reader));
        let outcomes = parallel::map_with(&mut self.workers, chunks.len(), |worker, index| {
            worker
                .events
                .resize_with(event_count, EventProfile::default);
            let mut pass = Pass {
                reader,
                query: &self.query,
                texts: &self.texts,
                derivation: self.derivation.as_ref(),
                shares: Vec::new(),
                walker: Walker::new(
                    reader,
                    &mut worker.cache,
                    self.query.grain,
                    self.query.detail,
                ),
                events: &mut worker.events,
                pending: &mut worker.pending,
                key: Key::default(),
                run: recording.tally.sample_times.unwrap_or_default(),
                task: None,
            };
            reader
                .session()
                .visit(&chunks[index], |item, raw| match (item, pass.derivation) {
                    (Item::Hit(hit), None) => pass.add(&hit),
                    (Item::Hit(hit), Some(derivation)) => {
                        derivation.share_sample(pass.query, &hit, &mut pass.shares);
                        pass.add_shares(derivation, &hit, None);
                        if hit.event == hit.sampler {
                            pass.add_intervals(derivation, &hit);
                        }
                    }
                    (Item::Other { id, moment }, Some(derivation)) => {
                        pass.add_other(derivation, raw, id, moment)
                    }
                    (Item::Other { .. }, None) => {}
                })?;
            pass.pending
                .flush(pass.walker.finish(), pass.events, self.query.ticks);
            progress(chunks[index].size());
            Ok(())
        });
        outcomes.into_iter().collect()
    }

    /// Hands over what has been gathered, one profile for each event, with the texts that their
    /// values index. Gathering may go on afterwards, from nothing, and texts keep their numbers.
    pub fn take(&mut self, reader: &mut Reader) -> (Vec<EventProfile>, Vec<Name>) {
        let mut events = vec![EventProfile::default(); self.event_count(reader)];
        let sums = CoreSums::find(reader, &self.query);
        let has_latency = self.derivation.as_ref().is_some_and(|it| it.latency);
        let destinations = sums.destinations(events.len(), has_latency);
        let merge = || {
            for worker in &mut self.workers {
                for (part, &event) in worker.events.drain(..).zip(&destinations) {
                    events[event].merge(part, self.query.grain == Grain::Address);
                }
            }
            events.iter_mut().for_each(EventProfile::settle);
        };
        parallel::both(merge, || reader.symbolize(Some(self.query.detail)));
        reader.code.tell_overloads_apart();
        let (code, filter) = (reader.code(), &self.query.filter);
        let source = self
            .query
            .dimensions
            .iter()
            .position(|&kept| kept == Dimension::BranchSource);
        let selected = |entry: Entry| {
            let from = source.map(|index| LocationId(entry.value(index) as u32));
            (entry.locations(code).take(filter.depth()))
                .chain(from)
                .any(|location| filter.selects_code(code, location))
        };
        for (index, event) in events.iter_mut().enumerate() {
            if index < reader.recording().events.len() {
                event.name = reader.event_name(index);
            }
            if filter.limits_code() {
                event.retain(selected);
            }
            if self.query.relative {
                event.total = event.entries().map(|entry| entry.weight).sum();
            }
        }
        sums.describe(&mut events);
        if let Some(derivation) = &self.derivation {
            derivation.describe(reader, &mut events);
        }
        let texts = self.texts.get_mut().unwrap_or_else(PoisonError::into_inner);
        (events, texts.iter().cloned().collect())
    }
}

impl Pass<'_> {
    #[inline]
    fn add(&mut self, hit: &Hit) {
        if !self.query.filter.covers(&hit.sample.id, self.run) {
            return;
        }
        self.enter(hit);
        if !self.query.branches {
            let attr = &self.reader.recording().events[hit.sampler].attr;
            let period = if self.query.by_weight {
                hit.sample.weights(attr)[0].max(1)
            } else {
                hit.period
            };
            return self.add_entry(hit, None, period, hit.moment.position);
        }
        for (branch, position) in hit.sample.branches.iter().zip(hit.moment.position..) {
            self.add_entry(hit, Some(branch), 1, position);
        }
    }

    #[inline]
    fn enter(&mut self, hit: &Hit) {
        if self.walker.enter(hit) || self.task.is_none() {
            let selected = self.query.filter.selects(self.walker.view());
            self.task = Some(Task {
                selected,
                ..Task::default()
            });
        }
    }

    /// Adds the intervals that a record other than a sample stands for.
    fn add_other(
        &mut self,
        derivation: &Derivation,
        raw: RawRecord,
        mut id: SampleId,
        mut moment: Moment,
    ) {
        let (recording, state) = (self.reader.recording(), ThreadState::of(raw));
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
            let id = hit.sample.id;
            derivation.share_interval(self.query, id.cpu, interval, &mut self.shares);
            if interval.has_stack {
                self.add_shares(derivation, hit, None);
                continue;
            }
            let sample = &Sample {
                id,
                cgroup: interval.cgroup,
                ..Sample::default()
            };
            let unknown = derivation.unknown_stack();
            self.add_shares(derivation, &Hit { sample, ..*hit }, Some(unknown));
        }
    }

    /// Adds the pending shares under the sample's stack, or under `stand_in`.
    fn add_shares(&mut self, derivation: &Derivation, hit: &Hit, stand_in: Option<LocationId>) {
        if self.shares.is_empty() {
            return;
        }
        self.enter(hit);
        let (levels, time) = (&self.query.parallelism, hit.sample.id.time);
        let selected = self.task.is_some_and(|task| task.selected)
            && (levels.is_empty() || levels.contains(derivation.schedule.parallelism(time) as u32));
        if selected {
            self.make_key(hit, None, stand_in);
        }
        for share in self.shares.drain(..) {
            self.events[share.event].total += Weight {
                samples: 1,
                period: share.period,
            };
            if selected {
                for (index, dimension) in self.query.dimensions.iter().enumerate() {
                    if let &Dimension::Time(quantum) = dimension {
                        self.key.set_value(index, slice_of(share.time, quantum));
                    }
                }
                self.pending
                    .push(&self.key, share, hit.moment.position, self.query.stacks);
            }
        }
    }

    #[inline]
    fn add_entry(&mut self, hit: &Hit, branch: Option<Branch>, period: u64, position: u64) {
        self.events[hit.event].total += Weight { samples: 1, period };
        if !self.task.is_some_and(|task| task.selected) {
            return;
        }
        let target = branch.map(|branch| self.walker.locate_anywhere(branch.to));
        self.make_key(hit, branch, target);
        let share = Share {
            event: hit.event,
            period,
            time: hit.sample.id.time,
            state: None,
        };
        self.pending.push(&self.key, share, position, true);
    }

    /// `stand_in` takes the place of the sample's stack.
    #[inline]
    fn make_key(&mut self, hit: &Hit, branch: Option<Branch>, stand_in: Option<LocationId>) {
        self.key
            .begin(hit.sample.mode(), self.query.dimensions.len());
        for &dimension in &self.query.dimensions {
            let value = self.value(dimension, hit, branch);
            self.key.push_value(value);
        }
        if let Some(location) = stand_in {
            return self.key.0.push(location.0);
        }
        let limit = if self.query.stacks {
            self.query.max_stack
        } else {
            Some(0)
        };
        let walk = self.walker.walk_up_to(hit, limit, &mut self.key.0);
        self.key.set_walk(walk);
    }

    #[inline]
    fn value(&mut self, dimension: Dimension, hit: &Hit, branch: Option<Branch>) -> u64 {
        let (sample, timeline) = (hit.sample, self.reader.session().timeline());
        let attr = || &self.reader.recording().events[hit.sampler].attr;
        let flags = branch.map(|branch| branch.flags).unwrap_or_default();
        let text = |text: Name| {
            self.texts
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert_full(text)
                .0 as u64
        };
        let view = self.walker.view();
        let numbered = |tid: u32| {
            Name::from(
                &[
                    format!("{:7}:", tid as i32).as_bytes(),
                    &timeline.last_comm(tid, hit.moment),
                ]
                .concat()[..],
            )
        };
        match (dimension, &mut self.task) {
            (Dimension::Comm, Some(task)) => *task.comm.get_or_insert_with(|| text(view.comm())),
            (Dimension::CommandLine, Some(task)) => *task.command_line.get_or_insert_with(|| {
                text(
                    timeline
                        .command_line(view)
                        .map_or_else(|| view.comm(), spaced),
                )
            }),
            (Dimension::Thread, Some(task)) => {
                *task.thread.get_or_insert_with(|| text(numbered(view.tid)))
            }
            (Dimension::Process, Some(task)) => {
                *task.process.get_or_insert_with(|| text(numbered(view.pid)))
            }
            (
                Dimension::Comm | Dimension::Thread | Dimension::Process | Dimension::CommandLine,
                None,
            ) => 0,
            (Dimension::Ip, _) => sample.ip,
            (Dimension::Cgroup, _) => text(
                timeline
                    .cgroup_path(sample.cgroup)
                    .cloned()
                    .unwrap_or_else(|| "N/A".into()),
            ),
            (Dimension::Trace, _) => {
                let mut fields = Vec::new();
                self.reader.write_trace(attr(), sample.raw, &mut fields);
                text(fields.as_slice().into())
            }
            (Dimension::Pid, _) => sample.id.pid.into(),
            (Dimension::Tid, _) => sample.id.tid.into(),
            (Dimension::Cpu, _) => sample.id.cpu.into(),
            (Dimension::Parallelism, _) => self.derivation.map_or(1, |derivation| {
                derivation.schedule.parallelism(sample.id.time)
            }),
            (Dimension::Time(quantum), _) => slice_of(sample.id.time, quantum),
            (Dimension::DataAddress, _) => sample.addr,
            (Dimension::DataLocation, _) => self.walker.locate_anywhere(sample.addr).0.into(),
            (Dimension::PhysicalAddress, _) => sample.physical_addr,
            (Dimension::DataSource, _) => sample.data_source,
            (Dimension::Weight, _) => sample.weights(attr())[0],
            (Dimension::InstructionLatency, _) => sample.weights(attr())[1],
            (Dimension::DataPageSize, _) => sample.data_page_size,
            (Dimension::CodePageSize, _) => sample.code_page_size,
            (Dimension::BranchSource, _) => self
                .walker
                .locate_anywhere(branch.map_or(0, |branch| branch.from))
                .0
                .into(),
            (Dimension::BranchPrediction, _) => {
                if flags.mispredicted {
                    2
                } else {
                    flags.predicted.into()
                }
            }
            (Dimension::BranchCycles, _) => flags.cycles.into(),
            (Dimension::BranchAborted, _) => flags.aborted.into(),
            (Dimension::BranchInTransaction, _) => flags.in_transaction.into(),
        }
    }
}

/// The start of the slice that a time is in.
fn slice_of(time: u64, quantum: u64) -> u64 {
    time - time % quantum.max(1)
}

fn spaced(arguments: &Name) -> Name {
    let words: Vec<&[u8]> = arguments.split(|&byte| byte == 0).collect();
    words.join(&b' ').trim_ascii_end().into()
}
