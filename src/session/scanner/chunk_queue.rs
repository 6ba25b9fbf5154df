//! Gathers records into chunks, and keeps the chunks until they may be worked on.

use std::io;

use super::Origin;
use crate::session::chunk::{Chunk, Storage};
use crate::session::moment::Moment;
use crate::session::spill::SpillFile;

/// Beyond this, waiting chunks go to disk.
const HELD_LIMIT: usize = 48 << 20;
/// How much expanded or piped data makes a window.
const WINDOW_LEN: usize = 16 << 20;

#[derive(Default)]
pub(in crate::session) struct ChunkQueue {
    /// The number of the `data.N` file that is being read.
    pub part: Option<u32>,
    /// The length of all records so far.
    pub position: u64,
    pub(super) open: Option<Chunk>,
    held: Vec<Chunk>,
    held_len: usize,
    /// Bytes of owned chunks, held or spilled, since the last window.
    fresh_len: usize,
    spill: SpillFile,
}

impl ChunkQueue {
    /// Adds records to the open chunk, unless it is full or they do not follow it in the file.
    #[inline]
    pub(super) fn extend(&mut self, records: &[u8], count: usize, origin: Origin) -> bool {
        let Some(chunk) = self.open.as_mut().filter(|chunk| !chunk.is_full()) else {
            return false;
        };
        match (&mut chunk.storage, origin.file) {
            (Storage::Mapped(_, range), Some(_)) if range.end as u64 == origin.offset => {
                range.end += records.len()
            }
            (Storage::Owned(bytes), _) => bytes.extend_from_slice(records),
            _ => return false,
        }
        chunk.records += count;
        true
    }

    /// Starts a new chunk with `record`. Its records that have no time get `default_time`.
    pub(super) fn start(&mut self, record: &[u8], at: Origin, default_time: u64) -> io::Result<()> {
        self.close()?;
        let start = at.offset as usize;
        self.open = Some(Chunk {
            storage: match at.file {
                Some(file) => Storage::Mapped(file.clone(), start..start + record.len()),
                None => Storage::Owned(record.to_vec()),
            },
            records: 1,
            position: self.position,
            part: self.part,
            offset: at.offset,
            first_time: u64::MAX,
            last_time: 0,
            default_time,
            counters: Default::default(),
        });
        Ok(())
    }

    pub fn close(&mut self) -> io::Result<()> {
        let Some(mut chunk) = self.open.take() else {
            return Ok(());
        };
        chunk.release();
        chunk.first_time = chunk.first_time.min(chunk.last_time);
        self.fresh_len += chunk.heap_len();
        if let (Storage::Owned(bytes), true) = (&chunk.storage, self.held_len > HELD_LIMIT) {
            chunk.storage = Storage::Spilled(self.spill.store(bytes)?);
        }
        self.held_len += chunk.heap_len();
        self.held.push(chunk);
        Ok(())
    }

    pub(super) fn start_window(&mut self) {
        self.fresh_len = 0;
    }

    pub fn has_full_window(&self) -> bool {
        self.fresh_len >= WINDOW_LEN
    }

    /// The chunks that end by `time`, and the earliest moment that any other record can have.
    pub(super) fn take_until(&mut self, time: u64) -> (Vec<Chunk>, Moment) {
        let ready = Vec::from_iter(self.held.extract_if(.., |chunk| chunk.last_time <= time));
        self.held_len -= ready.iter().map(Chunk::heap_len).sum::<usize>();
        let waiting = self.held.iter().chain(&self.open).map(Chunk::earliest);
        let next = waiting.fold(Moment::new(time, self.position), Moment::min);
        (ready, next)
    }
}
