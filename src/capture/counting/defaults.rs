//! What `stat` counts when it is not told.

use crate::events::{Error, Selection};
use crate::sys::sysfs::Sysfs;

const DETAIL: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

pub fn default_events(sysfs: &Sysfs, whole_cpus: bool) -> Selection {
    let clock = if whole_cpus {
        "cpu-clock"
    } else {
        "task-clock"
    };
    let mut names = vec![
        clock,
        "context-switches",
        "cpu-migrations",
        "page-faults",
        "cycles",
    ];
    let cores = sysfs.core_pmus();
    let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"].into_iter();
    names.extend(stalls.filter(|name| cores.iter().any(|pmu| pmu.alias(name).is_some())));
    names.extend(["instructions", "branches", "branch-misses"]);
    Selection::of_generic(&names, sysfs)
}

/// Adds the cache events of `-d`, given `level` times.
pub fn add_detail(selection: &mut Selection, level: u8, sysfs: &Sysfs) -> Result<(), Error> {
    let mut lists = DETAIL.iter().take(level.into());
    lists.try_for_each(|list| selection.add(list, sysfs))
}
