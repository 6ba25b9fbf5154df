//! A trial run of a weak group.
//!
//! The kernel accepts some groups that never get their counters, as when the NMI watchdog holds
//! one. So a copy of the group runs for long enough to get a turn.

use std::time::{Duration, Instant};

use crate::format::event_kind::{BREAKPOINT, SOFTWARE, TRACEPOINT};
use crate::format::{Attr, Flag, read_bit};
use crate::sys::affinity::Pinned;
use crate::sys::event_fd::{EventFd, Subject};

use super::event::{Cpus, Event};
use super::kernel::Syscall;
use super::opened::OpenEvent;

const TRIAL_TIME: Duration = Duration::from_millis(50);

/// False only if the trial shows that the group gets no counters.
pub fn can_schedule(group: &[OpenEvent], syscall: Syscall) -> bool {
    let is_limited = |e: &&Event| ![SOFTWARE, TRACEPOINT, BREAKPOINT].contains(&e.attr.kind);
    let events = group.iter().map(|open| &open.event);
    let events: Vec<_> = events.filter(is_limited).collect();
    let (subject, cpu, _pinned) = match events.first().map(|event| &event.cpus) {
        None | Some(Cpus::All) => (Subject::Thread(0), None, None),
        // An ordinary user may not watch a whole CPU, so this thread goes to the right kind of core.
        Some(Cpus::Only(own)) => match own.iter().find_map(Pinned::to) {
            Some(pinned) => (Subject::Thread(0), Some(pinned.cpu), Some(pinned)),
            None => return true,
        },
        Some(Cpus::Shared(own)) => (Subject::Everything, own.iter().next(), None),
    };
    let mut copies: Vec<EventFd> = Vec::new();
    for event in events {
        let mut attr = counting(&event.attr);
        attr.set(Flag::Disabled, copies.is_empty());
        match syscall(&attr, subject, cpu, copies.first()) {
            Ok(copy) => copies.push(copy),
            Err(_) => return true,
        }
    }
    let Some(leader) = copies.first().filter(|leader| leader.enable().is_ok()) else {
        return true;
    };
    let deadline = Instant::now() + 20 * TRIAL_TIME;
    while let Ok(reading) = leader.read() {
        let waited = Duration::from_nanos(reading.enabled) > TRIAL_TIME;
        if reading.running > 0 || waited || Instant::now() > deadline {
            return reading.running > 0;
        }
    }
    true
}

fn counting(attr: &Attr) -> Attr {
    let mut attr = attr.clone();
    (attr.sample_type, attr.sample_period) = (0, 0);
    // x86 refuses precision to an event that takes no samples.
    attr.set_precise_ip(0);
    attr.read_format = read_bit::TIME_ENABLED | read_bit::TIME_RUNNING;
    attr
}
