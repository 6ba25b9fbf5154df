//! perf.data bytes in and out: the only layer that knows a byte layout.
//!
//! `format-spec/` describes the same bytes in prose.

mod attr;
mod branch;
mod build_ids;
mod bytes;
mod callchain;
mod data_source;
mod event_table;
mod extent;
mod features;
mod frame;
mod header;
mod note;
mod record;
mod sample;
mod sample_run;
#[doc(hidden)]
pub mod tracing;

pub use attr::{Attr, Flag, branch_bit, event_kind, read_bit, sample_bit};
pub use branch::{Branch, BranchFlags, BranchStack};
pub use build_ids::BuildIdEntry;
pub(crate) use bytes::until_nul;
pub use bytes::{Endian, Malformed, Reader, Words, Writer};
pub use callchain::{Callchain, Run};
pub use data_source::MemoryFact;
pub use event_table::{EventDescription, EventTable};
pub use extent::Extent;
pub use features::{
    ClockReference, Compression, CpuCounts, Features, Group, NumaNode, Topology, feature,
};
pub use frame::{RawRecord, TooLarge, record_kind};
pub use header::{FileHeader, Header, HeaderError, Section};
pub use note::{Activity, Note, Reach, Setup, ThreadState};
pub(crate) use record::is_jitdump;
pub use record::{FileId, Mmap, MmapExtension, Record, Task};
pub use sample::{ReadValue, ReadValues, Registers, Sample, SampleId};
pub use sample_run::SampleRun;
