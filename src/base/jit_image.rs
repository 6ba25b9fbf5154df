//! Where to find the names of the code that one process generated at run time.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use super::{Identity, Name};

/// One program in one process, from its fork or exec to its exit or next exec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JitImage {
    pub pid: u32,
    /// By the recording's clock. Zero if it ran before the recording.
    pub started: u64,
    /// The base name of its executable; empty if unknown.
    pub program: Name,
    /// What our recorder kept of its perf map file, as jitdump records without a header.
    pub recorded_map: JitRecords,
    /// What our recorder kept of its jitdump.
    pub recorded_dump: JitRecords,
    /// The files that may name its code where the recording does not: its own, then those of the
    /// processes that it was forked from.
    pub maps: Vec<JitFile>,
    pub dumps: Vec<JitFile>,
    /// The memory in which it also sees what others write after a fork.
    pub shared: Vec<Range<u64>>,
}

/// A file in which a runtime names its code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct JitFile {
    pub path: Name,
    /// Set when the cache holds a copy that a recorder made.
    pub identity: Option<Identity>,
    /// The image that wrote it, with its start and end if the recording saw them.
    pub pid: u32,
    pub started: Option<u64>,
    pub ended: Option<u64>,
    /// For an ancestor's file, the time of the fork.
    pub forked: Option<u64>,
}

/// Bytes that only grow, and are cheap to copy, compare and hash.
#[derive(Clone, Debug, Default, Eq)]
pub struct JitRecords(Arc<Vec<u8>>);

impl JitRecords {
    pub fn append(&mut self, bytes: &[u8]) {
        Arc::make_mut(&mut self.0).extend_from_slice(bytes);
    }
}

impl std::ops::Deref for JitRecords {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl PartialEq for JitRecords {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Hash for JitRecords {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.len().hash(state);
    }
}
