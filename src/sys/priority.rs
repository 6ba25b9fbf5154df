//! How soon a thread runs after it wakes.

use std::io;

/// The kernel's `sched_attr`, in its first published size.
#[repr(C)]
#[derive(Default)]
struct Scheduling {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

/// The least that the kernel allows.
const SHORT_SLICE_NS: u64 = 100_000;

fn schedule_this_thread(mut scheduling: Scheduling) -> io::Result<()> {
    scheduling.size = size_of::<Scheduling>() as u32;
    // SAFETY: the kernel reads `size` bytes from a live value of that size.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut scheduling, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Lets the calling thread go before busy ones, as far as this user may: by the lowest niceness,
/// and by a short time slice, which needs no privilege and counts from Linux 6.12.
pub fn favor_this_thread() {
    let with_nice = |nice| {
        schedule_this_thread(Scheduling {
            nice,
            runtime: SHORT_SLICE_NS,
            ..Scheduling::default()
        })
    };
    // A real-time policy that we were started with is better still.
    // SAFETY: the call takes no pointer.
    let policy = unsafe { libc::sched_getscheduler(0) };
    if matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR) {
        return;
    }
    let current = rustix::process::getpriority_process(None).unwrap_or(0);
    let _ = with_nice(-20).or_else(|_| with_nice(current));
}

/// Gives the calling thread about ten busy threads' share of a CPU, if this user may.
pub fn raise_share() {
    const NICE: i32 = -10;
    if rustix::process::getpriority_process(None).is_ok_and(|current| current > NICE) {
        // On Linux this concerns only the calling thread.
        let _ = rustix::process::setpriority_process(None, NICE);
    }
}
