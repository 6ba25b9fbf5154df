//! Decodes a chunk's records. Runs on workers, without allocating.

use std::io;

use super::Session;
use super::chunk::{Chunk, ReadAhead};
use super::history::Moment;
use super::recording::{Damage, DamageKind};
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
        let bytes = chunk.bytes()?;
        let recording = self.recording();
        let mut counters = chunk.counters.clone();
        let (mut sample, mut decoded_for) = (Sample::default(), 0);
        let mut next = chunk.position;
        let mut read_ahead = chunk.is_dense().then(ReadAhead::default);
        let damaged = |position, kind| {
            let (part, offset) = (chunk.part, chunk.offset_of(position));
            self.note_damage(Damage { part, offset, kind });
        };
        for raw in RawRecord::all(&bytes, recording.endian) {
            let position = next;
            next += raw.bytes.len() as u64;
            if let Some(read_ahead) = &mut read_ahead {
                read_ahead.reach(next, &bytes[(next - chunk.position) as usize..]);
            }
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
                damaged(position, DamageKind::BadRecord);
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
        // The file has changed since the scan.
        if next < chunk.position + bytes.len() as u64 {
            damaged(next, DamageKind::Cut);
        }
        chunk.release();
        Ok(())
    }
}
