//! Applies side-band to the state, shares samples among the workers, and joins their results.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::cgroup_paths::CgroupPaths;
use super::coverage::Coverage;
use super::jit::JitEvent;
use super::losses::Losses;
use super::options::BuildIds;
use super::output::put_note;
use super::sequencer::Round;
use super::shared::Shared;
use super::state::{SYNTHESIZED, State};
use super::synthesize::is_gone;
use super::worker::{Context, Hit, Work, Worker};
use crate::format::{Endian, Note, RawRecord, Record, SampleId, Task, ThreadState};
use crate::model::Endings;
use crate::session::{Change, Moment};
use crate::sys::priority::raise_share;
use crate::unwind::UnwindTable;

const CPUS_PER_WORKER: usize = 4;
/// How long after a thread is gone its exit record counts as lost.
const EXIT_DELAY: Duration = Duration::from_secs(2);
/// Fewer records are done sooner than other threads would wake.
const WORTH_SHARING: usize = 64;

pub struct UnwindPool {
    shared: Arc<Shared>,
    /// A thread's samples all go to one worker, whose cache then holds the rules that they need.
    workers: Vec<Worker>,
    pool: Option<rayon::ThreadPool>,
    tables: Vec<OnceLock<Option<Arc<UnwindTable>>>>,
    /// Mappings that count as hits without samples.
    mapped: Vec<Hit>,
    /// What side-band has said of processes, for the sake of their generated code.
    jit_events: Vec<(Moment, u32, JitEvent)>,
    /// The pids and tids of the live threads that the kernel no longer had, and when that was.
    gone: (FxHashSet<(u32, u32)>, Instant),
    pub losses: Losses,
    cgroups: CgroupPaths,
    written_locations: FxHashSet<u32>,
    pub coverage: Coverage,
}

impl UnwindPool {
    pub fn new(shared: Arc<Shared>) -> Self {
        let size = (shared.options.threads).unwrap_or(shared.cpus.div_ceil(CPUS_PER_WORKER));
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(size)
            .thread_name(|_| "reperf-unwind".into())
            .start_handler(|_| raise_share());
        let mut cgroups = CgroupPaths::default();
        if shared.sources.samples_cgroups() {
            cgroups.list();
        }
        Self {
            cgroups,
            written_locations: FxHashSet::default(),
            gone: (FxHashSet::default(), Instant::now()),
            coverage: Coverage::new(shared.sources.layouts.len()),
            workers: (0..size).map(|_| Worker::new(&shared)).collect(),
            pool: (size > 1).then(|| pool.build().ok()).flatten(),
            tables: Vec::new(),
            mapped: Vec::new(),
            jit_events: Vec::new(),
            losses: Losses::new(&shared.sources),
            shared,
        }
    }

    /// Appends the records of a round to `out` as the recording holds them.
    pub fn convert(&mut self, round: &Round, state: &mut State, out: &mut Vec<u8>) {
        let mut shares: Vec<Vec<Work>> = self.workers.iter().map(|_| Vec::new()).collect();
        // For each sample, its worker and where the side-band that precedes it ends.
        let (mut turns, mut side_band) = (Vec::new(), Vec::new());
        for (batch, entry) in round.records() {
            if let Some((pid, tid)) = entry.task {
                let worker = tid as usize % shares.len();
                self.coverage.samples[entry.event] += u64::from(!entry.is_sleeper);
                state.put_command_line(pid, &mut side_band);
                shares[worker].push((batch, entry, state.advance(entry.time)));
                turns.push((worker, side_band.len()));
            } else if let Some(raw) = batch.record(entry) {
                let attr = &self.shared.sources.layouts[entry.event].attr;
                let (moment, id) = (
                    state.advance(entry.time),
                    SampleId::decode_trailer(raw, attr),
                );
                if let (Ok(record), Ok(id)) = (Record::decode(raw), id) {
                    self.take_side_band(record, id, entry.event, moment, state, &mut side_band);
                }
            }
        }
        self.work(&shares, state, turns.len() >= WORTH_SHARING);
        self.put_cgroups(state, out);
        self.put_locations(out);
        self.interleave(&turns, &side_band, out);
    }

    /// Once records have been lost, appends exits for threads that are gone and have had none.
    /// The recorder and a live reader would otherwise keep them and their mappings for ever.
    pub fn make_up_lost_exits(
        &mut self,
        drained_at: Instant,
        state: &mut State,
        out: &mut Vec<u8>,
    ) {
        let has_losses = self.losses.side_band + self.losses.overflowed > 0;
        if !has_losses || drained_at < self.gone.1 + EXIT_DELAY {
            return;
        }
        let live = state.timeline.live_threads().map(|it| (it.pid, it.tid));
        let gone = live.filter(|&(_, tid)| is_gone(tid));
        let (overdue, new): (Vec<_>, _) = gone.partition(|task| self.gone.0.contains(task));
        self.gone = (FxHashSet::from_iter(new), Instant::now());
        for (pid, tid) in overdue {
            let (moment, time) = (state.advance(0), state.time());
            let task = Task {
                pid,
                ppid: pid,
                tid,
                ptid: tid,
                time,
            };
            let id = SampleId {
                pid,
                tid,
                time,
                ..SYNTHESIZED
            };
            self.take_side_band(Record::Exit(task), id, 0, moment, state, out);
        }
    }

    /// Counts as hit the objects in the stacks of waiting threads that are `carried` over to a
    /// new file, and appends those threads' command lines and cgroups.
    pub fn revisit(&mut self, carried: &[u8], state: &mut State, out: &mut Vec<u8>) {
        let threads = RawRecord::all(carried, Endian::NATIVE).filter_map(ThreadState::of);
        let threads: Vec<_> = threads.collect();
        threads
            .iter()
            .for_each(|it| state.put_command_line(it.pid, out));
        let now = state.advance(0);
        self.with_context(state, |workers, _, context| {
            for thread in &threads {
                workers[0].revisit(thread, now, context);
            }
        });
        self.put_cgroups(state, out);
        self.put_locations(out);
    }

    fn put_cgroups(&mut self, state: &State, out: &mut Vec<u8>) {
        for id in self.workers.iter_mut().flat_map(|it| it.cgroups.drain(..)) {
            self.cgroups.put_path(id, state, out);
        }
    }

    /// Appends the notes of the runtimes' locations that samples have had, unless this file has them.
    fn put_locations(&mut self, out: &mut Vec<u8>) {
        for number in self
            .workers
            .iter_mut()
            .flat_map(|it| it.runtime_frames.used.drain(..))
        {
            if self.written_locations.insert(number)
                && let Some(location) = self.shared.locations.get(number)
            {
                put_note(Note::RuntimeLocation { number, location }, out);
            }
        }
    }

    /// Makes later samples bring their cgroups' paths and their locations again.
    pub fn forget_written(&mut self) {
        self.cgroups.forget_written();
        self.written_locations.clear();
    }

    fn take_side_band(
        &mut self,
        mut record: Record,
        mut id: SampleId,
        event: usize,
        moment: Moment,
        state: &mut State,
        out: &mut Vec<u8>,
    ) {
        // Every id in the recording must be one that it lists.
        id.id = self.shared.sources.recorded_id(event, id.id);
        self.coverage.observe(&record);
        if let Some(followed) = &self.shared.followed {
            followed.observe(&record);
        }
        match record {
            Record::Cgroup { id, path } => return self.cgroups.add(id, path),
            Record::Lost { count, .. } => {
                record = Record::Lost { id: id.id, count };
                self.losses.overflowed += count;
            }
            Record::Throttle {
                throttled,
                id: ref mut owner,
                ..
            } => {
                *owner = id.id;
                self.losses.throttles += u64::from(throttled && id.tid != 0)
            }
            // Its trailer is part of its body, and has the wrong layout.
            Record::Other { .. } => return,
            _ => {}
        }
        let (pid, jit_event) = match state.take(&record, &id, out) {
            Some(Change::Map { pid, mapping }) => {
                let is_hit = self.shared.options.build_ids == BuildIds::Mapped;
                return self.mapped.extend(is_hit.then_some(Hit { pid, mapping }));
            }
            Some(Change::MapGenerated {
                pid,
                addresses,
                is_shared,
            }) => {
                let code = JitEvent::Code {
                    started: state.timeline.started(pid),
                    is_java: state.timeline.program(pid) == Some(b"java"),
                    shared: is_shared.then_some(addresses),
                };
                (pid, code)
            }
            Some(Change::Fork { task, synthesized }) if task.pid == task.tid && !synthesized => {
                (task.pid, JitEvent::Fork { parent: task.ppid })
            }
            Some(Change::Comm {
                pid, exec: true, ..
            }) => (pid, JitEvent::End),
            Some(Change::Exit(task)) if state.timeline.has_exited(task.pid) => {
                (task.pid, JitEvent::End)
            }
            _ => return,
        };
        self.jit_events.push((moment, pid, jit_event));
    }

    /// All that the records since the last call say of generated code, in order of time.
    pub fn take_jit_events(&mut self) -> impl Iterator<Item = (u32, u64, JitEvent)> {
        let hits = (self.workers.iter_mut()).flat_map(|worker| worker.generated.drain(..));
        let hits = hits.map(|(moment, pid, address)| (moment, pid, JitEvent::Hit { address }));
        self.jit_events.extend(hits);
        self.jit_events.sort_by_key(|(moment, ..)| *moment);
        (self.jit_events.drain(..)).map(|(moment, pid, what)| (pid, moment.time, what))
    }

    fn work(&mut self, shares: &[Vec<Work>], state: &State, is_worth_sharing: bool) {
        self.with_context(state, |workers, pool, context| {
            let run = |(worker, share): (&mut Worker, &Vec<Work>)| worker.run(share, context);
            match pool.filter(|_| is_worth_sharing) {
                Some(pool) => pool.install(|| workers.par_iter_mut().zip(shares).for_each(run)),
                None => workers.iter_mut().zip(shares).for_each(run),
            }
        });
    }

    fn with_context(
        &mut self,
        state: &State,
        act: impl FnOnce(&mut [Worker], Option<&rayon::ThreadPool>, &Context),
    ) {
        self.tables
            .resize_with(state.timeline.objects.ids().len(), OnceLock::new);
        let context = &Context {
            shared: &self.shared,
            timeline: &state.timeline,
            framed: &self.shared.runtimes.framed(),
            tables: &self.tables,
        };
        act(&mut self.workers, self.pool.as_ref(), context);
        for object in self.workers.iter_mut().flat_map(|it| it.loaded.drain(..)) {
            self.tables[object.index()].take();
        }
    }

    fn interleave(&self, turns: &[(usize, usize)], side_band: &[u8], out: &mut Vec<u8>) {
        let mut cursors = Vec::from_iter(self.workers.iter().map(|it| (0, it.ends.iter())));
        let mut side_band_start = 0;
        for &(worker, side_band_end) in turns {
            out.extend_from_slice(&side_band[side_band_start..side_band_end]);
            side_band_start = side_band_end;
            let (start, ends) = &mut cursors[worker];
            let end = ends.next().copied().unwrap_or(*start);
            out.extend_from_slice(&self.workers[worker].records[*start..end]);
            *start = end;
        }
        out.extend_from_slice(&side_band[side_band_start..]);
    }

    /// The objects that have been hit for the first time since the last call.
    pub fn take_hits(&mut self) -> Vec<Hit> {
        let sampled = self.workers.iter_mut().flat_map(|it| it.hits.drain(..));
        sampled.chain(self.mapped.drain(..)).collect()
    }

    /// Makes every object's next hit a first one.
    pub fn forget_hits(&mut self) {
        self.workers.iter_mut().for_each(Worker::forget_hits);
    }

    pub fn endings(&self) -> Endings {
        std::array::from_fn(|reason| self.workers.iter().map(|it| it.endings[reason]).sum())
    }
}
