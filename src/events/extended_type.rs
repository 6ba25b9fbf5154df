//! Generic events on a hybrid CPU whose kernel cannot be told their PMU.
//!
//! The upper half of a generic event's config names its PMU, but Arm's PMUs take that only from
//! Linux 6.6. Without it the kernel picks the PMU by the event's CPU. An event with no CPU would
//! get the first PMU, so that one kind of core would be counted twice and the other never.

use crate::format::{Attr, Flag, event_kind};
use crate::sys::event_fd::Subject;

use super::event::{Event, Role};
use super::kernel::Syscall;

/// Whether `events` use the extended type, and cycles open only without it.
pub fn is_refused(events: &[Event], syscall: Syscall) -> bool {
    let opens = |pmu: u32| {
        let mut cycles = Attr {
            kind: event_kind::HARDWARE,
            config: u64::from(pmu) << 32,
            ..Attr::default()
        };
        // An ordinary user must leave out the kernel, and Apple's PMUs must leave out guests.
        for flag in [Flag::Disabled, Flag::ExcludeKernel, Flag::ExcludeGuest] {
            cycles.set(flag, true);
        }
        syscall(&cycles, Subject::Thread(0), None, None).is_ok()
    };
    let pmu = events.iter().find_map(|event| event.attr.extended_type());
    pmu.is_some_and(|pmu| !opens(pmu) && opens(0))
}

/// Makes each group that uses the extended type choose its PMU by CPU instead.
pub fn remove(events: &mut [Event]) {
    for group in events.chunk_by_mut(|_, next| next.role == Role::Member) {
        let by_cpu = group.iter().any(|e| e.attr.extended_type().is_some());
        for event in group {
            event.by_cpu = by_cpu;
            if event.attr.extended_type().is_some() {
                event.attr.config &= u64::from(u32::MAX);
            }
        }
    }
}
