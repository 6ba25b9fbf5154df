//! Finds the files that hold what was stripped or split from a binary.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::Endianity;

use super::debuginfod::{Artifact, Request};
use super::{Binary, EntryKind, Store};
use crate::base::{BuildId, Identity, ObjectKey};

const DEBUG_ROOT: &str = "/usr/lib/debug";

impl Binary {
    /// 2 for DWARF, plus 1 for a full symbol table.
    fn richness(&self) -> u8 {
        2 * u8::from(self.has_section(".debug_info")) + u8::from(self.has_section(".symtab"))
    }

    /// The name and checksum of its debug file.
    fn debug_link(&self) -> Option<(&Path, u32)> {
        let (name, rest) = split_path(self.section(".gnu_debuglink")?.data)?;
        Some((name, self.endian().read_u32(rest.last_chunk::<4>()?)))
    }

    /// The path and build-id of the file into which dwz moved DWARF that is shared.
    pub(crate) fn supplement_link(&self) -> Option<(&Path, BuildId)> {
        let (path, id) = match self.section(".gnu_debugaltlink") {
            Some(link) => split_path(link.data)?,
            None => self.dwarf5_link(false)?,
        };
        Some((path, BuildId::new(id)?))
    }

    /// DWARF 5's `.debug_sup`: a version, which side this file is, a path and a checksum.
    fn dwarf5_link(&self, is_supplement: bool) -> Option<(&Path, &[u8])> {
        let (&[_, _, side], rest) = self.section(".debug_sup")?.data.split_first_chunk()?;
        let (path, rest) = split_path(rest)?;
        (side == u8::from(is_supplement)).then_some((path, rest.get(1..)?))
    }

    /// The id by which other files refer to this one as their supplement.
    pub(crate) fn supplement_id(&self) -> Option<BuildId> {
        let checksum = self.dwarf5_link(true).and_then(|(_, id)| BuildId::new(id));
        checksum.or(self.build_id())
    }

    /// Whether `candidate` was made from the same link as this binary.
    fn is_described_by(&self, candidate: &Self) -> bool {
        let id = &self.headers.build_id;
        if id.iter().any(|&byte| byte != 0) {
            return *id == candidate.headers.build_id && self.has_code_sections_of(candidate);
        }
        let link = self.debug_link();
        link.is_some_and(|(_, checksum)| checksum == crc32fast::hash(candidate.data()))
    }
}

/// Splits a terminated path from what follows it.
fn split_path(bytes: &[u8]) -> Option<(&Path, &[u8])> {
    let end = memchr::memchr(0, bytes)?;
    Some((
        Path::new(OsStr::from_bytes(&bytes[..end])),
        &bytes[end + 1..],
    ))
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn under_debug_root(path: &Path) -> PathBuf {
    Path::new(DEBUG_ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first().filter(|_| id.len() < 128)?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
}

impl Store {
    /// The object's file with the most debug information, if that is more than the binary has.
    /// Its addresses are the binary's, but its file offsets mean nothing.
    pub fn debug_file(&self, key: &ObjectKey) -> Option<Arc<Binary>> {
        let find = || match self.open(key) {
            Ok(binary) => self.find_debug_file(key, &binary),
            // Kernel addresses need no program headers, so a debug file serves alone.
            Err(_) if key.is_kernel_side() => {
                let id = key.identity?.build_id()?;
                let mut local = self.candidates(id, by_build_id(id.as_bytes()));
                let local = local.find(|file| file.matches(Identity::BuildId(id)));
                local.or_else(|| self.fetch(key, id, Artifact::DebugInfo))
            }
            Err(_) => None,
        };
        self.debug_files.get(key, || find().map(Arc::new))
    }

    /// The id under which the cache holds the debug file of `binary`.
    pub(crate) fn debug_id(&self, key: &ObjectKey, binary: &Binary) -> BuildId {
        binary.build_id().unwrap_or_else(|| self.filing_id(key))
    }

    fn find_debug_file(&self, key: &ObjectKey, binary: &Binary) -> Option<Binary> {
        let local = self.local_debug_file(key, binary);
        let richness = local.as_ref().unwrap_or(binary).richness();
        let wanted = binary.build_id().filter(|_| richness < 2);
        let fetched = wanted.and_then(|id| self.fetch(key, id, Artifact::DebugInfo));
        let is_better = |file: &Binary| file.richness() > richness && binary.is_described_by(file);
        fetched.filter(is_better).or(local)
    }

    /// The debug file on this machine, which may depend on the path that `key` gives `binary`.
    pub(crate) fn local_debug_file(&self, key: &ObjectKey, binary: &Binary) -> Option<Binary> {
        const RICHEST: u8 = 3;
        let paths = debug_paths(key.path.as_path(), binary);
        let id = self.debug_id(key, binary);
        // The cache may also hold a whole copy of a file that ran stripped.
        let copies = std::iter::once_with(|| self.cache.binaries(id)).flatten();
        let copies = copies.filter_map(|path| Binary::open(&path).ok());
        let mut candidates = self.candidates(id, paths).chain(copies);
        let (mut best, mut richness) = (None, binary.richness());
        while richness < RICHEST
            && let Some(candidate) = candidates.next()
        {
            if candidate.richness() > richness && binary.is_described_by(&candidate) {
                richness = candidate.richness();
                best = Some(candidate);
            }
        }
        best
    }

    /// The cache's debug file for `id`, then those at paths of the recorded machine.
    fn candidates(
        &self,
        id: BuildId,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> impl Iterator<Item = Binary> {
        let cached = [self.cache.path_of(id, EntryKind::Debug)];
        let paths = paths.into_iter().map(|path| self.rooted(&path));
        let paths = cached.into_iter().chain(paths);
        paths.filter_map(|path| Binary::open(&path).ok())
    }

    /// The file into which dwz moved part of `dwarf_file`'s DWARF.
    pub(crate) fn supplement(&self, key: &ObjectKey, dwarf_file: &Binary) -> Option<Binary> {
        let (link, id) = dwarf_file.supplement_link()?;
        // A relative link starts where the DWARF really is, which its copy in the cache is not.
        let real = dwarf_file.path().and_then(|path| path.canonicalize().ok());
        let beside = real.and_then(|real| Binary::open(&real.parent()?.join(link)).ok());
        let recorded = key.path.as_path().parent().map(|dir| dir.join(link));
        let paths = recorded.into_iter().chain(by_build_id(id.as_bytes()));
        let mut local = beside.into_iter().chain(self.candidates(id, paths));
        let local = local.find(|file| file.supplement_id() == Some(id));
        local.or_else(|| self.fetch(key, id, Artifact::DebugInfo))
    }

    /// Packages of split DWARF that may be the object's. Units are matched by their own ids.
    pub(crate) fn packages(&self, key: &ObjectKey) -> Vec<Binary> {
        let cached = [self.cache.path_of(self.filing_id(key), EntryKind::Dwp)];
        let beside = with_suffix(key.path.as_path(), ".dwp");
        let installed = [under_debug_root(&beside), beside].map(|path| self.rooted(&path));
        let paths = cached.into_iter().chain(installed);
        paths.filter_map(|path| Binary::open(&path).ok()).collect()
    }

    /// The files that may hold the split unit `id`, which was written to `dir`/`name`.
    pub(crate) fn split_units(
        &self,
        key: &ObjectKey,
        id: BuildId,
        dir: &Path,
        name: &Path,
    ) -> impl Iterator<Item = Binary> {
        let home = key.path.as_path().parent().unwrap_or(Path::new("/"));
        let moved = name.file_name().map(|name| home.join(name));
        let paths = [home.join(dir).join(name), home.join(name)]
            .into_iter()
            .chain(moved);
        self.candidates(id, paths)
    }

    /// The file that debuginfod has for `id`, if debuginfod is in use.
    pub(super) fn fetch(&self, key: &ObjectKey, id: BuildId, what: Artifact) -> Option<Binary> {
        let request = Request { key, id, what };
        self.options.debuginfod.as_ref()?.find(request, &self.cache)
    }
}

/// Where debuggers and distributions put the debug file of the binary at `path`.
fn debug_paths(path: &Path, binary: &Binary) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(by_build_id(&binary.headers.build_id));
    if let (Some((name, _)), Some(dir)) = (binary.debug_link(), path.parent()) {
        let dirs = [dir.to_owned(), dir.join(".debug"), under_debug_root(dir)];
        paths.extend(dirs.map(|dir| dir.join(name)));
    }
    let suffixed = with_suffix(path, ".debug");
    paths.extend([
        under_debug_root(&suffixed),
        under_debug_root(path),
        suffixed,
    ]);
    // The cache may hold a stripped copy of a file that is whole here.
    paths.push(path.to_owned());
    paths
}
