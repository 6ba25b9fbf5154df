//! The process images that had generated code, and what may name it.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::{Identity, JitFile, JitImage, JitRecords, Name};

/// A longer line of forks without an exec is a program that keeps forking itself.
const MAX_ANCESTORS: usize = 16;

/// A pid, and when its program started.
pub type ImageId = (u32, u64);

#[derive(Debug, Default)]
pub(super) struct Image {
    pub program: Name,
    pub parent: Option<ImageId>,
    pub ended: Option<u64>,
    pub dump: Option<Name>,
    pub shared: Vec<Range<u64>>,
}

#[derive(Debug, Default)]
pub(super) struct JitImages {
    images: FxHashMap<ImageId, Image>,
    /// The start of each pid's last image. A file that is named by the pid can only be that one's.
    last: FxHashMap<u32, u64>,
    /// By image, and whether they are from its jitdump.
    records: FxHashMap<(ImageId, bool), JitRecords>,
    /// What version 1 copied into the cache, by pid and whether it is a jitdump.
    cached: FxHashMap<(u32, bool), (Name, Identity)>,
}

pub(crate) fn map_path(pid: u32) -> Name {
    format!("/tmp/perf-{pid}.map").into()
}

impl JitImages {
    pub fn add(&mut self, id: ImageId) -> &mut Image {
        self.images.entry(id).or_default()
    }

    pub fn get_mut(&mut self, id: ImageId) -> Option<&mut Image> {
        self.images.get_mut(&id)
    }

    /// Notes that an image has mapped generated code itself, and so may have written files.
    pub fn mark_writer(&mut self, (pid, started): ImageId) {
        self.last.insert(pid, started);
    }

    pub fn append(&mut self, id: ImageId, dump: bool, bytes: &[u8]) {
        self.records.entry((id, dump)).or_default().append(bytes);
    }

    pub fn note_cached(&mut self, pid: u32, dump: bool, path: Name, identity: Identity) {
        self.cached.insert((pid, dump), (path, identity));
    }

    /// Drops the images that have ended, except `kept` and those that they were forked from.
    pub fn forget_ended_but(&mut self, kept: impl Iterator<Item = ImageId>) {
        let lineage = |id| std::iter::successors(Some(id), |id| self.images.get(id)?.parent);
        let kept: FxHashSet<ImageId> = kept
            .flat_map(|id| lineage(id).take(1 + MAX_ANCESTORS))
            .collect();
        for (id, _) in
            (self.images).extract_if(|id, image| image.ended.is_some() && !kept.contains(id))
        {
            self.records.remove(&(id, false));
            self.records.remove(&(id, true));
            if self.last.get(&id.0) == Some(&id.1) {
                self.last.remove(&id.0);
            }
        }
    }

    pub fn describe(&self, id: ImageId) -> JitImage {
        let records = |dump| self.records.get(&(id, dump)).cloned().unwrap_or_default();
        let own = self.images.get(&id);
        let mut described = JitImage {
            pid: id.0,
            started: id.1,
            program: own.map(|own| own.program.clone()).unwrap_or_default(),
            recorded_map: records(false),
            recorded_dump: records(true),
            shared: own.map(|own| own.shared.clone()).unwrap_or_default(),
            ..JitImage::default()
        };
        let (mut next, mut forked) = (Some(id), None);
        for _ in 0..=MAX_ANCESTORS {
            let Some((id, image)) = next.and_then(|id| Some((id, self.images.get(&id)?))) else {
                break;
            };
            let (pid, started) = id;
            let file = |dump, path: Option<Name>| {
                let cached = self.cached.get(&(pid, dump)).cloned();
                let (cached_path, identity) = cached.unzip();
                Some(JitFile {
                    path: cached_path.or(path)?,
                    identity,
                    pid,
                    started: (started != 0).then_some(started),
                    ended: image.ended,
                    forked,
                })
            };
            if self.last.get(&pid).is_none_or(|&last| last <= started) {
                described.maps.extend(file(false, Some(map_path(pid))));
                described.dumps.extend(file(true, image.dump.clone()));
            }
            (next, forked) = (image.parent, Some(started));
        }
        described
    }
}
