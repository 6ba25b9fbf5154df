//! What records other than samples say about the recording: events, features, losses and notes.

use std::io;

use super::Scanner;
use crate::format::{
    EventDescription, Flag, Malformed, Note, RawRecord, Record, feature, record_kind, sample_bit,
};

/// Ten times the tracepoints of a large kernel.
const EVENT_LIMIT: usize = 1 << 16;
/// More than our recorder has reasons to give.
const MAX_RUNTIME_NOTICES: usize = 32;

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
        self.lookahead.discard();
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
        let (events, features) = (&mut self.recording.events, &self.recording.features);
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

    pub fn count(&mut self, kind: u32) {
        *self.recording.tally.records.entry(kind).or_default() += 1;
    }

    pub(super) fn accept_event(&mut self, raw: RawRecord) -> io::Result<Result<(), Malformed>> {
        self.count(raw.kind);
        let Ok(Record::Attr { attr, ids }) = Record::decode(raw) else {
            return Ok(Err(Malformed));
        };
        let (ids, name) = (ids.iter().collect(), None);
        self.add_event(EventDescription { attr, ids, name }).map(Ok)
    }

    pub(super) fn accept_other(&mut self, raw: RawRecord) -> Result<(), Malformed> {
        self.count(raw.kind);
        let record = Record::decode(raw)?;
        let id = self.recording.trailer_of(raw)?;
        let change = self.timeline.read(&record);
        if raw.kind < record_kind::FIRST_USER {
            let moment = self.stamp(id.time);
            self.changes.extend(change.map(|change| (moment, change)));
        }
        let (features, tally) = (&mut self.recording.features, &mut self.recording.tally);
        match record {
            Record::Lost { count, .. } => {
                tally.ring_losses = tally.ring_losses.saturating_add(count)
            }
            Record::LostSamples { count, filtered } if !filtered => {
                tally.sample_losses = tally.sample_losses.saturating_add(count);
            }
            Record::Throttle { throttled, .. } if throttled && id.tid != 0 => tally.throttles += 1,
            Record::DeferredCallchain { cookie, frames } => {
                self.deferred
                    .insert((id.tid, cookie), frames.as_bytes().into());
            }
            Record::EventName { id, name } => {
                if let Some(index) = self.recording.events.with_id(id) {
                    self.recording.events.rename(index, name);
                }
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
            Record::Note(Note::UnreadRuntime { why }) => {
                let known = &mut tally.unread_runtimes;
                known.extend(
                    (known.len() < MAX_RUNTIME_NOTICES && !known.contains(&why)).then_some(why),
                );
            }
            Record::Note(Note::End) => tally.unfinished = false,
            _ => {}
        }
        Ok(())
    }
}
