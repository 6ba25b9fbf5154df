//! Reaches the binaries that are not at their paths, as those of containers are not.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::base::{CpuMode, ObjectId, ObjectKind};
use crate::binary::{Binary, EntryKind, open_regular};
use crate::profile::Reader;

/// Copies an object to the cache, where the reader looks first, if only a process can show it.
pub fn fetch_if_foreign(reader: &Reader, object: ObjectId) -> Option<()> {
    let (key, cache) = (&reader.code().object(object).key, reader.store().cache());
    let is_file = matches!(key.kind, ObjectKind::File { .. });
    let identity = key
        .identity
        .filter(|&identity| is_file && !cache.has(identity, EntryKind::Elf))?;
    let ways = ways_to(reader, object)?;
    // Checking a file without a build-id means hashing it, so each is checked once at most.
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_it = |path: &Path| Binary::open(path).is_ok_and(|binary| binary.matches(identity));
    let (path, mapped) = (key.path.as_path(), ways.iter().find(|way| way.exists())?);
    if inode(mapped) == inode(path) || !is_it(mapped) || is_it(path) {
        return None;
    }
    cache
        .add_file(path, identity, EntryKind::Elf, &open_regular(mapped).ok()?)
        .ok()
}

/// The paths by which a live process may show the file that it maps, the surest first.
fn ways_to(reader: &Reader, object: ObjectId) -> Option<[PathBuf; 3]> {
    let path = reader
        .code()
        .object(object)
        .key
        .path
        .as_path()
        .strip_prefix("/")
        .ok()?;
    let mut processes = reader
        .session()
        .timeline()
        .live_threads()
        .filter(|view| view.pid == view.tid);
    processes.find_map(|view| {
        let mappings = view.user_space(CpuMode::User)?.mappings();
        let mapping = mappings.iter().find(|mapping| mapping.object == object)?;
        let process = PathBuf::from(format!("/proc/{}", view.pid));
        let mapped = format!("map_files/{:x}-{:x}", mapping.start, mapping.end);
        Some([
            process.join(mapped),
            process.join("root").join(path),
            process.join("exe"),
        ])
    })
}
