//! The one serial pass: it counts records, gathers them into chunks, and orders the side-band.
//!
//! A round marker is no barrier. It only promises that nothing older than the newest record before
//! the *previous* marker is still to come. That time is the horizon: changes up to it are applied,
//! and chunks that end before it may be worked on.

mod chunk_queue;
mod lookahead;
mod side_band;

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::chunk::{Chunk, CounterKey, counter_key};
use super::file::RecordingFile;
use super::moment::Moment;
use super::recording::{Damage, DamageKind, Recording};
use super::timeline::{Change, Timeline};
use crate::format::{Malformed, RawRecord, Sample, SampleId, SampleRun, record_kind, sample_bit};
use chunk_queue::ChunkQueue;
use lookahead::{Lookahead, RUN_LEN};

/// Where a record came from.
#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    /// The file, if the record lies in it at `offset`.
    pub file: Option<&'a Arc<RecordingFile>>,
    pub offset: u64,
}

#[derive(Default)]
pub(super) struct Scanner {
    pub recording: Recording,
    pub timeline: Timeline,
    /// The user frames of deferred callchains, by thread and cookie.
    pub deferred: FxHashMap<(u32, u64), Box<[u8]>>,
    /// Round markers promise nothing, or the caller wants everything at once.
    pub holds_all: bool,
    /// Whether records are ordered by time, rather than by position.
    pub timed: bool,
    pub chunks: ChunkQueue,
    pub lookahead: Lookahead,
    newest: u64,
    newest_at_marker: u64,
    horizon: u64,
    changes: Vec<(Moment, Change)>,
    counters: FxHashMap<CounterKey, u64>,
}

impl Scanner {
    pub fn note_damage(&mut self, offset: u64, kind: DamageKind) {
        let (part, tally) = (self.chunks.part, &mut self.recording.tally);
        tally.note_damage(Damage { part, offset, kind });
    }

    #[inline]
    pub fn accept(&mut self, raw: RawRecord, origin: Origin) -> io::Result<()> {
        self.chunks.add(raw.bytes, 1, origin, self.horizon)?;
        let accepted = match raw.kind {
            record_kind::SAMPLE => self.accept_sample(raw, origin),
            record_kind::ATTR => self.accept_event(raw)?,
            _ => self.accept_other(raw),
        };
        if accepted.is_err() {
            self.note_damage(origin.offset, DamageKind::BadRecord);
        }
        self.chunks.position += raw.bytes.len() as u64;
        Ok(())
    }

    /// Takes the [`SampleRun`] that `bytes` start with, if any, and returns its length. It does what
    /// [`Scanner::accept`] would, for many samples at once.
    #[inline]
    pub fn accept_run(&mut self, bytes: &[u8], origin: Origin) -> io::Result<usize> {
        let (recording, start) = (&self.recording, origin.offset as usize);
        let run = match origin.file {
            Some(file) => (self.lookahead).run_at(file, start..start + bytes.len(), recording),
            None => SampleRun::first(bytes, RUN_LEN, recording.endian, &recording.events),
        };
        let Some(run) = run else { return Ok(0) };
        (self.chunks).add(&bytes[..run.len], run.count as usize, origin, self.horizon)?;
        let times = (run.earliest, run.latest);
        self.count_samples(run.event as usize, run.count.into(), times);
        self.chunks.position += run.len as u64;
        Ok(run.len)
    }

    #[inline]
    fn count_samples(&mut self, event: usize, count: u64, times: (u64, u64)) {
        let tally = &mut self.recording.tally;
        tally.samples[event] += count;
        let (first, last) = tally.sample_times.get_or_insert(times);
        (*first, *last) = (times.0.min(*first), times.1.max(*last));
        self.stamp(times.0);
        self.stamp(times.1);
    }

    /// The moment of the record being accepted.
    #[inline]
    fn stamp(&mut self, time: u64) -> Moment {
        let (position, mut ordered_by) = (self.chunks.position, 0);
        if let Some(chunk) = &mut self.chunks.open {
            ordered_by = chunk.time_of(time, self.timed);
            chunk.first_time = chunk.first_time.min(ordered_by);
            chunk.last_time = chunk.last_time.max(ordered_by);
            self.newest = self.newest.max(ordered_by);
        }
        Moment::new(ordered_by, position)
    }

    #[inline]
    fn accept_sample(&mut self, raw: RawRecord, origin: Origin) -> Result<(), Malformed> {
        let Recording { events, tally, .. } = &mut self.recording;
        let Some(event) = events.event_of(raw) else {
            tally.strays += 1;
            self.note_damage(origin.offset, DamageKind::Stray);
            return Ok(());
        };
        let attr = &events[event].attr;
        let time = SampleId::peek_sample(raw, attr)?.time;

        if let (true, Some(chunk)) = (attr.samples(sample_bit::READ), &mut self.chunks.open) {
            let sample = Sample::decode(raw, attr)?;
            for member in sample.read.members() {
                let key = counter_key(attr, member.id, sample.id.tid);
                let before = self.counters.insert(key, member.value).unwrap_or(0);
                chunk.counters.entry(key).or_insert(before);
            }
        }
        self.count_samples(event, 1, (time, time));
        Ok(())
    }

    /// Applies the changes that are due, and returns the chunks that are ready, with the moment
    /// before which no other record will come.
    pub fn take_ready(&mut self, at_end: bool) -> (Vec<Chunk>, Moment) {
        self.chunks.start_window();
        if self.holds_all && !at_end {
            return (Vec::new(), Moment::default());
        }
        let time = if at_end { u64::MAX } else { self.horizon };
        self.changes.sort_by_key(|(moment, _)| *moment);
        let due = self.changes.partition_point(|(at, _)| at.time <= time);
        for (moment, change) in self.changes.drain(..due) {
            self.timeline.apply(moment, change);
        }
        self.chunks.take_until(time)
    }
}
