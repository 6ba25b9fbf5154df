//! Ends the program with a message, not an abort, when memory cannot be had.
//!
//! Under `ulimit -v` that is an ordinary failure, which any allocation or new thread may meet.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// More than any command needs of the main thread's stack.
const MAIN_STACK: usize = 1 << 20;

/// Only our own `main` sets it: a program that uses the library is never ended.
static IS_LIMITED: AtomicBool = AtomicBool::new(false);
static BEFORE_EXIT: OnceLock<fn()> = OnceLock::new();

/// The system's allocator, but a failure ends the process with status 1.
pub struct Allocator;

// SAFETY: each method passes its arguments to `System`, and returns its result or does not return.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are those that `System` asks for.
        checked(unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        checked(unsafe { System.realloc(block, layout, size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[inline]
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        exit_for_memory();
    }
    block
}

/// A limit on this process's memory. It displays as what to do about it.
#[derive(Clone, Copy)]
pub struct Limit {
    /// The option of `ulimit` that sets it.
    option: char,
    bytes: u64,
}

impl Limit {
    /// The tighter of `ulimit -v` and `ulimit -d`, if either is set.
    pub fn current() -> Option<Self> {
        let read = |(option, resource)| {
            let bytes = getrlimit(resource).current?;
            Some(Self { option, bytes })
        };
        let limits = [('v', Resource::As), ('d', Resource::Data)];
        (limits.into_iter().filter_map(read)).min_by_key(|limit| limit.bytes)
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (option, size) = (self.option, self.bytes >> 10);
        write!(f, "raise 'ulimit -{option}', which is {size}")
    }
}

/// Makes the most of a limit on memory, if there is one. Call it before any thread starts.
pub fn adapt_to_limit() {
    if Limit::current().is_none() {
        return;
    }
    IS_LIMITED.store(true, Ordering::SeqCst);
    // A stack that cannot grow is a segmentation fault. So see that there is room, and take it now.
    drop(black_box(Vec::<u8>::with_capacity(2 * MAIN_STACK)));
    let stack = getrlimit(Resource::Stack).current;
    if stack.is_none_or(|limit| limit >= 2 * MAIN_STACK as u64) {
        grow_stack();
    }
    // glibc would reserve 64 MB of addresses for each thread.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets one of the allocator's parameters.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // rayon and the standard library panic if a thread's stack cannot be mapped.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        exit_if_limit_was_hit(&io::Error::last_os_error());
        report(panic);
    }));
}

#[inline(never)]
fn grow_stack() {
    black_box(&mut [0u8; MAIN_STACK]);
}

/// For a failure to map memory that the caller would put down to something else.
pub(super) fn exit_if_limit_was_hit(error: &io::Error) {
    if error.kind() == io::ErrorKind::OutOfMemory && IS_LIMITED.load(Ordering::SeqCst) {
        exit_for_memory();
    }
}

/// Has `action` run before the message, as to give the terminal back. Only the first counts.
pub fn before_exit(action: fn()) {
    let _ = BEFORE_EXIT.set(action);
}

#[cold]
fn exit_for_memory() -> ! {
    static IS_EXITING: AtomicBool = AtomicBool::new(false);
    if IS_EXITING.swap(true, Ordering::SeqCst) {
        // The first thread to fail is writing the message, unless it waits for this one.
        std::thread::sleep(Duration::from_secs(1));
    } else {
        BEFORE_EXIT.get().inspect(|action| action());
        // Nothing here may allocate, or take the lock of stderr.
        let mut line = io::Cursor::new([0; 128]);
        let _ = match Limit::current() {
            Some(limit) => writeln!(line, "reperf: out of memory; {limit}"),
            None => writeln!(line, "reperf: out of memory"),
        };
        let _ = rustix::io::write(io::stderr(), &line.get_ref()[..line.position() as usize]);
    }
    // SAFETY: it ends the process at once, and runs no handlers.
    unsafe { libc::_exit(1) }
}
