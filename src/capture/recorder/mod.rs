//! Makes recordings.
//!
//! ```text
//! rings ─▶ drainers ─▶ mmap watcher ─▶ sequencer ─▶ coordinator ─▶ writer ─▶ file or pipe
//!                           │                        │       │
//!                       held files ◀─────────── workers    cache writer ─▶ cache
//! ```
//!
//! Each stage has its own threads. Drainers only copy. The mmap watcher opens each file as its
//! mapping appears. The sequencer only puts records in order of time. The coordinator tracks
//! tasks and mappings, and has workers unwind the samples. The writer compresses and writes.
//! Records count against one backlog until they are unwound; drainers shed load when it is full.

mod attrs;
mod batch;
mod cache_writer;
mod cgroup_paths;
mod command_lines;
mod coordinator;
mod coverage;
mod cpu_use;
mod drain;
mod files;
mod jit;
mod losses;
mod machine;
mod mmap_watcher;
mod moved_text;
mod off_cpu;
mod options;
mod output;
mod pipeline;
mod process_memory;
mod runtime_frames;
mod runtime_notices;
mod sample_program;
mod sequencer;
mod shared;
mod sizing;
mod sources;
mod state;
mod summary;
mod supervisor;
mod switches;
mod synthesize;
mod threads;
mod tracking;
mod unwind_pool;
mod worker;

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::events::{self, Selection, Target, Tasks};
use crate::sys::child::{ChildError, Workload};
use crate::sys::procfs;
pub use drain::replay;
pub use options::{
    BuildIds, CallGraph, CommandLines, OptionError, Options, Privilege, Switch, Windows,
    parse_branch_filter,
};
pub use output::Destination;
use pipeline::Pipeline;
use shared::Shared;
use sources::Sources;
pub use summary::Summary;
pub use supervisor::Steering;
use supervisor::Supervisor;
use switches::{PerfMapRequest, Switches};

/// Takes each line that the user should see while the recording runs.
pub type Notify = Arc<dyn Fn(String) + Send + Sync>;

/// Why a recording could not be made or finished.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error(transparent)]
    Events(#[from] events::Error),
    #[error(transparent)]
    Workload(#[from] ChildError),
    #[error(transparent)]
    Option(#[from] OptionError),
    /// Options that cannot work together.
    #[error("{0}")]
    Misuse(String),
    #[error(
        "the rings do not fit the memory that may be locked; raise 'ulimit -l' or kernel.perf_event_mlock_kb, end other recorders, or use --call-graph fp"
    )]
    LockedMemory,
    #[error("cannot map the events' rings: {0}")]
    Rings(io::Error),
    #[error(
        "/proc shows another pid namespace, so running tasks cannot be described; mount a new one, as 'unshare --mount-proc' does"
    )]
    ForeignProc,
    #[error("cannot record to {path:?}: {cause}; choose another file with -o")]
    Create { path: PathBuf, cause: io::Error },
    #[error(
        "cannot write to {path:?}: {cause}. What was written before is readable{}",
        remedy(cause)
    )]
    Write { path: PathBuf, cause: io::Error },
    #[error(
        "interrupted again while the output was still being written; what was written is readable"
    )]
    Abandoned,
    #[error("cannot go on recording: {0}")]
    System(io::Error),
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::System(cause)
    }
}

impl Error {
    fn create(path: &Path, cause: io::Error) -> Self {
        Self::Create {
            path: path.to_owned(),
            cause,
        }
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            "; make room, or use -z or --max-size"
        }
        _ => "",
    }
}

/// One recording to make.
pub struct Job {
    /// The events to sample.
    pub selection: Selection,
    /// The tasks and CPUs to sample them on.
    pub target: Target,
    /// Released once the events are open. Its exit ends the recording, and it never outlives it.
    pub workload: Option<Workload>,
    /// Where to write.
    pub destination: Destination,
    /// What to write, and when.
    pub options: Options,
    /// What else can pause or end the recording.
    pub steering: Steering,
    /// Takes the notices.
    pub notify: Notify,
    /// Also tell how each event was resolved.
    pub verbose: bool,
}

/// The variables with which a command's runtimes name their code, if the options ask for that.
pub fn runtime_environment(options: &Options) -> Vec<(OsString, OsString)> {
    Switches::new(options).environment()
}

/// Records until the workload or the targets exit, or the job's steering says to stop.
///
/// An existing file is touched only once the events are open and the workload has started.
pub fn record(job: Job) -> Result<Summary, Error> {
    let (target, workload, notify) = (&job.target, job.workload, job.notify);
    if !matches!(target.tasks, Tasks::Child(_)) && !procfs::shows_our_namespace() {
        return Err(Error::ForeignProc);
    }
    let (sources, readers) = Sources::open(job.selection, target, &job.options)?;
    let tracing_data = sources.sampled.tracing_data()?;
    let reservation = job.destination.reserve()?;
    let details = sources.sampled.details.iter().filter(|_| job.verbose);
    for line in details.chain(&sources.notices) {
        notify(line.clone());
    }
    let shared = Shared::new(sources, target, reservation.disk(), job.options)?;
    let (onward, batches) = crossbeam_channel::unbounded();
    let workload_pid = workload.as_ref().map(Workload::pid);
    let is_command = matches!(target.tasks, Tasks::Child(_));
    let switches =
        (is_command && shared.options.runtime_switches).then(|| Switches::new(&shared.options));
    shared.runtimes.list_processes(switches.is_some());
    let pipeline = Pipeline::start(shared.clone(), readers, target, workload_pid, onward)?;
    let _requests = request_perf_maps(target, &shared.options, &notify);
    let rounds = sequencer::start(batches, pipeline.sources())?;
    let supervisor = Supervisor::start(pipeline, target, workload, job.steering, notify.clone())?;
    let running = coordinator::start(
        shared.clone(),
        rounds,
        reservation,
        tracing_data,
        notify.clone(),
    );
    let summary = running
        .map_err(Error::from)
        .and_then(|it| supervisor.run(it));
    let processes = shared.runtimes.list_processes(false);
    switches
        .and_then(|it| it.clean_up(&processes))
        .into_iter()
        .for_each(&*notify);
    summary
}

/// Only processes that the user has named are asked.
fn request_perf_maps(target: &Target, options: &Options, notify: &Notify) -> Vec<PerfMapRequest> {
    let is_named = matches!(target.tasks, Tasks::Processes(_) | Tasks::Threads(_));
    let threads = target
        .threads
        .iter()
        .filter(|_| is_named && options.runtime_switches);
    let pids = std::collections::BTreeSet::from_iter(threads.map(|thread| thread.pid));
    let request = |pid| {
        let outcome = PerfMapRequest::send(pid).transpose()?;
        notify(match &outcome {
            Ok(_) => format!(
                "Turned on the perf map of .NET process {pid} until the recording ends; --no-runtime-switches leaves it alone."
            ),
            Err(why) => format!(
                "Cannot get the perf map of .NET process {pid}: {why}; start it with DOTNET_PerfMapEnabled=1."
            ),
        });
        outcome.ok()
    };
    pids.into_iter().filter_map(request).collect()
}
