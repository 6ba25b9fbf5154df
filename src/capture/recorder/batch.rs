//! Records on their way from the rings to the output, and the memory that they may take.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::sample_program::RuntimeState;
use super::state::SYNTHESIZED;
use crate::format::{Attr, Endian, RawRecord, Record, SampleId, Writer};

/// Reusing buffers saves the page faults of fresh ones, which cost more than filling them.
const SPARE_BUFFERS: usize = 8;
const SPARE_BUFFER_LIMIT: usize = 8 << 20;

/// Where a record is in its batch.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub time: u64,
    pub bytes: Range<usize>,
    /// Its index among the open events, whose attr gives its layout.
    pub event: usize,
    /// The pid and tid of a sample or of a sleeping thread.
    pub task: Option<(u32, u32)>,
    /// A thread that was found asleep, which is unwound like a sample but is not one.
    pub is_sleeper: bool,
    /// A sample whose stack copy was given up.
    pub stripped: bool,
    /// The pages of its stack that were captured with a sample.
    pub pages: Range<usize>,
    /// Its index in the batch's `runtime_states`.
    pub runtime: Option<u32>,
}

/// What one source found in one pass.
pub struct Batch {
    pub source: usize,
    /// The source has now passed on every record that is no newer than this.
    pub horizon: u64,
    pub drained_at: Instant,
    pub bytes: Vec<u8>,
    pub samples: Vec<Entry>,
    pub side_band: Vec<Entry>,
    pub runtime_states: Vec<RuntimeState>,
    /// The memory that those take.
    runtime_bytes: usize,
    /// For each event, the samples given up for lack of memory. Empty if none were.
    pub dropped: Vec<u64>,
    pub lost_side_band: u64,
    /// A ring of side-band was full. The kernel says what it lost only with its next record.
    pub has_overflowed: bool,
    /// What it was charged to the backlog.
    charge: usize,
}

impl Batch {
    pub fn record(&self, entry: &Entry) -> Option<RawRecord<'_>> {
        RawRecord::first(&self.bytes[entry.bytes.clone()], Endian::NATIVE).ok()?
    }

    /// Adds the bytes of a record of our own making, laid out as `attr` says.
    pub fn encode(&mut self, record: &Record, attr: &Attr, id: &SampleId) -> Option<Range<usize>> {
        let start = self.bytes.len();
        record
            .encode(attr, id, &mut Writer::native(&mut self.bytes))
            .ok()?;
        Some(start..self.bytes.len())
    }

    /// Adds a side-band record of our own making, under the first event's `attr`.
    pub fn add(&mut self, record: &Record, attr: &Attr, time: u64) {
        let id = SampleId {
            time,
            ..SYNTHESIZED
        };
        self.add_as(record, 0, attr, &id);
    }

    /// The same under any event, whose layout is `attr`.
    pub fn add_as(
        &mut self,
        record: &Record,
        event: usize,
        attr: &Attr,
        id: &SampleId,
    ) -> Option<()> {
        let bytes = self.encode(record, attr, id)?;
        self.side_band.push(Entry {
            time: id.time,
            bytes,
            event,
            ..Entry::default()
        });
        Some(())
    }

    pub fn add_runtime_state(&mut self, state: RuntimeState) -> u32 {
        if let RuntimeState::Python(stack) = &state {
            self.runtime_bytes += size_of_val(&stack.frames[..]);
        }
        self.runtime_bytes += size_of_val(&state);
        self.runtime_states.push(state);
        self.runtime_states.len() as u32 - 1
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
            + self.runtime_bytes
            + size_of::<Entry>() * (self.samples.len() + self.side_band.len())
    }
}

/// What is given up to keep memory bounded. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shed {
    Nothing,
    Pages,
    Stacks,
    Samples,
    SideBand,
}

/// All batches that have been drained and not yet unwound.
pub struct Backlog {
    budget: usize,
    bytes: AtomicUsize,
    newest: AtomicU64,
    spare: Mutex<Vec<Vec<u8>>>,
}

impl Backlog {
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            bytes: AtomicUsize::new(0),
            newest: AtomicU64::new(0),
            spare: Mutex::default(),
        }
    }

    /// Starts a pass. Whatever is older than a record seen before it began is in the rings by now.
    pub fn begin(&self, source: usize) -> Batch {
        Batch {
            source,
            horizon: self.newest.load(Ordering::SeqCst),
            drained_at: Instant::now(),
            bytes: self.spare.lock().pop().unwrap_or_default(),
            samples: Vec::new(),
            side_band: Vec::new(),
            runtime_states: Vec::new(),
            runtime_bytes: 0,
            dropped: Vec::new(),
            lost_side_band: 0,
            has_overflowed: false,
            charge: 0,
        }
    }

    /// What is given up once there are `more` bytes.
    pub fn shed(&self, more: usize) -> Shed {
        match (self.bytes.load(Ordering::Relaxed) + more) * 8 / self.budget {
            ..4 => Shed::Nothing,
            4 => Shed::Pages,
            5 => Shed::Stacks,
            6 | 7 => Shed::Samples,
            _ => Shed::SideBand,
        }
    }

    /// Charges a batch that is about to be sent on.
    pub fn admit(&self, batch: &mut Batch) {
        batch.charge = batch.size() + size_of::<Batch>();
        self.bytes.fetch_add(batch.charge, Ordering::Relaxed);
        let entries = batch.samples.iter().chain(&batch.side_band);
        let newest = entries.map(|entry| entry.time).max().unwrap_or(0);
        self.newest.fetch_max(newest, Ordering::SeqCst);
    }

    pub fn retire(&self, mut batch: Batch) {
        self.bytes.fetch_sub(batch.charge, Ordering::Relaxed);
        let mut spare = self.spare.lock();
        if batch.bytes.capacity() <= SPARE_BUFFER_LIMIT && spare.len() < SPARE_BUFFERS {
            batch.bytes.clear();
            spare.push(batch.bytes);
        }
    }

    /// The time of the newest record so far.
    pub fn newest(&self) -> u64 {
        self.newest.load(Ordering::SeqCst)
    }
}
