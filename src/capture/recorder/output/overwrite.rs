//! The memory of `--overwrite`: the newest records, and the tasks and mappings that they need.
//!
//! It sits after unwinding, not in the kernel's rings, which would hold only a few stack copies
//! and would overwrite the mappings that the surviving samples need.

use crate::capture::recorder::off_cpu::ThreadStates;
use crate::format::{Endian, RawRecord, ThreadState, record_kind};

#[derive(Default)]
struct Generation {
    /// The threads and mappings that existed when it began.
    state: Vec<u8>,
    records: Vec<u8>,
}

pub struct OverwriteBuffer {
    /// How many bytes of samples to keep.
    capacity: usize,
    older: Option<Generation>,
    newer: Generation,
}

impl OverwriteBuffer {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            older: None,
            newer: Generation::default(),
        }
    }

    pub fn push(&mut self, records: &[u8]) {
        self.newer.records.extend_from_slice(records);
    }

    /// Whether the older generation is no longer needed.
    pub fn is_due_to_forget(&self) -> bool {
        self.newer.records.len() >= 2 * self.capacity.max(self.newer.state.len())
    }

    /// Drops the older generation, and begins a new one from a snapshot of the `state`.
    pub fn forget(&mut self, state: Vec<u8>) {
        let records = Vec::new();
        self.older = Some(std::mem::replace(
            &mut self.newer,
            Generation { state, records },
        ));
    }

    /// Empties the buffer into records that can be read on their own. `threads`, which starts
    /// empty, is used to restate the waits that began among the dropped records.
    pub fn take(&mut self, mut threads: Option<ThreadStates>) -> Vec<u8> {
        let newer = std::mem::take(&mut self.newer);
        let parts = match self.older.take() {
            Some(older) => [older.state, older.records, newer.records],
            None => [newer.state, Vec::new(), newer.records],
        };
        let all = || (parts.iter()).flat_map(|bytes| RawRecord::all(bytes, Endian::NATIVE));
        let samples = all().filter(|record| record.kind == record_kind::SAMPLE);
        let mut to_come: usize = samples.map(|sample| sample.bytes.len()).sum();
        let (mut kept, mut records) = (Vec::new(), all());
        while to_come > self.capacity
            && let Some(record) = records.next()
        {
            if record.kind == record_kind::SAMPLE {
                to_come -= record.bytes.len();
            }
            if let Some(threads) = &mut threads {
                threads.observe(record);
            }
            if !is_droppable(record) {
                kept.extend_from_slice(record.bytes);
            }
        }
        if let Some(threads) = &threads {
            threads.describe(threads.newest(), &mut kept);
        }
        records.for_each(|record| kept.extend_from_slice(record.bytes));
        kept
    }
}

/// Whether later records make sense without this one, given what each thread is doing.
fn is_droppable(record: RawRecord) -> bool {
    use record_kind::{LOST, SAMPLE, SWITCH, SWITCH_CPU_WIDE, THROTTLE, UNTHROTTLE};
    matches!(
        record.kind,
        SAMPLE | SWITCH | SWITCH_CPU_WIDE | LOST | THROTTLE | UNTHROTTLE
    ) || ThreadState::of(record).is_some()
}
