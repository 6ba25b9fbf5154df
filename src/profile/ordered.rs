//! The records of a recording in time order, with their code named.
//!
//! Chunks are walked in parallel, earliest first, and merged. Only what overlaps a chunk that is
//! yet to be walked has to wait, so memory stays bounded with or without round markers.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::driver::{Consumer, Driver};
use super::filter::SampleFilter;
use super::granularity::Granularity;
use super::reader::Reader;
use super::walker::{Walk, Walker, WalkerCache};
use crate::base::{Name, parallel};
use crate::format::{RawRecord, Record, SampleId};
use crate::model::LocationId;
use crate::session::{self, Chunk, Hit, Item, Moment};
use crate::symbols::Detail;

/// Symbols are looked up once for each run of chunks. Its steps are all in memory at once.
const RUN_LEN: usize = 64 << 20;
const RUN_RECORDS: usize = 64 << 10;

/// Which records a [`Cursor`] gives, and what it looks up for them.
#[derive(Clone, Debug, Default)]
pub struct CursorOptions {
    /// Give callers, not just the sampled address.
    pub stacks: bool,
    /// Give no more than this many frames, innermost first.
    pub max_stack: Option<usize>,
    /// `None` leaves every location an address.
    pub detail: Option<Detail>,
    /// Which addresses need not be told apart.
    pub granularity: Granularity,
    /// Which samples to give.
    pub filter: SampleFilter,
    /// Keep each sample's record, for the fields that a [`Step`] does not hold.
    pub sample_records: bool,
    /// Also locate each sample's data address, then the two ends of each branch.
    pub operands: bool,
    /// The types of record to give besides samples.
    pub other_kinds: Vec<u32>,
}

/// A position in a recording, from which it is read on in time order, some chunks at a time.
pub struct Cursor {
    options: CursorOptions,
    driver: Driver<WalkerCache>,
    chunks: VecDeque<Chunk>,
    horizon: Moment,
    /// The batches that have steps left, each with the number already given.
    waiting: Vec<(Arc<Batch>, usize)>,
}

/// Records in time order.
#[derive(Default)]
pub struct Steps {
    batches: Vec<Arc<Batch>>,
    order: Vec<Rank>,
}

/// What is sorted in place of a record.
#[derive(Clone, Copy)]
struct Rank {
    moment: Moment,
    batch: u32,
    index: u32,
}

/// One record.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    batch: &'a Batch,
    details: &'a Details,
}

struct Details {
    id: SampleId,
    sample: Option<SampleStep>,
    comm: u32,
    locations: Range<u32>,
    operands_end: u32,
    record: Range<u32>,
}

/// What a [`Step`] has if it is a sample.
#[derive(Clone, Copy, Debug)]
pub struct SampleStep {
    /// An index into the recording's events.
    pub event: u32,
    /// See [`Hit::sampler`].
    pub sampler: u32,
    /// What the event counted since its previous sample.
    pub period: u64,
    /// The sampled address as the process saw it.
    pub ip: u64,
    /// How its stack ends.
    pub walk: Walk,
}

/// What the steps of one chunk point into.
#[derive(Default)]
struct Batch {
    details: Vec<Details>,
    order: Vec<Rank>,
    comms: Vec<Name>,
    locations: Vec<u32>,
    /// The run-time address of each location.
    addresses: Vec<u64>,
    records: Vec<u8>,
}

impl Cursor {
    /// A cursor at the start.
    pub fn new(options: CursorOptions) -> Self {
        Self {
            options,
            driver: Driver::default(),
            chunks: VecDeque::new(),
            horizon: Moment::default(),
            waiting: Vec::new(),
        }
    }

    /// The next records, which may be none; `None` at the end.
    pub fn advance(&mut self, reader: &mut Reader) -> Result<Option<Steps>, session::Error> {
        if self.options.filter.times.are_relative() {
            reader.session_mut().hold_all();
        }
        if self.chunks.is_empty() {
            let Some(window) = reader.next_window()? else {
                return Ok(
                    (!self.waiting.is_empty()).then(|| self.take_before(Moment::END, reader))
                );
            };
            (self.chunks, self.horizon) = (window.chunks.into(), window.horizon);
        }
        let (mut run, mut len, mut records) = (Vec::new(), 0, 0);
        while let Some(chunk) = self.chunks.pop_front_if(|_| {
            records < RUN_RECORDS && len < RUN_LEN || run.len() < 2 * parallel::width()
        }) {
            (len, records) = (len + chunk.size(), records + chunk.record_count());
            run.push(chunk);
        }
        let begin = |cache, chunk: &Chunk| StepPass::new(reader, &self.options, cache, chunk);
        let batches = self.driver.run(reader.session(), &run, begin)?;
        (self.waiting).extend(batches.into_iter().map(|batch| (Arc::new(batch), 0)));
        reader.symbolize(self.options.detail);
        let limit = self
            .chunks
            .front()
            .map_or(self.horizon, |next| next.earliest().min(self.horizon));
        Ok(Some(self.take_before(limit, reader)))
    }

    fn take_before(&mut self, limit: Moment, reader: &Reader) -> Steps {
        let (mut steps, filter) = (Steps::default(), &self.options.filter);
        self.waiting.retain_mut(|(batch, given)| {
            let rest = &batch.order[*given..];
            let due = &rest[..rest.partition_point(|rank| rank.moment < limit)];
            let selected = |rank: &&Rank| {
                let step = || batch.step(rank.index);
                !filter.limits_code()
                    || step().sample().is_none()
                    || filter.selects_code(reader.code(), step().leaf())
            };
            let number = steps.batches.len() as u32;
            steps
                .order
                .extend(due.iter().filter(selected).map(|rank| Rank {
                    batch: number,
                    ..*rank
                }));
            steps.batches.push(batch.clone());
            *given += due.len();
            *given < batch.order.len()
        });
        steps.order.sort_by_key(|rank| rank.moment);
        steps
    }
}

impl Steps {
    /// The number of records.
    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = Step<'_>> {
        self.starting_at(0)
    }

    /// Those from `index` on.
    pub fn starting_at(&self, index: usize) -> impl Iterator<Item = Step<'_>> {
        let step = |rank: &Rank| self.batches[rank.batch as usize].step(rank.index);
        self.order[index..].iter().map(step)
    }
}

struct StepPass<'a> {
    reader: &'a Reader,
    options: &'a CursorOptions,
    walker: Walker<'a>,
    batch: Batch,
    /// Whether the walker's thread passes the filter, and its comm in the batch.
    task: Option<(bool, u32)>,
}

impl Consumer for StepPass<'_> {
    type Kept = WalkerCache;
    type Output = Batch;

    #[inline]
    fn add(&mut self, item: Item, raw: RawRecord) {
        let CursorOptions {
            filter,
            other_kinds,
            ..
        } = self.options;
        let run = self
            .reader
            .recording()
            .tally
            .sample_times
            .unwrap_or_default();
        match item {
            Item::Hit(hit) if filter.covers(&hit.sample.id, run) => self.add_sample(&hit, raw),
            Item::Other { id, moment } if other_kinds.contains(&raw.kind) => {
                self.add_other(id, moment, raw)
            }
            _ => {}
        }
    }

    fn finish(mut self) -> (WalkerCache, Batch) {
        self.batch.addresses = self.walker.addresses.take().unwrap_or_default();
        let cache = self.walker.finish();
        cache.locations.make_final(&mut self.batch.locations);
        self.batch.order.sort_by_key(|rank| rank.moment);
        (cache, self.batch)
    }
}

impl<'a> StepPass<'a> {
    fn new(
        reader: &'a Reader,
        options: &'a CursorOptions,
        cache: WalkerCache,
        chunk: &Chunk,
    ) -> Self {
        let detail = options.detail.unwrap_or_default();
        let mut walker = Walker::new(reader, cache, options.granularity, detail);
        walker.addresses = Some(Vec::with_capacity(chunk.size().min(1 << 20) / 8));
        let batch = Batch {
            details: Vec::with_capacity(chunk.record_count()),
            order: Vec::with_capacity(chunk.record_count()),
            ..Batch::default()
        };
        Self {
            reader,
            options,
            walker,
            batch,
            task: None,
        }
    }

    fn add_sample(&mut self, hit: &Hit, raw: RawRecord) {
        if self.walker.enter(hit) || self.task.is_none() {
            let view = self.walker.view();
            self.task = Some((
                self.options.filter.selects(view),
                self.batch.add_comm(view.comm()),
            ));
        }
        let Some((true, comm)) = self.task else {
            return;
        };
        let (sample, out) = (hit.sample, &mut self.batch.locations);
        let start = out.len() as u32;
        let walk = self.walker.walk_up_to(
            hit,
            if self.options.stacks {
                self.options.max_stack
            } else {
                Some(0)
            },
            out,
        );
        let locations = start..out.len() as u32;
        if self.options.operands {
            let ends = sample
                .branches
                .iter()
                .flat_map(|branch| [branch.from, branch.to]);
            out.extend(
                [sample.addr]
                    .into_iter()
                    .chain(ends)
                    .map(|address| self.walker.locate_anywhere(address).0),
            );
        }
        self.walker
            .addresses
            .iter_mut()
            .for_each(|addresses| addresses.resize(out.len(), 0));
        let (event, sampler) = (hit.event as u32, hit.sampler as u32);
        let operands_end = out.len() as u32;
        let record = if self.options.sample_records {
            self.batch.add_record(raw)
        } else {
            0..0
        };
        self.batch.add(
            hit.moment,
            Details {
                id: sample.id,
                sample: Some(SampleStep {
                    event,
                    sampler,
                    period: hit.period,
                    ip: sample.ip,
                    walk,
                }),
                comm,
                locations,
                operands_end,
                record,
            },
        );
    }

    fn add_other(&mut self, id: SampleId, moment: Moment, raw: RawRecord) {
        // A synthesized record's trailer is zero, but its body names the thread.
        let (pid, tid) = match Record::decode(raw) {
            Ok(Record::Mmap(map)) if map.pid != SampleId::UNKNOWN => (map.pid, map.tid),
            Ok(Record::Comm { pid, tid, .. }) => (pid, tid),
            Ok(Record::Fork { task, .. } | Record::Exit(task)) => (task.pid, task.tid),
            _ => (id.pid, id.tid),
        };
        let view = self.reader.session().timeline().view(pid, tid, moment);
        let is_kernels = raw.mode() == crate::base::CpuMode::Kernel && id.time == 0;
        if self.options.filter.selects(&view) || is_kernels {
            let (comm, record) = (self.batch.add_comm(view.comm()), self.batch.add_record(raw));
            self.batch.add(
                moment,
                Details {
                    id,
                    sample: None,
                    comm,
                    locations: 0..0,
                    operands_end: 0,
                    record,
                },
            );
        }
    }
}

impl Batch {
    #[inline]
    fn add(&mut self, moment: Moment, details: Details) {
        let index = self.details.len() as u32;
        self.order.push(Rank {
            moment,
            batch: 0,
            index,
        });
        self.details.push(details);
    }

    #[inline]
    fn step(&self, index: u32) -> Step<'_> {
        Step {
            batch: self,
            details: &self.details[index as usize],
        }
    }

    fn add_comm(&mut self, comm: Name) -> u32 {
        self.comms.push(comm);
        self.comms.len() as u32 - 1
    }

    fn add_record(&mut self, raw: RawRecord) -> Range<u32> {
        let start = self.records.len() as u32;
        self.records.extend_from_slice(raw.bytes);
        start..self.records.len() as u32
    }
}

impl Step<'_> {
    /// Who, when and where.
    pub fn id(&self) -> &SampleId {
        &self.details.id
    }

    /// `None` for a record other than a sample.
    pub fn sample(&self) -> Option<SampleStep> {
        self.details.sample
    }

    /// The name that its thread had then.
    pub fn comm(&self) -> &Name {
        &self.batch.comms[self.details.comm as usize]
    }

    /// The sampled address.
    pub fn leaf(&self) -> LocationId {
        LocationId(self.batch.locations[self.details.locations.start as usize])
    }

    /// The sampled address, then its callers. A cut stack ends in [`LocationId::CUT`].
    pub fn locations(&self) -> impl Iterator<Item = LocationId> {
        self.located(self.details.locations.clone())
    }

    /// The run-time address of each of [`Step::locations`].
    pub fn addresses(&self) -> &[u64] {
        &self.batch.addresses
            [self.details.locations.start as usize..self.details.locations.end as usize]
    }

    /// See [`CursorOptions::operands`].
    pub fn operands(&self) -> impl Iterator<Item = LocationId> {
        self.located(self.details.locations.end..self.details.operands_end)
    }

    /// The bytes of the record, if they were kept.
    pub fn record(&self) -> &[u8] {
        &self.batch.records[self.details.record.start as usize..self.details.record.end as usize]
    }

    fn located(&self, range: Range<u32>) -> impl Iterator<Item = LocationId> {
        self.batch.locations[range.start as usize..range.end as usize]
            .iter()
            .map(|&number| LocationId(number))
    }
}
