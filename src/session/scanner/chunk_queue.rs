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
    /// Adds `count` records to the open chunk, or to a new one if that is full or they do not follow
    /// it in the file. A new chunk gives `default_time` to records that have no time.
    #[inline]
    pub(super) fn add(
        &mut self,
        records: &[u8],
        count: usize,
        origin: Origin,
        default_time: u64,
    ) -> io::Result<()> {
        let start = origin.offset as usize;
        let follows = |chunk: &Chunk| match &chunk.storage {
            Storage::Mapped(_, range) => origin.file.is_some() && range.end == start,
            _ => true,
        };
        if (self.open.as_ref()).is_some_and(|chunk| chunk.is_full() || !follows(chunk)) {
            self.close()?;
        }
        let chunk = self.open.get_or_insert_with(|| Chunk {
            storage: match origin.file {
                Some(file) => Storage::Mapped(file.clone(), start..start),
                None => Storage::Owned(Vec::new()),
            },
            records: 0,
            position: self.position,
            part: self.part,
            offset: origin.offset,
            first_time: u64::MAX,
            last_time: 0,
            default_time,
            counters: Default::default(),
        });
        match &mut chunk.storage {
            Storage::Mapped(_, range) => range.end += records.len(),
            Storage::Owned(bytes) => bytes.extend_from_slice(records),
            Storage::Spilled(_) => unreachable!("only closed chunks are spilled"),
        }
        chunk.records += count;
        Ok(())
    }

    pub fn close(&mut self) -> io::Result<()> {
        let Some(mut chunk) = self.open.take() else {
            return Ok(());
        };
        chunk.release(0..chunk.size());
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
