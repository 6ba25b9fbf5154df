//! What all the threads of a recording see.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use super::batch::Backlog;
use super::cpu_use::CpuUse;
use super::files::{Files, MAX_HELD};
use super::jit::{MAX_RUNTIMES, Runtimes};
use super::off_cpu::FollowedThreads;
use super::options::{BuildIds, Options};
use super::runtime_notices::Shortfalls;
use super::sources::Sources;
use crate::binary::{Cache, Store, StoreOptions};
use crate::events::Target;
use crate::runtimes::Locations;
use crate::sys::signals::Flag;

/// The memory for records that wait to be unwound and written.
const BACKLOG_PER_CPU: usize = 16 << 20;
const MIN_BACKLOG: usize = 96 << 20;
const MAX_BACKLOG: usize = 1 << 30;
/// For the output, flags and files that are open only briefly.
const OWN_DESCRIPTORS: usize = 20;

pub struct Shared {
    pub options: Options,
    pub sources: Sources,
    /// How many CPUs are recorded.
    pub cpus: usize,
    pub backlog: Backlog,
    pub files: Files,
    pub runtimes: Runtimes,
    /// The places in Python and Java code that samples were in.
    pub locations: Locations,
    pub shortfalls: Shortfalls,
    /// The device that the recording is written to.
    pub disk: Option<u64>,
    /// When a new file was asked for.
    pub switch_request: Mutex<Option<Instant>>,
    /// How often sampling has been turned off. It is counted just before.
    pub pauses: AtomicU64,
    /// With `--off-cpu`.
    pub followed: Option<FollowedThreads>,
    /// What the targets did with their time. Set before the last batches are drained.
    pub cpu_use: OnceLock<CpuUse>,
    /// Set before the last batches are drained.
    pub ending: OnceLock<Ending>,
    /// Every sampled task has exited.
    pub targets_exited: Flag,
    /// Nothing more can be written.
    pub output_full: Flag,
    /// Ends the drainers after one more pass.
    pub closed: Flag,
}

pub struct Ending {
    /// When the events were turned off, by their clock.
    pub time: Option<u64>,
    /// What [`Sources::lost`] gave.
    pub lost: Vec<u64>,
}

impl Shared {
    pub fn new(
        sources: Sources,
        target: &Target,
        disk: Option<u64>,
        options: Options,
    ) -> io::Result<Arc<Self>> {
        let store = Store::new(StoreOptions {
            cache_dir: options.cache_dir.clone(),
            ..StoreOptions::default()
        });
        let spare_fds = sources.spare_descriptors().saturating_sub(OWN_DESCRIPTORS);
        let cpus = target.cpus.len();
        Ok(Arc::new(Self {
            cpus,
            followed: options
                .off_cpu
                .then(|| FollowedThreads::new(&sources, target)),
            cpu_use: OnceLock::new(),
            options,
            sources,
            disk,
            backlog: Backlog::new((cpus * BACKLOG_PER_CPU).clamp(MIN_BACKLOG, MAX_BACKLOG)),
            files: Files::new(store, (spare_fds / 4).clamp(1, MAX_HELD)),
            runtimes: Runtimes::new((spare_fds / 16).clamp(1, MAX_RUNTIMES)),
            locations: Locations::default(),
            shortfalls: Shortfalls::default(),
            switch_request: Mutex::default(),
            pauses: AtomicU64::new(0),
            ending: OnceLock::new(),
            targets_exited: Flag::new()?,
            output_full: Flag::new()?,
            closed: Flag::new()?,
        }))
    }

    /// Whether the code and the runtimes of sampled processes are read while they are unwound.
    pub fn reads_runtimes(&self) -> bool {
        !self.options.no_memory_reads && !self.sources.keeps_stacks()
    }

    /// The cache, unless it is to be left alone.
    pub fn cache(&self) -> Option<&Cache> {
        let is_wanted = !self.options.no_cache && self.options.build_ids != BuildIds::None;
        is_wanted.then(|| self.files.store().cache())
    }
}
