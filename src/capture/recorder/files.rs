//! The binaries that processes have mapped, held open so that what ran can be unwound and cached
//! after it has been deleted or replaced, or its container has gone.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::MemfdFlags;

use crate::base::{BuildId, Identity, Name, ObjectKey, ObjectKind, Version};
use crate::binary::{
    Binary, EntryKind, Store, content_identity, kernel, open_regular, stamp_of, written_at,
};
use crate::format::FileId;
use crate::session::Mapping;
use crate::sys::clock;
use crate::unwind::UnwindTable;

/// The most files that are held. Others are opened again if they are hit.
pub const MAX_HELD: usize = 1024;
/// Larger files without a build-id are hashed only once they are hit.
const MAX_HASHED_AT_ONCE: u64 = 2 << 20;
/// Larger files are copied only once they are hit.
const MAX_SNAPSHOT: u64 = 32 << 20;
const MAX_SNAPSHOT_TOTAL: u64 = 96 << 20;
/// Package managers replace these by renaming, which an open file survives.
const SYSTEM_FOLDERS: [&str; 7] = [
    "/usr",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/nix/store",
    "/snap",
];

/// Where a file is mapped.
pub struct Place<'a> {
    pub pid: u32,
    pub addresses: Range<u64>,
    pub path: &'a [u8],
    /// When, since the epoch, if the mapping is new.
    pub mapped_at: Option<Duration>,
}

impl<'a> Place<'a> {
    /// The place of a mapping that was made some time ago.
    pub fn of(pid: u32, mapping: Mapping, path: &'a [u8]) -> Self {
        Self {
            pid,
            addresses: mapping.start..mapping.end,
            path,
            mapped_at: None,
        }
    }
}

pub struct Held {
    original: File,
    seen: Metadata,
    /// A copy in memory, out of reach of whoever overwrites the original.
    snapshot: Option<File>,
    pub has_stand_in: bool,
    pub table: Arc<UnwindTable>,
}

impl Held {
    /// The file as it was when it ran.
    pub fn contents(&self) -> &File {
        self.snapshot.as_ref().unwrap_or(&self.original)
    }

    pub fn size(&self) -> u64 {
        self.seen.len()
    }

    /// The hash for which a stand-in stands, unless the file has been overwritten.
    pub fn hash(&self) -> Option<BuildId> {
        let binary = Binary::from_file(self.contents()).ok()?;
        let hash = match binary.build_id() {
            Some(_) => binary.digest().0,
            None => binary.identity().id(),
        };
        self.is_intact().then_some(hash)
    }

    fn is_intact(&self) -> bool {
        self.snapshot.is_some() || is_unwritten(&self.original, &self.seen)
    }

    fn is_untouched(&self) -> bool {
        self.original
            .metadata()
            .is_ok_and(|now| changed_at(&now) == changed_at(&self.seen))
    }

    fn snapshot_len(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |_| self.seen.len())
    }
}

#[derive(Default)]
struct Table {
    /// With the time of last use.
    held: FxHashMap<Identity, (Arc<Held>, Instant)>,
    /// What a file without a build-id in its record turned out to be; `None` if not ELF.
    by_inode: FxHashMap<FileId, Option<(Identity, std::sync::Weak<Held>)>>,
}

pub struct Files {
    table: Mutex<Table>,
    capacity: usize,
    store: Store,
    vdso: OnceLock<Option<(Arc<Binary>, Arc<UnwindTable>)>>,
}

impl Files {
    pub fn new(store: Store, capacity: usize) -> Self {
        Self {
            table: Mutex::default(),
            capacity,
            store,
            vdso: OnceLock::new(),
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn vdso(&self) -> Option<&(Arc<Binary>, Arc<UnwindTable>)> {
        let load = || {
            let vdso = Arc::new(kernel::vdso()?);
            Some((vdso.clone(), Arc::new(UnwindTable::new(vdso, || None))))
        };
        self.vdso.get_or_init(load).as_ref()
    }

    /// The file with an identity: the one already held, the one at `place`, or the cache's copy.
    pub fn get(&self, identity: Identity, place: &Place) -> Option<Arc<Held>> {
        if let Some(held) = self.lookup(identity).filter(|held| held.is_intact()) {
            return Some(held);
        }
        let open = |path: PathBuf| open_regular(&path).ok();
        let mut files = candidates(place).filter_map(|(path, _)| open(path));
        let is_it = |found: Identity| match identity {
            Identity::Versioned(..) => found == identity,
            _ => found.id().matches(&identity.id()),
        };
        if let Some((_, held)) = files.find_map(|file| self.hold(file, place, is_it)) {
            return Some(held);
        }
        let cache = self.store.cache();
        let kind = match identity {
            Identity::Versioned(..) => EntryKind::Version(cache.digest_of(identity)?),
            _ => match self.only_version(identity.id()) {
                Some(held) => return Some(held),
                None if cache.is_ambiguous(identity.id()) => return None,
                None => EntryKind::Elf,
            },
        };
        let copy = open(cache.path_of(identity.id(), kind))?;
        let (_, held) = self.hold(copy, place, |found| found.id().matches(&identity.id()))?;
        self.insert(identity, held.clone());
        Some(held)
    }

    fn only_version(&self, id: BuildId) -> Option<Arc<Held>> {
        let table = self.table();
        let mut versions = table.held.iter().filter(|(held, _)| held.id() == id);
        let (_, (held, _)) = versions.next().filter(|_| versions.next().is_none())?;
        held.is_intact().then(|| held.clone())
    }

    /// Which file a record means by a build-id, if that file is still to be found.
    pub fn version(&self, id: BuildId, place: &Place) -> Option<Identity> {
        candidates(place).find_map(|(path, is_in_use)| {
            let state = path.metadata().ok()?;
            if (place.mapped_at).is_some_and(|at| was_rewritten(&state, is_in_use, at)) {
                return None;
            }
            let identity = versioned(id, &state);
            let is_held = self.lookup(identity).is_some();
            let hold = || self.hold(open_regular(&path).ok()?, place, |found| found == identity);
            (is_held || hold().is_some()).then_some(identity)
        })
    }

    /// The identity of a file that a record names only by its inode.
    pub fn identify(&self, id: FileId, place: &Place) -> Option<Identity> {
        let FileId::Inode { inode, .. } = id else {
            return None;
        };
        let known = self.table().by_inode.get(&id).cloned();
        match known {
            Some(None) => return None,
            Some(Some((identity, held)))
                if held.upgrade().is_some_and(|held| held.is_untouched())
                    && self.lookup(identity).is_some() =>
            {
                return Some(identity);
            }
            _ => {}
        }
        let (file, state, is_in_use) = open_inode(inode, place)?;
        if let Some(mapped_at) = place
            .mapped_at
            .filter(|&at| was_rewritten(&state, is_in_use, at))
        {
            // What ran is gone. An identity that nothing has keeps readers from the new file.
            return Some(content_identity(format!("{id:?} {mapped_at:?}").as_bytes()));
        }
        let found = self.hold(file, place, |_| true);
        let mut table = self.table();
        if table.by_inode.len() >= 4 * MAX_HELD {
            table.by_inode.clear();
        }
        let memo = found
            .as_ref()
            .map(|(identity, held)| (*identity, Arc::downgrade(held)));
        table.by_inode.insert(id, memo);
        found.map(|(identity, _)| identity)
    }

    /// Lets go of the files that are not `mapped` and have not been wanted since a time.
    pub fn release(&self, mapped: &FxHashSet<Identity>, since: Instant) {
        self.table()
            .held
            .retain(|identity, (_, last_use)| *last_use >= since || mapped.contains(identity));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lookup(&self, identity: Identity) -> Option<Arc<Held>> {
        let table = &mut *self.table();
        let (held, last_use) = table.held.get_mut(&identity)?;
        *last_use = Instant::now();
        Some(held.clone())
    }

    fn hold(
        &self,
        original: File,
        place: &Place,
        is_wanted: impl Fn(Identity) -> bool,
    ) -> Option<(Identity, Arc<Held>)> {
        let seen = original.metadata().ok()?;
        let mut binary = Binary::from_file(&original).ok()?;
        let stand_in = stand_in(&binary, &seen);
        let identity = stand_in.unwrap_or_else(|| binary.identity());
        if !is_wanted(identity) {
            return None;
        }
        let mut snapshot = None;
        if is_at_risk(place, &seen)
            && !self.store.cache().has(identity, EntryKind::Elf)
            && let Ok(copy) = take_snapshot(&original, seen.len())
            && let Ok(copied) = Binary::from_file(&copy)
            && is_unwritten(&original, &seen)
        {
            (binary, snapshot) = (copied, Some(copy));
        }
        let table = Arc::new(self.unwind_table(binary, identity, place.path.into()));
        let held = Arc::new(Held {
            original,
            seen,
            snapshot,
            has_stand_in: stand_in.is_some(),
            table,
        });
        self.insert(identity, held.clone());
        Some((identity, held))
    }

    fn unwind_table(&self, binary: Binary, identity: Identity, path: Name) -> UnwindTable {
        let (options, kind) = (
            self.store.options().clone(),
            ObjectKind::File { inode: None },
        );
        let key = ObjectKey {
            path,
            identity: Some(identity),
            kind,
        };
        // A store remembers all that it opens, so a lasting one would grow with the recording.
        UnwindTable::new(Arc::new(binary), move || {
            Store::new(options.clone()).debug_file(&key)
        })
    }

    fn insert(&self, identity: Identity, held: Arc<Held>) {
        let table = &mut *self.table();
        table.held.insert(identity, (held, Instant::now()));
        loop {
            let copied: u64 = table
                .held
                .values()
                .map(|(held, _)| held.snapshot_len())
                .sum();
            let too_many = table.held.len() > self.capacity;
            let frees_room =
                |held: &Held| too_many || (copied > MAX_SNAPSHOT_TOTAL && held.snapshot.is_some());
            let choices = table.held.iter().filter(|(_, (held, _))| frees_room(held));
            let Some((&oldest, _)) = choices.min_by_key(|(_, (_, last_use))| last_use) else {
                return;
            };
            table.held.remove(&oldest);
        }
    }
}

/// Opens the file with an inode number, and says whether that was through the mapping itself.
///
/// Devices are not compared: overlayfs and btrfs give `stat` other numbers than they give us.
pub fn open_inode(inode: u64, place: &Place) -> Option<(File, Metadata, bool)> {
    candidates(place).find_map(|(path, is_in_use)| {
        let file = open_regular(&path).ok()?;
        let state = file.metadata().ok().filter(|state| state.ino() == inode)?;
        Some((file, state, is_in_use))
    })
}

/// The paths that may lead to a mapped file, and whether each goes through the mapping itself.
fn candidates(place: &Place) -> impl Iterator<Item = (PathBuf, bool)> {
    let Range { start, end } = place.addresses;
    let process = PathBuf::from(format!("/proc/{}", place.pid));
    let path = Path::new(std::ffi::OsStr::from_bytes(place.path));
    [
        (process.join(format!("map_files/{start:x}-{end:x}")), true),
        (
            process
                .join("root")
                .join(path.strip_prefix("/").unwrap_or(path)),
            false,
        ),
        (process.join("exe"), true),
        (path.to_owned(), false),
    ]
    .into_iter()
}

/// What identifies a file until it is hashed, if that would hold up the records behind it.
fn stand_in(binary: &Binary, state: &Metadata) -> Option<Identity> {
    if let Some(id) = binary.build_id() {
        return Some(versioned(id, state));
    }
    let version = || {
        format!(
            "{:?}",
            (state.dev(), state.ino(), state.len(), written_at(state))
        )
    };
    (state.len() > MAX_HASHED_AT_ONCE).then(|| content_identity(version().as_bytes()))
}

fn versioned(id: BuildId, state: &Metadata) -> Identity {
    let (stamp, digest) = (stamp_of(state), None);
    Identity::Versioned(id, Version { stamp, digest })
}

fn is_unwritten(file: &File, before: &Metadata) -> bool {
    file.metadata()
        .is_ok_and(|now| (now.len(), written_at(&now)) == (before.len(), written_at(before)))
}

fn changed_at(state: &Metadata) -> Duration {
    Duration::new(state.ctime().max(0) as u64, state.ctime_nsec() as u32)
}

/// Whether an inode may hold other bytes than when it was mapped.
fn was_rewritten(state: &Metadata, is_in_use: bool, mapped_at: Duration) -> bool {
    // A time that has not come yet is a file server's, and says nothing.
    let since = mapped_at..clock::since_epoch();

    // Renaming and deleting also count as changes. `cp -p` hides a write, but not from a mapping.
    since.contains(&if is_in_use {
        written_at(state)
    } else {
        changed_at(state)
    })
}

/// Whether a file might be overwritten before its first samples tell us to cache it.
fn is_at_risk(place: &Place, state: &Metadata) -> bool {
    let path = Path::new(std::ffi::OsStr::from_bytes(place.path));
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    place.mapped_at.is_some() && state.len() <= MAX_SNAPSHOT && !is_system
}

fn take_snapshot(original: &File, len: u64) -> io::Result<File> {
    let mut copy = File::from(rustix::fs::memfd_create("reperf", MemfdFlags::CLOEXEC)?);
    match io::copy(&mut io::Read::take(original, len), &mut copy)? {
        copied if copied == len => Ok(copy),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
