//! Finds the file behind a mapping, which its path may no longer lead to.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::binary::{open_regular, written_at};
use crate::session::Mapping;
use crate::sys::clock;

/// Package managers replace the files in these by renaming, which an open file survives.
const SYSTEM_FOLDERS: &str = "/usr /lib /lib64 /bin /sbin /nix/store /snap";

/// Where a file is mapped.
pub struct MappedFile<'a> {
    pub pid: u32,
    pub addresses: Range<u64>,
    pub path: &'a [u8],
    /// When, since the epoch, if the mapping is new.
    pub mapped_at: Option<Duration>,
}

impl<'a> MappedFile<'a> {
    /// For a mapping that was made some time ago.
    pub fn of(pid: u32, mapping: Mapping, path: &'a [u8]) -> Self {
        Self {
            pid,
            addresses: mapping.start..mapping.end,
            path,
            mapped_at: None,
        }
    }

    /// The paths that may lead to the file, and whether each goes through the mapping itself.
    pub(super) fn paths(&self) -> impl Iterator<Item = (PathBuf, bool)> {
        let Range { start, end } = self.addresses;
        let process = PathBuf::from(format!("/proc/{}", self.pid));
        let path = Path::new(OsStr::from_bytes(self.path));
        let relative = path.strip_prefix("/").unwrap_or(path);
        [
            (process.join(format!("map_files/{start:x}-{end:x}")), true),
            (process.join("root").join(relative), false),
            (process.join("exe"), true),
            (path.to_owned(), false),
        ]
        .into_iter()
    }

    /// Opens the file with an inode number, and says whether that was through the mapping itself.
    ///
    /// Devices are not compared: overlayfs and btrfs give `stat` other numbers than they give us.
    pub fn open_inode(&self, inode: u64) -> Option<(File, Metadata, bool)> {
        self.paths().find_map(|(path, is_in_use)| {
            let file = open_regular(&path).ok()?;
            let state = file.metadata().ok().filter(|state| state.ino() == inode)?;
            Some((file, state, is_in_use))
        })
    }

    /// Whether an inode may hold other bytes than when it was mapped.
    pub(super) fn was_rewritten(&self, state: &Metadata, is_in_use: bool) -> bool {
        // ctime catches `cp -p`, but also counts renaming and deleting, which a mapping survives.
        let time = if is_in_use { written_at } else { changed_at }(state);
        // A time that has not come yet is a file server's, and says nothing.
        (self.mapped_at).is_some_and(|at| (at..clock::since_epoch()).contains(&time))
    }

    /// Whether the file might be overwritten before its first samples tell us to cache it.
    pub(super) fn is_at_risk(&self) -> bool {
        let path = Path::new(OsStr::from_bytes(self.path));
        self.mapped_at.is_some() && !SYSTEM_FOLDERS.split(' ').any(|it| path.starts_with(it))
    }
}

pub(super) fn changed_at(state: &Metadata) -> Duration {
    Duration::new(state.ctime().max(0) as u64, state.ctime_nsec() as u32)
}
