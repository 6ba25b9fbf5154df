//! The last stage: orders records, has them converted, acts on their hits, and writes them.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use rustc_hash::FxHashSet;

use super::Error;
use super::batch::{Backlog, Batch};
use super::crew::Crew;
use super::drain::TICK;
use super::files::{Files, Place};
use super::jit::Runtimes;
use super::keeper::{self, Keepsake};
use super::options::{BuildIds, Options};
use super::order::Sorter;
use super::output::{Output, put};
use super::sources::Sources;
use super::state::{SYNTHESIZED, State};
use super::summary::Summary;
use super::worker::Hit;
use crate::base::{CpuMode, Identity, ObjectKind};
use crate::binary::{Cache, CacheError};
use crate::format::{BuildIdEntry, Note, Record, SampleId};
use crate::sys::signals::Flag;

/// What the supervisor and the sequencer tell each other.
pub struct Mailbox {
    /// When a new file was asked for.
    pub switch_request: Mutex<Option<Instant>>,
    /// Left before the last batches are drained.
    pub ending: OnceLock<Ending>,
    /// The sequencer can write no more.
    pub exhausted: Flag,
}

pub struct Ending {
    /// When the events were turned off, by their clock.
    pub time: Option<u64>,
    /// What [`Sources::lost`] gave.
    pub lost: Vec<u64>,
}

pub struct Sequencer {
    pub sources: Arc<Sources>,
    pub backlog: Arc<Backlog>,
    pub files: Arc<Files>,
    pub runtimes: Arc<Runtimes>,
    pub mailbox: Arc<Mailbox>,
    pub options: Options,
    pub sorter: Sorter,
    pub state: State,
    pub crew: Crew,
    pub output: Output,
    /// `None` if the cache is to be left alone.
    pub keeper: Option<Sender<Keepsake>>,
    pub kept: FxHashSet<Identity>,
    /// For each event, the records that we gave up.
    pub dropped: Vec<u64>,
    pub summary: Summary,
}

impl Sequencer {
    pub fn run(mut self, batches: Receiver<Batch>) -> Result<Summary, Error> {
        let mut records = Vec::new();
        let outcome = batches
            .iter()
            .try_for_each(|batch| self.step(batch, &mut records));
        outcome
            .and_then(|()| self.finish())
            .map_err(|cause| self.output.error(cause))?;
        Ok(self.summary)
    }

    fn step(&mut self, batch: Batch, records: &mut Vec<u8>) -> io::Result<()> {
        records.clear();
        let drained_at = batch.drained_at;
        self.admit_losses(&batch, records);
        self.sorter.push(batch);
        self.crew
            .convert(&self.sorter.release(), &mut self.state, records);
        self.sorter.retire(&self.backlog);

        let mut hits = self.crew.take_hits();
        let mapped = self.crew.observed.mapped.drain(..);
        hits.extend(mapped.filter(|_| self.options.build_ids == BuildIds::Mapped));
        hits.into_iter().for_each(|hit| self.note_hit(hit));
        for pid in std::mem::take(&mut self.crew.observed.exited) {
            let notes = self.runtimes.retire(pid, self.cache());
            self.put_jit_notes(notes, records);
        }
        self.output.push(records)?;

        if self.output.is_full() {
            self.mailbox.exhausted.raise();
        } else if self.is_asked_to_switch(drained_at) || self.output.is_due_to_switch() {
            self.switch()?;
        } else if let Some(flight) = self.output.forgetful_flight() {
            flight.forget(self.state.snapshot());
        }
        if self.state.tidy() {
            self.crew.forget_hits();
        }
        Ok(())
    }

    fn cache(&self) -> Option<&Cache> {
        self.keeper.as_ref().map(|_| self.files.store().cache())
    }

    fn admit_losses(&mut self, batch: &Batch, out: &mut Vec<u8>) {
        for (event, &count) in batch.dropped.iter().enumerate() {
            self.dropped[event] += count;
            self.put_loss(event, count, false, out);
        }
        self.put_loss(0, batch.lost_side_band, false, out);
        self.summary.lost_side_band += batch.lost_side_band;
    }

    /// Appends a record of `count` lost records, or with `is_total` of an event's lost samples.
    fn put_loss(&self, event: usize, count: u64, is_total: bool, out: &mut Vec<u8>) {
        let id = self
            .sources
            .recorded
            .get(event)
            .unwrap_or(&self.sources.recorded[0])
            .ids[0];
        let record = match is_total {
            true => Record::LostSamples {
                count,
                filtered: false,
            },
            false => Record::Lost { id, count },
        };
        if count > 0 {
            self.state.encode(
                &record,
                &SampleId {
                    id,
                    time: self.state.time(),
                    ..SYNTHESIZED
                },
                out,
            );
        }
    }

    fn note_hit(&mut self, Hit { pid, mapping }: Hit) {
        let key = self.state.timeline.objects.key(mapping.object);
        if let ObjectKind::Jit { pid, .. } = key.kind {
            self.runtimes.mark_hit(pid);
        }
        let Some(identity) = key.identity else { return };
        if let Some(id) = identity
            .build_id()
            .filter(|_| self.options.build_ids != BuildIds::None)
        {
            let mode = if key.is_kernel_side() {
                CpuMode::Kernel
            } else {
                CpuMode::User
            };
            self.output.list(BuildIdEntry {
                mode,
                pid: BuildIdEntry::HOST,
                id,
                path: key.path.clone(),
            });
        }
        if let Some(keeper) = self.keeper.as_ref().filter(|_| self.kept.insert(identity)) {
            let is_file = matches!(key.kind, ObjectKind::File { .. });
            let held = is_file
                .then(|| {
                    self.files
                        .get(identity, &Place::of(pid, mapping, &key.path))
                })
                .flatten();
            let _ = keeper.send(Keepsake {
                key,
                identity,
                held,
            });
        }
    }

    fn put_jit_notes(&mut self, notes: Vec<Result<Note, CacheError>>, out: &mut Vec<u8>) {
        for note in notes {
            match note {
                Ok(note) => put(&Record::Note(note), out),
                Err(error) => self.summary.add_notice(keeper::describe(&error)),
            }
        }
    }

    /// A request takes effect once the records from before it have all come through.
    fn is_asked_to_switch(&self, drained_at: Instant) -> bool {
        let mut request = self
            .mailbox
            .switch_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        request
            .take_if(|asked| drained_at > *asked + TICK)
            .is_some()
    }

    /// The records with which any file ends.
    fn closing(&mut self, time: u64) -> Vec<u8> {
        let mut records = Vec::new();
        let notes = self.cache().map(|cache| self.runtimes.keep_all(cache));
        self.put_jit_notes(notes.unwrap_or_default(), &mut records);
        put(&Record::Note(Note::Stopped { time }), &mut records);
        records
    }

    fn switch(&mut self) -> io::Result<()> {
        let closing = self.closing(self.state.time());
        self.output.switch(&closing)?;
        self.crew.forget_hits();
        self.output.push(&self.state.snapshot())
    }

    fn finish(&mut self) -> io::Result<()> {
        let mailbox = self.mailbox.clone();
        let ending = mailbox.ending.get();
        let mut closing = self.closing(
            ending
                .and_then(|ending| ending.time)
                .unwrap_or(self.state.time()),
        );
        // The kernel reports a loss with the next record that fits, so the last goes unreported.
        let counted = ending.map_or(&[][..], |ending| &ending.lost);
        let unreported = counted
            .iter()
            .sum::<u64>()
            .saturating_sub(self.crew.observed.lost);
        self.put_loss(0, unreported, false, &mut closing);
        if self.output.is_whole() {
            for (event, count) in counted.iter().enumerate().take(self.sources.recorded.len()) {
                self.put_loss(event, count + self.dropped[event], true, &mut closing);
            }
        }
        let written = self.output.finish(&closing)?;
        let summary = &mut self.summary;
        (summary.path, summary.bytes, summary.samples) =
            (written.path, written.bytes, written.samples);
        summary.reached_max_size = written.is_full;
        summary.lost = self.crew.observed.lost + unreported;
        summary.dropped = self.dropped.iter().sum();
        summary.throttles = self.crew.observed.throttles;
        summary.stack_endings = self.crew.endings();
        Ok(())
    }
}
