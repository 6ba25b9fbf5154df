//! The records of a recording in time order, with their code named.
//!
//! Chunks are walked in parallel, earliest first, and merged. Only what overlaps a chunk that is
//! yet to be walked has to wait, so memory stays bounded with or without round markers.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::code::LocationId;
use super::filter::SampleFilter;
use super::grain::Grain;
use super::reader::Reader;
use super::walker::{Walk, Walker, WalkerCache};
use crate::base::{Name, parallel};
use crate::format::{RawRecord, Record, SampleId};
use crate::session::{self, Chunk, Hit, Item, Moment};
use crate::symbols::Detail;

/// Symbols are looked up once for each run of chunks of this size.
const RUN_LEN: usize = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct CursorOptions {
    pub stacks: bool,
    pub max_stack: Option<usize>,
    /// `None` leaves every location an address.
    pub detail: Option<Detail>,
    pub grain: Grain,
    pub filter: SampleFilter,
    /// Keep each sample's record, for the fields that a [`Step`] does not hold.
    pub sample_records: bool,
    /// Also locate each sample's data address, then the two ends of each branch.
    pub operands: bool,
    /// The types of record to give besides samples.
    pub other_kinds: Vec<u32>,
}

pub struct Cursor {
    options: CursorOptions,
    caches: Vec<WalkerCache>,
    chunks: VecDeque<Chunk>,
    horizon: Moment,
    waiting: Vec<Step>,
}

/// One record. It is small, because steps are sorted.
pub struct Step {
    moment: Moment,
    batch: Arc<Batch>,
    index: u32,
}

struct Details {
    id: SampleId,
    sample: Option<SampleStep>,
    moment: Moment,
    comm: u32,
    locations: Range<u32>,
    operands_end: u32,
    record: Range<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct SampleStep {
    pub event: u32,
    /// See [`Hit::sampler`].
    pub sampler: u32,
    pub period: u64,
    pub ip: u64,
    pub walk: Walk,
}

/// What the steps of one chunk point into.
#[derive(Default)]
struct Batch {
    details: Vec<Details>,
    comms: Vec<Name>,
    locations: Vec<u32>,
    /// The run-time address of each location.
    addresses: Vec<u64>,
    records: Vec<u8>,
}

impl Cursor {
    pub fn new(options: CursorOptions) -> Self {
        let caches = std::iter::repeat_with(WalkerCache::default)
            .take(parallel::width())
            .collect();
        Self {
            options,
            caches,
            chunks: VecDeque::new(),
            horizon: Moment::default(),
            waiting: Vec::new(),
        }
    }

    /// The next records, which may be none; `None` at the end.
    pub fn advance(&mut self, reader: &mut Reader) -> Result<Option<Vec<Step>>, session::Error> {
        if self.options.filter.times.are_relative() {
            reader.session_mut().hold_all();
        }
        if self.chunks.is_empty() {
            let Some(window) = reader.next_window()? else {
                return Ok((!self.waiting.is_empty()).then(|| std::mem::take(&mut self.waiting)));
            };
            (self.chunks, self.horizon) = (window.chunks.into(), window.horizon);
        }
        let (mut run, mut len) = (Vec::new(), 0);
        while let Some(chunk) = self
            .chunks
            .pop_front_if(|_| len < RUN_LEN || run.len() < 2 * self.caches.len())
        {
            len += chunk.size();
            run.push(chunk);
        }
        let walked = parallel::map_with(&mut self.caches, run.len(), |cache, index| {
            walk_chunk(reader, &self.options, cache, &run[index])
        });
        reader.symbolize(self.options.detail);
        for steps in walked {
            let steps = steps.map_err(|error| reader.session().error(error))?;
            let selected = |step: &Step| {
                !self.options.filter.limits_code()
                    || step.sample().is_none()
                    || self.options.filter.selects_code(reader.code(), step.leaf())
            };
            self.waiting.extend(steps.into_iter().filter(selected));
        }
        self.waiting.sort_by_key(|step| step.moment);
        let limit = self
            .chunks
            .front()
            .map_or(self.horizon, |next| next.earliest().min(self.horizon));
        let later = self
            .waiting
            .split_off(self.waiting.partition_point(|step| step.moment < limit));
        Ok(Some(std::mem::replace(&mut self.waiting, later)))
    }
}

struct Pass<'a> {
    reader: &'a Reader,
    options: &'a CursorOptions,
    walker: Walker<'a>,
    batch: Batch,
    /// Whether the walker's thread passes the filter, and its comm in the batch.
    task: Option<(bool, u32)>,
}

fn walk_chunk(
    reader: &Reader,
    options: &CursorOptions,
    cache: &mut WalkerCache,
    chunk: &Chunk,
) -> io::Result<Vec<Step>> {
    let mut walker = Walker::new(
        reader,
        cache,
        options.grain,
        options.detail.unwrap_or_default(),
    );
    walker.addresses = Some(Vec::with_capacity(chunk.size().min(1 << 20) / 8));
    let mut pass = Pass {
        reader,
        options,
        walker,
        batch: Batch {
            details: Vec::with_capacity(chunk.record_count()),
            ..Batch::default()
        },

        task: None,
    };
    let run = reader.recording().tally.sample_times.unwrap_or_default();
    reader.session().visit(chunk, |item, raw| match item {
        Item::Hit(hit) if options.filter.covers(&hit.sample.id, run) => pass.add_sample(&hit, raw),
        Item::Other { id, moment } if options.other_kinds.contains(&raw.kind) => {
            pass.add_other(id, moment, raw)
        }
        _ => {}
    })?;
    let addresses = pass.walker.addresses.take().unwrap_or_default();
    pass.walker.finish().apply(&mut pass.batch.locations);
    let batch = Arc::new(Batch {
        addresses,
        ..pass.batch
    });
    let step = |(index, details): (u32, &Details)| Step {
        moment: details.moment,
        batch: batch.clone(),
        index,
    };
    Ok((0..).zip(&batch.details).map(step).collect())
}

impl Pass<'_> {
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
        self.batch.details.push(Details {
            id: sample.id,
            sample: Some(SampleStep {
                event,
                sampler,
                period: hit.period,
                ip: sample.ip,
                walk,
            }),
            moment: hit.moment,
            comm,
            locations,
            operands_end,
            record,
        });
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
            self.batch.details.push(Details {
                id,
                sample: None,
                moment,
                comm,
                locations: 0..0,
                operands_end: 0,
                record,
            });
        }
    }
}

impl Batch {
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

impl Step {
    #[inline]
    fn details(&self) -> &Details {
        &self.batch.details[self.index as usize]
    }

    pub fn id(&self) -> &SampleId {
        &self.details().id
    }

    /// `None` for a record other than a sample.
    pub fn sample(&self) -> Option<SampleStep> {
        self.details().sample
    }

    pub fn comm(&self) -> &Name {
        &self.batch.comms[self.details().comm as usize]
    }

    /// The sampled address.
    pub fn leaf(&self) -> LocationId {
        LocationId(self.batch.locations[self.details().locations.start as usize])
    }

    /// The sampled address, then its callers. A cut stack ends in [`LocationId::CUT`].
    pub fn locations(&self) -> impl Iterator<Item = LocationId> {
        self.located(self.details().locations.clone())
    }

    /// The run-time address of each of [`Step::locations`].
    pub fn addresses(&self) -> &[u64] {
        &self.batch.addresses
            [self.details().locations.start as usize..self.details().locations.end as usize]
    }

    /// See [`CursorOptions::operands`].
    pub fn operands(&self) -> impl Iterator<Item = LocationId> {
        self.located(self.details().locations.end..self.details().operands_end)
    }

    /// The bytes of the record, if they were kept.
    pub fn record(&self) -> &[u8] {
        &self.batch.records
            [self.details().record.start as usize..self.details().record.end as usize]
    }

    fn located(&self, range: Range<u32>) -> impl Iterator<Item = LocationId> {
        self.batch.locations[range.start as usize..range.end as usize]
            .iter()
            .map(|&number| LocationId(number))
    }
}
