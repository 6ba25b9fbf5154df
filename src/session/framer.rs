//! Turns bytes into records: skips payloads, expands zstd, and finds its way back after damage.

use std::io;
use std::sync::Arc;

use zstd::stream::raw::{Decoder, Operation};

use super::file::RecordingFile;
use super::recording::{DamageKind, Recording};
use super::scanner::{Origin, Scanner};
use crate::format::{Extent, RawRecord, Record, record_kind};

/// Tracepoint formats take a few KiB each, but old files also hold all of kallsyms.
const TRACING_DATA_LIMIT: u64 = 256 << 20;
/// Recordings compress 5 to 500 times.
const EXPANSION_LIMIT: u64 = 4096;
const EXPANSION_ALLOWANCE: u64 = 8 << 20;
/// More than the two largest records, which is as far as [`resumes`] looks.
const INFLATE_STEP: usize = 256 << 10;

/// The state of one stream of records.
#[derive(Default)]
pub(super) struct Framer {
    /// What is left of a payload outside its record, and whether it is tracing data.
    payload: Option<(u64, bool)>,
    /// After damage: looking, byte by byte, for where records start again.
    is_resyncing: bool,
    inflater: Option<Box<Inflater>>,
}

/// Where the bytes that a framer is fed lie.
#[derive(Clone, Copy)]
pub(super) enum Input<'a> {
    File(&'a Arc<RecordingFile>, u64),
    Stream(u64),
    /// They were expanded from the compressed record at this offset.
    Expanded(u64),
}

struct Inflater {
    /// `None` once the stream has proved corrupt: all that follows depends on that part.
    decoder: Option<Decoder<'static>>,
    framer: Framer,
    buffer: Vec<u8>,
    /// The start of `buffer` holds the part of a record that straddles two pieces.
    filled: usize,
    /// How many more bytes may come out before the stream is taken for a zip bomb.
    allowance: u64,
    /// The offset of the latest piece.
    offset: u64,
}

impl<'a> Input<'a> {
    #[inline]
    fn origin(self, used: usize) -> Origin<'a> {
        let (file, offset) = match self {
            Self::File(file, offset) => (Some(file), offset + used as u64),
            Self::Stream(offset) => (None, offset + used as u64),
            Self::Expanded(offset) => (None, offset),
        };
        Origin { file, offset }
    }
}

impl Framer {
    /// Scans whole records from the start of `bytes`, and returns the length used. In a file, it
    /// pauses when a window is full. `last` says that no more bytes will follow.
    pub fn feed(
        &mut self,
        scanner: &mut Scanner,
        bytes: &[u8],
        input: Input,
        last: bool,
    ) -> io::Result<usize> {
        let endian = scanner.recording.endian;
        let mut used = 0;
        // The size of one of perf's own records cannot be checked. If damage follows the latest,
        // `unchecked`, the search for sound records starts inside it, unless it was `searched`.
        let (mut unchecked, mut searched) = (0..0, 0);
        while used < bytes.len() {
            let (rest, origin) = (&bytes[used..], input.origin(used));
            if self.payload.is_some() {
                used += self.take_payload(scanner, rest);
                continue;
            }
            if self.is_resyncing {
                match resumes(rest, &scanner.recording, last) {
                    Some(true) => self.is_resyncing = false,
                    Some(false) => used += 1,
                    None => break,
                }
                continue;
            }
            if let len @ 1.. = scanner.accept_run(rest, origin)? {
                used += len;
                continue;
            }
            let found = match RawRecord::first(rest, endian) {
                Ok(Some(raw)) => match raw.extent(rest, &scanner.recording.events) {
                    Extent::Whole => Ok(raw),
                    Extent::Short => Err(DamageKind::BadRecord),
                    Extent::Overlong(len) => {
                        accept_trimmed(scanner, raw, len, origin.offset)?;
                        used += len;
                        continue;
                    }
                },
                Ok(None) if !last => break,
                Ok(None) => Err(DamageKind::Cut),
                Err(_) => Err(DamageKind::BadRecord),
            };
            match found {
                Ok(raw) if raw.kind < record_kind::FIRST_USER => {
                    used += raw.bytes.len();
                    scanner.accept(raw, origin)?;
                }
                Ok(raw) => {
                    unchecked = used + RawRecord::HEADER_SIZE..used + raw.bytes.len();
                    used = unchecked.end;
                    let room = last.then_some((bytes.len() - used) as u64);
                    self.accept_user_record(scanner, raw, (input, origin), room)?;
                    if origin.file.is_some() && scanner.chunks.has_full_window() {
                        break;
                    }
                }
                Err(kind) => {
                    scanner.note_damage(origin.offset, kind);
                    // A compressed record that is cut may still hold whole zstd blocks.
                    if let Some(piece) = RawRecord::cut_compressed_piece(rest, endian) {
                        self.inflate(scanner, piece, input, origin.offset)?;
                    }
                    let may_be_too_long = kind == DamageKind::BadRecord
                        && unchecked.end == used
                        && unchecked.start > searched;
                    searched = searched.max(used);
                    used = if may_be_too_long {
                        unchecked.start
                    } else {
                        used + 1
                    };
                    self.is_resyncing = true;
                }
            }
        }
        Ok(used)
    }

    /// Ends the stream at `offset`, and notes damage if that is inside something.
    pub fn finish(&mut self, scanner: &mut Scanner, offset: u64) -> io::Result<()> {
        if self.payload.is_some() {
            scanner.note_damage(offset, DamageKind::Cut);
        }
        match &mut self.inflater {
            Some(inflater) => inflater.scan(scanner, true),
            None => Ok(()),
        }
    }

    /// `room` is how many bytes follow the record, if that is known.
    fn accept_user_record(
        &mut self,
        scanner: &mut Scanner,
        raw: RawRecord,
        (input, origin): (Input, Origin),
        room: Option<u64>,
    ) -> io::Result<()> {
        if matches!(raw.kind, record_kind::COMPRESSED | record_kind::COMPRESSED2) {
            scanner.count(raw.kind);
            return match Record::decode(raw) {
                Ok(Record::Compressed(piece)) => self.inflate(scanner, piece, input, origin.offset),
                _ => {
                    scanner.note_damage(origin.offset, DamageKind::BadCompression);
                    Ok(())
                }
            };
        }
        let len = raw.payload_len();
        if room.is_some_and(|room| len > room) {
            // If it is the length that is wrong, records follow.
            scanner.note_damage(origin.offset, DamageKind::Cut);
            self.is_resyncing = true;
        } else if len > 0 {
            let tracing = raw.kind == record_kind::TRACING_DATA;
            if tracing && len > TRACING_DATA_LIMIT {
                scanner.note_damage(origin.offset, DamageKind::BadRecord);
                self.is_resyncing = true;
                return Ok(());
            } else if tracing {
                scanner.recording.features.tracing_data = Some(Vec::new());
            }
            self.payload = Some((len, tracing));
        }
        scanner.accept(raw, origin)
    }

    fn take_payload(&mut self, scanner: &mut Scanner, bytes: &[u8]) -> usize {
        let (left, tracing) = self.payload.unwrap_or_default();
        let len = left.min(bytes.len() as u64);
        match &mut scanner.recording.features.tracing_data {
            Some(data) if tracing => data.extend_from_slice(&bytes[..len as usize]),
            _ => scanner.recording.tally.aux_bytes += len,
        }
        self.payload = (len < left).then_some((left - len, tracing));
        len as usize
    }

    fn inflate(
        &mut self,
        scanner: &mut Scanner,
        piece: &[u8],
        input: Input,
        offset: u64,
    ) -> io::Result<()> {
        let inflater = match (&mut self.inflater, input) {
            // Nothing compresses twice.
            (_, Input::Expanded(_)) => {
                scanner.note_damage(offset, DamageKind::BadRecord);
                return Ok(());
            }
            (Some(inflater), _) => inflater,
            (vacant, _) => vacant.insert(Box::new(Inflater::new()?)),
        };
        inflater.offset = offset;
        inflater.expand(scanner, piece)
    }
}

impl Inflater {
    fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Some(Decoder::new()?),
            framer: Framer::default(),
            buffer: vec![0; INFLATE_STEP],
            filled: 0,
            allowance: EXPANSION_ALLOWANCE,
            offset: 0,
        })
    }

    fn expand(&mut self, scanner: &mut Scanner, mut piece: &[u8]) -> io::Result<()> {
        self.allowance += piece.len() as u64 * EXPANSION_LIMIT;
        while let Some(decoder) = &mut self.decoder {
            let room = &mut self.buffer[self.filled..];
            let Ok(step) = decoder.run_on_buffers(piece, room) else {
                self.decoder = None;
                scanner.note_damage(self.offset, DamageKind::BadCompression);
                break;
            };
            let drained = step.bytes_written < room.len();
            piece = &piece[step.bytes_read..];
            self.filled += step.bytes_written;
            let left = self.allowance.checked_sub(step.bytes_written as u64);
            self.allowance = left.ok_or_else(too_compressed)?;
            self.scan(scanner, false)?;
            if piece.is_empty() && drained {
                break;
            }
        }
        Ok(())
    }

    fn scan(&mut self, scanner: &mut Scanner, last: bool) -> io::Result<()> {
        let (bytes, input) = (&self.buffer[..self.filled], Input::Expanded(self.offset));
        let used = self.framer.feed(scanner, bytes, input, last)?;
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        match last {
            true => self.framer.finish(scanner, self.offset),
            false => Ok(()),
        }
    }
}

fn too_compressed() -> io::Error {
    io::Error::other(format!(
        "its compressed data expands more than {EXPANSION_LIMIT} times, which no real recording \
         does; record again without -z"
    ))
}

/// Accepts a copy of a record, with its size put right.
#[cold]
fn accept_trimmed(
    scanner: &mut Scanner,
    raw: RawRecord,
    len: usize,
    offset: u64,
) -> io::Result<()> {
    scanner.note_damage(offset, DamageKind::BadRecord);
    let bytes = &raw.trimmed(len);
    scanner.accept(RawRecord { bytes, ..raw }, Origin { file: None, offset })
}

/// Whether records start here: a sound one, then a header or the end. `None` if that depends on
/// bytes yet to come.
fn resumes(bytes: &[u8], recording: &Recording, last: bool) -> Option<bool> {
    let endian = recording.endian;
    if bytes.len() >= RawRecord::HEADER_SIZE && !RawRecord::starts_plausibly(bytes, endian) {
        return Some(false);
    }
    let Ok(Some(raw)) = RawRecord::first(bytes, endian) else {
        return last.then_some(false);
    };
    let after = &bytes[raw.bytes.len()..];
    let is_followed = match after.len() < RawRecord::HEADER_SIZE {
        true => last.then_some(true)?,
        false => RawRecord::starts_plausibly(after, endian),
    };
    Some(is_followed && raw.extent(bytes, &recording.events) == Extent::Whole)
}
