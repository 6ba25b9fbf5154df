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
use super::files::{HeldFile, MappedFile};
use super::moved_text::{MovedText, Original};
use super::sample_program::Dispatcher;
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
    moved_text: MovedText,
    dispatcher: Dispatcher,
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
            moved_text: MovedText::default(),
            dispatcher: Dispatcher::default(),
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
        self.dispatcher.retain(|pid| self.processes.contains(&pid));
        self.moved_text.retain(|pid| self.processes.contains(&pid));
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
                    self.moved_text.note_end(pid);
                    self.dispatcher.note_end(pid);
                }
            }
            Record::Fork { task, synthesized } => {
                self.processes.insert(task.pid);
                if task.pid == task.tid && !synthesized {
                    runtimes.note_fork(task.ppid, task.pid, entry.time);
                    self.dispatcher.note_fork(task.ppid, task.pid);
                }
            }
            Record::Exit(task) if task.pid == task.tid => {
                self.processes.remove(&task.pid);
                runtimes.note_end(task.pid);
                self.moved_text.note_end(task.pid);
                self.dispatcher.note_end(task.pid);
            }
            Record::Mmap(map) if map.mode == CpuMode::User && !map.data => {
                let original = self.original_of(&map, entry.time, batch.drained_at)?;
                let mut map = Mmap {
                    path: &original.path,
                    pgoff: original.offset,
                    ..map
                };
                self.find_runtime(&map, original.identity);
                map.extended.as_mut()?.file = FileId::Identity(original.identity);
                let attr = &self.shared.sources.layouts[entry.event].attr;
                let id = SampleId::decode_trailer(raw, attr).ok()?;
                batch.side_band[index].bytes = batch.encode(&Record::Mmap(map), attr, &id)?;
            }
            _ => {}
        }
        Some(())
    }

    /// Holds the file whose code is mapped, and says which it is and where in it the code lies.
    fn original_of(&mut self, map: &Mmap, time: u64, drained_at: Instant) -> Option<Original> {
        let shared = &self.shared;
        if map.holds_generated_code() {
            let may_be_moved = map.is_anonymous() && !shared.options.no_memory_reads;
            let moved =
                may_be_moved.then(|| self.moved_text.original(map, time != 0, &shared.files));
            return moved
                .flatten()
                .or_else(|| shared.runtimes.watch(map.pid, time).and(None));
        }
        self.moved_text.note_file(map);
        let mapped = MappedFile {
            pid: map.pid,
            addresses: map.start..map.start.saturating_add(map.len),
            path: map.path,
            mapped_at: (time != 0).then(|| self.wall_time(time, drained_at)),
        };
        let identity = self.identify(map, &mapped, time).or(map.identity());
        let held = identity.and_then(|identity| shared.files.lookup(identity));
        if let Some(member) = self.member(map, &mapped, held.as_deref()) {
            return Some(member);
        }
        Some(Original {
            path: map.path.into(),
            offset: map.pgoff,
            identity: identity?,
        })
    }

    /// Has the samples of a process that maps a runtime go to that runtime's BPF program.
    fn find_runtime(&mut self, map: &Mmap, identity: Identity) -> Option<()> {
        let program = (self.shared.sources.program.as_ref())
            .filter(|_| !self.shared.options.no_memory_reads)?;
        if map.path == b"[vdso]" {
            self.dispatcher.note_vdso(program, map.pid, map.start);
        }
        let held = self.shared.files.lookup(identity)?;
        let (runtime, bias) = (
            held.built_in()?,
            held.table
                .binary()
                .bias(map.start, map.pgoff..map.pgoff.checked_add(map.len)?)?,
        );
        (self.dispatcher).note_runtime(program, map.pid, identity.id(), runtime, bias)
    }

    /// For code that is not the `outer` file's own.
    fn member(
        &self,
        map: &Mmap,
        mapped: &MappedFile,
        outer: Option<&HeldFile>,
    ) -> Option<Original> {
        let offsets = map.pgoff..map.pgoff.checked_add(map.len).filter(|_| map.pgoff > 0)?;
        let is_own = |held: &HeldFile| held.table.binary().address_of(offsets.start).is_some();
        let member = match (outer, map.extended?.file) {
            (Some(held), _) if !is_own(held) => {
                self.shared.files.member(held.contents(), offsets, mapped)
            }
            (
                None,
                FileId::Inode {
                    inode: inode @ 1.., ..
                },
            ) => self
                .shared
                .files
                .member(&mapped.open_inode(inode)?.0, offsets, mapped),
            _ => None,
        }?;
        Some(Original {
            path: member.path,
            offset: map.pgoff - member.offset,
            identity: member.identity,
        })
    }

    /// Holds what a mapping refers to. Returns its identity if the record does not give it in full.
    fn identify(&self, map: &Mmap, mapped: &MappedFile, time: u64) -> Option<Identity> {
        match map.extended?.file {
            FileId::Identity(identity) => {
                let version = self.shared.files.version(identity.id(), mapped);
                if version.is_none() {
                    self.shared.files.get(identity, mapped);
                }
                return version;
            }
            _ if map.path == b"[vdso]" => {
                let may_read = !self.shared.options.no_memory_reads;
                return self.shared.files.identify_vdso(mapped, may_read);
            }
            FileId::Inode { inode: 0, .. } => {}
            FileId::Inode { inode, .. } if is_jitdump(map.path) => {
                let (dump, ..) = mapped.open_inode(inode)?;
                self.shared.runtimes.hold_dump(map.pid, time, dump);
            }
            id => return self.shared.files.identify(id, mapped),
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
