//! Makes the C allocator give memory back, for commands that run for days.
//!
//! glibc learns to keep ever larger freed blocks, in an arena for each thread. Other C libraries
//! return them unasked.

/// From now on, large blocks go back to the kernel as they are freed.
pub fn release_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets one of the allocator's parameters, here to its initial value.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Gives back the free pages that lie between small blocks.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
