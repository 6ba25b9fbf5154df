//! The binaries that processes have mapped, held open so that what ran can be unwound and cached
//! after it has been deleted or replaced, or its container has gone.

mod embedded;
mod held;
mod mapped;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{BuildId, Identity};
use crate::binary::{Binary, EntryKind, Store, content_identity, kernel, open_regular};
use crate::format::FileId;
use crate::sys::process_memory;
use crate::unwind::UnwindTable;
pub use held::{BuiltIn, HeldFile};
pub use mapped::MappedFile;

/// The most files that are held. Others are opened again if they are hit.
pub const MAX_HELD: usize = 1024;
/// The most bytes of all copies in memory.
const MAX_SNAPSHOT_TOTAL: u64 = 96 << 20;
/// A real one has a few pages.
const MAX_VDSO: u64 = 1 << 20;

#[derive(Default)]
struct Table {
    /// With the time of last use.
    held: FxHashMap<Identity, (Arc<HeldFile>, Instant)>,
    /// What a file without a build-id in its record turned out to be; `None` if not ELF.
    by_inode: FxHashMap<FileId, Option<(Identity, Weak<HeldFile>)>>,
    /// What lies at an offset of the file with a stamp.
    members: FxHashMap<(u64, u64), Option<embedded::Member>>,
}

pub struct Files {
    table: Mutex<Table>,
    capacity: usize,
    store: Store,
    vdso: OnceLock<Option<Arc<UnwindTable>>>,
    /// That of 32-bit programs, which only they have mapped.
    compat_vdso: OnceLock<Arc<UnwindTable>>,
}

impl Files {
    pub fn new(store: Store, capacity: usize) -> Self {
        Self {
            table: Mutex::default(),
            capacity,
            store,
            vdso: OnceLock::new(),
            compat_vdso: OnceLock::new(),
        }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    fn own_vdso(&self) -> Option<&Arc<UnwindTable>> {
        let load = || {
            Some(Arc::new(UnwindTable::new(
                Arc::new(kernel::vdso()?),
                || None,
            )))
        };
        self.vdso.get_or_init(load).as_ref()
    }

    /// The vdso with an identity.
    pub fn vdso(&self, identity: Identity) -> Option<&Arc<UnwindTable>> {
        let mut both = self.own_vdso().into_iter().chain(self.compat_vdso.get());
        both.find(|table| table.binary().matches(identity))
    }

    /// The identity of the vdso that is `mapped`. A 32-bit program's is read if `may_read`.
    pub fn identify_vdso(&self, mapped: &MappedFile, may_read: bool) -> Option<Identity> {
        let std::ops::Range { start, end } = mapped.addresses;
        if start >> 32 != 0 {
            return Some(self.own_vdso()?.binary().identity());
        }
        let mut bytes = vec![0; (end - start).min(MAX_VDSO) as usize];
        (may_read && process_memory::read(mapped.pid, start, &mut bytes).is_ok()).then_some(())?;
        let binary = Arc::new(Binary::from_bytes(bytes).ok()?);
        let identity = binary.identity();
        self.compat_vdso
            .get_or_init(|| Arc::new(UnwindTable::new(binary, || None)));
        Some(identity)
    }

    /// The file with an identity: the one already held, the one at `mapped`, or the cache's copy.
    pub fn get(&self, identity: Identity, mapped: &MappedFile) -> Option<Arc<HeldFile>> {
        if let Some(held) = self.lookup(identity).filter(|held| held.is_intact()) {
            return Some(held);
        }
        let open = |path: PathBuf| open_regular(&path).ok();
        let mut files = mapped.paths().filter_map(|(path, _)| open(path));
        let is_it = |found: Identity| match identity {
            Identity::Versioned(..) => found == identity,
            _ => found.id().matches(&identity.id()),
        };
        if let Some((_, held)) = files.find_map(|file| self.hold(file, mapped, is_it)) {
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
        let (_, held) = self.hold(copy, mapped, |found| found.id().matches(&identity.id()))?;
        self.insert(identity, held.clone());
        Some(held)
    }

    /// The held file with a build-id, unless several have it.
    fn only_version(&self, id: BuildId) -> Option<Arc<HeldFile>> {
        let table = self.table.lock();
        let mut versions = table.held.iter().filter(|(held, _)| held.id() == id);
        let (_, (held, _)) = versions.next().filter(|_| versions.next().is_none())?;
        held.is_intact().then(|| held.clone())
    }

    /// Which file a record means by a build-id, if that file is still to be found.
    pub fn version(&self, id: BuildId, mapped: &MappedFile) -> Option<Identity> {
        mapped.paths().find_map(|(path, is_in_use)| {
            let state = path.metadata().ok()?;
            if mapped.was_rewritten(&state, is_in_use) {
                return None;
            }
            let identity = held::versioned(id, &state);
            let is_held = self.lookup(identity).is_some();
            let hold = || self.hold(open_regular(&path).ok()?, mapped, |found| found == identity);
            (is_held || hold().is_some()).then_some(identity)
        })
    }

    /// The identity of a file that a record names only by its inode.
    pub fn identify(&self, id: FileId, mapped: &MappedFile) -> Option<Identity> {
        let FileId::Inode { inode, .. } = id else {
            return None;
        };
        let known = self.table.lock().by_inode.get(&id).cloned();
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
        let (file, state, is_in_use) = mapped.open_inode(inode)?;
        if let Some(mapped_at) = mapped.mapped_at
            && mapped.was_rewritten(&state, is_in_use)
        {
            // What ran is gone. A made-up identity stops readers from using the new file.
            return Some(content_identity(format!("{id:?} {mapped_at:?}").as_bytes()));
        }
        let found = self.hold(file, mapped, |_| true);
        let mut table = self.table.lock();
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
        let held = &mut self.table.lock().held;
        held.retain(|identity, (_, last_use)| *last_use >= since || mapped.contains(identity));
    }

    /// The file with an identity, if it is held already.
    pub fn lookup(&self, identity: Identity) -> Option<Arc<HeldFile>> {
        let table = &mut *self.table.lock();
        let (held, last_use) = table.held.get_mut(&identity)?;
        *last_use = Instant::now();
        Some(held.clone())
    }

    fn hold(
        &self,
        original: File,
        mapped: &MappedFile,
        is_wanted: impl Fn(Identity) -> bool,
    ) -> Option<(Identity, Arc<HeldFile>)> {
        let (identity, held) = HeldFile::new(original, mapped, &self.store, is_wanted)?;
        let held = Arc::new(held);
        self.insert(identity, held.clone());
        Some((identity, held))
    }

    fn insert(&self, identity: Identity, held: Arc<HeldFile>) {
        let table = &mut *self.table.lock();
        table.held.insert(identity, (held, Instant::now()));
        loop {
            let copied: u64 = table.held.values().map(|it| it.0.snapshot_len()).sum();
            let too_many = table.held.len() > self.capacity;
            let frees_room = |held: &HeldFile| {
                too_many || (copied > MAX_SNAPSHOT_TOTAL && held.snapshot_len() > 0)
            };
            let choices = table.held.iter().filter(|(_, (held, _))| frees_room(held));
            let Some((&oldest, _)) = choices.min_by_key(|(_, (_, last_use))| last_use) else {
                return;
            };
            table.held.remove(&oldest);
        }
    }
}
