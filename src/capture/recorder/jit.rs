//! The files in which JIT runtimes name their code, held until they can be cached whole.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::Name;
use crate::binary::{Cache, CacheError, open_regular};
use crate::format::Note;
use crate::sys::procfs;

/// Each takes up to three descriptors.
pub const MAX_RUNTIMES: usize = 256;
/// File times come from a coarse clock, and start times from another.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// A process that has executable memory without a file.
struct Runtime {
    /// Its own `/tmp`, which outlasts its container.
    folder: Option<File>,
    /// The pid in its map's name.
    inner_pid: u32,
    uid: u32,
    started: Duration,
    first_seen: Instant,
    map: Option<File>,
    dump: Option<(Name, File)>,
    is_hit: bool,
}

impl Runtime {
    fn new(pid: u32) -> Self {
        let status = procfs::status(pid).ok();
        let folder = |path: &str| File::open(format!("{path}/")).ok();
        Self {
            folder: folder(&format!("/proc/{pid}/root/tmp")).or_else(|| folder("/tmp")),
            inner_pid: status.map_or(pid, |status| status.inner_pid),
            uid: status.map_or(rustix::process::geteuid().as_raw(), |status| status.uid),
            started: procfs::start_time(pid).unwrap_or_default(),
            first_seen: Instant::now(),
            map: None,
            dump: None,
            is_hit: false,
        }
    }

    /// Takes the map that is there now, if this process can have written it.
    fn look_for_map(&mut self) -> Option<()> {
        let folder = self.folder.as_ref()?.as_raw_fd();
        let path = format!("/proc/self/fd/{folder}/perf-{}.map", self.inner_pid);
        let named = Path::new(&path).symlink_metadata().ok()?;
        let file = open_regular(path.as_ref()).ok()?;
        let state = file.metadata().ok()?;
        let is_no_link = (named.dev(), named.ino()) == (state.dev(), state.ino());
        let is_recent =
            Duration::from_secs(state.mtime().max(0) as u64 + 1) + CLOCK_SLACK >= self.started;
        if is_no_link && is_recent && [self.uid, 0].contains(&state.uid()) {
            self.map = Some(file);
        }
        Some(())
    }

    fn keep(&mut self, pid: u32, cache: &Cache) -> Vec<Result<Note, CacheError>> {
        self.look_for_map();
        let map_path = Name::from(format!("/tmp/perf-{pid}.map"));
        let map = self.map.as_ref().map(|file| (&map_path, file, false));
        let dump = self.dump.as_ref().map(|(path, file)| (path, file, true));
        let keep = |(path, file, dump): (&Name, &File, bool)| {
            let identity = cache.add_jit(path.as_path(), file)?;
            Ok(Note::JitFile {
                pid,
                dump,
                path: path.clone(),
                identity,
            })
        };
        map.into_iter().chain(dump).map(keep).collect()
    }
}

pub struct Runtimes {
    by_pid: Mutex<FxHashMap<u32, Runtime>>,
    capacity: usize,
}

impl Runtimes {
    pub fn new(capacity: usize) -> Self {
        Self {
            by_pid: Mutex::default(),
            capacity,
        }
    }

    fn all(&self) -> MutexGuard<'_, FxHashMap<u32, Runtime>> {
        self.by_pid.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, pid: u32, change: impl FnOnce(&mut Runtime)) {
        let mut all = self.all();
        if all.len() < self.capacity || all.contains_key(&pid) {
            change(all.entry(pid).or_insert_with(|| {
                let mut runtime = Runtime::new(pid);
                runtime.look_for_map();
                runtime
            }));
        }
    }

    pub fn watch(&self, pid: u32) {
        self.update(pid, |_| {});
    }

    pub fn hold_dump(&self, pid: u32, path: Name, file: File) {
        self.update(pid, |runtime| runtime.dump = Some((path, file)));
    }

    pub fn mark_hit(&self, pid: u32) {
        self.update(pid, |runtime| runtime.is_hit = true);
    }

    /// Some runtimes write their map only as they exit, and some scripts then delete it.
    pub fn look_at_exit(&self, pid: u32) {
        self.all().get_mut(&pid).and_then(Runtime::look_for_map);
    }

    /// Opens maps that have appeared since their runtimes did.
    pub fn look_again(&self) {
        for runtime in self
            .all()
            .values_mut()
            .filter(|runtime| runtime.map.is_none())
        {
            runtime.look_for_map();
        }
    }

    /// Forgets the processes that were known at a time and are not `alive`, after caching the
    /// files of those whose code was hit.
    pub fn release(
        &self,
        alive: &FxHashSet<u32>,
        known_at: Instant,
        cache: Option<&Cache>,
    ) -> Vec<Result<Note, CacheError>> {
        let has_ended = |pid: &u32, runtime: &mut Runtime| {
            runtime.first_seen < known_at && !alive.contains(pid)
        };
        let ended: Vec<_> = self.all().extract_if(has_ended).collect();
        let hit = ended.into_iter().filter(|(_, runtime)| runtime.is_hit);
        hit.filter_map(|(pid, mut runtime)| Some(runtime.keep(pid, cache?)))
            .flatten()
            .collect()
    }

    /// Caches, as they are now, the files of every process that was hit since the last call.
    pub fn keep_all(&self, cache: &Cache) -> Vec<Result<Note, CacheError>> {
        let mut all = self.all();
        let hit = all.iter_mut().filter_map(|(&pid, runtime)| {
            std::mem::take(&mut runtime.is_hit).then_some((pid, runtime))
        });
        hit.flat_map(|(pid, runtime)| runtime.keep(pid, cache))
            .collect()
    }
}
