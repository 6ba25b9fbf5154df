//! perf.data bytes in and out: the only layer that knows a byte layout.

mod attr;
mod bytes;
pub mod tracing;

pub use attr::{Attr, Flag, branch_bit, event_kind, read_bit, sample_bit};
pub use bytes::{Endian, Malformed, Reader, Words, Writer, until_nul};
