//! Makes recordings.
//!
//! ```text
//! rings ─▶ drainers ─▶ scout ─▶ sequencer ─▶ output
//!                        │       │     │
//!                  held files ◀─ workers  keeper ─▶ cache
//! ```
//!
//! Drainers only copy. The scout opens each file as its mapping appears. The sequencer puts
//! records in order of time, has workers unwind samples and mark hits, and writes. What waits
//! between them is charged to one backlog, and drainers shed load when that is full.

mod attrs;
mod batch;
mod cgroup_paths;
mod command_lines;
mod coverage;
mod cpu_use;
mod crew;
mod drain;
mod files;
mod jit;
mod keeper;
mod losses;
mod machine;
mod off_cpu;
mod options;
mod order;
mod output;
mod pages;
mod pipeline;
mod scout;
mod sequencer;
mod shared;
mod sizing;
mod sources;
mod state;
mod summary;
mod supervisor;
mod synthesize;
mod threads;
mod tracking;
mod worker;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::events::{self, Selection, Target, Tasks};
use crate::sys::child::{ChildError, Workload};
use crate::sys::procfs;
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

/// Takes each line that the user should see while the recording runs.
pub type Notify = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Debug, thiserror::Error)]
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
    pub selection: Selection,
    pub target: Target,
    /// Released once the events are open. Its exit ends the recording, and it never outlives it.
    pub workload: Option<Workload>,
    pub destination: Destination,
    pub options: Options,
    pub steering: Steering,
    pub notify: Notify,
    /// Also tell how each event was resolved.
    pub verbose: bool,
}

/// Records until the workload or the targets exit, or the job's steering says to stop.
///
/// An existing file is touched only once the events are open and the workload has started.
pub fn record(job: Job) -> Result<Summary, Error> {
    let Job {
        selection,
        target,
        workload,
        destination,
        options,
        steering,
        notify,
        verbose,
    } = job;
    if !matches!(target.tasks, Tasks::Child(_)) && !procfs::shows_our_namespace() {
        return Err(Error::ForeignProc);
    }
    let (sources, taps) = Sources::open(selection, &target, &options)?;
    let tracing_data = sources.sampled.tracing_data()?;
    let reservation = destination.reserve()?;
    let details = sources.sampled.details.iter().filter(|_| verbose);
    details
        .chain(&sources.notices)
        .for_each(|line| notify(line.clone()));
    let shared = Shared::new(sources, &target, reservation.disk(), options)?;
    let (onward, batches) = std::sync::mpsc::channel();
    let workload_pid = workload.as_ref().map(Workload::pid);
    let pipeline = Pipeline::start(shared, taps, &target, workload_pid, onward)?;
    let supervisor = Supervisor::start(pipeline, &target, workload, steering, notify.clone())?;
    let writing = supervisor
        .pipeline()
        .write_to(batches, reservation, tracing_data, notify)?;
    supervisor.run(writing)
}
