//! Reads the memory of a process that we may trace, without stopping it.

use std::io;

/// Fills all of `buffer` from `address` in a thread's process.
pub fn read(tid: u32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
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
    match usize::try_from(len) {
        Ok(len) if len == buffer.len() => Ok(()),
        Ok(_) => Err(io::ErrorKind::UnexpectedEof.into()),
        Err(_) => Err(io::Error::last_os_error()),
    }
}
