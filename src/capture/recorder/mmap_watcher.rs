//! Acts on side-band as soon as it is drained, while its process is likely to be there still:
//! opens mapped files, writes their identities into the records, and reads command lines.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use rustc_hash::FxHashSet;

use super::batch::Batch;
use super::command_lines::CommandLineReader;
use super::files::MappedFile;
use super::shared::Shared;
use super::{synthesize, threads};
use crate::base::{CpuMode, Identity};
use crate::format::{FileId, Mmap, Record, SampleId, is_jitdump};
use crate::sys::priority::favor_this_thread;
use crate::sys::{clock, procfs};

/// Exits can be lost or overtake their forks, so ended processes are dropped after this many more.
const PROCESS_GROWTH: usize = 4096;
/// How often /proc is read to make up for missing side-band.
const RESCAN_INTERVAL: Duration = Duration::from_millis(500);

/// The way to the sequencer, which leads past the mmap watcher when that would only cost a wake-up.
#[derive(Clone)]
pub struct Route {
    to_watcher: Sender<Batch>,
    onward: Sender<Batch>,
    /// The batches that the mmap watcher has not passed on yet, which none may overtake.
    at_watcher: Arc<AtomicUsize>,
}

impl Route {
    /// Returns whether anyone still listens.
    pub fn send(&self, batch: Batch, is_for_watcher: bool) -> bool {
        if !is_for_watcher && self.at_watcher.load(Ordering::SeqCst) == 0 {
            return self.onward.send(batch).is_ok();
        }
        self.at_watcher.fetch_add(1, Ordering::SeqCst);
        self.to_watcher.send(batch).is_ok()
    }
}

pub struct MmapWatcher {
    shared: Arc<Shared>,
    command_lines: Option<CommandLineReader>,
    /// The processes that we have heard of and not seen exit.
    processes: FxHashSet<u32>,
    /// How many were left when they were last pruned.
    pruned_to: usize,
    /// Their mappings at the last look, if events do not report all: each with its inode.
    listed_maps: FxHashSet<(u32, std::ops::Range<u64>, u64)>,
    has_missed_side_band: bool,
    next_description: Instant,
}

impl MmapWatcher {
    pub fn new(shared: Arc<Shared>, command_lines: Option<CommandLineReader>) -> Self {
        Self {
            shared,
            command_lines,
            processes: FxHashSet::default(),
            pruned_to: 0,
            listed_maps: FxHashSet::default(),
            has_missed_side_band: false,
            next_description: Instant::now(),
        }
    }

    /// Starts its thread, which ends with the last copy of the route.
    pub fn start(self, onward: Sender<Batch>) -> io::Result<Route> {
        let (to_watcher, batches) = unbounded();
        let route = Route {
            to_watcher,
            onward: onward.clone(),
            at_watcher: Arc::default(),
        };
        let at_watcher = route.at_watcher.clone();
        threads::spawn("mmaps", move || self.run(batches, onward, &at_watcher))?;
        Ok(route)
    }

    fn run(mut self, batches: Receiver<Batch>, onward: Sender<Batch>, at_watcher: &AtomicUsize) {
        favor_this_thread();
        for mut batch in batches {
            self.has_missed_side_band |= batch.has_overflowed || batch.lost_side_band > 0;
            if self.has_missed_side_band && is_due(&mut self.next_description) {
                self.has_missed_side_band = false;
                self.describe_again(&mut batch);
            } else if self.shared.sources.misses_mappings && is_due(&mut self.next_description) {
                self.describe_new_mappings(&mut batch);
            }
            batch.side_band.sort_by_key(|entry| entry.time);
            for index in 0..batch.side_band.len() {
                self.inspect(&mut batch, index);
            }
            let attr = &self.shared.sources.layouts[0].attr;
            for (time, note) in self.command_lines.iter_mut().flat_map(|it| it.collect()) {
                batch.add(&Record::Note(note), attr, time);
            }
            if self.processes.len() > self.pruned_to + PROCESS_GROWTH {
                self.prune();
            }
            if onward.send(batch).is_err() {
                return;
            }
            at_watcher.fetch_sub(1, Ordering::SeqCst);
        }
    }

    fn prune(&mut self) {
        self.processes.retain(|&pid| !synthesize::is_gone(pid));
        self.pruned_to = self.processes.len();
        if let Some(reader) = &mut self.command_lines {
            reader.retain(&self.processes);
        }
    }

    /// Restates the maps of living processes, since what we last heard of them may be stale.
    fn describe_again(&mut self, batch: &mut Batch) {
        let attr = &self.shared.sources.layouts[0].attr;
        let time = self.shared.backlog.newest();
        for pid in procfs::processes().unwrap_or_default() {
            let is_new_child =
                || procfs::status(pid).is_ok_and(|status| self.processes.contains(&status.parent));
            if self.processes.contains(&pid) || is_new_child() {
                self.processes.insert(pid);
                synthesize::process(pid, false, self.shared.sources.tracks_data(), |record| {
                    batch.add(record, attr, time)
                });
            }
        }
    }

    /// Adds the mappings that have appeared in the processes' maps since the last call.
    fn describe_new_mappings(&mut self, batch: &mut Batch) {
        let (sources, backlog) = (&self.shared.sources, &self.shared.backlog);
        let known = std::mem::take(&mut self.listed_maps);
        for &pid in &self.processes {
            for map in procfs::maps(pid, sources.tracks_data()).unwrap_or_default() {
                let key = (pid, map.start..map.end, map.inode);
                if !known.contains(&key) {
                    let record = Record::Mmap(synthesize::listed_map(pid, &map));
                    batch.add(&record, &sources.layouts[0].attr, backlog.newest());
                }
                self.listed_maps.insert(key);
            }
        }
    }

    fn inspect(&mut self, batch: &mut Batch, index: usize) -> Option<()> {
        let entry = batch.side_band[index].clone();
        let raw = batch.record(&entry)?;
        let record = Record::decode(raw).ok()?;
        if is_outside_our_namespace(&record) {
            batch.side_band[index].bytes = 0..0;
            return None;
        }
        if let Some(reader) = &mut self.command_lines {
            reader.observe(&record, entry.time);
        }
        let runtimes = &self.shared.runtimes;
        match record {
            Record::Comm { pid, exec, .. } => {
                self.processes.insert(pid);
                if exec {
                    runtimes.note_exec(pid, entry.time);
                }
            }
            Record::Fork { task, synthesized } => {
                self.processes.insert(task.pid);
                if task.pid == task.tid && !synthesized {
                    runtimes.note_fork(task.ppid, task.pid, entry.time);
                }
            }
            Record::Exit(task) if task.pid == task.tid => {
                self.processes.remove(&task.pid);
                runtimes.note_end(task.pid);
            }
            Record::Mmap(map) if map.mode == CpuMode::User && map.holds_generated_code() => {
                runtimes.watch(map.pid, entry.time);
            }
            Record::Mmap(mut map) if map.mode == CpuMode::User && !map.data => {
                let mapped_at =
                    (entry.time != 0).then(|| self.wall_time(entry.time, batch.drained_at));
                let identity = self.identify(&map, entry.time, mapped_at)?;
                map.extended.as_mut()?.file = FileId::Identity(identity);
                let attr = &self.shared.sources.layouts[entry.event].attr;
                let (id, path) = (SampleId::decode_trailer(raw, attr).ok()?, map.path.to_vec());
                let record = Record::Mmap(Mmap { path: &path, ..map });
                batch.side_band[index].bytes = batch.encode(&record, attr, &id)?;
            }
            _ => {}
        }
        Some(())
    }

    /// Holds what a mapping refers to. Returns its identity if the record does not give it in full.
    fn identify(&self, map: &Mmap, time: u64, mapped_at: Option<Duration>) -> Option<Identity> {
        let mapped = MappedFile {
            pid: map.pid,
            addresses: map.start..map.start.saturating_add(map.len),
            path: map.path,
            mapped_at,
        };
        match map.extended?.file {
            FileId::Identity(identity) => {
                let version = self.shared.files.version(identity.id(), &mapped);
                if version.is_none() {
                    self.shared.files.get(identity, &mapped);
                }
                return version;
            }
            // A 32-bit process has another vdso than ours.
            _ if map.path == b"[vdso]" && map.start >> 32 != 0 => {
                return Some(self.shared.files.vdso()?.0.identity());
            }
            FileId::Inode { inode: 0, .. } => {}
            FileId::Inode { inode, .. } if is_jitdump(map.path) => {
                let (dump, ..) = mapped.open_inode(inode)?;
                self.shared.runtimes.hold_dump(map.pid, time, dump);
            }
            id => return self.shared.files.identify(id, &mapped),
        }
        None
    }

    /// A record's time since the epoch. By an unknown clock, it is when its batch was drained.
    fn wall_time(&self, time: u64, drained_at: Instant) -> Duration {
        // Read in this order, a delay between the two clocks cannot make a mapping seem older.
        let now = self.shared.sources.steady_now();
        let age = now.map(|now| Duration::from_nanos(now.saturating_sub(time)));
        let age = age.unwrap_or_else(|| drained_at.elapsed());
        clock::since_epoch().saturating_sub(age)
    }
}

/// The kernel gives all such tasks the pid 0, so their names and maps would mix.
fn is_outside_our_namespace(record: &Record) -> bool {
    match record {
        Record::Mmap(Mmap { pid, .. }) | Record::Comm { pid, .. } => *pid == 0,
        Record::Fork { task, .. } | Record::Exit(task) => task.pid == 0,
        _ => false,
    }
}

/// Whether `next` has come, in which case it moves on by an interval.
fn is_due(next: &mut Instant) -> bool {
    let now = Instant::now();
    let is_due = now >= *next;
    if is_due {
        *next = now + RESCAN_INTERVAL;
    }
    is_due
}
