//! Sources, ordering, and threads and address spaces over time. Reads no ELF.
//!
//! A [`Session`] hands out windows of chunks. When it does, its [`Timeline`] already holds all that
//! those chunks need, so they can be visited in any order and in parallel.

mod address_space;
mod advice;
mod chunk;
mod file;
mod framer;
mod history;
mod items;
mod jit_images;
mod objects;
mod recording;
mod scanner;
mod sections;
mod source;
mod timeline;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

pub use address_space::{AddressSpace, Mapping};
pub(crate) use advice::{Advice, Endings, NOTABLE_PERCENT, is_notable};
pub use chunk::Chunk;
pub use history::Moment;
pub use items::{Hit, Item};
pub(crate) use jit_images::map_path;
pub use objects::Objects;
pub use recording::{Damage, DamageKind, Recording, Tally};
pub use timeline::{Change, Timeline, View};

use crate::base::Name;
use crate::format::{HeaderError, Words, record_kind};
use file::RecordingFile;
use scanner::Scanner;
use source::{Progress, Source};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {name}: {cause}")]
pub struct Error {
    name: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("there is no such file; run 'reperf record' first, or name a recording with -i")]
    Missing,
    #[error("permission denied; read it as the user who recorded it")]
    Denied,
    #[error("it belongs to another user; add -f to read it anyway")]
    Foreign,
    #[error("it is empty; record again")]
    Empty,
    #[error("it is one part of a --threads recording; give -i its directory")]
    PartOfDirectory,
    #[error("it describes no event, so its samples cannot be decoded; record again")]
    NoEvents,
    #[error("{0}; free space in TMPDIR, where piped and compressed data waits")]
    NoSpace(io::Error),
    #[error(transparent)]
    Header(#[from] HeaderError),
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

pub struct Session {
    scanner: Scanner,
    sources: VecDeque<Source>,
    files: Vec<Arc<RecordingFile>>,
    ended: bool,
    damage_found_by_workers: Mutex<Option<Damage>>,
}

impl Session {
    /// Opens a file, a `--threads` directory, or standard input for `-`.
    /// Another user's file needs `force`.
    pub fn open(path: &Path, force: bool) -> Result<Self, Error> {
        if path == Path::new("-") {
            let stdin = io::stdin()
                .as_fd()
                .try_clone_to_owned()
                .map_err(Cause::from);
            return Self::start("standard input".into(), stdin.map(File::from), None);
        }
        let directory = path.is_dir().then_some(path);
        let file = File::open(directory.map_or(path.into(), |directory| directory.join("data")));
        let file = file.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if directory.is_some() => HeaderError::NotPerfData.into(),
            io::ErrorKind::NotFound => Cause::Missing,
            io::ErrorKind::PermissionDenied => Cause::Denied,
            _ => error.into(),
        });
        let file = file.and_then(|file| {
            if force {
                Ok(file)
            } else {
                source::check_owner(&file).map(|()| file)
            }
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
        let files = sources
            .iter()
            .filter_map(Source::mapped_file)
            .cloned()
            .collect();
        Self {
            scanner,
            sources: sources.into(),
            files,
            ended: false,
            damage_found_by_workers: Mutex::new(None),
        }
    }

    /// Its tally, and in pipe mode its build-ids, are complete only after the last window.
    #[inline]
    pub fn recording(&self) -> &Recording {
        &self.scanner.recording
    }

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

    /// Scans on. An uncompressed file is one window; a live stream gives one whenever it pauses.
    pub fn next_window(&mut self) -> Result<Option<Window>, Error> {
        self.gather_late_damage();
        self.scan().map_err(|cause| self.error(cause))
    }

    /// A session of its own over the start of a large file that this one has yet to scan.
    pub fn preview(&self) -> Option<Self> {
        let is_fresh = self.recording().file_header.is_some() && self.scanner.is_at_start();
        let source = self.sources.front().filter(|_| is_fresh)?.preview()?;
        let mut scanner = Scanner::default();
        (scanner.recording, scanner.timed) = (self.recording().clone(), self.scanner.timed);
        scanner.adopt_features();
        Some(Self::over(scanner, vec![source]))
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
        self.scanner.close_chunk()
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
        let mut found = self
            .damage_found_by_workers
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        *found = Some(found.map_or(damage, |found| found.min(damage)));
    }

    fn gather_late_damage(&mut self) {
        let found = self
            .damage_found_by_workers
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let tally = &mut self.scanner.recording.tally;
        found
            .take()
            .into_iter()
            .for_each(|damage| tally.note_damage(damage));
        // Zeros past a new end nearly always show as a bad record, whose offset says more.
        if let (None, Some(file)) = (tally.damage, self.files.iter().find(|file| file.shrank())) {
            self.scanner.note_damage(file.len() as u64, DamageKind::Cut);
        }
    }
}
