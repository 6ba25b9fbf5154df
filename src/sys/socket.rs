//! Who is at the other end of a Unix socket.

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// The process that listens on the socket that `stream` is connected to, in our pid namespace.
pub fn peer_pid(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (fd, mut len) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes to `peer`.
    match unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    } {
        0 => Ok(peer.pid as u32),
        _ => Err(io::Error::last_os_error()),
    }
}
