//! The kernel's interfaces. All `unsafe` code lives here.

pub mod child;
pub mod clock;
pub mod control;
pub mod event_fd;
pub mod heap;
pub mod mapped;
pub mod pfm;
pub mod priority;
pub mod procfs;
pub mod ring;
pub mod signals;
pub mod sysfs;
