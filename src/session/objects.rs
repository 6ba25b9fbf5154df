//! The objects that a recording maps, and what is known of their identity.

use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::Mapping;
use super::jit_images::{ImageId, JitImages, map_path};
use crate::base::{
    Arch, BuildId, CpuMode, Identity, Interner, JitImage, Name, ObjectId, ObjectKey, ObjectKind,
};
use crate::format::{BuildIdEntry, FileId, Mmap};

const KERNEL: &[u8] = b"[kernel.kallsyms]";

/// Objects as their mappings describe them. What other records add is joined in by [`Objects::key`],
/// because a pipe may bring it before or after the mapping.
#[derive(Debug)]
pub struct Objects {
    pub(super) arch: Arch,
    mapped: Interner<ObjectKey>,
    /// Those that records have named since objects were last forgotten.
    recent: FxHashSet<ObjectId>,
    /// Those that are forgotten, whose ids new objects take.
    free: Interner<ObjectId>,
    /// For each path, its build-id, or `None` if the table lists several.
    listed: FxHashMap<Name, Option<BuildId>>,
    /// For each path mapped without an id, its inode, or `None` if there were several.
    inodes: FxHashMap<Name, Option<u64>>,
    /// The content hash of each file that was mapped under a provisional id.
    pub(super) hashes: FxHashMap<BuildId, BuildId>,
    kernel: Option<(Name, BuildId)>,
    pub(super) jit: JitImages,
}

impl Default for Objects {
    fn default() -> Self {
        let unknown = ObjectKey {
            path: "[unknown]".into(),
            identity: None,
            kind: ObjectKind::Unknown,
        };
        Self {
            arch: Arch::Other,
            mapped: Interner::from_iter([unknown]),
            recent: FxHashSet::default(),
            free: Interner::default(),
            listed: FxHashMap::default(),
            inodes: FxHashMap::default(),
            hashes: FxHashMap::default(),
            kernel: None,
            jit: JitImages::default(),
        }
    }
}

impl Objects {
    /// Where addresses outside every mapping belong.
    pub const UNKNOWN: ObjectId = ObjectId(0);

    /// Every id, from the lowest.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = ObjectId> + use<> {
        (0..self.mapped.len() as u32).map(ObjectId)
    }

    /// An object as its mappings describe it.
    #[inline]
    pub fn mapped_key(&self, id: ObjectId) -> &ObjectKey {
        &self.mapped[id.index()]
    }

    /// What an object is.
    /// What sort of object it is.
    #[inline]
    pub fn kind(&self, id: ObjectId) -> &ObjectKind {
        &self.mapped[id.index()].kind
    }

    /// Everything known so far about an object.
    pub fn key(&self, id: ObjectId) -> ObjectKey {
        let mut key = self.mapped[id.index()].clone();
        let listed = match &mut key.kind {
            ObjectKind::Kernel { .. } => self.kernel.as_ref().map(|(path, id)| {
                key.path = path.clone();
                *id
            }),
            ObjectKind::Jit(image) => {
                **image = self.jit.describe((image.pid, image.started));
                None
            }
            ObjectKind::Unknown | ObjectKind::Generated { .. } | ObjectKind::Runtime(_) => None,
            // The table goes by path, so it cannot say which of two files there it means.
            _ if self.inodes.get(&key.path) == Some(&None) => None,
            _ => self.listed.get(&key.path).copied().flatten(),
        };
        key.identity = (key.identity.map(|it| self.hashed(it))).or(listed.map(Identity::BuildId));
        key
    }

    /// The identity that replaces a provisional one, once the recorder has hashed the file.
    pub(crate) fn hashed(&self, identity: Identity) -> Identity {
        let hash = self.hashes.get(&identity.provisional_id());
        hash.map_or(identity, |&hash| identity.with_hash(hash))
    }

    /// Takes in an entry of the recording's table of build-ids.
    pub(super) fn list_build_id(&mut self, entry: &BuildIdEntry) {
        let is_module = match entry.path.first() {
            Some(b'[') => !entry.path.starts_with(b"[kernel.") && !entry.path.starts_with(b"[vdso"),
            _ => memchr::memmem::find(entry.path.base_name(), b".ko").is_some(),
        };
        match entry.mode {
            CpuMode::GuestKernel | CpuMode::GuestUser => {}
            CpuMode::Kernel if !is_module => self.kernel = Some((entry.path.clone(), entry.id)),
            _ => agree(&mut self.listed, entry.path.clone(), entry.id),
        }
    }

    /// The object that stands for all of an image's generated code.
    pub(super) fn generated_by(&mut self, (pid, started): ImageId) -> ObjectId {
        let image = JitImage {
            pid,
            started,
            ..JitImage::default()
        };
        self.intern(ObjectKey {
            path: map_path(pid),
            identity: None,
            kind: ObjectKind::Jit(Box::new(image)),
        })
    }

    pub(super) fn intern(&mut self, key: ObjectKey) -> ObjectId {
        let id = match (self.free.last(), self.mapped.get_index_of(&key)) {
            (_, Some(known)) => ObjectId(known as u32),
            (Some(&free), None) => {
                // It fails only for a key that is there already.
                let _ = self.mapped.replace_index(free.index(), key);
                free
            }
            (None, None) => ObjectId(self.mapped.insert_full(key).0 as u32),
        };
        self.free.swap_remove(&id);
        self.recent.insert(id);
        id
    }

    /// How many objects records have named since some were last forgotten.
    pub(crate) fn recent_count(&self) -> usize {
        self.recent.len()
    }

    /// Recent objects stay too, since their mappings may still be waiting for their turn.
    pub(super) fn forget_all_but(&mut self, mut kept: FxHashSet<ObjectId>) -> Vec<ObjectId> {
        kept.extend(self.recent.drain().chain([Self::UNKNOWN]));
        let keys = || kept.iter().map(|id| &self.mapped[id.index()]);
        let paths: FxHashSet<&Name> = keys().map(|key| &key.path).collect();
        self.inodes.retain(|path, _| paths.contains(path));
        self.jit
            .forget_ended_but(keys().filter_map(|key| match &key.kind {
                ObjectKind::Jit(image) => Some((image.pid, image.started)),
                _ => None,
            }));
        let unused = self.ids().filter(|id| !kept.contains(id));
        unused.filter(|&id| self.free.insert(id)).collect()
    }

    pub(super) fn user_mapping(&mut self, map: &Mmap) -> Mapping {
        // A 32-bit process has a vdso of its own, whose names are not those of the recorded one.
        let compat = self.arch != Arch::Other && map.start >> 32 == 0 && map.identity().is_none();
        let path = Name::from(map.path);
        let (kind, bias) = if map.path == b"[vdso]" && !compat {
            (ObjectKind::Vdso, map.start.wrapping_neg())
        } else if map.is_anonymous() || map.path.starts_with(b"[") || map.path.starts_with(b"//") {
            (ObjectKind::Unknown, 0)
        } else {
            (self.file(map, &path), map.pgoff.wrapping_sub(map.start))
        };
        let object = self.intern(ObjectKey {
            path,
            identity: map.identity(),
            kind,
        });
        Mapping {
            start: map.start,
            end: map.start.saturating_add(map.len),
            object,
            bias,
        }
    }

    fn file(&mut self, map: &Mmap, path: &Name) -> ObjectKind {
        let inode = match map.extended.map(|extension| extension.file) {
            Some(FileId::Inode {
                inode: inode @ 1..,
                generation,
                ..
            }) => Some((inode, generation)),
            _ => None,
        };
        if let Some((inode, _)) = inode {
            agree(&mut self.inodes, path.clone(), inode);
        }
        ObjectKind::File { inode }
    }

    /// The mapping of the kernel image or of a module.
    pub(super) fn kernel_mapping(&mut self, map: &Mmap) -> Option<Mapping> {
        let mut end = map.start.saturating_add(map.len);
        let (path, kind) = if map.path.starts_with(&KERNEL[..KERNEL.len() - 1]) {
            let symbol = map.path.get(KERNEL.len()..).unwrap_or_default();
            let anchor = (!symbol.is_empty() && map.pgoff != 0).then(|| (symbol.into(), map.pgoff));
            if end == 0 {
                end = u64::MAX;
            }
            (KERNEL, ObjectKind::Kernel { anchor })
        } else if matches!(map.path.first(), Some(b'/' | b'[')) {
            (map.path, ObjectKind::Module { start: map.start })
        } else {
            return None;
        };
        let object = self.intern(ObjectKey {
            path: path.into(),
            identity: map.identity(),
            kind,
        });
        Some(Mapping {
            start: map.start,
            end,
            object,
            bias: 0,
        })
    }
}

/// Keeps a path's value only while every sighting gives the same one.
fn agree<T: Copy + PartialEq>(values: &mut FxHashMap<Name, Option<T>>, path: Name, value: T) {
    let known = values.entry(path).or_insert(Some(value));
    *known = known.filter(|known| *known == value);
}
