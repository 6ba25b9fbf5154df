//! Sources, ordering, and threads and address spaces over time. Reads no ELF.
//!
//! A [`Session`] hands out windows of chunks. When it does, its [`Timeline`] already holds all that
//! those chunks need, so they can be visited in any order and in parallel.

mod address_space;
mod chunk;
mod file;
mod framer;
mod items;
mod jit_images;
mod moment;
mod objects;
mod recording;
mod scanner;
mod sections;
mod source;
mod spill;
mod timeline;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

pub use address_space::{AddressSpace, Mapping};
pub use chunk::Chunk;
pub use items::{Hit, Item};
pub(crate) use jit_images::map_path;
pub use moment::Moment;
pub use objects::Objects;
pub use recording::{Damage, DamageKind, Recording, Tally};
pub(crate) use timeline::{Change, VirtualMachine};
pub use timeline::{Timeline, View};

use crate::base::Name;
use crate::format::{HeaderError, Words, record_kind};
use file::RecordingFile;
use scanner::Scanner;
use source::{Progress, Source};

/// A recording that cannot be read. Damage that can be read past is a [`Damage`] instead.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {cause}")]
pub struct Error {
    pub(crate) name: String,
    /// Why not.
    pub cause: Cause,
}

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// There is no such file.
    #[error("there is no such file; run 'reperf record' first, or name a recording with -i")]
    Missing,
    /// This user may not read it.
    #[error("permission denied; read it as the user who recorded it")]
    Denied,
    /// It is another user's, and `force` was not given.
    #[error("it belongs to another user; add -f to read it anyway")]
    Foreign,
    /// It has no bytes.
    #[error("it is empty; record again")]
    Empty,
    /// It is one file of a `--threads` directory.
    #[error("it is one part of a --threads recording; give -i its directory")]
    PartOfDirectory,
    /// It describes no event.
    #[error("it describes no event, so its samples cannot be decoded; record again")]
    NoEvents,
    /// The temporary file for piped or compressed data cannot grow.
    #[error("{0}; free space in TMPDIR, where piped and compressed data waits")]
    NoSpace(io::Error),
    /// It is no recording. `start` has been read from it, and `rest` follows.
    #[error("{}", HeaderError::NotPerfData)]
    #[allow(missing_docs, reason = "its comment names the fields")]
    OtherFormat { start: Vec<u8>, rest: File },
    /// Its header is wrong.
    #[error(transparent)]
    Header(#[from] HeaderError),
    /// Any other failure to read it.
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull => Self::NoSpace(error),
            _ => Self::Io(error),
        }
    }
}

/// Chunks that are ready to be visited.
pub struct Window {
    /// Sorted by their earliest moments.
    pub chunks: Vec<Chunk>,
    /// No later window holds a record before this.
    pub horizon: Moment,
}

/// An open recording, read from start to end.
///
/// A session scans a file, a directory or a pipe without decoding its samples. On the way it fills
/// in the [`Recording`], builds the [`Timeline`], and cuts the records into [`Chunk`]s. Call
/// [`Session::next_window`] until it gives `None`, and [`Session::visit`] each chunk of each
/// window, from as many threads as you like.
pub struct Session {
    scanner: Scanner,
    sources: VecDeque<Source>,
    files: Vec<Arc<RecordingFile>>,
    ended: bool,
    /// The first that [`Session::visit`] has found, which the next window adds to the tally.
    late_damage: Mutex<Option<Damage>>,
}

impl Session {
    /// Opens a file, a `--threads` directory, or standard input for `-`.
    /// Another user's file needs `force`.
    pub fn open(path: &Path, force: bool) -> Result<Self, Error> {
        if path == Path::new("-") {
            let stdin = io::stdin().as_fd().try_clone_to_owned().map(File::from);
            return Self::start("standard input".into(), stdin.map_err(Cause::from), None);
        }
        let directory = path.is_dir().then_some(path);
        let file = File::open(directory.map_or(path.into(), |directory| directory.join("data")));
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if directory.is_some() => HeaderError::NotPerfData.into(),
            io::ErrorKind::NotFound => Cause::Missing,
            io::ErrorKind::PermissionDenied => Cause::Denied,
            _ => error.into(),
        });
        let file = file.and_then(|file| match force {
            true => Ok(file),
            false => source::check_owner(&file).map(|()| file),
        });
        Self::start(Name::from(path).to_string(), file, directory)
    }

    /// Reads an open file, pipe or socket. `name` is for messages.
    pub fn from_file(file: File, name: &str) -> Result<Self, Error> {
        Self::start(name.into(), Ok(file), None)
    }

    fn start(
        name: String,
        file: Result<File, Cause>,
        directory: Option<&Path>,
    ) -> Result<Self, Error> {
        let mut scanner = Scanner::default();
        scanner.recording.name.clone_from(&name);
        let sources = file.and_then(|file| source::open(file, directory, &mut scanner));
        let mut session = Self::over(scanner, sources.map_err(|cause| Error { name, cause })?);
        session
            .scan_preamble()
            .map_err(|cause| session.error(cause))?;
        Ok(session)
    }

    fn over(scanner: Scanner, sources: Vec<Source>) -> Self {
        let files = Vec::from_iter(sources.iter().filter_map(Source::mapped_file).cloned());
        Self {
            scanner,
            sources: sources.into(),
            files,
            ended: false,
            late_damage: Mutex::new(None),
        }
    }

    /// The recording's events and counts. They are complete only after the last window.
    #[inline]
    pub fn recording(&self) -> &Recording {
        &self.scanner.recording
    }

    /// The threads and mappings, as far as the windows so far need them.
    #[inline]
    pub fn timeline(&self) -> &Timeline {
        &self.scanner.timeline
    }

    /// Makes the next window hold all the rest, for work that must see the future.
    pub fn hold_all(&mut self) {
        self.scanner.holds_all = true;
    }

    /// See [`Timeline::forget_before`].
    pub fn forget_before(&mut self, moment: Moment) {
        self.scanner.timeline.forget_before(moment);
    }

    /// See [`Timeline::forget_objects`].
    pub fn forget_objects(&mut self) {
        self.scanner.timeline.forget_objects();
    }

    /// Scans on. An uncompressed file is one window; a live stream gives one whenever it pauses.
    pub fn next_window(&mut self) -> Result<Option<Window>, Error> {
        self.gather_late_damage();
        self.scan().map_err(|cause| self.error(cause))
    }

    /// Whether the last window has been handed out.
    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Scans to the end without decoding samples.
    pub fn skim(&mut self) -> Result<(), Error> {
        while self.next_window()?.is_some() {}
        Ok(())
    }

    /// Adds the recording's name to `cause`.
    pub fn error(&self, cause: impl Into<Cause>) -> Error {
        Error {
            name: self.recording().name.clone(),
            cause: cause.into(),
        }
    }

    /// The user frames that the kernel delivered after the sample that holds `cookie`.
    pub fn deferred_frames(&self, tid: u32, cookie: u64) -> Option<Words<'_>> {
        let frames = self.scanner.deferred.get(&(tid, cookie))?;
        Some(Words::new(frames, self.recording().endian))
    }

    /// A pipe describes its events in records, which come before the first sample or round.
    fn scan_preamble(&mut self) -> Result<(), Cause> {
        let is_over = |tally: &Tally| {
            tally.sample_count() > 0 || tally.records.contains_key(&record_kind::FINISHED_ROUND)
        };
        while self.recording().file_header.is_none()
            && !self.sources.is_empty()
            && !is_over(&self.recording().tally)
        {
            self.advance()?;
        }
        if self.recording().events.is_empty() {
            Err(Cause::NoEvents)
        } else {
            Ok(())
        }
    }

    fn advance(&mut self) -> io::Result<()> {
        let Some(source) = self.sources.front_mut() else {
            return Ok(());
        };
        match source.advance(&mut self.scanner)? {
            Progress::Paused => return Ok(()),
            Progress::Idle => {}
            Progress::Ended => _ = self.sources.pop_front(),
        }
        self.scanner.chunks.close()
    }

    fn scan(&mut self) -> io::Result<Option<Window>> {
        while !self.ended {
            self.ended = self.sources.is_empty();
            let (mut chunks, horizon) = self.scanner.take_ready(self.ended);
            if self.ended || !chunks.is_empty() {
                chunks.sort_by_key(Chunk::earliest);
                return Ok(Some(Window { chunks, horizon }));
            }
            self.advance()?;
        }
        Ok(None)
    }

    fn note_damage(&self, chunk: &Chunk, position: u64, kind: DamageKind) {
        let (part, offset) = (chunk.part, chunk.offset_of(position));
        let damage = Damage { part, offset, kind };
        let mut found = self.late_damage.lock();
        *found = Some(found.map_or(damage, |found| found.min(damage)));
    }

    fn gather_late_damage(&mut self) {
        let tally = &mut self.scanner.recording.tally;
        if let Some(damage) = self.late_damage.get_mut().take() {
            tally.note_damage(damage);
        }
        // A file that shrank reads as zeros, which mostly show as a bad record at a better offset.
        if let (None, Some(file)) = (tally.damage, self.files.iter().find(|file| file.shrank())) {
            self.scanner.note_damage(file.len() as u64, DamageKind::Cut);
        }
    }
}
