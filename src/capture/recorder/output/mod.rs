//! Decides which records go into which file, and when they are written.

mod destination;
mod file;
mod overwrite;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::off_cpu::ThreadStates;
use super::options::Switch;
use super::shared::Shared;
use super::{Error, Notify};
use crate::format::{
    self, BuildIdEntry, Endian, Features, Header, Note, RawRecord, Record, SampleId, record_kind,
};
pub use destination::{Destination, Reservation};
use file::Claim;
use overwrite::OverwriteBuffer;
use writer::{Block, Piece, Sink, Writer};

/// With the time that records take to get here, the file is never half a second behind.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const WRITE_SIZE: usize = 1 << 20;
/// With this much to write we wait for the writer, so that a slow output fills the backlog.
const MAX_PENDING: usize = 4 << 20;
/// What `--max-size` leaves for the last notes and build-ids.
const CLOSING_ROOM: u64 = 1024;

/// What has been written, in all files together.
#[derive(Clone, Debug, Default)]
pub struct Written {
    /// The last file's.
    pub path: PathBuf,
    pub bytes: u64,
    pub samples: u64,
    /// Of the first sample and the last.
    pub times: Option<(u64, u64)>,
    /// The limit on size ended the recording.
    pub is_full: bool,
}

pub struct Output {
    shared: Arc<Shared>,
    writer: Writer,
    is_stream: bool,
    /// The build-ids that the present file has.
    listed: FxHashSet<BuildIdEntry>,
    overwrite: Option<OverwriteBuffer>,
    pending: Block,
    last_write: Instant,
    /// When the present file began, and the finished ones, oldest first.
    begun: Instant,
    finished: VecDeque<PathBuf>,
    notify: Notify,
    /// Its bytes leave out the present file.
    written: Written,
}

impl Output {
    pub fn begin(
        reservation: Reservation,
        features: Features,
        shared: Arc<Shared>,
        notify: Notify,
    ) -> Result<Self, Error> {
        let (sink, path) = match reservation {
            Reservation::File(claim, path) => {
                (claim.commit(&features.events).map(Sink::File), path)
            }
            Reservation::Stream(stream, name) => (Ok(Sink::Stream(stream, 0)), name),
        };
        let (sink, options) = (
            sink.map_err(|cause| Error::create(&path, cause))?,
            &shared.options,
        );
        let mut output = Self {
            is_stream: matches!(sink, Sink::Stream(..)),
            writer: Writer::start(Piece::new(sink, features, options.compression)?)?,
            listed: FxHashSet::default(),
            overwrite: (options.overwrite).map(|size| OverwriteBuffer::new(size * shared.cpus)),
            pending: Block::default(),
            last_write: Instant::now(),
            begun: Instant::now(),
            finished: VecDeque::new(),
            shared,
            notify,
            written: Written::default(),
        };
        output.written.path = path;
        output.begin_piece().map_err(|cause| output.error(cause))?;
        Ok(output)
    }

    pub fn error(&self, cause: io::Error) -> Error {
        let path = self.written.path.clone();
        Error::Write { path, cause }
    }

    fn begin_piece(&mut self) -> io::Result<()> {
        (self.pending.sample_times, self.begun) = (None, Instant::now());
        self.listed.clear();
        let (sources, start) = (&self.shared.sources, &mut self.pending.before);
        if self.is_stream {
            let (features, header) = (
                &self.writer.wait()?.features,
                &mut format::Writer::native(start),
            );
            let too_large = "a pipe has room for the ids of only 8,000 threads times CPUs, and :S needs each; record to a file";
            Header::encode_pipe(&sources.recorded, features, header)
                .map_err(|_| io::Error::other(too_large))?;
        }
        put_note(Note::Begin, start);
        put_note(Note::Setup(sources.setup), start);
        if self.shared.options.off_cpu {
            put_note(Note::OffCpu, start);
        }
        self.flush()
    }

    /// Adds an object to the build-id table.
    pub fn list(&mut self, entry: BuildIdEntry) {
        match self.listed.insert(entry.clone()) {
            true if self.is_stream => put(&Record::BuildId(entry), &mut self.pending.before),
            true => self.pending.build_ids.push(entry),
            false => {}
        }
    }

    /// A stream may repeat a build-id, so an endless one need not remember them all.
    pub fn forget_streamed_build_ids(&mut self) {
        self.listed.retain(|_| !self.is_stream);
    }

    /// Takes whole records, in order of time.
    pub fn push(&mut self, records: &[u8]) -> io::Result<()> {
        match &mut self.overwrite {
            Some(overwrite) => overwrite.push(records),
            None => self.queue(records)?,
        }
        let len = self.pending.records.len();
        let is_due = len >= WRITE_SIZE || len > 0 && self.last_write.elapsed() >= WRITE_INTERVAL;
        if self.writer.is_idle()? && is_due || len >= MAX_PENDING {
            put(&Record::FinishedRound, &mut self.pending.after);
            self.last_write = Instant::now();
            self.writer.write(&mut self.pending)?;
        }
        Ok(())
    }

    /// Writes what is pending, and waits for that, so that the writer's `len` is exact.
    fn flush(&mut self) -> io::Result<()> {
        self.writer.write(&mut self.pending)?;
        self.writer.wait().map(drop)
    }

    /// The bytes that are not in the file yet, before compression.
    fn unwritten(&self) -> u64 {
        self.writer.in_flight + self.pending.records.len() as u64
    }

    /// Queues as many records as the limit on size allows.
    fn queue(&mut self, mut records: &[u8]) -> io::Result<()> {
        while !records.is_empty() && !self.written.is_full {
            let taken = self.written.bytes + self.writer.len + self.unwritten() + CLOSING_ROOM;
            let room = self
                .shared
                .options
                .max_size
                .unwrap_or(u64::MAX)
                .saturating_sub(taken);
            let mut len = 0;
            for record in RawRecord::all(records, Endian::NATIVE) {
                if (len + record.bytes.len()) as u64 > room {
                    break;
                }
                len += record.bytes.len();
                self.count(record);
            }
            self.pending.records.extend_from_slice(&records[..len]);
            records = &records[len..];
            if !records.is_empty() {
                // Compression may make more room.
                self.written.is_full = self.unwritten() == 0;
                self.flush()?;
            }
        }
        Ok(())
    }

    fn count(&mut self, record: RawRecord) -> Option<()> {
        let events = &self.shared.sources.recorded;
        let event = (record.kind == record_kind::SAMPLE).then(|| events.event_of(record))??;
        let id = SampleId::peek_sample(record, &events[event].attr).ok()?;
        for times in [&mut self.pending.sample_times, &mut self.written.times] {
            let (first, last) = times.unwrap_or((id.time, id.time));
            *times = Some((first.min(id.time), last.max(id.time)));
        }
        self.written.samples += 1;
        Some(())
    }

    pub fn is_full(&self) -> bool {
        self.written.is_full
    }

    pub fn is_due_to_switch(&self) -> bool {
        let Switch { size, interval, .. } = self.shared.options.switch.unwrap_or_default();
        let len = self.writer.len + self.unwritten() / self.writer.ratio;
        size.is_some_and(|size| self.pending.sample_times.is_some() && len >= size)
            || interval.is_some_and(|interval| self.begun.elapsed() >= interval)
    }

    /// Whether `--overwrite` could drop its oldest records, given a snapshot for [`Self::forget`].
    pub fn is_due_to_forget(&self) -> bool {
        (self.overwrite.as_ref()).is_some_and(OverwriteBuffer::is_due_to_forget)
    }

    pub fn forget(&mut self, state: Vec<u8>) {
        if let Some(overwrite) = &mut self.overwrite {
            overwrite.forget(state);
        }
    }

    /// The time of the last sample, if the limit on size has left out what came after.
    pub fn end_at_limit(&self) -> Option<u64> {
        let (_, last) = self.written.times.filter(|_| self.written.is_full)?;
        Some(last)
    }

    pub fn is_first_file(&self) -> bool {
        self.written.bytes == 0
    }

    /// Whether the output ends with every sample that was taken since the start.
    pub fn is_whole(&self) -> bool {
        self.overwrite.is_none() && self.is_first_file() && !self.written.is_full
    }

    /// Ends the present file with `closing` records, and goes on in a new one.
    pub fn switch(&mut self, closing: &[u8]) -> io::Result<()> {
        self.end_piece(closing)?;
        let Some((path, stamped)) = self.stamp()? else {
            return Ok(());
        };
        (self.notify)(format!("[ reperf record: Dump {} ]", stamped.display()));
        self.written.bytes += self.writer.len;
        let piece = self.writer.wait()?;
        let mut features = std::mem::take(&mut piece.features);
        features.build_ids.clear();
        let sink = Sink::File(Claim::new(&path)?.commit(&features.events)?);
        *piece = Piece::new(sink, features, self.shared.options.compression)?;
        self.begin_piece()
    }

    fn end_piece(&mut self, closing: &[u8]) -> io::Result<()> {
        if let Some(overwrite) = &mut self.overwrite {
            let threads = || ThreadStates::new(self.shared.sources.recorded.clone(), None);
            let records = overwrite.take(self.shared.options.off_cpu.then(threads));
            self.queue(&records)?;
        }
        self.pending.records.extend_from_slice(closing);
        put_note(Note::End, &mut self.pending.after);
        self.pending.is_last = true;
        self.flush()
    }

    /// Adds the time to the name of a finished file. Returns its old name and its new one.
    fn stamp(&mut self) -> io::Result<Option<(PathBuf, PathBuf)>> {
        let Sink::File(file) = &self.writer.wait()?.sink else {
            return Ok(None);
        };
        let stamped = file.stamp()?;
        if let Some(max_files) = self.shared.options.switch.and_then(|it| it.max_files) {
            self.finished.push_back(stamped.clone());
            for oldest in self
                .finished
                .drain(..self.finished.len().saturating_sub(max_files))
            {
                // Whoever collects the files may have taken it already.
                let _ = std::fs::remove_file(oldest);
            }
        }
        Ok(Some((file.path.clone(), stamped)))
    }

    pub fn finish(&mut self, closing: &[u8]) -> io::Result<Written> {
        self.end_piece(closing)?;
        if self.shared.options.switch.is_some()
            && let Some((_, stamped)) = self.stamp()?
        {
            self.written.path = stamped;
        }
        self.written.bytes += self.writer.len;
        Ok(self.written.clone())
    }
}

/// Appends one of perf's own records, none of which comes near the limit on size.
pub fn put(record: &Record, bytes: &mut Vec<u8>) {
    let _ = record.encode_bare(&mut format::Writer::native(bytes));
}

pub fn put_note(note: Note, bytes: &mut Vec<u8>) {
    put(&Record::Note(note), bytes);
}
