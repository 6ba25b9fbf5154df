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
use super::off_cpu::ThreadStates;
use super::options::BuildIds;
use super::order::Sorter;
use super::output::{Output, put};
use super::shared::Shared;
use super::sources::Sources;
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
    /// With `--off-cpu`.
    threads: Option<ThreadStates>,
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
            threads: shared
                .options
                .off_cpu
                .then(|| thread_states(&shared.sources)),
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
        if let Some(threads) = &mut self.threads {
            threads.pass(&std::mem::take(records), records);
        }

        self.act_on_hits(records);
        self.put_hashes(false, records);
        self.sweep(drained_at, records);
        self.output.push(records)?;

        if self.output.is_full() {
            self.shared.exhausted.raise();
        } else if self.is_asked_to_switch(drained_at) || self.output.is_due_to_switch() {
            self.switch()?;
        } else if self.output.is_due_to_forget() {
            self.namer.forget_written();
            let (state, first) = self.snapshot(self.time());
            self.output.forget(state);
            self.output.push(&first)?;
        }
        if self.state.tidy() {
            self.crew.forget_hits();
        }
        Ok(())
    }

    /// When sampling ended for good, once it has.
    fn stopped(&self) -> Option<u64> {
        self.shared.ending.get()?.time
    }

    /// The time up to which all samples have been written. It goes on while there are none.
    fn time(&self) -> u64 {
        match (self.sorter.horizon().max(self.state.time()), self.stopped()) {
            (time, Some(stopped)) => time.min(stopped),
            (u64::MAX, None) => self.state.time(),
            (time, None) => time,
        }
    }

    /// What must stand for the records up to `time` where those are left out, and what must follow
    /// even where they are not.
    fn snapshot(&mut self, time: u64) -> (Vec<u8>, Vec<u8>) {
        let (mut state, mut first) = (self.state.snapshot(), Vec::new());
        self.crew.cgroups.forget_written();
        if let Some(threads) = (self.threads.as_ref()).filter(|_| self.stopped() != Some(time)) {
            let start = state.len();
            threads.describe(time, &mut state);
            (self.crew).revisit(&state[start..], &mut self.state, &mut first);
            self.act_on_hits(&mut first);
        }
        (state, first)
    }

    fn act_on_hits(&mut self, out: &mut Vec<u8>) {
        self.crew
            .take_hits()
            .into_iter()
            .for_each(|hit| self.note_hit(hit));
        let (runtimes, now) = (&self.shared.runtimes, self.state.time());
        let notes = self.namer.play(runtimes, self.crew.take_occurrences(), now);
        put_notes(notes, out);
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
        if let Some(threads) = &mut self.threads {
            threads.end_file(time, &mut records);
        }
        put(&Record::Note(Note::Stopped { time }), &mut records);
        records
    }

    fn switch(&mut self) -> io::Result<()> {
        let time = self.time();
        let closing = self.closing(time, false);
        self.output.switch(&closing)?;
        self.crew.forget_hits();
        let (state, first) = self.snapshot(time);
        self.output.push(&[state, first].concat())
    }

    fn finish(&mut self) -> io::Result<()> {
        let mut time = self.time();
        if let Some(last) = self.output.end_at_limit() {
            // What the threads did after that is not in the file.
            (time, self.threads) = (last, None);
        }
        let mut closing = self.closing(time, true);
        let counted = self
            .shared
            .ending
            .get()
            .map_or(&[][..], |ending| &ending.lost);
        let losses = &mut self.crew.losses;
        losses.settle(counted, self.output.is_whole(), &self.state, &mut closing);
        if let Some(why) = self.crew.coverage.explain(&self.shared, losses) {
            if self.output.is_first_file() {
                let why = why.as_str().into();
                put(&Record::Note(Note::FewSamples { why }), &mut closing);
            }
            self.summary.add_notice(why);
        }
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

fn thread_states(sources: &Sources) -> ThreadStates {
    ThreadStates::new(sources.recorded.clone(), sources.cpus.clone())
}

fn put_notes(notes: Vec<Note>, out: &mut Vec<u8>) {
    for note in notes {
        put(&Record::Note(note), out);
    }
}
