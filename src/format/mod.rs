//! perf.data bytes in and out: the only layer that knows a byte layout.
//!
//! `format-spec/` describes the same bytes in prose.

mod attr;
mod branch;
#[doc(hidden)]
mod build_ids;
mod bytes;
mod callchain;
mod data_source;
mod event_table;
mod extent;
#[doc(hidden)]
mod features;
mod frame;
mod header;
#[doc(hidden)]
mod note;
#[doc(hidden)]
mod record;
mod runtime_stack;
mod sample;
mod sample_run;
#[doc(hidden)]
pub mod tracing;

pub use attr::{Attr, Flag, branch_bit, event_kind, read_bit, sample_bit};
pub use branch::{Branch, BranchFlags, BranchStack};
pub(crate) use bytes::until_nul;
pub use bytes::{Endian, Malformed, Words};
pub use callchain::{Callchain, Run};
pub use data_source::MemoryFact;
pub use event_table::{EventDescription, EventTable};
pub(crate) use extent::Extent;
pub use frame::{RawRecord, record_kind};
pub use header::HeaderError;
pub(crate) use record::is_jitdump;
pub use runtime_stack::{RuntimeStack, StackPart};
pub use sample::{ReadValue, ReadValues, Registers, Sample, SampleId};
pub(crate) use sample_run::SampleRun;

// The rest of the codec is public only for this package's tests and fuzz targets.
#[doc(hidden)]
pub use {
    build_ids::BuildIdEntry,
    bytes::{Reader, Writer},
    features::*,
    frame::TooLarge,
    header::{FileHeader, Header, Section},
    note::{Activity, Note, Reach, Setup, ThreadState},
    record::{FileId, Mmap, MmapExtension, Record, Task},
};
