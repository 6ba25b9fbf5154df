//! The thread that takes ordered records through the workers, and on to the output.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::cache_writer::CacheWriter;
use super::drain::TICK;
use super::files::MappedFile;
use super::jit::Namer;
use super::off_cpu::ThreadStates;
use super::options::BuildIds;
use super::output::{Output, Reservation, put_note};
use super::sequencer::Round;
use super::shared::Shared;
use super::state::State;
use super::summary::Summary;
use super::unwind_pool::UnwindPool;
use super::worker::Hit;
use super::{Error, Notify, machine, threads};
use crate::base::{CpuMode, ObjectKind};
use crate::format::{BuildIdEntry, Note};
use crate::model::Advice;
use crate::sys::priority::raise_share;
use crate::sys::signals::Flag;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// The running thread. Its flag is raised when it has ended.
pub struct Running {
    pub done: Flag,
    pub thread: JoinHandle<Result<Summary, Error>>,
}

/// Tells that a thread has ended, even by a panic.
struct RaiseOnDrop(Flag);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}

/// Starts the thread, which begins the output and finishes it after the last of the `rounds`.
pub fn start(
    shared: Arc<Shared>,
    rounds: Receiver<Round>,
    reservation: Reservation,
    tracing_data: Option<Vec<u8>>,
    notify: Notify,
) -> io::Result<Running> {
    let done = Flag::new()?;
    let ends = [&done, &shared.output_full].map(|flag| RaiseOnDrop(flag.clone()));
    let thread = threads::spawn("coord", move || {
        let _ends = ends;
        let features = machine::features(&shared.sources, tracing_data);
        let output = Output::begin(reservation, features, shared.clone(), notify.clone())?;
        Coordinator::new(shared, output, notify)?.run(rounds)
    })?;
    Ok(Running { done, thread })
}

struct Coordinator {
    shared: Arc<Shared>,
    /// The time up to which all records have come.
    horizon: u64,
    state: State,
    pool: UnwindPool,
    cache_writer: CacheWriter,
    namer: Namer,
    /// With `--off-cpu`.
    threads: Option<ThreadStates>,
    output: Output,
    notify: Notify,
    summary: Summary,
    last_sweep: Instant,
}

impl Coordinator {
    fn new(shared: Arc<Shared>, output: Output, notify: Notify) -> io::Result<Self> {
        let sources = &shared.sources;
        let thread_states = || ThreadStates::new(sources.recorded.clone(), sources.cpus.clone());
        let mut summary = Summary::default();
        let attrs = sources.recorded.iter().map(|event| &event.attr);
        summary.advice = Advice::new(Some(sources.setup), attrs);
        Ok(Self {
            horizon: 0,
            state: State::new(sources.recorded[0].attr.clone()),
            pool: UnwindPool::new(shared.clone()),
            cache_writer: CacheWriter::start(shared.clone())?,
            namer: Namer::new(sources.steady_clock()),
            threads: shared.options.off_cpu.then(thread_states),
            output,
            notify,
            summary,
            last_sweep: Instant::now(),
            shared,
        })
    }

    fn run(mut self, rounds: Receiver<Round>) -> Result<Summary, Error> {
        // As one of a hundred busy threads, it would not keep up with their samples.
        raise_share();
        let mut records = Vec::new();
        let outcome = (rounds.iter()).try_for_each(|round| self.step(round, &mut records));
        let outcome = outcome.and_then(|()| self.finish());
        self.shared.output_full.raise();
        // What was written before a failure needs its binaries too.
        self.summary.notices.extend(self.cache_writer.finish());
        outcome.map_err(|cause| self.output.error(cause))?;
        Ok(self.summary)
    }

    fn step(&mut self, round: Round, records: &mut Vec<u8>) -> io::Result<()> {
        records.clear();
        let drained_at = round.arrived().drained_at;
        self.horizon = round.horizon;
        (self.pool.losses).admit(round.arrived(), &self.state, records);
        self.pool.convert(&round, &mut self.state, records);
        (self.pool).make_up_lost_exits(drained_at, &mut self.state, records);
        round.retire(&self.shared.backlog);
        if let Some(threads) = &mut self.threads {
            threads.pass(&std::mem::take(records), records);
        }
        self.act_on_hits(records);
        if self.shared.options.notifies_early {
            let lines = self.shared.shortfalls.lines(&self.shared);
            lines.into_iter().for_each(&*self.notify);
        }
        self.put_hashes(false, records);
        self.sweep(drained_at, records);
        self.output.push(records)?;

        if self.output.is_full() {
            self.shared.output_full.raise();
        } else if self.is_asked_to_switch(drained_at) || self.output.is_due_to_switch() {
            self.switch()?;
        } else if self.output.is_due_to_forget() {
            self.namer.forget_written();
            let (state, first) = self.snapshot(self.time());
            self.output.forget(state);
            self.output.push(&first)?;
        }
        if self.state.tidy() {
            self.forget_objects();
        }
        Ok(())
    }

    /// Clears every table that goes by object, once the timeline has freed some and may reuse
    /// their ids. An object that comes back is then cached, hashed and listed like a new one.
    fn forget_objects(&mut self) {
        let (_, mapped) = self.state.in_use();
        self.pool.forget_hits();
        self.cache_writer.retain(&mapped);
        self.state.retain_hashes(&mapped);
        self.output.forget_streamed_build_ids();
    }

    /// When sampling ended for good, once it has.
    fn stopped(&self) -> Option<u64> {
        self.shared.ending.get()?.time
    }

    /// The time up to which all samples have been written. It goes on while there are none.
    fn time(&self) -> u64 {
        match (self.horizon.max(self.state.time()), self.stopped()) {
            (time, Some(stopped)) => time.min(stopped),
            (u64::MAX, None) => self.state.time(),
            (time, None) => time,
        }
    }

    /// Two runs of records for a file that lacks those up to `time`. The first describes the tasks
    /// and mappings. The second names the stacks of waiting threads, and is always written.
    fn snapshot(&mut self, time: u64) -> (Vec<u8>, Vec<u8>) {
        let (mut state, mut first) = (self.state.snapshot(), Vec::new());
        self.pool.forget_written();
        if let Some(threads) = (self.threads.as_ref()).filter(|_| self.stopped() != Some(time)) {
            let start = state.len();
            threads.describe(time, &mut state);
            (self.pool).revisit(&state[start..], &mut self.state, &mut first);
            self.act_on_hits(&mut first);
        }
        (state, first)
    }

    fn act_on_hits(&mut self, out: &mut Vec<u8>) {
        for hit in self.pool.take_hits() {
            self.note_hit(hit);
        }
        let (runtimes, now) = (&self.shared.runtimes, self.state.time());
        let notes = self.namer.play(runtimes, self.pool.take_jit_events(), now);
        put_notes(notes, out);
    }

    fn note_hit(&mut self, Hit { pid, mapping }: Hit) {
        let key = self.state.timeline.objects.key(mapping.object);
        if let ObjectKind::Jit(image) = &key.kind {
            (self.summary.advice).note_runtime(&image.program, self.state.command_line(pid));
        }
        self.shared.shortfalls.note_hit(&key, &self.shared);
        let Some(identity) = key.identity else { return };
        self.cache_writer
            .keep(&key, identity, &MappedFile::of(pid, mapping, &key.path));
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
        // Whatever the mmap watcher had opened by the last sweep has reached the state since.
        let before = std::mem::replace(&mut self.last_sweep, now);
        let (alive, mapped) = self.state.in_use();
        self.shared.files.release(&mapped, before);
        put_notes(self.namer.sweep(&self.shared.runtimes, &alive), out);
    }

    fn put_hashes(&mut self, wait: bool, out: &mut Vec<u8>) {
        for (provisional_id, hash) in self.cache_writer.hashes(wait) {
            self.state.put_hash(provisional_id, hash, out);
        }
    }

    /// A request takes effect once the records from before it have all come through.
    fn is_asked_to_switch(&self, drained_at: Instant) -> bool {
        let is_due = |asked: &mut Instant| drained_at > *asked + TICK;
        self.shared.switch_request.lock().take_if(is_due).is_some()
    }

    /// The records with which any file ends.
    fn closing(&mut self, time: u64, last: bool) -> Vec<u8> {
        let mut records = Vec::new();
        put_notes(self.namer.close(&self.shared.runtimes, last), &mut records);
        self.put_hashes(true, &mut records);
        if let Some(threads) = &mut self.threads {
            threads.end_file(time, &mut records);
        }
        for why in self.shared.shortfalls.lines(&self.shared) {
            put_note(
                Note::UnreadRuntime {
                    why: why.as_str().into(),
                },
                &mut records,
            );
            self.summary.notices.extend(last.then_some(why));
        }
        put_note(Note::Stopped { time }, &mut records);
        records
    }

    fn switch(&mut self) -> io::Result<()> {
        let time = self.time();
        let closing = self.closing(time, false);
        self.output.switch(&closing)?;
        self.pool.forget_hits();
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
        let counted = self.shared.ending.get().map_or(&[][..], |it| &it.lost);
        let losses = &mut self.pool.losses;
        losses.put_totals(counted, self.output.is_whole(), &self.state, &mut closing);
        if let Some(why) = self.pool.coverage.explain(&self.shared, losses) {
            if self.output.is_first_file() {
                let why = why.as_str().into();
                put_note(Note::FewSamples { why }, &mut closing);
            }
            self.summary.notices.push(why);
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
            stack_endings: self.pool.endings(),
            ..std::mem::take(&mut self.summary)
        };
        Ok(())
    }
}

fn put_notes(notes: Vec<Note>, out: &mut Vec<u8>) {
    for note in notes {
        put_note(note, out);
    }
}
