//! Finds the threads that are already asleep when sampling begins or resumes.
//!
//! Each becomes a note that it has been blocked since then, ordered among the records by the time
//! when it was read. [`ThreadStates`](super::ThreadStates) drops the note if the thread had a
//! record in between. Its stack memory is unwound by a worker, and is never written.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::{Sender, unbounded};
use rustc_hash::FxHashMap;

use super::kernel_frames::KernelFunctions;
use super::python::Interpreters;
use crate::base::CpuMode;
use crate::binary::kernel::KALLSYMS;
use crate::capture::recorder::batch::{Batch, Entry, Shed};
use crate::capture::recorder::mmap_watcher::Route;
use crate::capture::recorder::sample_program::RuntimeState;
use crate::capture::recorder::shared::Shared;
use crate::capture::recorder::threads;
use crate::format::{
    Activity, Callchain, Endian, EventDescription, Note, Record, Sample, SampleId, ThreadState,
    Words, Writer, sample_bit,
};
use crate::runtimes::python::PythonStack;
use crate::sys::sleeping::{Sleeper, read_sleeper};
use crate::sys::{cgroups, procfs};

/// How much of a stack is read, and how much while memory is short.
const STACK_LIMIT: usize = 512 << 10;
const SMALL_STACK_LIMIT: usize = 16 << 10;
/// The bytes of stacks that are read before any is passed on.
const BATCH_SIZE: usize = 16 << 20;

/// A handle to the thread that searches, which ends when this is dropped.
pub struct SleeperSearch(Sender<Window>);

/// A time for which sampling is on.
#[derive(Clone, Copy)]
struct Window {
    start: u64,
    /// What [`Shared::pauses`] is for as long as it lasts.
    pauses: u64,
}

struct Found {
    id: SampleId,
    cgroup: u64,
    sleeper: Sleeper,
    python: Option<PythonStack>,
}

struct Searcher {
    shared: Arc<Shared>,
    route: Route,
    source: usize,
}

impl SleeperSearch {
    /// Starts the thread, which acts as the source with this number.
    pub fn start(shared: Arc<Shared>, route: Route, source: usize) -> io::Result<Self> {
        let (sender, windows) = unbounded();
        let searcher = Searcher {
            shared,
            route,
            source,
        };
        threads::spawn("sleepers", move || {
            searcher.send(Vec::new(), None, u64::MAX);
            windows.iter().for_each(|window| searcher.search(window));
        })?;
        Ok(Self(sender))
    }

    /// Says that sampling has just come on.
    pub fn begin(&self, shared: &Shared) {
        if let Some(start) = shared.sources.now() {
            let pauses = shared.pauses.load(Ordering::SeqCst);
            // If the thread is gone, so is the recording.
            let _ = self.0.send(Window { start, pauses });
        }
    }
}

impl Searcher {
    fn search(&self, window: Window) {
        let (sources, followed) = (&self.shared.sources, &self.shared.followed);
        // Newer records must wait for what we find.
        self.send(Vec::new(), None, window.start);
        let cgroups = self.cgroups();
        let (mut found, mut size, mut interpreters) = (Vec::new(), 0, Interpreters::default());
        for tid in followed.iter().flat_map(|followed| followed.threads()) {
            let one = self.read(
                tid,
                cgroups.get(&tid).copied().unwrap_or(0),
                &mut interpreters,
            );
            // After a pause, a thread may have run without a record.
            if self.shared.pauses.load(Ordering::SeqCst) != window.pauses {
                break;
            }
            let stack = one.as_ref().and_then(|one| one.sleeper.user.as_ref());
            size += stack.map_or(0, |stack| stack.bytes.len());
            found.extend(one);
            if size >= BATCH_SIZE {
                size = 0;
                let now = sources.now().unwrap_or(window.start);
                self.send(std::mem::take(&mut found), Some(window), now);
            }
        }
        self.send(found, Some(window), u64::MAX);
    }

    /// The cgroup of each thread, if samples hold those.
    fn cgroups(&self) -> FxHashMap<u32, u64> {
        if !self.shared.sources.samples_cgroups() {
            return FxHashMap::default();
        }
        let members = |cgroup: cgroups::Cgroup| {
            (cgroup.threads().into_iter()).map(move |tid| (tid, cgroup.id))
        };
        cgroups::tree("/").into_iter().flat_map(members).collect()
    }

    fn read(&self, tid: u32, cgroup: u64, interpreters: &mut Interpreters) -> Option<Found> {
        let (sources, backlog) = (&self.shared.sources, &self.shared.backlog);
        let cpu = Some(procfs::thread_stat(tid)?.cpu).filter(|&cpu| sources.records_cpu(cpu))?;
        let limit = match backlog.shed(0) {
            Shed::Nothing => STACK_LIMIT,
            _ => SMALL_STACK_LIMIT,
        };
        let sleeper = read_sleeper(tid, limit)?;
        let python = (sleeper.user.as_ref())
            .and_then(|_| interpreters.stack(sleeper.pid, tid, &self.shared));
        let id = SampleId {
            pid: sleeper.pid,
            tid,
            cpu,
            time: sources.now()?,
            ..SampleId::default()
        };
        Some(Found {
            id,
            cgroup,
            sleeper,
            python,
        })
    }

    fn send(&self, found: Vec<Found>, window: Option<Window>, horizon: u64) {
        let frames = || found.iter().flat_map(|one| &one.sleeper.kernel_frames);
        let table = frames().next().and_then(|_| std::fs::read(KALLSYMS).ok());
        let functions = KernelFunctions::new(frames(), &table.unwrap_or_default());
        let mut batch = self.shared.backlog.begin(self.source);
        for (one, window) in found.iter().zip(window.iter().cycle()) {
            let kernel = functions.addresses(&one.sleeper.kernel_frames);
            self.add(one, &kernel, window.start, &mut batch);
        }
        batch.horizon = horizon;
        self.shared.backlog.admit(&mut batch);
        self.route.send(batch, false);
    }

    /// The entry's `pages` are the stack pointer, the instruction pointer and the stack.
    fn add(&self, found: &Found, kernel: &[u64], since: u64, batch: &mut Batch) -> Option<()> {
        let (id, user) = (found.id, found.sleeper.user.as_ref());
        let state = ThreadState {
            pid: id.pid,
            tid: id.tid,
            cpu: id.cpu,
            time: since,
            activity: Activity::Blocked,
            sample: self.sample(found, kernel).unwrap_or_default()[..].into(),
        };
        let attr = &self.shared.sources.layouts[0].attr;
        let bytes = batch.encode(&Record::Note(Note::ThreadState(state)), attr, &id)?;
        if let Some(user) = user {
            let w = &mut Writer::native(&mut batch.bytes);
            w.u64(user.stack_pointer).u64(user.instruction);
            w.bytes(&user.bytes);
        }
        let runtime =
            (found.python.clone()).map(|it| batch.add_runtime_state(RuntimeState::Python(it)));
        batch.samples.push(Entry {
            runtime,
            time: id.time,
            pages: bytes.end..batch.bytes.len(),
            bytes,
            task: Some((id.pid, id.tid)),
            is_sleeper: true,
            ..Entry::default()
        });
        Some(())
    }

    /// A sample as the recording holds them, which still lacks its user frames.
    fn sample(&self, found: &Found, kernel: &[u64]) -> Option<Vec<u8>> {
        let can_hold = |event: &&EventDescription| {
            event.attr.samples(sample_bit::CALLCHAIN) && !event.attr.samples(sample_bit::READ)
        };
        let event = self.shared.sources.recorded.iter().rfind(can_hold)?;
        let (mode, ip) = match kernel.first() {
            Some(&ip) => (CpuMode::Kernel, ip),
            None => (CpuMode::User, found.sleeper.user.as_ref()?.instruction),
        };
        let (mut chain, mut record) = (Vec::new(), Vec::new());
        Callchain::encode_kernel_frames(kernel, &mut Writer::native(&mut chain));
        let sample = Sample {
            misc: mode as u16,
            id: SampleId {
                id: *event.ids.first()?,
                ..found.id
            },
            ip,
            callchain: Words::new(&chain, Endian::NATIVE),
            cgroup: found.cgroup,
            ..Sample::default()
        };
        let encoded = sample.encode(&event.attr, &mut Writer::native(&mut record));
        encoded.ok().map(|()| record)
    }
}
