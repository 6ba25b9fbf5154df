//! Reads a perf map file as it grows.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::Duration;

use crate::binary::JitWriter;
use crate::sys::clock;

/// What a buffered writer writes is a multiple of this.
const BLOCK: u64 = 4096;
/// This much of what was read is read again, to see that the file was not begun anew.
const TAIL: usize = 512;
/// The most that is read at once. Real maps of this size take weeks to write.
const MAX_READ: u64 = 1 << 30;

/// Where a map is: its folder's device and inode, and the pid in its name.
pub type MapKey = (u64, u64, u32);

/// Whole lines that one read found.
pub struct Lines {
    pub key: MapKey,
    pub text: Vec<u8>,
    /// From before the last read to after this one, since the epoch.
    pub gap: Range<Duration>,
    pub file: Metadata,
    /// They are the first of the file, or of its new contents.
    pub are_first: bool,
    /// Their writer does not seem to hold lines back in a buffer.
    pub are_prompt: bool,
}

pub struct MapFile {
    key: MapKey,
    /// The process's own `/tmp`, which outlasts its container.
    folder: File,
    file: Option<File>,
    /// How much has been read, and how that ends.
    offset: u64,
    tail: Vec<u8>,
    /// Its size and time at the last read.
    stamp: (u64, i64, i64),
    is_prompt: bool,
    pub last_look: Duration,
}

impl MapFile {
    pub fn new(key: MapKey, folder: File) -> Self {
        Self {
            key,
            folder,
            file: None,
            offset: 0,
            tail: Vec::new(),
            stamp: (0, 0, 0),
            is_prompt: false,
            last_look: Duration::ZERO,
        }
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// What is new. At the `last` read, a line needs no newline.
    pub fn read(&mut self, last: bool) -> Option<Lines> {
        let since = std::mem::replace(&mut self.last_look, clock::since_epoch());
        let state = self.current_file()?;
        let (len, file) = (state.len(), self.file.as_ref()?);
        let stamp = (len, state.mtime(), state.mtime_nsec());
        if std::mem::replace(&mut self.stamp, stamp) == stamp && !last {
            return None;
        }
        let mut tail = vec![0; self.tail.len()];
        let tail_start = self.offset - tail.len() as u64;
        if file.read_exact_at(&mut tail, tail_start).is_err() || tail != self.tail {
            (self.offset, self.tail) = (0, Vec::new());
        }
        let mut text = vec![0; len.checked_sub(self.offset)?.min(MAX_READ) as usize];
        file.read_exact_at(&mut text, self.offset).ok()?;
        // Its time must not be older than any of what was read.
        let state = file.metadata().ok()?;
        let is_block = len.is_multiple_of(BLOCK);
        self.is_prompt |= !is_block && text.ends_with(b"\n");
        if !last || is_block {
            text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |newline| newline + 1));
        }
        if text.is_empty() {
            return None;
        }
        let are_first = self.offset == 0;
        self.offset += text.len() as u64;
        self.tail.extend(&text[text.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        Some(Lines {
            key: self.key,
            text,
            gap: since..clock::since_epoch(),
            file: state,
            are_first,
            are_prompt: self.is_prompt,
        })
    }

    /// A file that was deleted is kept until another takes its place.
    fn current_file(&mut self) -> Option<Metadata> {
        let held = self.file.as_ref().and_then(|file| file.metadata().ok());
        let has_more = |state: &Metadata| state.nlink() > 0 || state.len() != self.stamp.0;
        if held.as_ref().is_some_and(has_more) {
            return held;
        }
        let (folder, pid) = (self.folder.as_raw_fd(), self.key.2);
        let path = format!("/proc/self/fd/{folder}/perf-{pid}.map");
        // Its owner is checked later, when its lines are matched to a process.
        let Ok(file) = JitWriter::default().open(path.as_ref()) else {
            return held;
        };
        (self.offset, self.tail, self.is_prompt) = (0, Vec::new(), false);
        self.file.insert(file).metadata().ok()
    }
}
