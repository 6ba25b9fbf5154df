//! Copies what was hit into the cache, on a thread of its own.

use std::sync::Arc;

use crossbeam_channel::Receiver;

use super::files::{Files, Held};
use crate::base::{Identity, ObjectKey, ObjectKind};
use crate::binary::{CacheError, EntryKind};

/// Each may hold a descriptor or two.
pub const QUEUE: usize = 64;

pub struct Keepsake {
    pub key: ObjectKey,
    pub identity: Identity,
    /// For a mapped file, unless it could not be opened.
    pub held: Option<Arc<Held>>,
}

/// Returns a line for each kind of failure.
pub fn run(files: &Files, keepsakes: Receiver<Keepsake>) -> Vec<String> {
    let mut cache_fault = None;
    let mut missed = Vec::new();
    for keepsake in keepsakes {
        match keep(files, &keepsake) {
            Err(CacheError::Changed(_)) => missed.push(keepsake.key.path),
            Err(error) => cache_fault = cache_fault.or(Some(error)),
            Ok(()) => {}
        }
    }
    let missed = missed.first().map(|path| {
        let others = match missed.len() - 1 {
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

pub fn describe(error: &CacheError) -> String {
    match error {
        CacheError::HiddenKernel => format!("Kernel samples will have no names: {error}."),
        _ => format!(
            "The recording is whole, but its names now rest on the original files: {error}."
        ),
    }
}

fn keep(files: &Files, keepsake: &Keepsake) -> Result<(), CacheError> {
    let (cache, identity, path) = (files.store().cache(), keepsake.identity, &keepsake.key.path);
    match (&keepsake.key.kind, &keepsake.held) {
        (ObjectKind::Kernel { .. }, _) => cache.add_kernel(identity.id()),
        (ObjectKind::Module { .. }, _) => cache.add_module(&path.text(), identity.id()),
        (ObjectKind::Vdso, _) => files
            .vdso()
            .map_or(Ok(()), |(vdso, _)| cache.add_vdso(vdso)),
        (_, Some(held)) => {
            cache.add_file(path.as_path(), identity, EntryKind::Elf, held.contents())
        }
        (_, None) => Err(CacheError::Changed(identity.id())),
    }
}
