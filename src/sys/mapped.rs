//! Read-only file mappings that survive the file's truncation.
//!
//! Touching a page past a file's end raises SIGBUS. Our handler replaces the rest of that mapping
//! with zeros and marks it, so a reader sees damaged data where it would have died.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use memmap2::{Mmap, UncheckedAdvice};
use parking_lot::Mutex;

/// The bytes of a file, as long as it was when it was mapped.
pub struct Mapped {
    map: Mmap,
    region: &'static Region,
}

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        PREVIOUS_ACTION.get_or_init(install_handler);
        // SAFETY: another process may change the file. Readers take its bytes as untrusted and
        // check each access against a length that never changes; `on_sigbus` covers truncation.
        let map =
            unsafe { Mmap::map(file) }.inspect_err(super::address_space::exit_if_limit_was_hit)?;
        let region = Region::take();
        region.shrank.store(false, SeqCst);
        region.start.store(map.as_ptr() as usize, SeqCst);
        region.end.store(map.as_ptr() as usize + map.len(), SeqCst);
        Ok(Self { map, region })
    }

    /// Gives back the whole pages in `range`. They are read again if touched.
    pub fn release(&self, range: Range<usize>) {
        let page = rustix::param::page_size();
        let end = range.end.min(self.map.len()) / page * page;
        let start = range.start.min(end).next_multiple_of(page);
        if start < end {
            // SAFETY: the mapping is read-only, so dropped pages come back with the same contents.
            let _ = unsafe {
                self.map
                    .unchecked_advise_range(UncheckedAdvice::DontNeed, start, end - start)
            };
        }
    }

    /// Whether a read went past the file's new end, and so saw zeros.
    pub fn shrank(&self) -> bool {
        self.region.shrank.load(SeqCst)
    }
}

impl Deref for Mapped {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.region.end.store(0, SeqCst);
        REGISTRY.lock().free.push(self.region);
    }
}

/// Where one live mapping is. Regions are reused but never freed, so the handler needs no lock.
#[derive(Default)]
struct Region {
    start: AtomicUsize,
    /// Zero while the region is free.
    end: AtomicUsize,
    shrank: AtomicBool,
    next: OnceLock<&'static Region>,
}

struct Registry {
    free: Vec<&'static Region>,
    /// The link that the next new region fills.
    tail: &'static OnceLock<&'static Region>,
}

static FIRST_REGION: OnceLock<&'static Region> = OnceLock::new();
static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    free: Vec::new(),
    tail: &FIRST_REGION,
});
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
static PREVIOUS_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

impl Region {
    fn take() -> &'static Self {
        let mut registry = REGISTRY.lock();
        registry.free.pop().unwrap_or_else(|| {
            let region = *registry.tail.get_or_init(|| Box::leak(Box::default()));
            registry.tail = &region.next;
            region
        })
    }

    /// The region of the mapping that holds `address`, and where that mapping ends.
    fn holding(address: usize) -> Option<(&'static Self, usize)> {
        std::iter::successors(FIRST_REGION.get(), |region| region.next.get()).find_map(|&region| {
            let end = region.end.load(SeqCst);
            let holds = (region.start.load(SeqCst)..end).contains(&address);
            // Another thread may have reused the region between the two loads.
            (holds && region.end.load(SeqCst) == end).then_some((region, end))
        })
    }
}

fn install_handler() -> libc::sigaction {
    PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
    // SAFETY: all zeros is a valid `sigaction`, and `on_sigbus` has the SA_SIGINFO signature.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        let mut previous = action;
        action.sa_sigaction = on_sigbus as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn on_sigbus(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (is_fault, address) = unsafe { ((*info).si_code > 0, (*info).si_addr() as usize) };
    if is_fault && let Some((region, end)) = Region::holding(address) {
        let start = address & !(PAGE_SIZE.load(SeqCst) - 1);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        region.shrank.store(true, SeqCst);
        // SAFETY: the range lies in a mapping that the faulting thread borrows, so it is live.
        let zeros = unsafe { libc::mmap(start as _, end - start, libc::PROT_READ, flags, -1, 0) };
        if zeros != libc::MAP_FAILED {
            return;
        }
    }
    // SAFETY: these calls are async-signal-safe, and `previous` came from the kernel.
    unsafe {
        match PREVIOUS_ACTION.get() {
            // The instruction faults again, under the earlier handler.
            Some(previous) if is_fault => libc::sigaction(signal, previous, std::ptr::null_mut()),
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal)
            }
        };
    }
}

/// The image of the vdso that the running kernel gave this process.
pub fn own_vdso() -> Option<&'static [u8]> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    // SAFETY: `getauxval` has no preconditions.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize;
    let prefix = format!("{start:08x}-");
    let maps = String::from_utf8_lossy(&maps);
    let rest = maps.lines().find_map(|line| line.strip_prefix(&prefix))?;
    let end = usize::from_str_radix(rest.split(' ').next()?, 16).ok()?;
    // SAFETY: the kernel keeps the vdso mapped, readable and unchanged while the process lives.
    (start != 0).then(|| unsafe { std::slice::from_raw_parts(start as *const u8, end - start) })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_cut_under_its_mapping_reads_as_zeros() {
        let mut file = tempfile::tempfile().unwrap();
        assert!(Mapped::new(&file).unwrap().is_empty());
        file.write_all(&vec![7; 1 << 20]).unwrap();
        let mapped = Mapped::new(&file).unwrap();
        mapped.release(1..usize::MAX);
        assert_eq!((mapped[900_000], mapped.shrank()), (7, false));
        file.set_len(10).unwrap();
        assert_eq!(std::hint::black_box(&mapped)[800_000], 0);
        assert_eq!((mapped[0], mapped.shrank()), (7, true));
    }

    #[test]
    fn the_vdso_is_an_elf_image() {
        assert!(own_vdso().unwrap().starts_with(b"\x7fELF"));
    }
}
