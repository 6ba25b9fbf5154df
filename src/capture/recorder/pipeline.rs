//! Starts and ends the threads of a recording.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};
use std::thread::JoinHandle;

use super::batch::Batch;
use super::command_lines::CommandLineReader;
use super::drain::Drainer;
use super::off_cpu::SleeperSearch;
use super::options::{CommandLines, Options};
use super::output::{Output, Reservation};
use super::scout::{Route, Scout};
use super::sequencer::Sequencer;
use super::shared::{Ending, Shared};
use super::sources::Tap;
use super::summary::Summary;
use super::{Error, Notify, machine, synthesize, threads};
use crate::events::{Target, Tasks};
use crate::format::{self, Note, Record};
use crate::sys::procfs;
use crate::sys::signals::Flag;

const CPUS_PER_DRAINER: usize = 8;
const CPUS_PER_WORKER: usize = 4;

const SYNTHESIS_BATCH: usize = 64 << 10;

/// The stages before the sequencer, which run from the moment that events may fire.
pub struct Pipeline {
    pub shared: Arc<Shared>,
    drainers: usize,
    cpus: usize,
    /// Both are dropped on closing, since the later stages end with their last source.
    route: Option<Route>,
    sleepers: Option<SleeperSearch>,
}

/// The stages from the sequencer on. Its flag is raised when they have ended.
pub struct Writing {
    pub done: Flag,
    pub thread: JoinHandle<Result<Summary, Error>>,
}

impl Pipeline {
    /// Starts to drain, and describes what runs already. Sampling is still off.
    pub fn start(
        shared: Shared,
        taps: Vec<Tap>,
        target: &Target,
        workload: Option<u32>,
        onward: Sender<Batch>,
    ) -> io::Result<Self> {
        let cpus = target.cpus.len();

        let command_lines = command_line_reader(target, workload, &shared.options);
        let mut pipeline = Self {
            drainers: shared
                .options
                .threads
                .unwrap_or(cpus.div_ceil(CPUS_PER_DRAINER))
                .min(cpus),
            shared: Arc::new(shared),
            cpus,
            route: None,
            sleepers: None,
        };
        let route = Scout::new(pipeline.shared.clone(), command_lines).start(onward)?;
        pipeline.spawn_drainers(taps, &route)?;
        // What changes while we read /proc then comes as records too.
        pipeline.shared.sources.tracking.start()?;
        pipeline.synthesize(target, &route)?;
        if pipeline.shared.options.off_cpu {
            let (shared, source) = (pipeline.shared.clone(), pipeline.drainers + 1);
            pipeline.sleepers = Some(SleeperSearch::start(shared, route.clone(), source)?);
        }
        pipeline.route = Some(route);
        Ok(pipeline)
    }

    fn spawn_drainers(&self, mut taps: Vec<Tap>, route: &Route) -> io::Result<()> {
        // Neighboring CPUs tend to share a memory node.
        taps.sort_by_key(|tap| tap.cpu);
        for source in (0..self.drainers).rev() {
            let drainer = Drainer {
                source,
                taps: taps.split_off(taps.len() * source / (source + 1)),
                shared: self.shared.clone(),
                route: route.clone(),
            };
            threads::spawn("drain", move || drainer.run())?;
        }
        Ok(())
    }

    /// Acts as one more source, whose records all have the time zero.
    fn synthesize(&self, target: &Target, route: &Route) -> io::Result<()> {
        let Shared {
            sources, backlog, ..
        } = &*self.shared;
        let attr = &sources.layouts[0].attr;
        let send = |mut batch: Batch, horizon| {
            batch.horizon = horizon;
            backlog.admit(&mut batch);
            route.send(batch, true);
        };
        let mut batch = backlog.begin(self.drainers);
        if sources
            .recorded
            .iter()
            .any(|event| !event.attr.has(format::Flag::ExcludeKernel))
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
        for pid in pids {
            synthesize::process(pid, true, sources.tracks_data(), |record| {
                batch.add(record, attr, 0)
            });
            if batch.bytes.len() >= SYNTHESIS_BATCH {
                send(
                    std::mem::replace(&mut batch, backlog.begin(self.drainers)),
                    0,
                );
            }
        }
        send(batch, u64::MAX);
        Ok(())
    }

    pub fn write_to(
        &self,
        batches: Receiver<Batch>,
        reservation: Reservation,
        tracing_data: Option<Vec<u8>>,
        notify: Notify,
    ) -> io::Result<Writing> {
        let shared = self.shared.clone();
        let sources = self.drainers + 1 + usize::from(self.sleepers.is_some());
        let workers = shared
            .options
            .threads
            .unwrap_or(self.cpus.div_ceil(CPUS_PER_WORKER));
        let cpus = self.cpus;
        let done = Flag::new()?;
        let ends = [&done, &shared.exhausted].map(|flag| RaiseOnDrop(flag.clone()));
        let thread = threads::spawn("write", move || {
            let _ends = ends;
            let features = machine::features(&shared.sources, tracing_data);
            let (options, setup) = (&shared.options, shared.sources.setup);
            let output = Output::begin(reservation, features, cpus, options, setup, notify)?;
            Sequencer::new(shared, output, sources, workers)?.run(batches)
        })?;
        Ok(Writing { done, thread })
    }

    /// Says that sampling has just come on, for threads that ran before.
    pub fn note_start(&self) {
        if let Some(sleepers) = &self.sleepers {
            sleepers.begin(&self.shared);
        }
    }

    /// Turns sampling off for now.
    pub fn pause(&self) -> io::Result<()> {
        let Shared {
            sources, backlog, ..
        } = &*self.shared;
        self.shared.pauses.fetch_add(1, Ordering::SeqCst);
        sources.sampled.disable()?;
        let time = sources.now().unwrap_or(backlog.newest());
        let mut batch = backlog.begin(self.drainers);
        let note = Record::Note(Note::Stopped { time });
        batch.add(&note, &sources.layouts[0].attr, time);
        batch.horizon = u64::MAX;
        backlog.admit(&mut batch);
        if let Some(route) = &self.route {
            route.send(batch, false);
        }
        Ok(())
    }

    /// Turns sampling off for good. Side-band goes on until [`Pipeline::close`].
    pub fn stop_sampling(&self) {
        let Shared {
            sources, ending, ..
        } = &*self.shared;
        self.shared.pauses.fetch_add(1, Ordering::SeqCst);
        // A failure means that the event is gone already.
        let _ = sources.sampled.disable();
        let _ = ending.set(Ending {
            time: sources.now(),
            lost: sources.lost(),
        });
    }

    /// Has the rings drained one last time.
    pub fn close(&mut self) {
        (self.route, self.sleepers) = (None, None);
        self.shared.closed.raise();
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.close();
    }
}

/// Tells that a thread has ended, even by a panic.
struct RaiseOnDrop(Flag);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.raise();
    }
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
