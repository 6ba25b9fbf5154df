//! Takes released records through the state and the workers, and puts the results back in order.

use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::batch::{Batch, Entry};
use super::cgroup_paths::CgroupPaths;
use super::coverage::Coverage;
use super::jit::Occurrence;
use super::losses::Losses;
use super::options::BuildIds;
use super::shared::Shared;
use super::state::State;
use super::worker::{Context, Hit, Work, Worker};
use crate::format::{Endian, RawRecord, Record, SampleId, ThreadState, record_kind};
use crate::session::{Change, Endings, Moment};
use crate::sys::priority::raise_share;
use crate::unwind::UnwindTable;

/// Fewer records are done sooner than other threads would wake.
const WORTH_SHARING: usize = 64;

pub struct Crew {
    shared: Arc<Shared>,
    /// A thread's samples all go to one worker, whose cache then holds the rules that they need.
    workers: Vec<Worker>,
    pool: Option<rayon::ThreadPool>,
    tables: Vec<OnceLock<Option<Arc<UnwindTable>>>>,
    side_band: Vec<u8>,
    /// Mappings that count as hits without samples.
    mapped: Vec<Hit>,
    /// What side-band has said of processes, for the sake of their generated code.
    occurrences: Vec<(Moment, u32, Occurrence)>,
    pub losses: Losses,
    pub cgroups: CgroupPaths,
    pub coverage: Coverage,
}

impl Crew {
    pub fn new(shared: Arc<Shared>, size: usize) -> Self {
        let pool = || {
            rayon::ThreadPoolBuilder::new()
                .num_threads(size)
                .start_handler(|_| raise_share())
                .build()
                .ok()
        };
        let mut cgroups = CgroupPaths::default();
        if shared.sources.samples_cgroups() {
            cgroups.list();
        }
        Self {
            cgroups,
            coverage: Coverage::new(shared.sources.layouts.len()),
            workers: (0..size).map(|_| Worker::new(&shared.sources)).collect(),
            pool: (size > 1).then(pool).flatten(),
            tables: Vec::new(),
            side_band: Vec::new(),
            mapped: Vec::new(),
            occurrences: Vec::new(),
            losses: Losses::new(&shared.sources),
            shared,
        }
    }

    /// Appends `released` to `out` as the recording holds them.
    pub fn convert(&mut self, released: &[(&Batch, &Entry)], state: &mut State, out: &mut Vec<u8>) {
        let mut shares: Vec<Vec<Work>> = self.workers.iter().map(|_| Vec::new()).collect();
        // For each sample, its worker and where the side-band that precedes it ends.
        let mut turns = Vec::new();
        self.side_band.clear();
        for &(batch, entry) in released {
            let Some(raw) = batch.record(entry) else {
                continue;
            };
            let attr = &self.shared.sources.layouts[entry.event].attr;
            let moment = state.advance(entry.time);
            let sampled = match raw.kind {
                record_kind::SAMPLE => {
                    self.coverage.count_sample(entry.event);
                    let id = SampleId::peek_sample(raw, attr).unwrap_or_default();
                    Some((id.pid, id.tid))
                }
                _ => ThreadState::of(raw).map(|sleeper| (sleeper.pid, sleeper.tid)),
            };
            if let Some((pid, tid)) = sampled {
                let worker = tid as usize % shares.len();
                state.introduce(pid, &mut self.side_band);
                shares[worker].push((batch, entry, moment));
                turns.push((worker, self.side_band.len()));
            } else if let (Ok(record), Ok(id)) =
                (Record::decode(raw), SampleId::decode_trailer(raw, attr))
            {
                self.take_side_band(record, id, entry.event, moment, state);
            }
        }
        self.work(&shares, state, turns.len() >= WORTH_SHARING);
        self.introduce_cgroups(state, out);
        self.interleave(&turns, out);
    }

    /// Appends what the stacks in the notes of `carried` need, and counts their objects as hit.
    pub fn revisit(&mut self, carried: &[u8], state: &mut State, out: &mut Vec<u8>) {
        let threads = RawRecord::all(carried, Endian::NATIVE).filter_map(ThreadState::of);
        let threads: Vec<_> = threads.collect();
        threads.iter().for_each(|it| state.introduce(it.pid, out));
        let now = state.advance(0);
        self.with_context(state, |workers, _, context| {
            for thread in &threads {
                workers[0].revisit(thread, now, context);
            }
        });
        self.introduce_cgroups(state, out);
    }

    fn introduce_cgroups(&mut self, state: &State, out: &mut Vec<u8>) {
        for id in self.workers.iter_mut().flat_map(|it| it.cgroups.drain(..)) {
            self.cgroups.introduce(id, state, out);
        }
    }

    fn take_side_band(
        &mut self,
        mut record: Record,
        mut id: SampleId,
        event: usize,
        moment: Moment,
        state: &mut State,
    ) {
        // Every id in the recording must be one that it lists.
        id.id = self.shared.sources.recorded_id(event, id.id);
        self.coverage.observe(&record);
        if let Some(followed) = &self.shared.followed {
            followed.observe(&record);
        }
        match record {
            Record::Cgroup { id, path } => return self.cgroups.add(id, path),
            Record::Lost {
                id: ref mut owner,
                count,
            } => {
                *owner = id.id;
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
        let (pid, occurrence) = match state.take(&record, &id, &mut self.side_band) {
            Some(Change::Map { pid, mapping }) => {
                let is_hit = self.shared.options.build_ids == BuildIds::Mapped;
                return self.mapped.extend(is_hit.then_some(Hit { pid, mapping }));
            }
            Some(Change::MapGenerated {
                pid,
                addresses,
                is_shared,
            }) => {
                let code = Occurrence::Code {
                    started: state.timeline.started(pid),
                    is_java: state.timeline.program(pid) == Some(b"java"),
                    shared: is_shared.then_some(addresses),
                };
                (pid, code)
            }
            Some(Change::Fork { task, synthesized }) if task.pid == task.tid && !synthesized => {
                (task.pid, Occurrence::Fork { parent: task.ppid })
            }
            Some(Change::Comm {
                pid, exec: true, ..
            }) => (pid, Occurrence::End),
            Some(Change::Exit(task)) if state.timeline.has_exited(task.pid) => {
                (task.pid, Occurrence::End)
            }
            _ => return,
        };
        self.occurrences.push((moment, pid, occurrence));
    }

    /// All that the records since the last call say of generated code, in order of time.
    pub fn take_occurrences(&mut self) -> impl Iterator<Item = (u32, u64, Occurrence)> {
        let hits = (self.workers.iter_mut()).flat_map(|worker| worker.generated.drain(..));
        let hits = hits.map(|(moment, pid, address)| (moment, pid, Occurrence::Hit { address }));
        self.occurrences.extend(hits);
        self.occurrences.sort_by_key(|(moment, ..)| *moment);
        (self.occurrences.drain(..)).map(|(moment, pid, what)| (pid, moment.time, what))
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
            sources: &self.shared.sources,
            timeline: &state.timeline,
            files: &self.shared.files,
            framed: &self.shared.runtimes.framed(),
            tables: &self.tables,
        };
        act(&mut self.workers, self.pool.as_ref(), context);
        for object in self
            .workers
            .iter_mut()
            .flat_map(|worker| worker.loaded.drain(..))
        {
            self.tables[object.index()].take();
        }
    }

    fn interleave(&self, turns: &[(usize, usize)], out: &mut Vec<u8>) {
        let mut cursors: Vec<_> = self
            .workers
            .iter()
            .map(|worker| (0, worker.ends.iter()))
            .collect();
        let mut side_band_start = 0;
        for &(worker, side_band_end) in turns {
            out.extend_from_slice(&self.side_band[side_band_start..side_band_end]);
            side_band_start = side_band_end;
            let (start, ends) = &mut cursors[worker];
            let end = ends.next().copied().unwrap_or(*start);
            out.extend_from_slice(&self.workers[worker].records[*start..end]);
            *start = end;
        }
        out.extend_from_slice(&self.side_band[side_band_start..]);
    }

    /// The objects that have been hit for the first time since the last call.
    pub fn take_hits(&mut self) -> Vec<Hit> {
        self.workers
            .iter_mut()
            .flat_map(|worker| worker.hits.drain(..))
            .chain(self.mapped.drain(..))
            .collect()
    }

    /// Makes every object's next hit a first one.
    pub fn forget_hits(&mut self) {
        self.workers.iter_mut().for_each(Worker::forget_hits);
    }

    pub fn endings(&self) -> Endings {
        std::array::from_fn(|reason| {
            self.workers
                .iter()
                .map(|worker| worker.endings[reason])
                .sum()
        })
    }
}
