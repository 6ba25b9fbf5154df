//! Puts the names of the generated code that was hit into the recording.
//!
//! A perf map file has no times, but runtimes reuse addresses. So [`Runtimes`] reads each map again
//! and again, which puts each line between two reads, and [`Namer`] plays those lines beside the
//! samples, in order of time.

mod image;
mod map_file;
mod namer;
mod owners;
mod runtimes;

pub use namer::{Namer, Occurrence};
pub use runtimes::{MAX_RUNTIMES, Runtimes};
