//! Binaries that share a build-id, side by side in its folder.
//!
//! Each is `elf-DIGEST`. `stamp-STAMP` links to the copy of an original, so that an unchanged file
//! is not hashed again. `elf`, which perf reads, links to the one that was recorded last.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Cache, CacheError, EntryKind, children, replace_link};
use crate::base::{BuildId, Digest, Identity};
use crate::binary::Binary;
use crate::sys::file_owner::AsOwner;

impl EntryKind {
    /// The kind under which a new copy is filed, if it is the file that `identity` names.
    pub(super) fn checked(self, copy: &File, identity: Identity) -> Option<Self> {
        let expected = match self {
            Self::Elf => identity.version().and_then(|version| version.digest),
            Self::Version(digest) => Some(digest),
            _ => return self.accepts(copy, identity).then_some(self),
        };
        let binary = Binary::from_file(copy).ok()?;
        if !binary.has_id(identity.id()) {
            return None;
        }
        match binary.build_id().map(|_| binary.digest()) {
            Some(digest) if expected.is_some_and(|expected| expected != digest) => None,
            digest => Some(digest.map_or(Self::Elf, Self::Version)),
        }
    }
}

fn digest_in_name(path: &Path) -> Option<Digest> {
    match EntryKind::of_file_name(path.file_name()?)? {
        EntryKind::Version(digest) => Some(digest),
        _ => None,
    }
}

impl Cache {
    fn stamp_link(&self, identity: Identity) -> Option<PathBuf> {
        let name = format!("stamp-{:016x}", identity.version()?.stamp);
        Some(self.link(identity.id()).join(name))
    }

    /// The digest that `identity` gives, or that its file had when it was copied.
    pub fn digest_of(&self, identity: Identity) -> Option<Digest> {
        let remembered = || digest_in_name(&self.stamp_link(identity)?.read_link().ok()?);
        identity.version()?.digest.or_else(remembered)
    }

    fn versions(&self, id: BuildId) -> Vec<Digest> {
        let files = children(&self.link(id));
        let mut versions: Vec<_> = files.filter_map(|file| digest_in_name(&file)).collect();
        versions.sort_by_key(|digest| (!digest.has_symbols(), *digest));
        versions
    }

    /// Where all binaries with a build-id are.
    pub(crate) fn binaries(&self, id: BuildId) -> Vec<PathBuf> {
        let versions = self.versions(id).into_iter().map(EntryKind::Version);
        let paths = versions
            .chain([EntryKind::Elf])
            .map(|kind| self.path_of(id, kind));
        paths.collect()
    }

    /// Whether files that disagree have this build-id, and none was filed by that id alone.
    pub(crate) fn is_ambiguous(&self, id: BuildId) -> bool {
        let versions = || self.versions(id);
        let disagree = |all: Vec<Digest>| all.iter().any(|digest| !digest.agrees_with(all[0]));
        self.default_version(id).is_some() && disagree(versions())
    }

    /// The copy of the file that `identity` names, or else one that is more or less stripped.
    pub(crate) fn find_version(&self, identity: Identity) -> Option<Binary> {
        let (id, ran) = (identity.id(), self.digest_of(identity)?);
        let open = |kind| Binary::open(&self.path_of(id, kind)).ok();
        let is_whole = |binary: &Binary| binary.has_id(id) && !binary.headers.cut;
        let version = |digest| open(EntryKind::Version(digest)).filter(is_whole);
        let others = || {
            let agreeing = self
                .versions(id)
                .into_iter()
                .filter(|it| it.agrees_with(ran));
            agreeing.into_iter().find_map(version)
        };
        let unversioned =
            || open(EntryKind::Elf).filter(|it| it.matches(identity.with_hash(ran.0)));
        version(ran).or_else(others).or_else(unversioned)
    }

    fn default_version(&self, id: BuildId) -> Option<Digest> {
        digest_in_name(&self.link(id).join("elf").read_link().ok()?)
    }

    pub(super) fn make_default(&self, id: BuildId, digest: Digest) -> io::Result<()> {
        let _owner = AsOwner::of_home(&self.dir);
        let name = EntryKind::Version(digest).file_name();
        replace_link(name.as_ref(), &self.link(id).join("elf"))
    }

    /// Updates the links of a file that is cached already, as copying it would have.
    pub(super) fn link_held(&self, identity: Identity, kind: EntryKind) -> Result<(), CacheError> {
        let digest = self.digest_of(identity).filter(|_| kind == EntryKind::Elf);
        let linked = digest.map(|digest| self.link_version(identity, digest));
        linked.unwrap_or(Ok(())).map_err(|cause| self.error(cause))
    }

    pub(super) fn link_version(&self, identity: Identity, digest: Digest) -> io::Result<()> {
        let (id, name) = (identity.id(), EntryKind::Version(digest).file_name());
        if let Some(link) = self.stamp_link(identity).filter(|link| !link.is_symlink()) {
            let _owner = AsOwner::of_home(&self.dir);
            replace_link(name.as_ref(), &link)?;
        }
        let default = self.link(id).join("elf");
        let stays = match self.default_version(id) {
            Some(known) => {
                let is_no_poorer = known.agrees_with(digest) && !digest.has_symbols();
                (known == digest || is_no_poorer) && fs::exists(&default)?
            }
            // Recordings that have only the build-id rely on it. perf's hard link gives way to the
            // same contents, which a write to the original cannot reach.
            None => Binary::open(&default).is_ok_and(|it| {
                let is_linked = default.metadata().is_ok_and(|file| file.nlink() > 1);
                it.has_id(id) && !it.headers.cut && !(is_linked && it.digest() == digest)
            }),
        };
        match stays {
            true => Ok(()),
            false => self.make_default(id, digest),
        }
    }
}
