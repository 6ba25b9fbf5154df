//! Keeps the calling thread on one CPU for a while.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Dropping it lets the thread run where it could before.
pub struct Pinned {
    pub cpu: u32,
    before: CpuSet,
}

impl Pinned {
    /// `None` if the CPU is offline or outside our cpuset.
    pub fn to(cpu: u32) -> Option<Self> {
        let (before, mut only) = (sched_getaffinity(None).ok()?, CpuSet::new());
        only.set(Some(cpu as usize).filter(|&cpu| cpu < CpuSet::MAX_CPU)?);
        sched_setaffinity(None, &only).ok()?;
        Some(Self { cpu, before })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // It fails only if all those CPUs have gone, and then the kernel has moved us already.
        let _ = sched_setaffinity(None, &self.before);
    }
}
