//! Whether a perf map file or a jitdump may be used for a process.
//!
//! Their paths hold only a pid, and lie where anyone can write. So a file there may be an earlier
//! or a later process's, or a link to something that its maker may not read.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use super::{open_regular, written_at};
use crate::sys::clock;

/// What is known of a process image. Times are since the epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct JitWriter {
    pub uid: Option<u32>,
    pub started: Option<Duration>,
    pub ended: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JitRefusal {
    #[error("is not there")]
    Missing,
    #[error("cannot be read; read it as the user who ran the program")]
    Unreadable,
    #[error("is a link, which is never followed; put a copy in its place")]
    Link,
    #[error("belongs to another user than its process; if it is the right one, pass --symfs /")]
    Foreign,
    #[error("is older than its process; if it is the right one, pass --symfs /")]
    Older,
    #[error(
        "was written after the recording, perhaps by another process with that pid; if it is \
         the right one, pass --symfs /"
    )]
    Newer,
}

impl JitWriter {
    /// Whether this image can have written a file last.
    pub fn admit(&self, file: &Metadata) -> Result<(), JitRefusal> {
        let written = last_write(file);
        if file.nlink() > 1 {
            Err(JitRefusal::Link)
        } else if self.uid.is_some_and(|uid| ![uid, 0].contains(&file.uid())) {
            Err(JitRefusal::Foreign)
        } else if self.started.is_some_and(|started| written.end < started) {
            Err(JitRefusal::Older)
        } else if self.ended.is_some_and(|ended| written.start > ended) {
            Err(JitRefusal::Newer)
        } else {
            Ok(())
        }
    }

    /// Opens the file at `path` if [`JitWriter::admit`] does, and it is no symbolic link.
    pub fn open(&self, path: &Path) -> Result<File, JitRefusal> {
        let refuse = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => JitRefusal::Missing,
            _ => JitRefusal::Unreadable,
        };
        let named = path.symlink_metadata().map_err(refuse)?;
        if named.is_symlink() {
            return Err(JitRefusal::Link);
        }
        let file = open_regular(path).map_err(refuse)?;
        let opened = file.metadata().map_err(refuse)?;
        if (named.dev(), named.ino()) != (opened.dev(), opened.ino()) {
            return Err(JitRefusal::Link);
        }
        self.admit(&opened).map(|()| file)
    }
}

/// When a file was last written, since the epoch. File times come from a clock that lags.
pub fn last_write(file: &Metadata) -> std::ops::Range<Duration> {
    let stamp = written_at(file);
    let tick = clock::resolution(libc::CLOCK_REALTIME_COARSE).unwrap_or(0);
    let lag = match stamp.subsec_nanos() {
        // Some filesystems keep whole seconds.
        0 => Duration::from_secs(2),
        _ => Duration::from_nanos(2 * tick),
    };
    stamp..stamp.saturating_add(lag)
}
