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

/// An address inside glibc's descriptor of a thread: that of its list of robust mutexes.
pub fn thread_descriptor(tid: u32) -> Option<u64> {
    let (mut head, mut len) = (0usize, 0usize);
    // SAFETY: the kernel writes one word to each of these.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut len) };
    (result == 0 && head != 0).then_some(head as u64)
}
