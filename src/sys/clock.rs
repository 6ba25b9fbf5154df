//! Calendar time in the local zone.

use std::ffi::CStr;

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
