//! One open binary: its identity, its unwind table, and a copy of it if it may be overwritten.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use rustix::fs::MemfdFlags;

use super::mapped::{MappedFile, changed_at};
use crate::base::{BuildId, Identity, Name, ObjectKey, ObjectKind, Version};
use crate::binary::{Binary, EntryKind, Store, content_identity, stamp_of, written_at};
use crate::runtimes::go;
use crate::runtimes::python::{Interpreter, Unsupported};
use crate::unwind::UnwindTable;

/// Larger files without a build-id are hashed only once they are hit.
const MAX_HASHED_AT_ONCE: u64 = 2 << 20;
/// Larger files are copied only once they are hit.
const MAX_SNAPSHOT: u64 = 32 << 20;

pub struct HeldFile {
    original: File,
    seen: Metadata,
    /// A copy in memory, out of reach of whoever overwrites the original.
    snapshot: Option<File>,
    /// Its identity comes from its metadata, and its hash is still to be written.
    pub has_provisional_id: bool,
    pub table: Arc<UnwindTable>,
    path: Name,
    built_in: OnceLock<Option<BuiltIn>>,
}

/// A runtime in a file, of which more than its stack is read when it is sampled.
pub enum BuiltIn {
    Python(Result<Arc<Interpreter>, Unsupported>),
    /// With an address in the file, and the word there.
    Go(go::Layout, (u64, u64)),
}

impl HeldFile {
    /// `None` unless `original` is ELF with an identity that `is_wanted`.
    pub(super) fn new(
        original: File,
        mapped: &MappedFile,
        store: &Store,
        is_wanted: impl Fn(Identity) -> bool,
    ) -> Option<(Identity, Self)> {
        let seen = original.metadata().ok()?;
        let mut binary = Binary::from_file(&original).ok()?;
        let provisional_id = provisional_id(&binary, &seen);
        let identity = provisional_id.unwrap_or_else(|| binary.identity());
        if !is_wanted(identity) {
            return None;
        }
        let mut snapshot = None;
        if mapped.is_at_risk()
            && seen.len() <= MAX_SNAPSHOT
            && !store.cache().has(identity, EntryKind::Elf)
            && let Some(copy) = take_snapshot(&original, seen.len())
            && let Ok(copied) = Binary::from_file(&copy)
            && is_unwritten(&original, &seen)
        {
            (binary, snapshot) = (copied, Some(copy));
        }
        let key = ObjectKey {
            path: mapped.path.into(),
            identity: Some(identity),
            kind: ObjectKind::File { inode: None },
        };
        // A store remembers all that it opens, so a lasting one would grow with the recording.
        let options = store.options().clone();
        let debug_file = move || Store::new(options.clone()).debug_file(&key);
        let held = Self {
            original,
            seen,
            snapshot,
            has_provisional_id: provisional_id.is_some(),
            path: mapped.path.into(),
            built_in: OnceLock::new(),
            table: Arc::new(UnwindTable::new(Arc::new(binary), debug_file)),
        };
        Some((identity, held))
    }

    /// The file as it was when it ran.
    pub fn contents(&self) -> &File {
        self.snapshot.as_ref().unwrap_or(&self.original)
    }

    pub fn built_in(&self) -> Option<&BuiltIn> {
        let binary = self.table.binary();
        let python = || {
            Some(BuiltIn::Python(
                Interpreter::of(&self.table, &self.path)?.map(Arc::new),
            ))
        };
        let go = || {
            let (layout, address) = go::Layout::of(binary)?;
            Some(BuiltIn::Go(layout, (address, binary.word_at(address)?)))
        };
        self.built_in.get_or_init(|| python().or_else(go)).as_ref()
    }

    pub fn size(&self) -> u64 {
        self.seen.len()
    }

    /// The hash of its contents, unless it has been overwritten.
    pub fn hash(&self) -> Option<BuildId> {
        let binary = Binary::from_file(self.contents()).ok()?;
        let hash = match binary.build_id() {
            Some(_) => binary.digest().0,
            None => binary.identity().id(),
        };
        self.is_intact().then_some(hash)
    }

    /// Whether we still have the bytes that ran.
    pub(super) fn is_intact(&self) -> bool {
        self.snapshot.is_some() || is_unwritten(&self.original, &self.seen)
    }

    /// Whether its inode is as it was when we opened it.
    pub(super) fn is_untouched(&self) -> bool {
        (self.original.metadata()).is_ok_and(|now| changed_at(&now) == changed_at(&self.seen))
    }

    pub(super) fn snapshot_len(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |_| self.seen.len())
    }
}

/// An identity from a file's metadata, where hashing it now would hold up the records behind it.
fn provisional_id(binary: &Binary, state: &Metadata) -> Option<Identity> {
    if let Some(id) = binary.build_id() {
        return Some(versioned(id, state));
    }
    let version = (state.dev(), state.ino(), state.len(), written_at(state));
    (state.len() > MAX_HASHED_AT_ONCE).then(|| content_identity(format!("{version:?}").as_bytes()))
}

pub(super) fn versioned(id: BuildId, state: &Metadata) -> Identity {
    let (stamp, digest) = (stamp_of(state), None);
    Identity::Versioned(id, Version { stamp, digest })
}

fn is_unwritten(file: &File, before: &Metadata) -> bool {
    file.metadata()
        .is_ok_and(|now| (now.len(), written_at(&now)) == (before.len(), written_at(before)))
}

fn take_snapshot(original: &File, len: u64) -> Option<File> {
    let mut copy = File::from(rustix::fs::memfd_create("reperf", MemfdFlags::CLOEXEC).ok()?);
    let copied = io::copy(&mut io::Read::take(original, len), &mut copy).ok()?;
    (copied == len).then_some(copy)
}
