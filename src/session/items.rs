//! Decodes a chunk's records. Runs on workers, without allocating.

use std::io;

use rustc_hash::FxHashMap;

use super::Session;
use super::chunk::{Chunk, CounterKey, counter_key};
use super::moment::Moment;
use super::recording::DamageKind;
use crate::format::{RawRecord, Sample, SampleId, record_kind, sample_bit};

/// One sample of one event. A record that reads a group's counters gives one for each member.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    /// Its index in [`Recording::events`](super::Recording::events).
    pub event: usize,
    /// How many occurrences of `event` it stands for.
    pub period: u64,
    /// The event whose attr describes `sample`: the leader of a group that is read.
    pub sampler: usize,
    /// The decoded record.
    pub sample: &'a Sample<'a>,
    /// When it happened, for [`Timeline::view`](super::Timeline::view).
    pub moment: Moment,
}

/// What [`Session::visit`] finds in a chunk.
pub enum Item<'a> {
    /// A sample.
    Hit(Hit<'a>),
    /// Any record but a sample.
    Other {
        /// Who caused it, when and where.
        id: SampleId,
        /// Its place in the order of records.
        moment: Moment,
    },
}

impl Session {
    /// Visits a chunk's records in file order, each with the bytes that it was decoded from.
    /// Records that do not decode are noted as damage.
    #[inline]
    pub fn visit(&self, chunk: &Chunk, mut visit: impl FnMut(Item, RawRecord)) -> io::Result<()> {
        let (mut counters, mut buffer) = (chunk.counters.clone(), Vec::new());
        let mut done = 0;
        while done < chunk.size() {
            let position = chunk.position + done as u64;
            let piece = chunk.piece(done, &mut buffer)?;
            let end = self.visit_piece(chunk, piece, position, &mut counters, &mut visit);
            // The file has changed since the scan.
            if end == position {
                self.note_damage(chunk, end, DamageKind::Cut);
                break;
            }
            let start = std::mem::replace(&mut done, (end - chunk.position) as usize);
            if buffer.is_empty() {
                chunk.release(start..done);
            }
        }
        Ok(())
    }

    /// Visits the whole records that start at position `next`, and returns where they end.
    #[inline]
    fn visit_piece(
        &self,
        chunk: &Chunk,
        bytes: &[u8],
        mut next: u64,
        counters: &mut FxHashMap<CounterKey, u64>,
        visit: &mut impl FnMut(Item, RawRecord),
    ) -> u64 {
        let recording = self.recording();
        let (mut sample, mut decoded_for) = (Sample::default(), 0);
        for raw in RawRecord::all(bytes, recording.endian) {
            let position = next;
            next += raw.bytes.len() as u64;
            let moment = |time| Moment::new(chunk.time_of(time, self.scanner.timed), position);
            if raw.kind != record_kind::SAMPLE {
                if let Ok(id) = recording.trailer_of(raw) {
                    let moment = moment(id.time);
                    visit(Item::Other { id, moment }, raw);
                }
                continue;
            }
            let Some(sampler) = recording.events.event_of(raw) else {
                continue;
            };
            let attr = &recording.events[sampler].attr;
            if std::mem::replace(&mut decoded_for, sampler) != sampler {
                sample = Sample::default();
            }
            if sample.decode_over(raw, attr).is_err() {
                self.note_damage(chunk, position, DamageKind::BadRecord);
                continue;
            }
            let moment = moment(sample.id.time);
            let mut hit = Hit {
                event: sampler,
                period: sample.period,
                sampler,
                sample: &sample,
                moment,
            };
            if !attr.samples(sample_bit::READ) {
                visit(Item::Hit(hit), raw);
                continue;
            }
            for member in sample.read.members() {
                let key = counter_key(attr, member.id, sample.id.tid);
                let before = counters.insert(key, member.value).unwrap_or(0);
                // A count that has fallen belongs to a new thread with a reused tid.
                hit.period = member.value.checked_sub(before).unwrap_or(member.value);
                let event = match member.id {
                    0 => Some(sampler),
                    id => recording.events.with_id(id),
                };
                if let (Some(event), 1..) = (event, hit.period) {
                    visit(Item::Hit(Hit { event, ..hit }), raw);
                }
            }
        }
        next
    }
}
