//! Starts and ends the threads that feed the sequencer.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::Sender;

use super::batch::Batch;
use super::command_lines::CommandLineReader;
use super::drain::Drainer;
use super::mmap_watcher::{MmapWatcher, Route};
use super::off_cpu::SleeperSearch;
use super::options::{CommandLines, Options};
use super::shared::{Ending, Shared};
use super::sources::RingReader;
use super::{synthesize, threads};
use crate::events::{Target, Tasks};
use crate::format::{Flag, Note, Record};
use crate::sys::procfs;

const CPUS_PER_DRAINER: usize = 8;
/// The bytes of synthesized records that are sent at once.
const SYNTHESIS_BATCH: usize = 64 << 10;

/// The stages before the sequencer, which run from the moment that events may fire.
pub struct Pipeline {
    pub shared: Arc<Shared>,
    drainers: usize,
    /// Both are dropped on closing, since the later stages end with their last source.
    route: Option<Route>,
    sleepers: Option<SleeperSearch>,
}

impl Pipeline {
    /// Starts to drain, and describes what runs already. Sampling is still off.
    pub fn start(
        shared: Arc<Shared>,
        readers: Vec<RingReader>,
        target: &Target,
        workload: Option<u32>,
        onward: Sender<Batch>,
    ) -> io::Result<Self> {
        let (options, cpus) = (&shared.options, shared.cpus);
        let command_lines = command_line_reader(target, workload, options);
        let drainers = options.threads.unwrap_or(cpus.div_ceil(CPUS_PER_DRAINER));
        let mut pipeline = Self {
            drainers: drainers.min(cpus),
            shared,
            route: None,
            sleepers: None,
        };
        let route = MmapWatcher::new(pipeline.shared.clone(), command_lines).start(onward)?;
        pipeline.spawn_drainers(readers, &route)?;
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

    fn spawn_drainers(&self, mut readers: Vec<RingReader>, route: &Route) -> io::Result<()> {
        // Neighboring CPUs tend to share a memory node.
        readers.sort_by_key(|reader| reader.cpu);
        for source in (0..self.drainers).rev() {
            let drainer = Drainer {
                source,
                readers: readers.split_off(readers.len() * source / (source + 1)),
                shared: self.shared.clone(),
                route: route.clone(),
            };
            threads::spawn("drain", move || drainer.run())?;
        }
        Ok(())
    }

    /// Acts as one more source, whose records all have the time zero.
    fn synthesize(&self, target: &Target, route: &Route) -> io::Result<()> {
        let (sources, backlog) = (&self.shared.sources, &self.shared.backlog);
        let attr = &sources.layouts[0].attr;
        let send = |mut batch: Batch, horizon| {
            batch.horizon = horizon;
            backlog.admit(&mut batch);
            route.send(batch, true);
        };
        let mut batch = backlog.begin(self.drainers);
        if (sources.recorded.iter()).any(|event| !event.attr.has(Flag::ExcludeKernel)) {
            synthesize::kernel(|record| batch.add(record, attr, 0));
        }
        let mut pids: Vec<u32> = target.threads.iter().map(|thread| thread.pid).collect();
        match target.tasks {
            Tasks::All => pids = procfs::processes()?,
            // The exec will report its mappings, but its name only after its first samples.
            Tasks::Child(pid) => {
                pids.clear();
                batch.add(&synthesize::comm(pid, pid, b"reperf-exec"), attr, 0);
            }
            _ => pids.dedup(),
        }
        for pid in pids {
            synthesize::process(pid, true, sources.tracks_data(), |record| {
                batch.add(record, attr, 0)
            });
            if batch.bytes.len() >= SYNTHESIS_BATCH {
                send(batch, 0);
                batch = backlog.begin(self.drainers);
            }
        }
        send(batch, u64::MAX);
        Ok(())
    }

    /// How many threads send batches: the drainers, the caller, and the search for sleepers.
    pub fn sources(&self) -> usize {
        self.drainers + 1 + usize::from(self.sleepers.is_some())
    }

    /// Says that sampling has just come on, for threads that ran before.
    pub fn note_start(&self) {
        if let Some(sleepers) = &self.sleepers {
            sleepers.begin(&self.shared);
        }
    }

    /// Turns sampling off for now.
    pub fn pause(&self) -> io::Result<()> {
        let (sources, backlog) = (&self.shared.sources, &self.shared.backlog);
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
        let (sources, ending) = (&self.shared.sources, &self.shared.ending);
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
