//! Turns bytes into records: skips payloads, expands zstd, and finds its way back after damage.

use std::io;
use std::sync::Arc;

use zstd::stream::raw::{Decoder, Operation};

use super::recording::DamageKind;
use super::scanner::{Origin, Scanner};
use crate::format::{Endian, RawRecord, Record, record_kind};
use crate::sys::mapped::Mapped;

/// Tracepoint formats take a few KiB each, but old files also hold all of kallsyms.
const TRACING_DATA_LIMIT: u64 = 256 << 20;
/// Recordings compress 5 to 500 times.
const EXPANSION_LIMIT: u64 = 4096;
const EXPANSION_ALLOWANCE: u64 = 64 << 20;
const INFLATE_STEP: usize = 256 << 10;
/// How many records in a row must look right before we trust an offset again.
const RESYNC_RUN: usize = 4;

/// The state of one stream of records.
#[derive(Default)]
pub(super) struct Framer {
    /// What is left of a payload outside its record, and whether it is tracing data.
    payload: Option<(u64, bool)>,
    lost_step: bool,
    inflater: Option<Inflater>,
}

struct Inflater {
    /// `None` once the stream has proved corrupt.
    decoder: Option<Decoder<'static>>,
    buffer: Vec<u8>,
    /// The start of `buffer` holds the part of a record that straddles two pieces.
    filled: usize,
    allowance: u64,
}

impl Framer {
    /// Scans whole records from the start of `bytes`, which lie at `offset` of the input, until
    /// `pause` says so. Returns the length used. `last` says that no more bytes will follow.
    pub fn feed(
        &mut self,
        scanner: &mut Scanner,
        bytes: &[u8],
        (file, offset): (Option<&Arc<Mapped>>, u64),
        last: bool,
        pause: impl Fn(&Scanner) -> bool,
    ) -> io::Result<usize> {
        let endian = scanner.recording.endian;
        let mut used = 0;
        while used < bytes.len() {
            let (rest, offset) = (&bytes[used..], offset + used as u64);
            if self.payload.is_some() {
                used += self.take_payload(scanner, rest);
                continue;
            }
            if self.lost_step {
                match starts_records(rest, endian) {
                    Some(false) => used += 1,
                    None if !last => break,
                    None => used += 1,
                    Some(true) => self.lost_step = false,
                }
                continue;
            }
            let raw = match RawRecord::first(rest, endian) {
                Ok(Some(raw)) => raw,
                Ok(None) if !last => break,
                outcome => {
                    let kind = if outcome.is_ok() {
                        DamageKind::Cut
                    } else {
                        DamageKind::BadRecord
                    };
                    scanner.note_damage(offset, kind);
                    self.salvage_compressed(scanner, rest, offset)?;
                    self.lost_step = true;
                    used += 1;
                    continue;
                }
            };
            used += raw.bytes.len();
            if raw.kind < record_kind::FIRST_USER {
                scanner.accept(raw, Origin { file, offset })?;
            } else {
                self.accept_user_record(scanner, raw, Origin { file, offset })?;
                if pause(scanner) {
                    break;
                }
            }
        }
        Ok(used)
    }

    /// Notes damage if the stream has ended inside something.
    pub fn finish(&self, scanner: &mut Scanner, offset: u64) {
        if self.payload.is_some()
            || self
                .inflater
                .as_ref()
                .is_some_and(|inflater| inflater.filled > 0)
        {
            scanner.note_damage(offset, DamageKind::Cut);
        }
    }

    fn accept_user_record(
        &mut self,
        scanner: &mut Scanner,
        raw: RawRecord,
        origin: Origin,
    ) -> io::Result<()> {
        if matches!(raw.kind, record_kind::COMPRESSED | record_kind::COMPRESSED2) {
            scanner.count(raw.kind);
            return match Record::decode(raw) {
                Ok(Record::Compressed(piece)) => self.inflate(scanner, piece, origin.offset),
                _ => Ok(scanner.note_damage(origin.offset, DamageKind::BadCompression)),
            };
        }
        if let len @ 1.. = raw.payload_len() {
            let tracing = raw.kind == record_kind::TRACING_DATA && len <= TRACING_DATA_LIMIT;
            if tracing {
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

    /// A compressed record that is cut may still hold whole zstd blocks.
    fn salvage_compressed(
        &mut self,
        scanner: &mut Scanner,
        rest: &[u8],
        offset: u64,
    ) -> io::Result<()> {
        match RawRecord::cut_compressed_piece(rest, scanner.recording.endian) {
            Some(piece) => self.inflate(scanner, piece, offset),
            None => Ok(()),
        }
    }

    fn inflate(&mut self, scanner: &mut Scanner, mut piece: &[u8], offset: u64) -> io::Result<()> {
        let inflater = match &mut self.inflater {
            Some(inflater) => inflater,
            None => self.inflater.insert(Inflater {
                decoder: Some(Decoder::new()?),
                buffer: vec![0; INFLATE_STEP],
                filled: 0,
                allowance: EXPANSION_ALLOWANCE,
            }),
        };
        inflater.allowance += piece.len() as u64 * EXPANSION_LIMIT;
        while let Some(decoder) = &mut inflater.decoder {
            let room = &mut inflater.buffer[inflater.filled..];
            let Ok(step) = decoder.run_on_buffers(piece, room) else {
                inflater.give_up(scanner, offset);
                break;
            };
            let drained = step.bytes_written < room.len();
            piece = &piece[step.bytes_read..];
            inflater.filled += step.bytes_written;
            inflater.allowance = inflater.allowance.checked_sub(step.bytes_written as u64).ok_or_else(|| {
                io::Error::other(format!("its compressed data expands more than {EXPANSION_LIMIT} times, which no real recording does"))
            })?;
            inflater.scan(scanner, offset)?;
            if piece.is_empty() && drained {
                break;
            }
        }
        Ok(())
    }
}

impl Inflater {
    fn scan(&mut self, scanner: &mut Scanner, offset: u64) -> io::Result<()> {
        let mut used = 0;
        loop {
            match RawRecord::first(&self.buffer[used..self.filled], scanner.recording.endian) {
                Ok(Some(raw)) => {
                    scanner.accept(raw, Origin { file: None, offset })?;
                    used += raw.bytes.len();
                }
                Ok(None) => break,
                Err(_) => return Ok(self.give_up(scanner, offset)),
            }
        }
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(())
    }

    /// Everything later in a zstd stream depends on the part that is corrupt.
    fn give_up(&mut self, scanner: &mut Scanner, offset: u64) {
        (self.decoder, self.filled) = (None, 0);
        scanner.note_damage(offset, DamageKind::BadCompression);
    }
}

/// Whether records start here, or `None` if that depends on bytes yet to come.
fn starts_records(mut bytes: &[u8], endian: Endian) -> Option<bool> {
    for seen in 0..RESYNC_RUN {
        match RawRecord::first(bytes, endian) {
            Ok(Some(raw)) if raw.is_plausible() => bytes = &bytes[raw.bytes.len()..],
            Ok(None) => return (seen > 0 && bytes.is_empty()).then_some(true),
            _ => return Some(false),
        }
    }
    Some(true)
}
