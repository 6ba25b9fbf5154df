//! The last stage: orders records, has them converted, acts on their hits, and writes them.

use std::io;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use super::Error;
use super::batch::Batch;
use super::crew::Crew;
use super::drain::TICK;
use super::files::Place;
use super::jit::Namer;
use super::keeper::Keeper;
use super::options::BuildIds;
use super::order::Sorter;
use super::output::{Output, put};
use super::shared::Shared;
use super::state::State;
use super::summary::Summary;
use super::worker::Hit;
use crate::base::{CpuMode, ObjectKind};
use crate::format::{BuildIdEntry, Note, Record};
use crate::session::Advice;
use crate::sys::priority::raise_share;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

pub struct Sequencer {
    shared: Arc<Shared>,
    sorter: Sorter,
    state: State,
    crew: Crew,
    keeper: Keeper,
    namer: Namer,
    output: Output,
    summary: Summary,
    last_sweep: Instant,
}

impl Sequencer {
    pub fn new(
        shared: Arc<Shared>,
        output: Output,
        sources: usize,
        workers: usize,
    ) -> io::Result<Self> {
        let attrs = shared.sources.recorded.iter().map(|event| &event.attr);
        Ok(Self {
            sorter: Sorter::new(sources),
            state: State::new(shared.sources.recorded[0].attr.clone()),
            crew: Crew::new(shared.clone(), workers),
            keeper: Keeper::start(shared.clone())?,
            namer: Namer::new(shared.sources.steady_clock()),
            output,
            summary: Summary {
                advice: Advice::new(Some(shared.sources.setup), attrs),
                ..Summary::default()
            },
            last_sweep: Instant::now(),
            shared,
        })
    }

    pub fn run(mut self, batches: Receiver<Batch>) -> Result<Summary, Error> {
        // As one of a hundred busy threads, it would not keep up with their samples.
        raise_share();
        let mut records = Vec::new();
        let outcome = batches
            .iter()
            .try_for_each(|batch| self.step(batch, &mut records));
        let outcome = outcome.and_then(|()| self.finish());
        self.shared.exhausted.raise();
        // What was written before a failure needs its binaries too.
        self.keeper
            .finish()
            .into_iter()
            .for_each(|line| self.summary.add_notice(line));
        outcome.map_err(|cause| self.output.error(cause))?;
        Ok(self.summary)
    }

    fn step(&mut self, batch: Batch, records: &mut Vec<u8>) -> io::Result<()> {
        records.clear();
        let drained_at = batch.drained_at;
        self.crew.losses.admit(&batch, &self.state, records);
        self.sorter.push(batch);
        self.crew
            .convert(&self.sorter.release(), &mut self.state, records);
        self.sorter.retire(&self.shared.backlog);

        self.crew
            .take_hits()
            .into_iter()
            .for_each(|hit| self.note_hit(hit));
        let (runtimes, now) = (&self.shared.runtimes, self.state.time());
        let notes = self.namer.play(runtimes, self.crew.take_occurrences(), now);
        put_notes(notes, records);
        self.put_hashes(false, records);
        self.put_pauses(records);
        self.sweep(drained_at, records);
        self.output.push(records)?;

        if self.output.is_full() {
            self.shared.exhausted.raise();
        } else if self.is_asked_to_switch(drained_at) || self.output.is_due_to_switch() {
            self.switch()?;
        } else if let Some(flight) = self.output.forgetful_flight() {
            flight.forget(self.state.snapshot());
            self.namer.forget_written();
        }
        if self.state.tidy() {
            self.crew.forget_hits();
        }
        Ok(())
    }

    fn note_hit(&mut self, Hit { pid, mapping }: Hit) {
        let key = self.state.timeline.objects.key(mapping.object);
        if let ObjectKind::Jit(image) = &key.kind {
            (self.summary.advice).note_runtime(&image.program, self.state.command_line(pid));
        }
        let Some(identity) = key.identity else { return };
        self.keeper
            .keep(&key, identity, &Place::of(pid, mapping, &key.path));
        if let Some(id) = identity.build_id()
            && self.shared.options.build_ids != BuildIds::None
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
                path: key.path,
            });
        }
    }

    /// Lets go of what only ended processes needed. `now` is when the newest batch was drained.
    fn sweep(&mut self, now: Instant, out: &mut Vec<u8>) {
        if now < self.last_sweep + SWEEP_INTERVAL {
            return;
        }
        // Whatever the scout had met by the last sweep has reached the state since.
        let before = std::mem::replace(&mut self.last_sweep, now);
        let (alive, mapped) = self.state.in_use();
        self.shared.files.release(&mapped, before);
        put_notes(self.namer.sweep(&self.shared.runtimes, &alive), out);
    }

    fn put_hashes(&mut self, wait: bool, out: &mut Vec<u8>) {
        for note in self.keeper.hashes(wait) {
            self.state.put_lasting(note, out);
        }
    }

    /// A request takes effect once the records from before it have all come through.
    fn is_asked_to_switch(&self, drained_at: Instant) -> bool {
        let mut request = self
            .shared
            .switch_request
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        request
            .take_if(|asked| drained_at > *asked + TICK)
            .is_some()
    }

    /// The records with which any file ends.
    fn closing(&mut self, time: u64, last: bool) -> Vec<u8> {
        let mut records = Vec::new();
        put_notes(self.namer.close(&self.shared.runtimes, last), &mut records);
        self.put_hashes(true, &mut records);
        self.put_pauses(&mut records);
        put(&Record::Note(Note::Stopped { time }), &mut records);
        records
    }

    fn put_pauses(&self, out: &mut Vec<u8>) {
        let pauses = self.shared.pauses.lock();
        for time in pauses.unwrap_or_else(PoisonError::into_inner).drain(..) {
            put(&Record::Note(Note::Stopped { time }), out);
        }
    }

    fn switch(&mut self) -> io::Result<()> {
        let closing = self.closing(self.state.time(), false);
        self.output.switch(&closing)?;
        self.crew.forget_hits();
        self.output.push(&self.state.snapshot())
    }

    fn finish(&mut self) -> io::Result<()> {
        let time = self.shared.ending.get().and_then(|ending| ending.time);
        let mut closing = self.closing(time.unwrap_or(self.state.time()), true);
        let counted = self
            .shared
            .ending
            .get()
            .map_or(&[][..], |ending| &ending.lost);
        let losses = &mut self.crew.losses;
        losses.settle(counted, self.output.is_whole(), &self.state, &mut closing);
        let written = self.output.finish(&closing)?;
        self.summary = Summary {
            path: written.path,
            bytes: written.bytes,
            samples: written.samples,
            reached_max_size: written.is_full,
            lost: losses.overflowed,
            dropped: losses.dropped(),
            lost_side_band: losses.side_band,
            throttles: losses.throttles,
            nanoseconds: written.times.map_or(0, |(first, last)| last - first),
            stack_endings: self.crew.endings(),
            ..std::mem::take(&mut self.summary)
        };
        Ok(())
    }
}

fn put_notes(notes: Vec<Note>, out: &mut Vec<u8>) {
    for note in notes {
        put(&Record::Note(note), out);
    }
}
