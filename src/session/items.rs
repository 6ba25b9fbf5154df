//! Decodes a chunk's records. Runs on workers, without allocating.

use std::io;

use rustc_hash::FxHashMap;

use super::Session;
use super::chunk::{Chunk, CounterKey};
use super::history::Moment;
use super::recording::DamageKind;
use super::scanner::counter_key;
use crate::format::{RawRecord, Sample, SampleId, record_kind, sample_bit};

/// One sample of one event. A record that reads a group's counters gives one for each member.
#[derive(Clone, Copy, Debug)]
pub struct Hit<'a> {
    pub event: usize,
    pub period: u64,
    /// The event whose attr describes `sample`: the leader of a group that is read.
    pub sampler: usize,
    pub sample: &'a Sample<'a>,
    pub moment: Moment,
}

pub enum Item<'a> {
    Hit(Hit<'a>),
    /// Any record but a sample.
    Other {
        id: SampleId,
        moment: Moment,
    },
}

impl Session {
    /// Visits a chunk's records in file order, each with the bytes that it was decoded from.
    /// Records that do not decode are noted as damage.
    #[inline]
    pub fn visit(&self, chunk: &Chunk, mut visit: impl FnMut(Item, RawRecord)) -> io::Result<()> {
        let (mut counters, mut buffer, mut done) = (chunk.counters.clone(), Vec::new(), 0);
        while done < chunk.size() {
            let (piece, position) = (
                chunk.piece(done, &mut buffer)?,
                chunk.position + done as u64,
            );
            let end = self.visit_piece(chunk, piece, position, &mut counters, &mut visit);
            // The file has changed since the scan.
            if end == position {
                self.note_damage(chunk, end, DamageKind::Cut);
                break;
            }
            done += (end - position) as usize;
        }
        chunk.release();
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
            let moment = |time| Moment {
                time: chunk.time_of(time, self.scanner.timed),
                position,
            };
            if raw.kind != record_kind::SAMPLE {
                if let Ok(id) = recording.trailer_of(raw) {
                    visit(
                        Item::Other {
                            id,
                            moment: moment(id.time),
                        },
                        raw,
                    );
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
            let hit = Hit {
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
                let before =
                    counters.insert(counter_key(attr, member.id, sample.id.tid), member.value);
                // A count that has fallen belongs to a new thread with a reused tid.
                let period = member
                    .value
                    .checked_sub(before.unwrap_or(0))
                    .unwrap_or(member.value);
                let event = if member.id == 0 {
                    Some(sampler)
                } else {
                    recording.events.with_id(member.id)
                };
                if let (Some(event), 1..) = (event, period) {
                    visit(
                        Item::Hit(Hit {
                            event,
                            period,
                            ..hit
                        }),
                        raw,
                    );
                }
            }
        }
        next
    }
}
