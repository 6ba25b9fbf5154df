//! The flight recorder's memory: the newest records, and the state that makes sense of them.
//!
//! It sits after unwinding, not in the kernel's rings, which would hold only a few stack copies
//! and would overwrite the mappings that the surviving samples need.

use crate::format::{Endian, RawRecord, record_kind};

#[derive(Default)]
struct Generation {
    /// The threads and mappings that existed when it began.
    state: Vec<u8>,
    records: Vec<u8>,
}

pub struct Flight {
    /// How many bytes of samples to keep.
    capacity: usize,
    older: Option<Generation>,
    newer: Generation,
}

impl Flight {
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

    pub fn forget(&mut self, state: Vec<u8>) {
        let records = Vec::new();
        self.older = Some(std::mem::replace(
            &mut self.newer,
            Generation { state, records },
        ));
    }

    /// Empties the memory into records that stand alone.
    pub fn take(&mut self) -> Vec<u8> {
        let newer = std::mem::take(&mut self.newer);
        let (mut kept, records) = match self.older.take() {
            Some(older) => (older.state, [older.records, newer.records]),
            None => (newer.state, [Vec::new(), newer.records]),
        };
        let all = || {
            records
                .iter()
                .flat_map(|bytes| RawRecord::all(bytes, Endian::NATIVE))
        };
        let samples = all().filter(|record| record.kind == record_kind::SAMPLE);
        let mut to_come: usize = samples.map(|sample| sample.bytes.len()).sum();
        for record in all() {
            let is_old = to_come > self.capacity;
            if record.kind == record_kind::SAMPLE {
                to_come -= record.bytes.len();
            }
            if !(is_old && is_passing(record.kind)) {
                kept.extend_from_slice(record.bytes);
            }
        }
        kept
    }
}

/// Whether later records make sense without one of this kind.
fn is_passing(kind: u32) -> bool {
    use record_kind::{LOST, SAMPLE, SWITCH, SWITCH_CPU_WIDE, THROTTLE, UNTHROTTLE};
    matches!(
        kind,
        SAMPLE | SWITCH | SWITCH_CPU_WIDE | LOST | THROTTLE | UNTHROTTLE
    )
}
