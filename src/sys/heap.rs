//! Tunes the C allocator to the command that runs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

/// From now on, large blocks go back to the kernel as they are freed. Otherwise glibc learns to
/// keep ever larger ones, in an arena for each thread; other C libraries return them unasked.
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

/// The system's allocator, which after [`prefer_huge_pages`] asks for huge pages under large blocks.
pub struct Allocator;

/// Two huge pages, so that at least one lies wholly inside.
const LARGE: usize = 4 << 20;
const PAGE: usize = 4096;

static PREFERS_HUGE_PAGES: AtomicBool = AtomicBool::new(false);

/// For commands whose tables are large and read at random: they then take far fewer page faults
/// and TLB misses.
pub fn prefer_huge_pages() {
    PREFERS_HUGE_PAGES.store(true, Ordering::Relaxed);
}

#[inline]
fn advised(block: *mut u8, size: usize) -> *mut u8 {
    if size >= LARGE && !block.is_null() && PREFERS_HUGE_PAGES.load(Ordering::Relaxed) {
        let before = block.addr() % PAGE;
        // SAFETY: the range is the pages that hold a live block, and this advice changes no byte.
        unsafe {
            libc::madvise(
                block.wrapping_sub(before).cast(),
                before + size,
                libc::MADV_HUGEPAGE,
            )
        };
    }
    block
}

// SAFETY: every call goes unchanged to the system's allocator, and its result comes back unchanged.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps this method's contract, which is the same as the system's.
        advised(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`.
        advised(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as for `alloc`; the block came from the system's allocator.
        advised(unsafe { System.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as for `realloc`.
        unsafe { System.dealloc(block, layout) }
    }
}
