//! Hashes the files that were hit and copies them into the cache, on a thread of its own.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rustc_hash::FxHashSet;

use super::files::{HeldFile, MappedFile};
use super::shared::Shared;
use super::threads;
use crate::base::{BuildId, Identity, Name, ObjectKey, ObjectKind};
use crate::binary::{Cache, CacheError, EntryKind};

/// The most jobs that wait. Each may hold a descriptor or two.
const QUEUE: usize = 64;
/// The room that copies leave on a disk that the recording is on too. It covers kallsyms.
const RESERVE: u64 = 32 << 20;

/// A provisional id, and the hash of the file that it was given to.
type Hashed = (BuildId, BuildId);

struct CacheJob {
    key: ObjectKey,
    identity: Identity,
    /// For a mapped file, unless it could not be opened.
    held: Option<Arc<HeldFile>>,
}

pub struct CacheWriter {
    shared: Arc<Shared>,
    /// `None` once it has finished.
    worker: Option<(Sender<CacheJob>, JoinHandle<Vec<String>>)>,
    kept: FxHashSet<Identity>,
    /// One answer for each file with a provisional id, and how many are still to come.
    hashes: Receiver<Option<Hashed>>,
    awaited_hashes: usize,
}

impl CacheWriter {
    pub fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let (jobs, to_keep) = bounded(QUEUE);
        let (hashed, hashes) = unbounded();
        let its_share = shared.clone();
        let thread = threads::spawn("cache", move || work(&its_share, to_keep, hashed))?;
        Ok(Self {
            shared,
            worker: Some((jobs, thread)),
            kept: FxHashSet::default(),
            hashes,
            awaited_hashes: 0,
        })
    }

    /// Queues an object for the cache, unless it has been queued already.
    pub fn keep(&mut self, key: &ObjectKey, identity: Identity, mapped: &MappedFile) {
        if let Some((jobs, _)) = self.worker.as_ref().filter(|_| self.kept.insert(identity)) {
            let is_file = matches!(key.kind, ObjectKind::File { .. });
            let held = is_file.then(|| self.shared.files.get(identity, mapped));
            let held = held.flatten();
            self.awaited_hashes +=
                usize::from(held.as_ref().is_some_and(|held| held.has_provisional_id));
            let _ = jobs.send(CacheJob {
                key: key.clone(),
                identity,
                held,
            });
        }
    }

    /// Forgets the objects that are no longer `mapped`. One that comes back is found in the cache.
    pub fn retain(&mut self, mapped: &FxHashSet<Identity>) {
        self.kept.retain(|identity| mapped.contains(identity));
    }

    /// The files that have been hashed since the last call; with `wait`, all that are queued too.
    pub fn hashes(&mut self, wait: bool) -> Vec<Hashed> {
        let count = if wait {
            self.awaited_hashes
        } else {
            self.hashes.len()
        };
        self.awaited_hashes -= count;
        self.hashes.iter().take(count).flatten().collect()
    }

    /// Waits for the last copy, and returns a line for each kind of failure.
    pub fn finish(&mut self) -> Vec<String> {
        let thread = self.worker.take().map(|(_, thread)| thread);
        thread.map(threads::join).unwrap_or_default()
    }
}

fn work(shared: &Shared, jobs: Receiver<CacheJob>, hashed: Sender<Option<Hashed>>) -> Vec<String> {
    let mut cache_fault = None;
    // The first file that was missed, and how many more were.
    let mut missed: Option<(Name, u64)> = None;
    for mut job in jobs {
        if let Some(held) = job.held.as_ref().filter(|held| held.has_provisional_id) {
            let (provisional_id, cache) =
                (job.identity.provisional_id(), shared.files.store().cache());
            let remembered = cache.digest_of(job.identity).map(|digest| digest.0);
            let hash = remembered.or_else(|| held.hash());
            let _ = hashed.send(hash.map(|hash| (provisional_id, hash)));
            match hash {
                Some(hash) => job.identity = job.identity.with_hash(hash),
                None => job.held = None,
            }
        }
        match copy(shared, &job) {
            Err(CacheError::Changed(_)) => match &mut missed {
                Some((_, more)) => *more += 1,
                None => missed = Some((job.key.path, 0)),
            },
            Err(error) => cache_fault = cache_fault.or(Some(error)),
            Ok(()) => {}
        }
    }
    let missed = missed.map(|(path, more)| {
        let others = match more {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        format!("{path}{others} could not be kept: gone, changed or unreadable before we could copy it. 'reperf buildid-cache --add FILE' brings its names back.")
    });
    missed
        .into_iter()
        .chain(cache_fault.map(|error| describe(&error)))
        .collect()
}

fn describe(error: &CacheError) -> String {
    match error {
        CacheError::HiddenKernel => format!("Kernel samples will have no names: {error}."),
        _ => format!(
            "The recording is whole, but its names now rest on the original files: {error}."
        ),
    }
}

fn copy(shared: &Shared, job: &CacheJob) -> Result<(), CacheError> {
    let Some(cache) = shared.cache() else {
        return Ok(());
    };
    let (identity, path) = (job.identity, &job.key.path);
    let size = job.held.as_ref().map_or(0, |held| held.size());
    let kinds = [EntryKind::Elf, EntryKind::Vdso, EntryKind::Kallsyms];
    let is_kept = || kinds.iter().any(|&kind| cache.has(identity, kind));
    let room = shared.disk.and_then(|disk| room_on(disk, cache));
    if room.is_some_and(|room| room < size + RESERVE) && !is_kept() {
        let cause = io::Error::other("its disk's last room is left to the recording");
        return Err(CacheError::Io {
            dir: cache.dir().to_owned(),
            cause,
        });
    }
    match (&job.key.kind, &job.held) {
        (ObjectKind::Kernel { .. }, _) => cache.add_kernel(identity.id()),
        (ObjectKind::Module { .. }, _) => cache.add_module(&path.text(), identity.id()),
        (ObjectKind::Vdso, _) => shared
            .files
            .vdso(identity)
            .map_or(Ok(()), |it| cache.add_vdso(it.binary())),
        (_, Some(held)) => {
            cache.add_file(path.as_path(), identity, EntryKind::Elf, held.contents())
        }
        (_, None) => Err(CacheError::Changed(identity.id())),
    }
}

/// The free bytes of `disk`, if the cache is or will be on it.
fn room_on(disk: u64, cache: &Cache) -> Option<u64> {
    let dir = std::path::absolute(cache.dir()).ok()?;
    let (existing, state) = dir
        .ancestors()
        .find_map(|dir| Some((dir, dir.metadata().ok()?)))?;
    let space = rustix::fs::statvfs(existing)
        .ok()
        .filter(|_| state.dev() == disk)?;
    // A file system without a size reports no blocks at all.
    (space.f_blocks > 0).then(|| space.f_bavail.saturating_mul(space.f_frsize))
}
