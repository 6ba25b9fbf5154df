//! Starts and ends the threads of a recording.

use std::sync::{Arc, OnceLock};
use std::thread::{Builder, JoinHandle};

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rustc_hash::FxHashSet;

use super::batch::{Backlog, Batch};
use super::command_lines::CommandLineReader;
use super::crew::Crew;
use super::drain::Drainer;
use super::files::{Files, MAX_HELD};
use super::jit::{MAX_RUNTIMES, Runtimes};
use super::options::{BuildIds, CommandLines, Options};
use super::order::Sorter;
use super::output::{Output, Reservation};
use super::scout::Scout;
use super::sequencer::{Ending, Mailbox, Sequencer};
use super::sources::{Sources, Tap};
use super::state::State;
use super::summary::Summary;
use super::{Error, Notify, keeper, machine, synthesize};
use crate::binary::{Store, StoreOptions};
use crate::events::{Target, Tasks};
use crate::format::{Flag as AttrFlag, Record};
use crate::sys::child::raise_open_file_limit;
use crate::sys::procfs;
use crate::sys::signals::Flag;

const CPUS_PER_DRAINER: usize = 8;
const CPUS_PER_WORKER: usize = 4;
/// The memory for records that wait to be unwound and written.
const BACKLOG_PER_CPU: usize = 16 << 20;
const BACKLOG: std::ops::RangeInclusive<usize> = 96 << 20..=1 << 30;
/// What `--overwrite` keeps for each CPU, unless `-m` says otherwise.
const FLIGHT_PER_CPU: usize = 512 << 10;
const SYNTHESIS_BATCH: usize = 64 << 10;

/// The stages before the output, which run from the moment that events may fire.
pub struct Pipeline {
    pub sources: Arc<Sources>,
    pub mailbox: Arc<Mailbox>,
    /// Every sampled task has exited.
    pub deserted: Flag,
    backlog: Arc<Backlog>,
    files: Arc<Files>,
    runtimes: Arc<Runtimes>,
    /// Ends the drainers after one more pass.
    stop: Flag,
    drainers: usize,
    cpus: usize,
    scouted: Receiver<Batch>,
}

/// The stages from the ordering on. Its flag is raised when they have ended.
pub struct Writing {
    pub done: Flag,
    thread: JoinHandle<Result<Summary, Error>>,
}

impl Pipeline {
    /// Starts to drain, and describes what runs already. Sampling is still off.
    pub fn start(
        sources: Sources,
        taps: Vec<Tap>,
        target: &Target,
        workload: Option<u32>,
        options: &Options,
    ) -> Result<Self, Error> {
        let cpus = target.cpus.len();
        let (drained, to_scout) = unbounded();
        let (from_scout, scouted) = unbounded();
        let store = Store::new(StoreOptions {
            cache_dir: options.cache_dir.clone(),
            ..StoreOptions::default()
        });
        let event_fds: usize = sources.layouts.iter().map(|event| event.ids.len()).sum();
        let spare_fds = (raise_open_file_limit() as usize).saturating_sub(event_fds);
        let pipeline = Self {
            sources: Arc::new(sources),
            mailbox: Arc::new(Mailbox {
                switch_request: None.into(),
                ending: OnceLock::new(),
                exhausted: Flag::new()?,
            }),
            deserted: Flag::new()?,
            backlog: Arc::new(Backlog::new(
                (cpus * BACKLOG_PER_CPU).clamp(*BACKLOG.start(), *BACKLOG.end()),
            )),
            files: Arc::new(Files::new(
                Arc::new(store),
                (spare_fds / 4).clamp(1, MAX_HELD),
            )),
            runtimes: Arc::new(Runtimes::new((spare_fds / 16).clamp(1, MAX_RUNTIMES))),
            stop: Flag::new()?,
            drainers: options
                .threads
                .unwrap_or(cpus.div_ceil(CPUS_PER_DRAINER))
                .min(cpus),
            cpus,
            scouted,
        };
        pipeline.spawn_drainers(taps, &drained)?;
        let command_lines = command_line_reader(target, workload, options);
        let Self {
            sources,
            backlog,
            files,
            runtimes,
            ..
        } = &pipeline;
        let scout = Scout::new(
            sources.clone(),
            backlog.clone(),
            files.clone(),
            runtimes.clone(),
            command_lines,
        );
        spawn("scout", move || scout.run(to_scout, from_scout))?;
        // What changes while we read /proc then comes as records too.
        pipeline.sources.tracking.start()?;
        pipeline.synthesize(target, &drained)?;
        Ok(pipeline)
    }

    fn spawn_drainers(&self, mut taps: Vec<Tap>, batches: &Sender<Batch>) -> Result<(), Error> {
        // Neighboring CPUs tend to share a memory node.
        taps.sort_by_key(|tap| tap.cpu);
        for source in (0..self.drainers).rev() {
            let drainer = Drainer {
                source,
                taps: taps.split_off(taps.len() * source / (source + 1)),
                sources: self.sources.clone(),
                backlog: self.backlog.clone(),
                batches: batches.clone(),
                stop: self.stop.clone(),
                deserted: self.deserted.clone(),
            };
            spawn("drain", move || drainer.run())?;
        }
        Ok(())
    }

    /// Acts as one more source, whose records all have the time zero.
    fn synthesize(&self, target: &Target, batches: &Sender<Batch>) -> Result<(), Error> {
        let attr = &self.sources.layouts[0].attr;
        let send = |mut batch: Batch, horizon| {
            batch.horizon = horizon;
            self.backlog.admit(&mut batch);
            let _ = batches.send(batch);
        };
        let mut batch = self.backlog.begin(self.drainers);
        if self
            .sources
            .recorded
            .iter()
            .any(|event| !event.attr.has(AttrFlag::ExcludeKernel))
        {
            synthesize::kernel(|record| batch.add(record, attr, 0));
        }
        let mut pids: Vec<u32> = target.threads.iter().map(|thread| thread.pid).collect();
        match target.tasks {
            Tasks::All => pids = procfs::processes()?,
            // Its exec replaces all but its name, and that too a moment after its first samples.
            Tasks::Child(pid) => {
                pids.clear();
                batch.add(
                    &Record::Comm {
                        pid,
                        tid: pid,
                        comm: b"reperf-exec",
                        exec: false,
                    },
                    attr,
                    0,
                );
            }
            _ => pids.dedup(),
        }
        let data_maps = self.sources.recorded[0].attr.has(AttrFlag::MmapData);
        for pid in pids {
            synthesize::process(pid, true, data_maps, |record| batch.add(record, attr, 0));
            if batch.bytes.len() >= SYNTHESIS_BATCH {
                send(
                    std::mem::replace(&mut batch, self.backlog.begin(self.drainers)),
                    0,
                );
            }
        }
        send(batch, u64::MAX);
        Ok(())
    }

    pub fn write_to(
        &self,
        reservation: Reservation,
        tracing_data: Option<Vec<u8>>,
        options: &Options,
        notify: Notify,
    ) -> Result<Writing, Error> {
        let (sources, files) = (self.sources.clone(), self.files.clone());
        let (backlog, runtimes, mailbox) = (
            self.backlog.clone(),
            self.runtimes.clone(),
            self.mailbox.clone(),
        );
        let workers = options
            .threads
            .unwrap_or(self.cpus.div_ceil(CPUS_PER_WORKER));
        let flight_size = options.ring_size.unwrap_or(FLIGHT_PER_CPU) * self.cpus;
        let (batches, sorter, options) = (
            self.scouted.clone(),
            Sorter::new(self.drainers + 1),
            options.clone(),
        );
        let done = Flag::new()?;
        let ends = [
            RaiseOnDrop(done.clone()),
            RaiseOnDrop(mailbox.exhausted.clone()),
        ];
        let thread = spawn("write", move || {
            let _ends = ends;
            let features = machine::features(&sources, tracing_data);
            let output = Output::begin(reservation, features, flight_size, &options, notify)?;
            let (keepsakes, to_keep) = bounded(keeper::QUEUE);
            let keeper_files = files.clone();
            let keeper = spawn("keep", move || keeper::run(&keeper_files, to_keep))?;
            let sequencer = Sequencer {
                state: State::new(sources.recorded[0].attr.clone()),
                crew: Crew::new(sources.clone(), files.clone(), workers),
                keeper: (!options.no_cache && options.build_ids != BuildIds::None)
                    .then_some(keepsakes),
                kept: FxHashSet::default(),
                dropped: vec![0; sources.layouts.len()],
                summary: Summary::default(),
                sources,
                backlog,
                files,
                runtimes,
                mailbox,
                options,
                sorter,
                output,
            };
            let summary = sequencer.run(batches);
            let notices = join(keeper);
            let mut summary = summary?;
            notices
                .into_iter()
                .for_each(|line| summary.add_notice(line));
            Ok(summary)
        })?;
        Ok(Writing { done, thread })
    }

    /// Turns sampling off for good. Side-band goes on until [`Pipeline::close`].
    pub fn stop_sampling(&self) {
        // A failure means that the event is gone already.
        let _ = self.sources.sampled.disable();
        let _ = self.mailbox.ending.set(Ending {
            time: self.sources.steady_now(),
            lost: self.sources.lost(),
        });
    }

    /// Has the rings drained one last time.
    pub fn close(&self) {
        self.stop.raise();
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.close();
    }
}

impl Writing {
    pub fn join(self) -> Result<Summary, Error> {
        join(self.thread)
    }
}

/// Tells that a thread has ended, even by a panic.
struct RaiseOnDrop(Flag);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
}

fn spawn<T: Send + 'static>(
    role: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<JoinHandle<T>> {
    Builder::new().name(format!("reperf-{role}")).spawn(work)
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn command_line_reader(
    target: &Target,
    workload: Option<u32>,
    options: &Options,
) -> Option<CommandLineReader> {
    // Watching a whole machine or user does not make everyone's arguments ours to store.
    let is_broad = matches!(target.tasks, Tasks::All | Tasks::User(_));
    match options.command_lines {
        CommandLines::None => None,
        CommandLines::Target if is_broad => Some(CommandLineReader::new(Some(
            [workload?].into_iter().collect(),
        ))),
        CommandLines::Target | CommandLines::All => Some(CommandLineReader::new(None)),
    }
}
