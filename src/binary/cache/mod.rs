//! Private copies of recorded files, in the layout of perf's `~/.debug`.
//!
//! `.build-id/ab/cdef…` links to the folder `PATH/abcdef…`, which holds one file of each kind.
//! Files and links are made under a temporary name and renamed, so writers need no lock.

mod versions;

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tempfile::NamedTempFile;

use super::{Binary, Contents, content_identity, kallsyms, kernel, open_regular};
use crate::base::{BuildId, Digest, Identity};
use crate::sys::file_owner::AsOwner;

const LINKS: &str = ".build-id";

#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error("cannot write to the cache {}: {cause}; --buildid-dir moves it", dir.display())]
    Io { dir: PathBuf, cause: io::Error },
    #[error("the file is no longer the one with identity {0}")]
    Changed(BuildId),
    #[error("kernel addresses are hidden from this user; see the sysctl kernel.kptr_restrict")]
    HiddenKernel,
}

/// The files that an entry's folder may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryKind {
    /// A binary, or for one with a build-id, a link to one of its versions.
    Elf,
    /// One of the binaries that have the entry's build-id.
    Version(Digest),
    /// A separate debug file.
    Debug,
    /// A package of split DWARF units.
    Dwp,
    Vdso,
    Kallsyms,
    /// A perf map file or a jitdump that version 1 of the recorder kept.
    Jit,
    /// A file that one recording gives no identity, under an id made from that recording.
    Unidentified,
}

impl EntryKind {
    pub fn file_name(self) -> String {
        let name = match self {
            Self::Version(digest) => return format!("elf-{}", digest.0),
            Self::Elf => "elf",
            Self::Debug => "debug",
            Self::Dwp => "dwp",
            Self::Vdso => "vdso",
            Self::Kallsyms => "kallsyms",
            Self::Jit => "jit",
            Self::Unidentified => "file",
        };
        name.to_owned()
    }

    pub(super) fn of_file_name(name: &OsStr) -> Option<Self> {
        let digest = || BuildId::from_hex(name.to_str()?.strip_prefix("elf-")?);
        let plain = [
            Self::Elf,
            Self::Debug,
            Self::Dwp,
            Self::Vdso,
            Self::Kallsyms,
            Self::Jit,
            Self::Unidentified,
        ];
        let mut kinds = plain
            .into_iter()
            .chain(digest().map(Digest).map(Self::Version));
        kinds.find(|kind| *name == *kind.file_name())
    }

    /// Whether `file` is a whole file of this kind for `identity`.
    pub(super) fn accepts(self, file: &File, identity: Identity) -> bool {
        let binary = || Binary::from_file(file).ok();
        let contents = || Contents::map(file).ok();
        match self {
            Self::Elf | Self::Vdso => binary().is_some_and(|b| b.matches(identity)),
            // Its digest was checked when it was written, and only its length can change unseen.
            Self::Version(_) => binary().is_some_and(|b| b.has_id(identity.id()) && !b.headers.cut),
            // That of a binary with no build-id is checked against the binary when it is used.
            Self::Debug => binary().is_some_and(|b| b.build_id().is_none() || b.matches(identity)),
            Self::Dwp => binary().is_some(),
            Self::Unidentified => true,
            Self::Kallsyms => contents().is_some_and(|text| {
                text.ends_with(b"\n") && kallsyms::lines(&text).any(|line| line.address != 0)
            }),
            Self::Jit => contents().is_some_and(|c| content_identity(&c).id() == identity.id()),
        }
    }
}

/// A file on its way into a cache.
pub struct CacheFile {
    pub name: PathBuf,
    pub id: BuildId,
    pub kind: EntryKind,
    pub bytes: Arc<dyn AsRef<[u8]>>,
}

impl CacheFile {
    pub fn data(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }
}

/// What the cache holds under one id.
#[derive(Clone, Debug)]
pub struct CacheEntry {
    pub id: BuildId,
    /// The path, or a name such as `[vdso]`, under which it was added.
    pub name: PathBuf,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Cache {
    dir: PathBuf,
    /// `/proc/kallsyms`, which is slow to read.
    live_kallsyms: OnceLock<Vec<u8>>,
}

impl Cache {
    /// The cache in `dir`, by default `~/.debug`. Touches nothing yet.
    pub fn new(dir: Option<PathBuf>) -> Self {
        let default = || std::env::home_dir().unwrap_or_default().join(".debug");
        Self {
            dir: dir.unwrap_or_else(default),
            live_kallsyms: OnceLock::new(),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where a file would be. Its contents are not checked.
    pub fn path_of(&self, id: BuildId, kind: EntryKind) -> PathBuf {
        let link = self.link(id);
        // Before 4.8, perf linked to the file itself.
        match matches!(kind, EntryKind::Elf | EntryKind::Vdso | EntryKind::Kallsyms)
            && link.is_file()
        {
            true => link,
            false => link.join(kind.file_name()),
        }
    }

    fn link(&self, id: BuildId) -> PathBuf {
        self.dir.join(link_for(id))
    }

    /// Whether there is a sound copy that a change to the original cannot reach.
    pub fn has(&self, identity: Identity, kind: EntryKind) -> bool {
        self.holds(identity, kind, 0)
    }

    /// Whether a reader would find a sound copy.
    pub fn serves(&self, identity: Identity, kind: EntryKind) -> bool {
        if kind == EntryKind::Elf && identity.version().is_some() {
            return self.find_version(identity).is_some();
        }
        let file = open_regular(&self.path_of(identity.id(), kind));
        file.is_ok_and(|file| kind.accepts(&file, identity))
    }

    pub(super) fn holds(&self, identity: Identity, kind: EntryKind, at_least: u64) -> bool {
        if kind == EntryKind::Elf && identity.version().is_some() {
            let version = self.digest_of(identity).map(EntryKind::Version);
            return version.is_some_and(|version| self.holds(identity, version, at_least));
        }
        open_regular(&self.path_of(identity.id(), kind)).is_ok_and(|file| {
            // perf hard-links its entries. A shorter file with the same id is cut or stripped.
            let private = |m: fs::Metadata| m.nlink() == 1 && m.len() >= at_least;
            file.metadata().is_ok_and(private) && kind.accepts(&file, identity)
        })
    }

    /// Like [`Cache::holds`], but compares with the file itself, as others may share its build-id.
    pub(super) fn holds_exactly(&self, identity: Identity, kind: EntryKind, len: u64) -> bool {
        kind != EntryKind::Elf && self.holds(identity, kind, len)
    }

    /// Copies an open file that was known as `name`, unless a sound copy is there already.
    pub fn add_file(
        &self,
        name: &Path,
        identity: Identity,
        kind: EntryKind,
        mut file: &File,
    ) -> Result<(), CacheError> {
        let len = file.metadata().map_err(|cause| self.error(cause))?.len();
        if self.holds(identity, kind, len) {
            return self.link_held(identity, kind);
        }
        self.write(name, identity, kind, |copy| {
            let before = file.metadata()?;
            if rustix::fs::ioctl_ficlone(&*copy, file).is_err() {
                file.rewind()?;
                io::copy(&mut file, copy)?;
            }
            Ok(copy.metadata()?.len() == len
                && file.metadata()?.modified()? == before.modified()?)
        })
    }

    /// Like [`Cache::add_file`], from memory.
    pub fn add_bytes(
        &self,
        name: &Path,
        identity: Identity,
        kind: EntryKind,
        bytes: &[u8],
    ) -> Result<(), CacheError> {
        if self.holds_exactly(identity, kind, bytes.len() as u64) {
            return Ok(());
        }
        self.write(name, identity, kind, |copy| {
            copy.write_all(bytes).map(|()| true)
        })
    }

    /// Keeps a binary or a debug file under its own identity, which it returns.
    /// With `replace`, it takes the place even of a sound copy.
    pub fn add_binary(
        &self,
        name: &Path,
        binary: &Binary,
        replace: bool,
    ) -> Result<Identity, CacheError> {
        let (identity, bytes) = (binary.identity(), binary.data());
        let kind = if binary.is_debug_only() {
            EntryKind::Debug
        } else {
            EntryKind::Elf
        };
        if replace || !self.holds_exactly(identity, kind, bytes.len() as u64) {
            self.write(name, identity, kind, |copy| {
                copy.write_all(bytes).map(|()| true)
            })?;
        }
        if replace && kind == EntryKind::Elf && binary.build_id().is_some() {
            self.make_default(identity.id(), binary.digest())
                .map_err(|cause| self.error(cause))?;
        }
        Ok(identity)
    }

    /// Keeps the vdso, as [`kernel::vdso`] gives it.
    pub fn add_vdso(&self, vdso: &Binary) -> Result<(), CacheError> {
        self.add_bytes(
            Path::new("[vdso]"),
            vdso.identity(),
            EntryKind::Vdso,
            vdso.data(),
        )
    }

    /// Keeps the running kernel's symbols. Slow only the first time for each kernel build.
    pub fn add_kernel(&self, id: BuildId) -> Result<(), CacheError> {
        let (name, identity) = (Path::new("[kernel.kallsyms]"), Identity::BuildId(id));
        if self.has(identity, EntryKind::Kallsyms) {
            return Ok(());
        }
        let table = self.live_kallsyms().ok_or(CacheError::HiddenKernel)?;
        self.add_bytes(name, identity, EntryKind::Kallsyms, table)
    }

    /// Keeps a loaded module's symbols. Slow only the first time for each module build.
    pub fn add_module(&self, name: &str, id: BuildId) -> Result<(), CacheError> {
        let identity = Identity::BuildId(id);
        if self.has(identity, EntryKind::Kallsyms) {
            return Ok(());
        }
        let table = self.live_kallsyms();
        let symbols = table.and_then(|table| kernel::module_symbols(table, name));
        let symbols = symbols.ok_or(CacheError::HiddenKernel)?;
        let name = format!("[{}]", name.trim_matches(['[', ']']));
        self.add_bytes(Path::new(&name), identity, EntryKind::Kallsyms, &symbols)
    }

    /// `None` if addresses are hidden.
    pub(super) fn live_kallsyms(&self) -> Option<&[u8]> {
        let read = || kernel::anchor().and_then(|_| fs::read(kernel::KALLSYMS).ok());
        let table = self
            .live_kallsyms
            .get_or_init(|| read().unwrap_or_default());
        (!table.is_empty()).then_some(table)
    }

    /// Writes a file with `fill`, which says whether its source was unchanged, and checks the result.
    pub(super) fn write(
        &self,
        name: &Path,
        identity: Identity,
        kind: EntryKind,
        fill: impl FnOnce(&mut File) -> io::Result<bool>,
    ) -> Result<(), CacheError> {
        let attempt = || {
            let owner = AsOwner::of_home(&self.dir);
            make_private_dir(&self.dir)?;
            let mut copy = NamedTempFile::new_in(&self.dir)?;
            // A thread that `fill` started would keep the owner's ids.
            drop(owner);
            let is_whole = fill(copy.as_file_mut())?;
            let checked = is_whole.then(|| kind.checked(copy.as_file(), identity));
            let Some(kind) = checked.flatten() else {
                return Ok(false);
            };
            let _owner = AsOwner::of_home(&self.dir);
            let folder = self.make_folder(name, identity.id())?;
            copy.persist(folder.join(kind.file_name()))?;
            if let EntryKind::Version(digest) = kind {
                self.link_version(identity, digest)?;
            }
            Ok(true)
        };
        match attempt().map_err(|cause| self.error(cause))? {
            true => Ok(()),
            false => Err(CacheError::Changed(identity.id())),
        }
    }

    /// The folder of an id. The first name under which it is added gives it its place.
    fn make_folder(&self, name: &Path, id: BuildId) -> io::Result<PathBuf> {
        let link = self.link(id);
        if link.is_dir() {
            return Ok(link);
        }
        let mut folder = folder_for(name, id);
        if make_private_dir(&self.dir.join(&folder)).is_err() {
            // The name is too long, or a file stands in its way.
            folder = Path::new("[unnamed]").join(id.to_string());
            make_private_dir(&self.dir.join(&folder))?;
        }
        let links = link.parent().unwrap_or(&self.dir);
        make_private_dir(links)?;
        let target = Path::new("../..").join(&folder);
        // Of two writers with different names, the first one's folder serves both.
        if symlink(&target, &link).is_err() && !link.is_dir() {
            replace_link(&target, &link)?;
        }
        Ok(link)
    }

    /// Every entry, in order of name.
    pub fn entries(&self) -> Vec<CacheEntry> {
        let links = children(&self.dir.join(LINKS)).flat_map(|prefix| children(&prefix));
        let mut entries: Vec<_> = links.filter_map(|link| self.entry(&link)).collect();
        entries.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        entries
    }

    fn entry(&self, link: &Path) -> Option<CacheEntry> {
        let prefix = link.parent()?.file_name()?.to_str()?;
        let id = BuildId::from_hex(&format!("{prefix}{}", link.file_name()?.to_str()?))?;
        let name = self.folder_of(id)?.parent()?.to_owned();
        let is_path = !name.as_os_str().as_encoded_bytes().starts_with(b"[");
        let sizes = children(link)
            .filter(|file| !file.is_symlink())
            .chain([link.to_owned()])
            .filter_map(|file| Some(file.metadata().ok().filter(fs::Metadata::is_file)?.len()));
        Some(CacheEntry {
            id,
            name: if is_path {
                Path::new("/").join(name)
            } else {
                name
            },
            bytes: sizes.sum(),
        })
    }

    /// Where an id's link leads, from the top of the cache. `None` if it leads anywhere else.
    fn folder_of(&self, id: BuildId) -> Option<PathBuf> {
        let folder = self.link(id).canonicalize().ok()?;
        let folder = folder.strip_prefix(self.dir.canonicalize().ok()?).ok()?;
        (folder.file_name() == Some(OsStr::new(&id.to_string()))).then(|| folder.to_owned())
    }

    /// Deletes an entry. Returns whether there was one.
    pub fn remove(&self, id: BuildId) -> Result<bool, CacheError> {
        let Some(folder) = self.folder_of(id) else {
            return Ok(false);
        };
        let (link, path) = (self.link(id), self.dir.join(&folder));
        let removed = fs::remove_file(&link).and_then(|()| match path.is_dir() {
            true => fs::remove_dir_all(&path),
            false => fs::remove_file(&path),
        });
        removed.map_err(|cause| self.error(cause))?;
        // Folders that are still in use refuse to go.
        let parents = folder
            .ancestors()
            .skip(1)
            .filter(|p| !p.as_os_str().is_empty());
        for parent in parents
            .map(|p| self.dir.join(p))
            .chain(link.parent().map(Path::to_owned))
        {
            let _ = fs::remove_dir(parent);
        }
        Ok(true)
    }

    fn error(&self, cause: io::Error) -> CacheError {
        let dir = self.dir.clone();
        CacheError::Io { dir, cause }
    }
}

/// An id's link, from the top of a cache.
pub(super) fn link_for(id: BuildId) -> PathBuf {
    let hex = id.to_string();
    [LINKS, &hex[..2], &hex[2..]].iter().collect()
}

/// An entry's folder, from the top of a cache. No name leads out of the cache, or through a link.
pub(super) fn folder_for(name: &Path, id: BuildId) -> PathBuf {
    let plain = name.components().filter_map(|part| match part {
        Component::Normal(part) if part != LINKS => Some(part),
        _ => None,
    });
    plain.collect::<PathBuf>().join(id.to_string())
}

fn replace_link(target: &Path, link: &Path) -> io::Result<()> {
    let folder = link.parent().unwrap_or(link);
    let made = tempfile::Builder::new().make_in(folder, |path| symlink(target, path))?;
    Ok(made.persist(link)?)
}

pub(super) fn make_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
