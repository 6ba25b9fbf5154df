//! Drains rings into recordings, and reads counters.

pub mod counting;
pub mod recorder;
