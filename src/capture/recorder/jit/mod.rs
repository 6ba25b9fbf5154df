//! Puts the names of the generated code that was hit into the recording.
//!
//! A perf map file has no times, but runtimes reuse addresses. So [`Runtimes`] reads each map again
//! and again, which dates each line between two reads, and [`Namer`] merges those lines with the
//! samples, in order of time.

mod image;
mod map_file;
mod namer;
mod owners;
mod runtimes;

pub use namer::{JitEvent, Namer};
pub use runtimes::{MAX_RUNTIMES, Runtimes};
