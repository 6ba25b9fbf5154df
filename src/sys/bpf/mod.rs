//! BPF maps and programs.

mod assembler;
mod btf;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags};

pub use assembler::{Assembler, Condition, Helper, Label, Operation, Register};
pub use btf::KernelTypes;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_LOAD: i32 = 5;
const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PERF_EVENT_ARRAY: u32 = 4;
const F_MMAPABLE: u32 = 1 << 10;
const PROG_TYPE_PERF_EVENT: u32 = 7;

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
        _ => Err(io::Error::last_os_error()),
    }
}

fn create_map(kind: u32, value_size: usize, count: usize, flags: u32) -> io::Result<OwnedFd> {
    let attr = [
        pair(kind, 4),
        pair(value_size as u32, count as u32),
        pair(flags, 0),
    ];
    // SAFETY: there is no pointer, and on success the descriptor is new and has no other owner.
    unsafe { bpf(MAP_CREATE, &attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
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
        let fd = create_map(MAP_TYPE_ARRAY, 8 * words, count, F_MMAPABLE)?;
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

/// The events through which a program writes records, one for each CPU.
pub struct EventArray(OwnedFd);

impl EventArray {
    pub fn new(cpus: usize) -> io::Result<Self> {
        create_map(MAP_TYPE_PERF_EVENT_ARRAY, 4, cpus, 0).map(Self)
    }

    pub fn set(&self, cpu: u32, event: impl AsFd) -> io::Result<()> {
        let fd = event.as_fd().as_raw_fd();
        let key = (&raw const cpu).expose_provenance() as u64;
        let value = (&raw const fd).expose_provenance() as u64;
        let attr = [pair(self.0.as_raw_fd() as u32, 0), key, value, 0];
        // SAFETY: this map's keys and values are four bytes long, as `cpu` and `fd` are.
        unsafe { bpf(MAP_UPDATE_ELEM, &attr) }.map(drop)
    }
}

impl AsFd for EventArray {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Loads a program that runs whenever an event takes a sample.
pub fn load_sample_program(instructions: &[[u8; 8]]) -> io::Result<OwnedFd> {
    // The kernel lets only programs that may be used under the GPL read memory.
    let licence = c"Dual MIT/GPL";
    let attr = [
        pair(PROG_TYPE_PERF_EVENT, instructions.len() as u32),
        instructions.as_ptr().expose_provenance() as u64,
        licence.as_ptr().expose_provenance() as u64,
    ];
    // SAFETY: the kernel reads that many instructions and a string that ends in a NUL. On success
    // the descriptor is new and has no other owner.
    unsafe { bpf(PROG_LOAD, &attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}
