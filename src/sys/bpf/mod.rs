//! BPF maps and programs.

mod assembler;
mod btf;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use bstr::ByteSlice;
use rustix::mm::{MapFlags, ProtFlags};

use super::limits::lift_locked_memory_limit;
use crate::format::until_nul;
pub use assembler::{Assembler, Condition, Helper, Label, Operation, Register};
pub use btf::KernelTypes;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PROG_ARRAY: u32 = 3;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const MAP_TYPE_LRU_HASH: u32 = 9;
const F_MMAPABLE: u32 = 1 << 10;
const PROG_TYPE_PERF_EVENT: u32 = 7;
const LOG_BYTES: usize = 16 << 20;

/// Two `u32` fields of `union bpf_attr`, as one word.
fn pair(first: u32, second: u32) -> u64 {
    let [a, b, c, d] = first.to_ne_bytes();
    let [e, f, g, h] = second.to_ne_bytes();
    u64::from_ne_bytes([a, b, c, d, e, f, g, h])
}

/// # Safety
/// Each word of `attr` that `command` takes for a pointer must be valid for that use.
unsafe fn bpf(command: i32, attr: &[u64]) -> io::Result<i32> {
    // SAFETY: the kernel reads `attr` only up to the size given, and the caller vouches for the rest.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attr.as_ptr(), size_of_val(attr)) } {
        result @ 0.. => Ok(result as i32),
        _ => match io::Error::last_os_error() {
            // Before Linux 5.11, maps and programs count as locked memory, even root's.
            error if error.raw_os_error() == Some(libc::EPERM) && lift_locked_memory_limit() => {
                // SAFETY: it is the same call.
                unsafe { bpf(command, attr) }
            }
            error => Err(error),
        },
    }
}

fn create_map(
    kind: u32,
    (key_size, value_size): (usize, usize),
    count: usize,
    flags: u32,
) -> io::Result<OwnedFd> {
    let attr = [
        pair(kind, key_size as u32),
        pair(value_size as u32, count as u32),
        pair(flags, 0),
    ];
    // SAFETY: there is no pointer, and on success the descriptor is new and has no other owner.
    unsafe { bpf(MAP_CREATE, &attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
/// `K` and `V` must be as large as the map's keys and values.
unsafe fn update<K, V>(map: &OwnedFd, key: &K, value: &V) -> io::Result<()> {
    let key = std::ptr::from_ref(key).expose_provenance() as u64;
    let value = std::ptr::from_ref(value).expose_provenance() as u64;
    // SAFETY: the kernel only reads a key and a value, whose sizes the caller vouches for.
    unsafe {
        bpf(
            MAP_UPDATE_ELEM,
            &[pair(map.as_raw_fd() as u32, 0), key, value, 0],
        )
    }
    .map(drop)
}

/// An array map that we read and write in place. A system call on a map would keep BPF programs
/// from running on its CPU meanwhile, and the kernel drops the samples whose program does not run.
pub struct SharedArray {
    fd: OwnedFd,
    base: NonNull<AtomicU64>,
    /// In each element, and in all.
    words: usize,
    all_words: usize,
}

// SAFETY: the mapping belongs to this value, and is reached only through atomics.
unsafe impl Send for SharedArray {}
// SAFETY: as above.
unsafe impl Sync for SharedArray {}

impl SharedArray {
    /// `count` elements of `words` words each, all zero. Needs Linux 5.5.
    pub fn new(words: usize, count: usize) -> io::Result<Self> {
        let fd = create_map(MAP_TYPE_ARRAY, (4, 8 * words), count, F_MMAPABLE)?;
        let (anywhere, len) = (std::ptr::null_mut(), 8 * words * count);
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { rustix::mm::mmap(anywhere, len, protection, MapFlags::SHARED, &fd, 0) }?;
        Ok(Self {
            fd,
            base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            words,
            all_words: words * count,
        })
    }

    pub fn element(&self, index: usize) -> &[AtomicU64] {
        // SAFETY: the mapping has this many aligned words, and lives as long as `self`.
        let all = unsafe { std::slice::from_raw_parts(self.base.as_ptr(), self.all_words) };
        &all[index * self.words..][..self.words]
    }
}

impl AsFd for SharedArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for SharedArray {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), 8 * self.all_words) };
    }
}

/// An array of what descriptors refer to.
pub struct FdArray(OwnedFd);

impl FdArray {
    /// The events through which a program writes records, one for each CPU.
    pub fn of_events(cpus: usize) -> io::Result<Self> {
        create_map(MAP_TYPE_PERF_EVENT_ARRAY, (4, 4), cpus, 0).map(Self)
    }

    /// The programs in which a program can go on.
    pub fn of_programs(count: usize) -> io::Result<Self> {
        create_map(MAP_TYPE_PROG_ARRAY, (4, 4), count, 0).map(Self)
    }

    pub fn set(&self, index: u32, fd: impl AsFd) -> io::Result<()> {
        // SAFETY: this map's keys and values are four bytes long, as these are.
        unsafe { update(&self.0, &index, &fd.as_fd().as_raw_fd()) }
    }
}

impl AsFd for FdArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A map from a word to `WORDS` words. When it is full, it drops those that have not been used.
pub struct RecentMap<const WORDS: usize>(OwnedFd);

impl<const WORDS: usize> RecentMap<WORDS> {
    pub fn new(count: usize) -> io::Result<Self> {
        create_map(MAP_TYPE_LRU_HASH, (8, 8 * WORDS), count, 0).map(Self)
    }

    pub fn set(&self, key: u64, value: &[u64; WORDS]) -> io::Result<()> {
        // SAFETY: the map was made with the sizes of these types.
        unsafe { update(&self.0, &key, value) }
    }
}

impl<const WORDS: usize> AsFd for RecentMap<WORDS> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether we have the right to load programs that read memory when a sample is taken.
pub fn may_load_sample_programs() -> bool {
    let mut program = Assembler::default();
    program.exit(1);
    load_sample_program(&program.finish()).is_ok()
}

/// Loads a program that runs whenever an event takes a sample.
pub fn load_sample_program(instructions: &[[u8; 8]]) -> io::Result<OwnedFd> {
    // The kernel lets only programs that may be used under the GPL read memory.
    let licence = c"Dual MIT/GPL";
    let load = |log: &mut [u8]| {
        let has_log = !log.is_empty();
        let attr = [
            pair(PROG_TYPE_PERF_EVENT, instructions.len() as u32),
            instructions.as_ptr().expose_provenance() as u64,
            licence.as_ptr().expose_provenance() as u64,
            pair(has_log.into(), log.len() as u32),
            if has_log {
                log.as_mut_ptr().expose_provenance() as u64
            } else {
                0
            },
        ];
        // SAFETY: the kernel reads that many instructions and a string that ends in a NUL, and writes
        // within the log. On success the descriptor is new and has no other owner.
        unsafe { bpf(PROG_LOAD, &attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
    };
    // The verifier says why it refuses a program only in its log, which slows it down.
    load(&mut []).or_else(|error| {
        let mut log = vec![0; LOG_BYTES];
        load(&mut log).map_err(|_| {
            let mut lines = until_nul(&log).rsplit_str("\n");
            match lines.find(|line| !line.is_empty() && !line.starts_with(b"processed")) {
                Some(why) => io::Error::other(why.as_bstr().to_string()),
                None => error,
            }
        })
    })
}
