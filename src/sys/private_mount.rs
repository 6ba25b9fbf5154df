//! A mount of tracefs that no other process sees, and that ends with this one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::OnceLock;

use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::mount::{MountFlags, MountPropagationFlags as Propagation};
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// The path of its root. `None` without `CAP_SYS_ADMIN`, or if the kernel lacks tracefs.
pub fn tracefs() -> Option<PathBuf> {
    static ROOT: OnceLock<Option<OwnedFd>> = OnceLock::new();
    let root = ROOT.get_or_init(|| detached().or_else(|_| in_own_namespace()).ok());
    root.as_ref().map(path_of)
}

fn path_of(root: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", root.as_raw_fd()).into()
}

/// From Linux 5.2, a mount needs no place in the tree.
fn detached() -> io::Result<OwnedFd> {
    let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    let flags = FsMountFlags::FSMOUNT_CLOEXEC;
    Ok(mount::fsmount(&context, flags, MountAttrFlags::empty())?)
}

/// Mounts in a namespace that ends with its one thread. The descriptor keeps the mount alive.
fn in_own_namespace() -> io::Result<OwnedFd> {
    const PLACE: &str = "/sys";
    let work = || {
        // SAFETY: The table of descriptors stays shared, so each is valid in every thread.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        // Otherwise the mount would propagate to the namespace that this one was copied from.
        mount::mount_change("/", Propagation::PRIVATE | Propagation::REC)?;
        mount::mount("nodev", PLACE, "tracefs", MountFlags::empty(), None)?;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(rustix::fs::open(PLACE, flags, Mode::empty())?)
    };
    let outcome = std::thread::Builder::new().spawn(work)?.join();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs root"]
    fn both_ways_give_tracefs_and_leave_no_mount() {
        let mounts = || std::fs::read_to_string("/proc/thread-self/mounts").unwrap();
        let before = mounts();
        for root in [detached().unwrap(), in_own_namespace().unwrap()] {
            assert!(path_of(&root).join("events/header_page").is_file());
            assert_eq!(mounts(), before);
        }
    }
}
