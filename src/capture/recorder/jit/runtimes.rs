//! Holds the files of processes that generate code, and reads their maps on a thread of its own.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rustc_hash::{FxHashMap, FxHashSet};

use super::map_file::{Lines, MapFile, MapKey};
use crate::capture::recorder::switches::JitProcess;
use crate::capture::recorder::threads;
use crate::session::map_path;
use crate::sys::priority::favor_this_thread;
use crate::sys::{clock, procfs};
use crate::unwind;

/// The most maps that are followed. Each takes up to three descriptors.
pub const MAX_RUNTIMES: usize = 1024;
/// The bytes of a command line that are searched for a runtime's options.
const MAX_ARGUMENTS: usize = 128 << 10;
/// How often a map is read: while it grows, otherwise, and once none has appeared for long.
const WHILE_GROWING: Duration = Duration::from_millis(2);
const WHILE_QUIET: Duration = Duration::from_millis(20);
const WHILE_ABSENT: Duration = Duration::from_millis(250);
const GROWTH_LASTS: Duration = Duration::from_secs(1);
const ABSENCE_AFTER: Duration = Duration::from_secs(3);

/// What can be known of a process only while it lives.
#[derive(Clone, Copy)]
pub struct Process {
    pub map: MapKey,
    pub uid: Option<u32>,
    /// Since the epoch.
    pub started: Option<Duration>,
}

/// What has been found since the last call. Times are those of the records that led to it.
#[derive(Default)]
pub struct Findings {
    pub processes: Vec<(u32, u64, Process)>,
    pub dumps: Vec<(u32, u64, File)>,
    pub lines: Vec<Lines>,
}

struct FollowedMap {
    map: MapFile,
    since: Duration,
    last_change: Duration,
}

#[derive(Default)]
struct State {
    followed: FxHashMap<MapKey, FollowedMap>,
    /// The processes whose present program has been looked at.
    watched: FxHashMap<u32, MapKey>,
    /// The watched or just exited processes whose generated code keeps frame pointers.
    framed: FxHashMap<u32, MapKey>,
    findings: Findings,
    /// Every process that has been watched, if that is asked for.
    seen: Option<Vec<JitProcess>>,
    has_thread: bool,
}

pub struct Runtimes {
    state: Arc<(Mutex<State>, Condvar)>,
    capacity: usize,
}

impl FollowedMap {
    fn next_look(&self) -> Duration {
        let quiet = self.map.last_look.saturating_sub(self.last_change);
        let interval = match self.map.is_open() {
            _ if quiet < GROWTH_LASTS => WHILE_GROWING,
            false if quiet > ABSENCE_AFTER => WHILE_ABSENT,
            _ => WHILE_QUIET,
        };
        self.map.last_look + interval
    }

    fn read(&mut self, last: bool, findings: &mut Findings) {
        if let Some(lines) = self.map.read(last) {
            self.last_change = lines.gap.end;
            findings.lines.push(lines);
        }
    }
}

impl Runtimes {
    pub fn new(capacity: usize) -> Self {
        Self {
            state: Arc::default(),
            capacity,
        }
    }

    /// Begins to follow the map of a process that had generated code at `time`.
    pub fn watch(&self, pid: u32, time: u64) -> Option<()> {
        if self.state.0.lock().watched.contains_key(&pid) {
            return None;
        }
        let status = procfs::status(pid).ok();
        let folder = File::open(format!("/proc/{pid}/root/tmp/")).or_else(|_| File::open("/tmp/"));
        let (folder, inner_pid) = (folder.ok()?, status.map_or(pid, |status| status.inner_pid));
        let inode = folder.metadata().ok()?;
        let process = Process {
            map: (inode.dev(), inode.ino(), inner_pid),
            uid: status.map(|status| status.uid),
            started: procfs::start_time(pid),
        };
        let is_framed = keeps_frame_pointers(pid) == Some(true);
        let state = &mut *self.state.0.lock();
        state
            .seen
            .iter_mut()
            .for_each(|seen| seen.push(JitProcess::of(pid)));
        state.framed.remove(&pid);
        if state.followed.len() >= self.capacity && !state.followed.contains_key(&process.map) {
            return None;
        }
        let now = clock::since_epoch();
        let followed = state.followed.entry(process.map).or_insert(FollowedMap {
            map: MapFile::new(process.map, folder),
            since: now,
            last_change: now,
        });
        (followed.since, followed.last_change) = (now, now);
        followed.read(false, &mut state.findings);
        state.watched.insert(pid, process.map);
        state.framed.extend(is_framed.then_some((pid, process.map)));
        state.findings.processes.push((pid, time, process));
        state.has_thread = state.has_thread || self.start_thread().is_ok();
        self.state.1.notify_one();
        Some(())
    }

    /// Begins or ends a list of the processes that are watched, and returns it as it was.
    pub fn list_processes(&self, is_wanted: bool) -> Vec<JitProcess> {
        let seen = &mut self.state.0.lock().seen;
        std::mem::replace(seen, is_wanted.then(Vec::new)).unwrap_or_default()
    }

    fn start_thread(&self) -> io::Result<()> {
        let state = Arc::downgrade(&self.state);
        threads::spawn("jit", move || follow(&state)).map(drop)
    }

    /// A child has its parent's code, and may add to it with no new mapping.
    pub fn note_fork(&self, parent: u32, child: u32, time: u64) {
        self.note_end(child);
        if self.state.0.lock().watched.contains_key(&parent) {
            self.watch(child, time);
        }
    }

    /// Watches a map that an earlier process left under this pid, since this one may append to it.
    pub fn note_exec(&self, pid: u32, time: u64) {
        self.note_end(pid);
        if map_path(pid).as_path().symlink_metadata().is_ok() {
            self.watch(pid, time);
        }
    }

    /// Some runtimes write their map only as they exit, and some scripts then delete it.
    pub fn note_end(&self, pid: u32) {
        let state = &mut *self.state.0.lock();
        let key = state.watched.remove(&pid);
        if let Some(followed) = key.and_then(|key| state.followed.get_mut(&key)) {
            followed.read(false, &mut state.findings);
            followed.last_change = Duration::ZERO;
        }
    }

    pub fn framed(&self) -> FxHashSet<u32> {
        self.state.0.lock().framed.keys().copied().collect()
    }

    pub fn hold_dump(&self, pid: u32, time: u64, file: File) {
        self.state.0.lock().findings.dumps.push((pid, time, file));
    }

    /// Reads every open map now, and looks for those of the `active` processes, so that no line that
    /// they have written is still to come.
    pub fn take_findings(&self, active: &FxHashSet<u32>, last: bool) -> Findings {
        let state = &mut *self.state.0.lock();
        let wanted: FxHashSet<_> = active
            .iter()
            .filter_map(|pid| state.watched.get(pid))
            .collect();
        for (key, followed) in &mut state.followed {
            if last || followed.map.is_open() || wanted.contains(key) {
                followed.read(last, &mut state.findings);
            }
        }
        std::mem::take(&mut state.findings)
    }

    /// Reads for the last time the maps that were known at a time and are not `in_use`.
    pub fn release(&self, in_use: &FxHashSet<MapKey>, known_at: Duration) {
        let state = &mut *self.state.0.lock();
        let is_over =
            |key: &MapKey, it: &mut FollowedMap| it.since < known_at && !in_use.contains(key);
        for (_, mut followed) in state.followed.extract_if(is_over) {
            followed.read(true, &mut state.findings);
        }
        for by_pid in [&mut state.watched, &mut state.framed] {
            by_pid.retain(|_, key| state.followed.contains_key(key));
        }
    }
}

fn keeps_frame_pointers(pid: u32) -> Option<bool> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let program = program.file_name()?.as_encoded_bytes();
    let arguments = procfs::command_line(pid, MAX_ARGUMENTS).ok()?;
    Some(unwind::keeps_frame_pointers(program, &arguments))
}

/// Runs until the recording is over.
fn follow(state: &Weak<(Mutex<State>, Condvar)>) {
    favor_this_thread();
    while let Some(state) = state.upgrade() {
        let mut guard = state.0.lock();
        let State {
            followed, findings, ..
        } = &mut *guard;
        let now = clock::since_epoch();
        let mut next = now + WHILE_ABSENT;
        for followed in followed.values_mut() {
            // Those that are nearly due share this wake-up.
            if followed.next_look() <= now + WHILE_GROWING / 2 {
                followed.read(false, findings);
            }
            next = next.min(followed.next_look());
        }
        let pause = next.saturating_sub(now).max(WHILE_GROWING);
        state.1.wait_for(&mut guard, pause);
    }
}
