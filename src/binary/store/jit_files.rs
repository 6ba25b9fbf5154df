//! Finds perf map files and jitdumps.

use std::sync::Arc;

use super::Store;
use crate::base::{BuildId, JitFile, ObjectKey, ObjectKind};
use crate::binary::{Contents, EntryKind, JitHistory, content_identity};

impl Store {
    /// The jitdump of a JIT object, if it has one that can be read.
    pub fn jit_dump(&self, key: &ObjectKey) -> Option<Arc<JitHistory>> {
        let ObjectKind::Jit {
            dump: Some(dump), ..
        } = &key.kind
        else {
            return None;
        };
        let parse = || JitHistory::parse(self.jit_file(dump)?).map(Arc::new);
        self.jit_dumps.get(dump, parse)
    }

    /// Where the cache holds a perf map file or a jitdump.
    pub(crate) fn jit_entry(&self, file: &JitFile) -> (BuildId, EntryKind) {
        match file.identity {
            Some(identity) => (identity.id(), EntryKind::Jit),
            None => (self.id_in_recording(&file.path, 0), EntryKind::Unidentified),
        }
    }

    /// A perf map file or a jitdump: the cache's copy, or else the file itself.
    pub(crate) fn jit_file(&self, file: &JitFile) -> Option<Contents> {
        let (id, kind) = self.jit_entry(file);
        let sound = |text: &Contents| file.identity.is_none() || content_identity(text).id() == id;
        let paths = [
            self.cache.path_of(id, kind),
            self.rooted(file.path.as_path()),
        ];
        paths
            .iter()
            .find_map(|path| Contents::open(path).ok().filter(sound))
    }
}

impl JitFile {
    /// The perf map file of a JIT object.
    pub(crate) fn map_of(key: &ObjectKey) -> Self {
        match &key.kind {
            ObjectKind::Jit {
                map: Some(kept), ..
            } => kept.clone(),
            _ => Self {
                path: key.path.clone(),
                identity: None,
            },
        }
    }
}
