//! Where records go: a file, a series of files or a stream, perhaps compressed or held back.

mod compress;
mod file;
mod flight;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::off_cpu::ThreadStates;
use super::options::{Options, Switch};
use super::{Error, Notify};
use crate::format::{
    BuildIdEntry, Endian, EventTable, Features, Header, Note, RawRecord, Record, SampleId, Setup,
    Writer, record_kind,
};
use compress::Compressor;
use file::{Claim, RecordingFile};
use flight::Flight;

/// With the time that records take to get here, the file is never half a second behind.
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
const WRITE_SIZE: usize = 1 << 20;
/// What `--max-size` leaves for the last notes and build-ids.
const CLOSING_ROOM: u64 = 1024;

/// Where a recording goes.
pub enum Destination {
    File(PathBuf),
    /// In pipe mode, with a name for messages.
    Stream(Box<dyn Write + Send>, PathBuf),
}

impl Destination {
    /// Whether a path means standard output, a FIFO or a device.
    pub fn is_stream(path: &Path) -> bool {
        path == Path::new("-") || path.metadata().is_ok_and(|existing| !existing.is_file())
    }

    /// Opening a FIFO waits for its reader.
    pub fn at(path: &Path) -> Result<Self, Error> {
        let stream = match Self::is_stream(path) {
            false => return Ok(Self::File(path.to_owned())),
            true if path == Path::new("-") => {
                io::stdout().as_fd().try_clone_to_owned().map(File::from)
            }
            true => File::options().write(true).open(path),
        };
        let stream = stream.map_err(|cause| Error::create(path, cause))?;
        Ok(Self::Stream(Box::new(stream), path.to_owned()))
    }

    /// Makes sure that we can record here, and changes nothing yet.
    pub(super) fn reserve(self) -> Result<Reservation, Error> {
        Ok(match self {
            Self::File(path) => Reservation::File(
                Claim::new(&path).map_err(|cause| Error::create(&path, cause))?,
                path,
            ),
            Self::Stream(stream, name) => Reservation::Stream(stream, name),
        })
    }
}

pub enum Reservation {
    File(Claim, PathBuf),
    Stream(Box<dyn Write + Send>, PathBuf),
}

impl Reservation {
    /// The device that the file is on.
    pub fn disk(&self) -> Option<u64> {
        match self {
            Self::File(_, path) => Some(path.metadata().ok()?.dev()),
            Self::Stream(..) => None,
        }
    }
}

enum Sink {
    File(RecordingFile),
    Stream(Box<dyn Write + Send>, u64),
}

impl Sink {
    fn len(&self) -> u64 {
        match self {
            Self::File(file) => file.len(),
            Self::Stream(_, len) => *len,
        }
    }

    fn append(&mut self, records: &[u8], features: &Features) -> io::Result<()> {
        match self {
            Self::File(file) => file.append(records, features),
            Self::Stream(stream, len) => {
                *len += records.len() as u64;
                stream.write_all(records).and_then(|()| stream.flush())
            }
        }
    }
}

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
    sink: Sink,
    events: EventTable,
    features: Features,
    listed: FxHashSet<BuildIdEntry>,
    compressor: Option<Compressor>,
    flight: Option<Flight>,
    /// Records that wait for the next write, and those of them that are not to be compressed.
    pending: Vec<u8>,
    preamble: Vec<u8>,
    last_write: Instant,
    /// When the present file began, and the finished ones, oldest first.
    begun: Instant,
    pieces: VecDeque<PathBuf>,
    options: Options,
    setup: Setup,
    notify: Notify,
    /// Its bytes leave out the present file.
    written: Written,
}

impl Output {
    pub fn begin(
        reservation: Reservation,
        features: Features,
        cpus: usize,
        options: &Options,
        setup: Setup,
        notify: Notify,
    ) -> Result<Self, Error> {
        let (sink, path) = match reservation {
            Reservation::File(claim, path) => {
                (claim.commit(&features.events).map(Sink::File), path)
            }
            Reservation::Stream(stream, name) => (Ok(Sink::Stream(stream, 0)), name),
        };
        let mut output = Self {
            sink: sink.map_err(|cause| Error::create(&path, cause))?,
            events: features.events.iter().cloned().collect(),
            features,
            listed: FxHashSet::default(),
            compressor: None,
            flight: options.overwrite.map(|size| Flight::new(size * cpus)),
            pending: Vec::new(),
            preamble: Vec::new(),
            last_write: Instant::now(),
            begun: Instant::now(),
            pieces: VecDeque::new(),
            options: options.clone(),
            setup,
            notify,
            written: Written {
                path,
                ..Written::default()
            },
        };
        output.begin_piece().map_err(|cause| output.error(cause))?;
        Ok(output)
    }

    pub fn error(&self, cause: io::Error) -> Error {
        Error::Write {
            path: self.written.path.clone(),
            cause,
        }
    }

    fn begin_piece(&mut self) -> io::Result<()> {
        self.compressor = self.options.compression.map(Compressor::new).transpose()?;
        self.features.compression = self.compressor.as_ref().map(Compressor::feature);
        self.features.sample_times = None;
        self.features.build_ids.clear();
        self.listed.clear();
        self.begun = Instant::now();
        if let Sink::Stream(..) = self.sink {
            let header = &mut Writer::native(&mut self.preamble);
            let too_large = "a pipe has room for the ids of only 8,000 threads times CPUs, and :S needs each; record to a file";
            Header::encode_pipe(&self.events, &self.features, header)
                .map_err(|_| io::Error::other(too_large))?;
        }
        put(&Record::Note(Note::Begin), &mut self.preamble);
        put(&Record::Note(Note::Setup(self.setup)), &mut self.preamble);
        if self.options.off_cpu {
            put(&Record::Note(Note::OffCpu), &mut self.preamble);
        }
        self.write(None)
    }

    /// Adds an object to the build-id table.
    pub fn list(&mut self, entry: BuildIdEntry) {
        if self.listed.insert(entry.clone()) {
            match self.sink {
                Sink::File(_) => self.features.build_ids.push(entry),
                Sink::Stream(..) => put(&Record::BuildId(entry), &mut self.preamble),
            }
        }
    }

    /// Takes whole records, in order of time.
    pub fn push(&mut self, records: &[u8]) -> io::Result<()> {
        match &mut self.flight {
            Some(flight) => flight.push(records),
            None => self.queue(records)?,
        }
        let is_due =
            self.pending.len() >= WRITE_SIZE || self.last_write.elapsed() >= WRITE_INTERVAL;
        match is_due && !self.pending.is_empty() {
            true => self.write(Some(Record::FinishedRound)),
            false => Ok(()),
        }
    }

    /// Queues as many records as the limit on size allows.
    fn queue(&mut self, mut records: &[u8]) -> io::Result<()> {
        while !records.is_empty() && !self.written.is_full {
            let taken =
                self.written.bytes + self.sink.len() + self.pending.len() as u64 + CLOSING_ROOM;
            let room = self
                .options
                .max_size
                .map_or(u64::MAX, |max| max.saturating_sub(taken));
            let mut len = 0;
            for record in RawRecord::all(records, Endian::NATIVE) {
                if (len + record.bytes.len()) as u64 > room {
                    break;
                }
                len += record.bytes.len();
                self.count(record);
            }
            self.pending.extend_from_slice(&records[..len]);
            records = &records[len..];
            if !records.is_empty() {
                // Compression may make more room.
                self.written.is_full = self.pending.is_empty();
                self.write(None)?;
            }
        }
        Ok(())
    }

    fn count(&mut self, record: RawRecord) -> Option<()> {
        let event =
            (record.kind == record_kind::SAMPLE).then(|| self.events.event_of(record))??;
        let time = SampleId::peek_sample(record, &self.events[event].attr)
            .ok()?
            .time;
        for times in [&mut self.features.sample_times, &mut self.written.times] {
            let (first, last) = times.unwrap_or((time, time));
            *times = Some((first.min(time), last.max(time)));
        }
        self.written.samples += 1;
        Some(())
    }

    fn write(&mut self, closing: Option<Record>) -> io::Result<()> {
        let mut records = std::mem::take(&mut self.preamble);
        match &mut self.compressor {
            Some(compressor) => {
                compressor.pack(&self.pending, &mut records)?;
                self.features.compression = Some(compressor.feature());
            }
            None => records.extend_from_slice(&self.pending),
        }
        closing.inspect(|closing| put(closing, &mut records));
        self.pending.clear();
        self.last_write = Instant::now();
        let outcome = self.sink.append(&records, &self.features);
        records.clear();
        self.preamble = records;
        outcome
    }

    pub fn is_full(&self) -> bool {
        self.written.is_full
    }

    pub fn is_due_to_switch(&self) -> bool {
        let Switch { size, interval, .. } = self.options.switch.unwrap_or_default();
        let has_samples = self.features.sample_times.is_some();
        size.is_some_and(|size| {
            has_samples && self.sink.len() + self.pending.len() as u64 / self.ratio() >= size
        }) || interval.is_some_and(|interval| self.begun.elapsed() >= interval)
    }

    fn ratio(&self) -> u64 {
        self.features
            .compression
            .map_or(1, |compression| compression.ratio.max(1).into())
    }

    /// Whether the flight recorder should now be given the state with which to forget older records.
    pub fn is_due_to_forget(&self) -> bool {
        self.flight.as_ref().is_some_and(Flight::is_due_to_forget)
    }

    pub fn forget(&mut self, state: Vec<u8>) {
        if let Some(flight) = &mut self.flight {
            flight.forget(state);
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
        self.flight.is_none() && self.is_first_file() && !self.written.is_full
    }

    /// Ends the present file with `closing` records, and goes on in a new one.
    pub fn switch(&mut self, closing: &[u8]) -> io::Result<()> {
        self.end_piece(closing)?;
        if let Sink::File(file) = &self.sink {
            let path = file.path().to_owned();
            let piece = self.stamp()?;
            (self.notify)(format!("[ reperf record: Dump {} ]", piece.display()));
            self.written.bytes += self.sink.len();
            self.sink = Sink::File(Claim::new(&path)?.commit(&self.events)?);
            self.begin_piece()?;
        }
        Ok(())
    }

    fn end_piece(&mut self, closing: &[u8]) -> io::Result<()> {
        if let Some(flight) = &mut self.flight {
            let threads = || ThreadStates::new(self.events.clone(), None);
            let records = flight.take(self.options.off_cpu.then(threads));
            self.queue(&records)?;
        }
        self.pending.extend_from_slice(closing);
        self.write(Some(Record::Note(Note::End)))
    }

    fn stamp(&mut self) -> io::Result<PathBuf> {
        let Sink::File(file) = &mut self.sink else {
            return Ok(self.written.path.clone());
        };
        let piece = file.stamp()?;
        if let Some(max_files) = self.options.switch.and_then(|switch| switch.max_files) {
            self.pieces.push_back(piece.clone());
            while let Some(oldest) = (self.pieces.len() > max_files)
                .then(|| self.pieces.pop_front())
                .flatten()
            {
                // Whoever collects the pieces may have taken it already.
                let _ = std::fs::remove_file(oldest);
            }
        }
        Ok(piece)
    }

    pub fn finish(&mut self, closing: &[u8]) -> io::Result<Written> {
        self.end_piece(closing)?;
        if self.options.switch.is_some() {
            self.written.path = self.stamp()?;
        }
        self.written.bytes += self.sink.len();
        Ok(self.written.clone())
    }
}

/// Appends one of perf's own records, none of which comes near the limit on size.
pub fn put(record: &Record, bytes: &mut Vec<u8>) {
    let _ = record.encode_bare(&mut Writer::native(bytes));
}
