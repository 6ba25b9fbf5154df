//! Finds the files behind a recording's objects, and never one that differs from what ran.

mod jit_files;
mod kernel_tables;

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

pub use jit_files::RecordingClock;

use super::debuginfod::{Artifact, Debuginfod};
use super::{
    Binary, BinaryError, Cache, EntryKind, JitDump, JitRefusal, Memo, PerfMap, content_identity,
    kernel,
};
use crate::base::{BuildId, Identity, JitFile, Name, ObjectKey, ObjectKind, Version};

#[derive(Clone, Debug, Default)]
pub struct StoreOptions {
    /// The cache, if not `~/.debug`.
    pub cache_dir: Option<PathBuf>,
    /// The folder under which the recorded machine's files are.
    pub symfs: Option<PathBuf>,
    /// A copy of the recorded boot's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel's image.
    pub vmlinux: Option<PathBuf>,
    /// The servers of `DEBUGINFOD_URLS` by default. With none, the network is never used.
    pub debuginfod: Option<Arc<Debuginfod>>,
    /// The recording's kernel release, host and last change. They decide whether this machine's
    /// files may stand for objects that have no identity.
    pub os_release: Option<Name>,
    pub hostname: Option<Name>,
    pub recorded_at: Option<SystemTime>,
    #[doc(hidden)]
    pub clock: RecordingClock,
    /// Tells this recording from others, so that an archive can bring those objects' files.
    pub fingerprint: Vec<u8>,
}

/// Why there is no file for an object, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error(
        "the file is gone and not in the cache; restore it, use --symfs, or run \
         `reperf archive` where it was recorded"
    )]
    Missing,
    #[error("the file cannot be read: {0}")]
    Unreadable(String),
    #[error(
        "the file has changed since the recording, and the one that ran ({}) is not in the \
         cache; add it with `reperf buildid-cache --add FILE`", .0.id()
    )]
    Differs(Identity),
    #[error(
        "the recording has only its build-id, which several different files have; put the one \
         that ran at its path and pass --symfs /, or run `reperf buildid-cache --remove {0}` and \
         add it"
    )]
    Ambiguous(BuildId),
    #[error(
        "the recording has no build-id for it, and the file here is another or a newer one; \
         if it is the same, pass --symfs /"
    )]
    Unproven,
    #[error("it belongs to another kernel and is not in the cache; run `reperf archive` there")]
    OtherVdso,
    #[error(
        "the recording is from another kernel, whose symbols are not in the cache; pass \
         --kallsyms or --vmlinux"
    )]
    OtherKernel,
    #[error(
        "kallsyms shows only zero addresses; run as root, or lower the sysctls \
         kernel.kptr_restrict and kernel.perf_event_paranoid"
    )]
    HiddenKernel,
    #[error("there is no perf map file or jitdump for this process")]
    NoJitFile,
    #[error("no file holds this code")]
    NoFile,
}

/// Opens each binary of a recording once, on demand, from any thread.
pub struct Store {
    pub(super) options: StoreOptions,
    pub(super) cache: Cache,
    by_key: Memo<ObjectKey, Result<Arc<Binary>, Unavailable>>,
    local_by_key: Memo<ObjectKey, Result<Arc<Binary>, Unavailable>>,
    same_identity: Memo<Identity, Arc<Mutex<SameIdentity>>>,
    /// With the length, since a stripped copy has the identity of the whole file.
    by_identity: Memo<(Identity, usize, Option<u64>), Arc<Binary>>,
    pub(super) debug_files: Memo<ObjectKey, Option<Arc<Binary>>>,
    jit_dumps: Memo<JitFile, Option<Arc<JitDump>>>,
    perf_maps: Memo<JitFile, Result<Arc<PerfMap>, JitRefusal>>,
}

/// The keys that have one identity, and the least stripped of their files.
#[derive(Default)]
struct SameIdentity {
    untried: Vec<ObjectKey>,
    largest: Option<Arc<Binary>>,
}

impl Store {
    pub fn new(options: StoreOptions) -> Self {
        Self {
            cache: Cache::new(options.cache_dir.clone()),
            options,
            by_key: Memo::default(),
            local_by_key: Memo::default(),
            same_identity: Memo::default(),
            by_identity: Memo::default(),
            debug_files: Memo::default(),
            jit_dumps: Memo::default(),
            perf_maps: Memo::default(),
        }
    }

    pub fn options(&self) -> &StoreOptions {
        &self.options
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The ELF file that ran: a program, a library, the vdso, a module or vmlinux.
    pub fn open(&self, key: &ObjectKey) -> Result<Arc<Binary>, Unavailable> {
        self.by_key.get(key, || {
            let Some(identity) = key.identity else {
                return self.find_unidentified(key).map(Arc::new);
            };
            self.announce(key);
            self.local(key, identity).or_else(|why| {
                let is_file = matches!(key.kind, ObjectKind::File { .. });
                let fetched = || {
                    let id = identity.build_id().filter(|_| is_file)?;
                    let binary = self.fetch(key, id, Artifact::Executable)?;
                    binary
                        .matches(identity)
                        .then(|| self.shared(identity, binary))
                };
                match why {
                    Unavailable::Ambiguous(_) => Err(why),
                    _ => self.largest_copy(identity).or_else(fetched).ok_or(why),
                }
            })
        })
    }

    /// Makes the file at this key's path a fallback for other keys with the same identity. Announce
    /// all keys first, and [`Store::open`] gives the same answers in whatever order it is called.
    pub fn announce(&self, key: &ObjectKey) {
        if let Some(identity) = key.identity {
            let group = self.same_identity.get(&identity, Arc::default);
            group.lock().untried.push(key.clone());
        }
    }

    fn local(&self, key: &ObjectKey, identity: Identity) -> Result<Arc<Binary>, Unavailable> {
        self.local_by_key
            .get(key, || Ok(self.shared(identity, self.find(key, identity)?)))
    }

    fn shared(&self, identity: Identity, binary: Binary) -> Arc<Binary> {
        // Two files that have only a build-id in common may differ.
        let path = binary
            .path()
            .filter(|_| matches!(identity, Identity::BuildId(_)));
        let inode = path.and_then(|path| Some(path.metadata().ok()?.ino()));
        let key = (identity, binary.data().len(), inode);
        self.by_identity.get(&key, || Arc::new(binary))
    }

    fn largest_copy(&self, identity: Identity) -> Option<Arc<Binary>> {
        let group = self.same_identity.get(&identity, Arc::default);
        let SameIdentity { untried, largest } = &mut *group.lock();
        let local = |key| self.local(&key, identity).ok();
        let found = untried.drain(..).filter_map(local).chain(largest.take());
        *largest = found.max_by_key(|binary| binary.data().len());
        largest.clone()
    }

    fn find(&self, key: &ObjectKey, identity: Identity) -> Result<Binary, Unavailable> {
        if let Some(version) = identity.version() {
            return self.find_version(key, identity, version);
        }
        let kind = match key.kind {
            ObjectKind::Vdso => EntryKind::Vdso,
            _ => EntryKind::Elf,
        };
        let matching = |path: &Path| Binary::open(path).ok().filter(|b| b.matches(identity));
        let path = self.rooted(key.path.as_path());
        let original = || match key.kind {
            ObjectKind::File { .. } | ObjectKind::Module { .. } => Some(open(&path)?)
                .filter(|binary| binary.matches(identity))
                .ok_or(Unavailable::Differs(identity)),
            ObjectKind::Vdso => kernel::vdso()
                .filter(|vdso| vdso.matches(identity))
                .ok_or(Unavailable::OtherVdso),
            ObjectKind::Kernel { .. } => (self.vmlinux_paths(key).iter())
                .find_map(|path| matching(path))
                .ok_or(Unavailable::OtherKernel),
            _ => Err(Unavailable::NoFile),
        };
        // Other files may share its build-id, so an unchanged file at its path beats the cache.
        if let (ObjectKind::File { inode }, Identity::BuildId(id)) = (&key.kind, identity) {
            let is_unchanged = self.options.recorded_at.is_some()
                && path
                    .metadata()
                    .is_ok_and(|file| self.is_unchanged(&file, *inode));
            let proven = (is_unchanged || self.options.symfs.is_some()).then(|| matching(&path));
            if let Some(binary) = proven.flatten().filter(|binary| !binary.headers.cut) {
                return Ok(binary);
            } else if self.cache.is_ambiguous(id) {
                return Err(Unavailable::Ambiguous(id));
            }
        }
        match matching(&self.cache.path_of(identity.id(), kind)) {
            Some(cut) if cut.headers.cut => Ok(original().unwrap_or(cut)),
            Some(binary) => Ok(binary),
            None => original(),
        }
    }

    fn find_version(
        &self,
        key: &ObjectKey,
        identity: Identity,
        version: Version,
    ) -> Result<Binary, Unavailable> {
        let archived = || {
            let id = self.id_in_recording(&key.path, version.stamp);
            Binary::open(&self.cache.path_of(id, EntryKind::Unidentified)).ok()
        };
        if let Some(binary) = self.cache.find_version(identity).or_else(archived) {
            return Ok(binary);
        }
        let binary = open(&self.rooted(key.path.as_path()))?;
        let is_trusted = || {
            let has_code = |ran| binary.digest().has_code_of(ran);
            self.options.symfs.is_some()
                && binary.has_id(identity.id())
                && version.digest.is_none_or(has_code)
        };
        match binary.matches(identity) || is_trusted() {
            true => Ok(binary),
            false => Err(Unavailable::Differs(identity)),
        }
    }

    /// Where the cache of another machine must hold `binary`, for it to be found as `key`'s.
    pub(crate) fn entry_for(
        &self,
        key: &ObjectKey,
        binary: &Binary,
        kind: EntryKind,
    ) -> (BuildId, EntryKind) {
        let agrees = |ran| binary.digest().agrees_with(ran);
        match key.identity {
            None => (self.filing_id(key), EntryKind::Unidentified),
            Some(Identity::Versioned(id, version)) if version.digest.is_some_and(agrees) => {
                (id, EntryKind::Version(binary.digest()))
            }
            Some(Identity::Versioned(_, version)) => (
                self.id_in_recording(&key.path, version.stamp),
                EntryKind::Unidentified,
            ),
            Some(identity) => (identity.id(), kind),
        }
    }

    /// The id under which the cache holds an object's files.
    pub(crate) fn filing_id(&self, key: &ObjectKey) -> BuildId {
        let inode = match key.kind {
            ObjectKind::File {
                inode: Some((number, _)),
            } => number,
            _ => 0,
        };
        key.identity
            .map_or_else(|| self.id_in_recording(&key.path, inode), Identity::id)
    }

    fn id_in_recording(&self, path: &[u8], inode: u64) -> BuildId {
        content_identity(&[&self.options.fingerprint[..], &inode.to_le_bytes(), path].concat()).id()
    }

    fn find_unidentified(&self, key: &ObjectKey) -> Result<Binary, Unavailable> {
        let archived = self
            .cache
            .path_of(self.filing_id(key), EntryKind::Unidentified);
        if let Ok(binary) = Binary::open(&archived) {
            return Ok(binary);
        }
        let path = self.rooted(key.path.as_path());
        let trusted = self.options.symfs.is_some();
        match key.kind {
            ObjectKind::File { inode } => {
                let binary = open(&path)?;
                let unchanged = |metadata| self.is_unchanged(&metadata, inode);
                let proven = trusted || path.metadata().is_ok_and(unchanged);
                proven.then_some(binary).ok_or(Unavailable::Unproven)
            }
            ObjectKind::Module { .. } if trusted || self.is_this_kernel(key) => open(&path),
            ObjectKind::Vdso if key.path.as_bytes() == b"[vdso]" && self.is_this_release() => {
                kernel::vdso().ok_or(Unavailable::OtherVdso)
            }
            ObjectKind::Vdso => Err(Unavailable::OtherVdso),
            ObjectKind::Kernel { .. } => open(
                self.options
                    .vmlinux
                    .as_ref()
                    .ok_or(Unavailable::OtherKernel)?,
            ),
            ObjectKind::Module { .. } => Err(Unavailable::OtherKernel),
            _ => Err(Unavailable::NoFile),
        }
    }

    fn is_unchanged(&self, metadata: &Metadata, inode: Option<(u64, u64)>) -> bool {
        match inode {
            Some((number, _)) if number != 0 && number != metadata.ino() => false,
            // perf's cache links the files that any later recording hits, which moves their change time.
            Some((1.., _)) if metadata.nlink() > 1 => {
                self.precedes((metadata.mtime(), metadata.mtime_nsec()))
            }
            Some((1.., _)) => self.is_older(metadata),
            _ => self.is_this_host() && self.is_older(metadata),
        }
    }

    /// Whether a file was last changed before the recording was.
    fn is_older(&self, metadata: &Metadata) -> bool {
        // Unlike the modification time, the change time cannot be set back by `cp -p`.
        self.precedes((metadata.ctime(), metadata.ctime_nsec()))
    }

    /// When the recording was last written, since the epoch.
    fn recorded_at(&self) -> Option<Duration> {
        let at = self.options.recorded_at?;
        at.duration_since(SystemTime::UNIX_EPOCH).ok()
    }

    fn precedes(&self, changed: (i64, i64)) -> bool {
        let written = self.recorded_at();
        let recorded = written
            .into_iter()
            .chain(self.options.clock.last_sample)
            .min();
        recorded.is_none_or(|at| changed <= (at.as_secs() as i64, at.subsec_nanos().into()))
    }

    fn is_this_host(&self) -> bool {
        let host = self.options.hostname.as_deref();
        host.is_none_or(|host| host == rustix::system::uname().nodename().to_bytes())
    }

    fn is_this_release(&self) -> bool {
        self.options.os_release.as_deref() == Some(rustix::system::uname().release().to_bytes())
    }

    /// Whether the running kernel is the one that a kernel or module object belongs to.
    fn is_this_kernel(&self, key: &ObjectKey) -> bool {
        let running = match key.kind {
            ObjectKind::Module { .. } => kernel::module_build_id(&key.short_name().text()),
            _ => kernel::build_id(),
        };
        match key.identity {
            Some(identity) => running.is_some_and(|id| id.matches(&identity.id())),
            None => self.is_this_release() && self.is_this_host(),
        }
    }

    /// Where a path of the recorded machine is on this one.
    pub fn rooted(&self, path: &Path) -> PathBuf {
        match &self.options.symfs {
            Some(root) => root.join(path.strip_prefix("/").unwrap_or(path)),
            None => path.to_owned(),
        }
    }
}

fn open(path: &Path) -> Result<Binary, Unavailable> {
    Binary::open(path).map_err(|error| match error {
        BinaryError::Io(error) if error.kind() == ErrorKind::NotFound => Unavailable::Missing,
        error => Unavailable::Unreadable(error.to_string()),
    })
}
