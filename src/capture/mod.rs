//! Drains rings into recordings, and reads counters.

pub mod counting;
pub mod live;
pub mod recorder;
