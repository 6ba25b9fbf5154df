//! The one serial pass: it counts records, gathers them into chunks, and orders the side-band.
//!
//! A round marker is no barrier. It only promises that nothing older than the newest record before
//! the *previous* marker is still to come. That time is the horizon: changes up to it are applied,
//! and chunks that end before it may be worked on.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::chunk::{Chunk, CounterKey, ReadAhead, Spill, Storage};
use super::file::RecordingFile;
use super::history::Moment;
use super::recording::{Damage, DamageKind, Recording};
use super::timeline::{Change, Timeline};
use crate::format::{
    Attr, EventDescription, Flag, Malformed, Note, RawRecord, Record, Sample, SampleId, SampleRun,
    feature, record_kind, sample_bit,
};

/// Beyond this, waiting chunks go to disk.
const HELD_LIMIT: usize = 48 << 20;
/// How much expanded or piped data makes a window.
const WINDOW_LEN: usize = 16 << 20;
/// Ten times the tracepoints of a large kernel.
const EVENT_LIMIT: usize = 1 << 16;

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
    /// See [`Damage::part`].
    pub part: Option<u32>,
    /// Bytes of owned chunks, held or spilled, since the last window.
    fresh_len: usize,
    position: u64,
    newest: u64,
    newest_at_marker: u64,
    horizon: u64,
    changes: Vec<(Moment, Change)>,
    counters: FxHashMap<CounterKey, u64>,
    read_ahead: ReadAhead,
    open: Option<Chunk>,
    held: Vec<Chunk>,
    held_len: usize,
    spill: Spill,
}

pub(super) fn counter_key(attr: &Attr, id: u64, tid: u32) -> CounterKey {
    (id, if attr.has(Flag::Inherit) { tid } else { 0 })
}

impl Scanner {
    pub fn add_event(&mut self, event: EventDescription) -> io::Result<()> {
        if self.recording.events.len() == EVENT_LIMIT {
            return Err(io::Error::other(format!(
                "it lists more than {EVENT_LIMIT} events, which no real recording does; record again"
            )));
        }
        let attr = &event.attr;
        let timed = attr.has(Flag::SampleIdAll) && attr.samples(sample_bit::TIME);
        self.timed |= timed;
        // A sample's user frames may come any time later, and backward rings come newest first.
        self.holds_all |= attr.has(Flag::DeferCallchain) || attr.has(Flag::WriteBackward);
        self.recording.events.push(event);
        self.recording.tally.samples.push(0);
        Ok(())
    }

    /// Acts on the features that say something about events or objects.
    pub fn adopt_features(&mut self) {
        self.adopt_event_names();
        self.adopt_build_ids(0);
        self.adopt_arch();
    }

    fn adopt_event_names(&mut self) {
        let Recording {
            events, features, ..
        } = &mut self.recording;
        for (index, described) in features.events.iter().enumerate() {
            let by_id = described.ids.first().and_then(|&id| events.with_id(id));
            let index = by_id.or((index < events.len()).then_some(index));
            if let (Some(index), Some(name)) = (index, &described.name) {
                events.rename(index, name);
            }
        }
    }

    fn adopt_build_ids(&mut self, known: usize) {
        for entry in &self.recording.features.build_ids[known..] {
            self.timeline.objects.list_build_id(entry);
        }
    }

    fn adopt_arch(&mut self) {
        if self.recording.features.arch.is_some() {
            self.timeline.set_arch(self.recording.arch());
        }
    }

    pub fn note_damage(&mut self, offset: u64, kind: DamageKind) {
        let part = self.part;
        self.recording
            .tally
            .note_damage(Damage { part, offset, kind });
    }

    pub fn is_at_start(&self) -> bool {
        self.position == 0
    }

    pub fn has_full_window(&self) -> bool {
        self.fresh_len >= WINDOW_LEN
    }

    #[inline]
    pub fn accept(&mut self, raw: RawRecord, origin: Origin) -> io::Result<()> {
        if !self.extend_chunk(raw.bytes, 1, origin) {
            self.close_chunk()?;
            self.open_chunk(raw, origin);
        }
        let accepted = match raw.kind {
            record_kind::SAMPLE => self.accept_sample(raw, origin),
            record_kind::ATTR => self.accept_event(raw)?,
            _ => self.accept_other(raw),
        };
        if accepted.is_err() {
            self.note_damage(origin.offset, DamageKind::BadRecord);
        }
        self.position += raw.bytes.len() as u64;
        Ok(())
    }

    /// Takes the ordinary samples that `bytes` start with, as far as the open chunk has room, and
    /// returns their length. It does what [`Scanner::accept`] would, for many at once.
    #[inline]
    pub fn accept_run(&mut self, bytes: &[u8], origin: Origin) -> usize {
        let Some(chunk) = self.open.as_ref().filter(|chunk| chunk.is_dense()) else {
            return 0;
        };
        self.read_ahead.reach(self.position, bytes);

        let room = chunk
            .room()
            .min(bytes.len())
            .min(self.read_ahead.left(self.position));
        let Some(run) = SampleRun::first(
            &bytes[..room],
            self.recording.endian,
            &self.recording.events,
        ) else {
            return 0;
        };
        if !self.extend_chunk(&bytes[..run.len], run.count as usize, origin) {
            return 0;
        }
        self.count_samples(run.event, run.count, (run.earliest, run.latest));
        self.position += run.len as u64;
        run.len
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

    #[inline]
    fn extend_chunk(&mut self, records: &[u8], count: usize, origin: Origin) -> bool {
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

    fn open_chunk(&mut self, raw: RawRecord, origin: Origin) {
        let start = origin.offset as usize;
        let storage = match origin.file {
            Some(file) => Storage::Mapped(file.clone(), start..start + raw.bytes.len()),
            None => Storage::Owned(raw.bytes.to_vec()),
        };
        self.open = Some(Chunk {
            storage,
            records: 1,
            position: self.position,
            part: self.part,
            offset: origin.offset,
            first_time: u64::MAX,
            last_time: 0,
            default_time: self.horizon,
            counters: FxHashMap::default(),
        });
    }

    pub fn close_chunk(&mut self) -> io::Result<()> {
        let Some(mut chunk) = self.open.take() else {
            return Ok(());
        };
        chunk.release();
        chunk.first_time = chunk.first_time.min(chunk.last_time);
        self.fresh_len += chunk.heap_len();
        if self.held_len > HELD_LIMIT {
            self.spill.store(&mut chunk)?;
        }
        self.held_len += chunk.heap_len();
        self.held.push(chunk);
        Ok(())
    }

    /// The moment of the record being accepted.
    #[inline]
    fn stamp(&mut self, time: u64) -> Moment {
        let mut moment = Moment {
            time: 0,
            position: self.position,
        };
        if let Some(chunk) = &mut self.open {
            moment.time = chunk.time_of(time, self.timed);
            chunk.first_time = chunk.first_time.min(moment.time);
            chunk.last_time = chunk.last_time.max(moment.time);
            self.newest = self.newest.max(moment.time);
        }
        moment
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

        if let (true, Some(chunk)) = (attr.samples(sample_bit::READ), &mut self.open) {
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

    pub fn count(&mut self, kind: u32) {
        *self.recording.tally.records.entry(kind).or_default() += 1;
    }

    fn accept_event(&mut self, raw: RawRecord) -> io::Result<Result<(), Malformed>> {
        self.count(raw.kind);
        let Ok(Record::Attr { attr, ids }) = Record::decode(raw) else {
            return Ok(Err(Malformed));
        };
        let (ids, name) = (ids.iter().collect(), None);
        self.add_event(EventDescription { attr, ids, name }).map(Ok)
    }

    fn accept_other(&mut self, raw: RawRecord) -> Result<(), Malformed> {
        self.count(raw.kind);
        let record = Record::decode(raw)?;
        let id = self.recording.trailer_of(raw)?;
        if raw.kind < record_kind::FIRST_USER {
            let moment = self.stamp(id.time);
            self.changes
                .extend(self.timeline.read(&record).map(|change| (moment, change)));
        } else {
            self.timeline.read(&record);
        }
        let Recording {
            events,
            features,
            tally,
            ..
        } = &mut self.recording;
        match record {
            Record::Lost { count, .. } => {
                tally.ring_losses = tally.ring_losses.saturating_add(count)
            }
            Record::LostSamples {
                count,
                filtered: false,
            } => {
                tally.sample_losses = tally.sample_losses.saturating_add(count);
            }
            Record::Throttle {
                throttled: true, ..
            } => tally.throttles += u64::from(id.tid != 0),
            Record::DeferredCallchain { cookie, frames } => {
                self.deferred
                    .insert((id.tid, cookie), frames.as_bytes().into());
            }
            Record::EventName { id, name } => {
                events
                    .with_id(id)
                    .into_iter()
                    .for_each(|index| events.rename(index, name));
            }
            Record::BuildId(entry) => features.build_ids.push(entry),
            Record::Feature { number, payload } => {
                let number = u8::try_from(number).map_err(|_| Malformed)?;
                let known = features.build_ids.len();
                // Each perf ends the list with an empty feature, and pads payloads with zeros.
                if payload.iter().any(|&byte| byte != 0) || number == feature::BRANCH_STACK {
                    features.decode(number, payload, raw.endian)?;
                    match number {
                        feature::EVENT_DESC => self.adopt_event_names(),
                        feature::BUILD_ID => self.adopt_build_ids(known),
                        _ => self.adopt_arch(),
                    }
                }
            }
            Record::FinishedRound if !self.holds_all => {
                self.horizon = std::mem::replace(&mut self.newest_at_marker, self.newest);
            }
            Record::Note(Note::Begin) => tally.unfinished = true,
            Record::Note(Note::Setup(setup)) => tally.setup = Some(setup),
            // A pipe may be live, so its samples cannot wait.
            Record::Note(Note::JitRecordsFollow) => {
                self.holds_all |= self.recording.file_header.is_some()
            }
            Record::Note(Note::OffCpu) => tally.off_cpu = true,
            Record::Note(Note::Stopped { time }) => tally.stops.push(time),
            Record::Note(Note::FewSamples { why }) => tally.few_samples = Some(why),
            Record::Note(Note::End) => tally.unfinished = false,
            _ => {}
        }
        Ok(())
    }

    /// Applies the changes that are due, and returns the chunks that are ready, with the moment
    /// before which no other record will come.
    pub fn take_ready(&mut self, at_end: bool) -> (Vec<Chunk>, Moment) {
        self.fresh_len = 0;
        if self.holds_all && !at_end {
            return (Vec::new(), Moment::default());
        }
        let horizon = if at_end { u64::MAX } else { self.horizon };
        self.changes.sort_by_key(|(moment, _)| *moment);
        let due = self
            .changes
            .partition_point(|(moment, _)| moment.time <= horizon);
        for (moment, change) in self.changes.drain(..due) {
            self.timeline.apply(moment, change);
        }
        let ready: Vec<Chunk> = self
            .held
            .extract_if(.., |chunk| chunk.last_time <= horizon)
            .collect();
        self.held_len -= ready.iter().map(Chunk::heap_len).sum::<usize>();
        let waiting = self.held.iter().chain(&self.open).map(Chunk::earliest);
        let next = Moment {
            time: horizon,
            position: self.position,
        };
        (ready, waiting.fold(next, Moment::min))
    }
}
