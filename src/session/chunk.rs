//! Runs of whole records: the unit of parallel work.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use rustix::io::{pread, retry_on_intr};

use super::file::RecordingFile;
use super::moment::Moment;
use super::spill::Spilled;
use crate::format::{Attr, Flag};

/// A counter's id, and its thread if each thread counts apart.
pub(super) type CounterKey = (u64, u32);

pub(super) fn counter_key(attr: &Attr, id: u64, tid: u32) -> CounterKey {
    (id, if attr.has(Flag::Inherit) { tid } else { 0 })
}

pub(super) enum Storage {
    Mapped(Arc<RecordingFile>, Range<usize>),
    Owned(Vec<u8>),
    Spilled(Spilled),
}

/// About a megabyte of consecutive records: the unit of parallel work.
///
/// A chunk carries all that decoding needs from earlier records, so
/// [`Session::visit`](super::Session::visit) can take chunks in any order. Its bytes stay in the
/// recording's file if they can; piped or compressed data is held in memory or in a temporary file
/// until the chunk is dropped.
pub struct Chunk {
    pub(super) storage: Storage,
    pub(super) records: usize,
    /// The position of its first record.
    pub(super) position: u64,
    /// Where it starts in the input, for messages.
    pub(super) part: Option<u32>,
    pub(super) offset: u64,
    /// The times of its earliest and latest records.
    pub(super) first_time: u64,
    pub(super) last_time: u64,
    /// The time given to records that have none.
    pub(super) default_time: u64,
    /// The value before this chunk of each counter that its samples read.
    pub(super) counters: FxHashMap<CounterKey, u64>,
}

const USUAL_LEN: usize = 1 << 20;
/// More than the largest record.
const PIECE_LEN: usize = 96 << 10;

impl Chunk {
    /// Whether its records are small enough that a walk over them reads much of it.
    fn is_dense(&self) -> bool {
        self.size() < 1024 * self.records
    }

    /// The number of its records, samples or not.
    pub fn record_count(&self) -> usize {
        self.records
    }

    /// Large enough to make scheduling free, and small enough to keep every core busy. Samples with
    /// stack copies are large, so their chunks may be too.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        let size = self.size();
        size >= USUAL_LEN && (self.records >= 1024 || size >= 16 << 20)
    }

    /// The length of its records in bytes.
    pub fn size(&self) -> usize {
        match &self.storage {
            Storage::Mapped(_, range) => range.len(),
            Storage::Owned(bytes) => bytes.len(),
            Storage::Spilled(spilled) => spilled.len,
        }
    }

    /// Its bytes from `start` on, or as many as make a piece. Copying a piece that stays in the CPU's
    /// cache is cheaper than mapping its pages, unless most of it will not be looked at.
    pub(super) fn piece<'a>(
        &'a self,
        start: usize,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<&'a [u8]> {
        let (file, offset) = match &self.storage {
            Storage::Owned(bytes) => return Ok(&bytes[start..]),
            Storage::Spilled(spilled) => (&*spilled.file, spilled.offset),
            Storage::Mapped(file, range) => match &file.descriptor {
                Some(descriptor) if self.is_dense() => (descriptor, range.start as u64),
                _ => return Ok(&file[range.clone()][start..range.len().min(start + USUAL_LEN)]),
            },
        };
        buffer.resize(PIECE_LEN.min(self.size() - start), 0);
        let len = retry_on_intr(|| pread(file, &mut buffer[..], offset + start as u64))?;
        Ok(&buffer[..len])
    }

    /// Unmaps the pages of `part`, so that memory grows with neither the file nor the workers.
    pub(super) fn release(&self, part: Range<usize>) {
        if let Storage::Mapped(file, range) = &self.storage {
            file.release(range.start + part.start..range.start + part.end);
        }
    }

    /// None of its kernel records comes before this.
    pub fn earliest(&self) -> Moment {
        Moment::new(self.first_time, self.position)
    }

    /// The time by which a record stamped `time` is ordered.
    #[inline]
    pub(super) fn time_of(&self, time: u64, timed: bool) -> u64 {
        match time {
            _ if !timed => 0,
            0 | u64::MAX => self.default_time,
            time => time,
        }
    }

    /// Where the record at `position` is in the input; for compressed data, where its chunk starts.
    pub fn offset_of(&self, position: u64) -> u64 {
        match self.storage {
            Storage::Mapped(..) => self.offset + (position - self.position),
            _ => self.offset,
        }
    }

    pub(super) fn heap_len(&self) -> usize {
        match &self.storage {
            Storage::Owned(bytes) => bytes.len(),
            _ => 0,
        }
    }
}
