//! Opens a file, a directory or a stream, and feeds its bytes to the scanner.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::file::RecordingFile;
use super::framer::{Framer, Input};
use super::scanner::Scanner;
use super::{Cause, sections};
use crate::format::{Header, HeaderError};

/// Holds several of the largest records, which recovery from damage must see at once.
const STREAM_BUFFER: usize = 512 << 10;
/// A recorder advances its header a few times a second, so a second try nearly always holds.
const OPEN_TRIES: usize = 8;

/// One run of records, with its own zstd stream.
pub(super) struct Source {
    /// The number of a `data.N` file.
    part: Option<u32>,
    framer: Framer,
    bytes: Bytes,
}

enum Bytes {
    Mapped {
        file: Arc<RecordingFile>,
        rest: Range<usize>,
    },
    Stream {
        file: File,
        buffer: Vec<u8>,
        filled: usize,
        offset: u64,
    },
}

#[derive(PartialEq, Eq)]
pub(super) enum Progress {
    Paused,
    /// The stream has nothing to read for now.
    Idle,
    Ended,
}

/// Reads the header into `scanner`, and returns the sources of the records.
pub(super) fn open(
    mut file: File,
    directory: Option<&Path>,
    scanner: &mut Scanner,
) -> Result<Vec<Source>, Cause> {
    let (metadata, mut start) = (file.metadata()?, Vec::new());
    if metadata.is_file() {
        file.rewind()?;
    }
    ((&mut file).take(Header::PIPE_SIZE as u64)).read_to_end(&mut start)?;
    if !Header::may_start(&start) && directory.is_none() {
        return Err(Cause::OtherFormat { start, rest: file });
    } else if !metadata.is_file() {
        return open_stream(file, start, scanner);
    }
    scanner.recording.modified = metadata.modified().ok();
    let mut sources = vec![open_file(&file, scanner)?];
    match directory {
        Some(directory) => sources.extend(thread_files(directory)?),
        None if scanner.recording.features.directory.is_some() => {
            return Err(Cause::PartOfDirectory);
        }
        None => {}
    }
    scanner.holds_all |= sources.len() > 1;
    Ok(sources)
}

/// Refuses another user's file, which could name any path for us to open.
pub(super) fn check_owner(file: &File) -> Result<(), Cause> {
    let metadata = file.metadata()?;
    let trusted = [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid());
    if trusted || !metadata.is_file() {
        Ok(())
    } else {
        Err(Cause::Foreign)
    }
}

/// `start` is what has been read of it.
fn open_stream(
    mut file: File,
    start: Vec<u8>,
    scanner: &mut Scanner,
) -> Result<Vec<Source>, Cause> {
    match Header::decode(&start) {
        Ok(Header::Pipe(endian)) => {
            scanner.recording.endian = endian;
            // Fewer and larger reads; a refusal only costs speed.
            let _ = rustix::pipe::fcntl_setpipe_size(&file, STREAM_BUFFER);
            let (buffer, offset) = (vec![0; STREAM_BUFFER], start.len() as u64);
            Ok(vec![Source::new(Bytes::Stream {
                file,
                buffer,
                filled: 0,
                offset,
            })])
        }
        // A file was piped in. Its features come last but are needed first, so it is copied.
        Ok(Header::File(_)) | Err(HeaderError::Cut) => {
            let mut copy = tempfile::tempfile()?;
            copy.write_all(&start)?;
            io::copy(&mut file, &mut copy)?;
            Ok(vec![open_file(&copy, scanner)?])
        }
        Err(error) => Err(error.into()),
    }
}

fn open_file(file: &File, scanner: &mut Scanner) -> Result<Source, Cause> {
    let mut tries = 0;
    loop {
        let mapped = Arc::new(RecordingFile::whole(file)?);
        if mapped.is_empty() {
            return Err(Cause::Empty);
        }
        let header = match Header::decode(&mapped)? {
            Header::File(header) => header,
            Header::Pipe(endian) => {
                scanner.recording.endian = endian;
                return Ok(Source::mapped(mapped, Header::PIPE_SIZE..usize::MAX));
            }
        };
        let mut recording = scanner.recording.clone();
        let found = sections::read(&mapped, &header, &mut recording);
        let settled = file.metadata()?.len() == mapped.len() as u64
            && Header::decode(&mapped) == Ok(Header::File(header.clone()));
        tries += 1;
        if settled || tries == OPEN_TRIES {
            let (events, data) = found?;
            scanner.recording = recording;
            for event in events {
                scanner.add_event(event)?;
            }
            scanner.adopt_features();
            return Ok(Source::mapped(mapped, data));
        }
    }
}

/// The files `data.N` that `perf record --threads` writes beside `data`.
fn thread_files(directory: &Path) -> io::Result<Vec<Source>> {
    let mut numbered = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let number = path
            .extension()
            .and_then(|number| number.to_str()?.parse::<u32>().ok());
        if let (Some(number), true) = (
            number,
            path.file_stem() == Some("data".as_ref()) && path.is_file(),
        ) {
            numbered.push((number, path));
        }
    }
    numbered.sort();
    let source = |(number, path)| {
        let file = Arc::new(RecordingFile::part(&File::open(path)?)?);
        Ok(Source {
            part: Some(number),
            ..Source::mapped(file, 0..usize::MAX)
        })
    };
    numbered.into_iter().map(source).collect()
}

impl Source {
    fn new(bytes: Bytes) -> Self {
        Self {
            part: None,
            framer: Framer::default(),
            bytes,
        }
    }

    fn mapped(file: Arc<RecordingFile>, range: Range<usize>) -> Self {
        let rest = range.start..range.end.min(file.len());
        Self::new(Bytes::Mapped { file, rest })
    }

    pub fn mapped_file(&self) -> Option<&Arc<RecordingFile>> {
        match &self.bytes {
            Bytes::Mapped { file, .. } => Some(file),
            Bytes::Stream { .. } => None,
        }
    }

    /// Scans until a window is full, the stream runs dry, or the source ends.
    pub fn advance(&mut self, scanner: &mut Scanner) -> io::Result<Progress> {
        scanner.chunks.part = self.part;
        let end = match &mut self.bytes {
            Bytes::Mapped { file, rest } => {
                let input = Input::File(file, rest.start as u64);
                rest.start += self
                    .framer
                    .feed(scanner, &file[rest.clone()], input, true)?;
                if rest.start < rest.end {
                    return Ok(Progress::Paused);
                }
                rest.end as u64
            }
            Bytes::Stream {
                file,
                buffer,
                filled,
                offset,
            } => loop {
                let read = match file.read(&mut buffer[*filled..]) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read?,
                };
                *filled += read;
                let (bytes, input) = (&buffer[..*filled], Input::Stream(*offset));
                let used = self.framer.feed(scanner, bytes, input, read == 0)?;
                buffer.copy_within(used..*filled, 0);
                *filled -= used;
                *offset += used as u64;
                if read == 0 {
                    break *offset;
                } else if scanner.chunks.has_full_window() {
                    return Ok(Progress::Paused);
                } else if is_idle(file) {
                    return Ok(Progress::Idle);
                }
            },
        };
        scanner.lookahead = Default::default();
        self.framer.finish(scanner, end)?;
        Ok(Progress::Ended)
    }
}

/// A writer that is merely slower than us is not idle.
fn is_idle(stream: &File) -> bool {
    let timeout = Timespec {
        tv_sec: 0,
        tv_nsec: 20_000_000,
    };
    rustix::event::poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&timeout)) == Ok(0)
}
