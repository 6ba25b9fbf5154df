//! Drains rings into recordings, and reads counters.

pub mod counting;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod recorder;
