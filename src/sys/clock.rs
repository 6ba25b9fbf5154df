//! The clocks that can time samples, and the time of day.

use std::ffi::CStr;
use std::time::{Duration, SystemTime};

type Query = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int;

fn nanoseconds(query: Query, clock: i32) -> Option<u64> {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both queries take any clock number, and only fill in `time`.
    let known = unsafe { query(clock, &mut time) } == 0;
    known.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// A clock's time in nanoseconds, if there is such a clock.
pub fn now(clock: i32) -> Option<u64> {
    nanoseconds(libc::clock_gettime, clock)
}

/// A clock's step in nanoseconds.
pub fn resolution(clock: i32) -> Option<u64> {
    nanoseconds(libc::clock_getres, clock)
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// Formats seconds since the epoch with a `strftime` pattern. Empty if the time is out of range.
pub fn local_time(seconds: u64, pattern: &CStr) -> String {
    let mut text = [0u8; 64];
    // SAFETY: `tm` is plain data, for which zeros are valid. Both calls get pointers to locals that
    // outlive them, the pattern ends in a NUL, and `strftime` writes at most `text.len()` bytes.
    let len = unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        if libc::localtime_r(&(seconds as libc::time_t), &mut parts).is_null() {
            return String::new();
        }
        libc::strftime(
            text.as_mut_ptr().cast(),
            text.len(),
            pattern.as_ptr(),
            &parts,
        )
    };
    String::from_utf8_lossy(&text[..len]).into_owned()
}
