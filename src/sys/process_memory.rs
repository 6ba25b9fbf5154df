//! Reads the memory of a process that we may trace, without stopping it.

/// Fills `buffer` from `address` in a thread's process. Returns whether all of it could be read.
pub fn read(tid: u32, address: u64, buffer: &mut [u8]) -> bool {
    let remote = libc::iovec {
        iov_base: std::ptr::without_provenance_mut(address as usize),
        iov_len: buffer.len(),
    };
    let local = libc::iovec {
        iov_base: buffer.as_mut_ptr().cast(),
        ..remote
    };
    // SAFETY: the kernel writes only to `buffer`, and uses the other address in the other process.
    let len = unsafe { libc::process_vm_readv(tid as libc::pid_t, &local, 1, &remote, 1, 0) };
    usize::try_from(len) == Ok(buffer.len())
}
