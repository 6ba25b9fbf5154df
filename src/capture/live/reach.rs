//! Reaches the binaries that are not at their paths, as those of containers are not.

use std::path::{Path, PathBuf};

use crate::base::{CpuMode, ObjectId, ObjectKind};
use crate::binary::{Binary, EntryKind, open_regular};
use crate::profile::Reader;

/// Copies an object to the cache, where the reader looks first, if only a process can show it.
pub fn fetch_if_foreign(reader: &Reader, object: ObjectId) -> Option<()> {
    let (key, cache) = (&reader.code().object(object).key, reader.store().cache());
    let identity = key
        .identity
        .filter(|_| matches!(key.kind, ObjectKind::File { .. }))?;
    let is_it = |path: &Path| Binary::open(path).is_ok_and(|binary| binary.matches(identity));
    if cache.has(identity, EntryKind::Elf) || is_it(key.path.as_path()) {
        return None;
    }
    let processes = reader
        .session()
        .timeline()
        .live_threads()
        .filter(|view| view.pid == view.tid);
    let mut ways = processes.filter_map(|view| {
        let mappings = view.user_space(CpuMode::User)?.mappings();
        let mapping = mappings.iter().find(|mapping| mapping.object == object)?;
        let process = PathBuf::from(format!("/proc/{}", view.pid));
        let inside = process
            .join("root")
            .join(key.path.as_path().strip_prefix("/").ok()?);
        let mapped = process.join(format!("map_files/{:x}-{:x}", mapping.start, mapping.end));
        [inside, process.join("exe"), mapped]
            .into_iter()
            .find(|path| is_it(path))
    });
    let file = open_regular(&ways.next()?).ok()?;
    cache
        .add_file(key.path.as_path(), identity, EntryKind::Elf, &file)
        .ok()
}
