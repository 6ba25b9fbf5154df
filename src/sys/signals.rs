//! Signals as events to poll.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::Errno;

/// Waits until one of `fds` can be read or has hung up, and says which. All false is a time-out.
pub fn wait_readable<const N: usize>(
    fds: [Option<BorrowedFd>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let present = fds.iter().flatten();
    let mut polled: Vec<_> = present.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.and_then(|left| Timespec::try_from(left).ok());
        match rustix::event::poll(&mut polled, left.as_ref()) {
            Err(Errno::INTR) => continue,
            outcome => outcome?,
        };
        let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
        return Ok(fds.map(|fd| fd.is_some() && ready.next() == Some(true)));
    }
}

/// A condition that any thread can raise. Its descriptor is readable while it is raised.
#[derive(Clone, Debug)]
pub struct Flag(Arc<(OwnedFd, AtomicBool)>);

impl Flag {
    pub fn new() -> io::Result<Self> {
        let fd = rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new((fd, AtomicBool::new(false)))))
    }

    /// Safe in a signal handler.
    pub fn raise(&self) {
        self.0.1.store(true, Ordering::SeqCst);
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    /// Look for the flag's cause after lowering it, not before, or a raise may be missed.
    pub fn lower(&self) {
        self.0.1.store(false, Ordering::SeqCst);
        let _ = rustix::io::read(self, &mut [0; 8]);
    }

    pub fn is_raised(&self) -> bool {
        self.0.1.load(Ordering::SeqCst)
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_fd()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Signal {
    Hangup = libc::SIGHUP,
    Interrupt = libc::SIGINT,
    Quit = libc::SIGQUIT,
    Terminate = libc::SIGTERM,
    User2 = libc::SIGUSR2,
    /// Catching it turns a write past `ulimit -f` into an ordinary error.
    FileTooLarge = libc::SIGXFSZ,
}

impl Signal {
    /// The signals that ask a program to finish.
    pub const STOPPING: [Self; 4] = [Self::Hangup, Self::Interrupt, Self::Quit, Self::Terminate];

    fn bit(self) -> u64 {
        1 << self as i32
    }
}

static ARRIVED: OnceLock<Flag> = OnceLock::new();
/// Sets of signals, a bit each.
static PENDING: AtomicU64 = AtomicU64::new(0);
static CAUGHT: AtomicU64 = AtomicU64::new(0);

extern "C" fn note_arrival(number: libc::c_int) {
    // SAFETY: the location of this thread's errno is always valid.
    let errno = unsafe { *libc::__errno_location() };
    PENDING.fetch_or(1 << number, Ordering::SeqCst);
    if let Some(flag) = ARRIVED.get() {
        flag.raise();
    }
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

/// Catches signals, on whichever thread they land, until dropped. Keep one at a time.
/// Its descriptor is readable when [`Signals::take`] may have something.
pub struct Signals {
    arrived: &'static Flag,
    previous: Vec<(Signal, libc::sighandler_t)>,
}

impl Signals {
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let flag = Flag::new()?;
        let arrived = ARRIVED.get_or_init(|| flag);
        PENDING.store(0, Ordering::SeqCst);
        let handler = note_arrival as extern "C" fn(libc::c_int) as libc::sighandler_t;
        let mut previous = Vec::new();
        for &signal in signals {
            let before = set_handler(signal as i32, handler);
            if signal == Signal::Hangup && before == libc::SIG_IGN {
                // We run under nohup.
                set_handler(signal as i32, before);
            } else {
                CAUGHT.fetch_or(signal.bit(), Ordering::SeqCst);
                previous.push((signal, before));
            }
        }
        Ok(Self { arrived, previous })
    }

    /// The signals that have arrived since the last call.
    pub fn take(&self) -> Vec<Signal> {
        self.arrived.lower();
        let pending = PENDING.swap(0, Ordering::SeqCst);
        let caught = self.previous.iter().map(|&(signal, _)| signal);
        caught
            .filter(|signal| pending & signal.bit() != 0)
            .collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.arrived.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for &(signal, handler) in self.previous.iter().rev() {
            set_handler(signal as i32, handler);
            CAUGHT.fetch_and(!signal.bit(), Ordering::SeqCst);
        }
    }
}

/// Whether a [`Signals`] is catching this signal.
pub(super) fn is_caught(signal: Signal) -> bool {
    CAUGHT.load(Ordering::SeqCst) & signal.bit() != 0
}

/// Whether a signal that asks us to finish is waiting for [`Signals::take`].
pub fn is_stop_pending() -> bool {
    let pending = PENDING.load(Ordering::SeqCst);
    (Signal::STOPPING.iter()).any(|&signal| pending & signal.bit() != 0 && is_caught(signal))
}

pub(super) fn set_handler(number: i32, handler: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: every handler passed here is a disposition, one that was installed before,
    // or one of this layer's, which only touch atomics and write to a descriptor.
    unsafe { libc::signal(number, handler) }
}

pub(super) fn set_default(number: i32) {
    set_handler(number, libc::SIG_DFL);
}

/// Undoes, in a forked child, what we and Rust's runtime did to signals.
pub(super) fn reset_for_exec() {
    let changed = CAUGHT.load(Ordering::SeqCst) | 1 << libc::SIGPIPE;
    (1..32)
        .filter(|number| changed >> number & 1 != 0)
        .for_each(set_default);
    // SAFETY: a zeroed `sigset_t` is the empty set, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
}
