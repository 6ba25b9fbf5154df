//! The kernel's interfaces. All `unsafe` code lives here.

pub mod address_space;
pub(crate) mod affinity;
pub(crate) mod bpf;
pub(crate) mod cgroups;
pub(crate) mod child;
pub(crate) mod clock;
pub(crate) mod control;
pub(crate) mod event_fd;
pub(crate) mod file_owner;
pub(crate) mod heap;
pub(crate) mod limits;
pub mod mapped;
pub(crate) mod pfm;
pub(crate) mod priority;
mod private_mount;
pub mod process_memory;
pub mod procfs;
pub(crate) mod ring;
pub mod signals;
pub(crate) mod skip_key;
pub(crate) mod sleeping;
pub(crate) mod socket;
pub mod sysfs;
