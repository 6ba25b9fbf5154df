//! A recording and its cache entries in one zstd-compressed tar file.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use tar::{EntryType, Header};
use tempfile::NamedTempFile;

use super::cache::{folder_for, link_for, make_private_dir};
use super::{Cache, CacheError, CacheFile, EntryKind, open_regular};
use crate::base::{BuildId, Identity, Name};
use crate::format;

/// The folder of the archive that is laid out as a cache.
const CACHE: &str = ".debug";
const MAX_MEMBERS: usize = 1 << 20;
const MAX_NAME_LEN: u64 = 8 << 10;
/// An archive may expand to this many times its size, and a little more.
const MAX_RATIO: u64 = 4096;
const SLACK: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("it was made by perf; unpack it with `tar -x -C ~/.debug -f FILE`")]
    FromPerf,
    #[error("it is not an archive that `reperf archive` wrote")]
    NotAnArchive,
    #[error("it holds {0}, which is neither a recording nor a cache entry")]
    Foreign(Name),
    #[error(
        "it expands past {MAX_RATIO} times its size or {MAX_MEMBERS} files, as no real one does"
    )]
    TooLarge,
    #[error("{0} exists; add -f to replace it, or -C DIR to unpack elsewhere")]
    Exists(Name),
    #[error("{0} is not the file that its id names; make the archive again")]
    Mismatch(Name),
    #[error(transparent)]
    Cache(CacheError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Writes an archive: first the recording, then cache files.
pub struct Packer<W: Write> {
    tar: tar::Builder<zstd::Encoder<'static, W>>,
    folders: FxHashMap<BuildId, PathBuf>,
    packed: FxHashSet<(BuildId, EntryKind)>,
    linked: FxHashSet<BuildId>,
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header
}

impl<W: Write> Packer<W> {
    /// `recording` is a file or a `--threads` directory.
    pub fn new(output: W, recording: &Path) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        let mut packer = Self {
            tar: tar::Builder::new(encoder),
            folders: FxHashMap::default(),
            packed: FxHashSet::default(),
            linked: FxHashSet::default(),
        };
        let name = recording.file_name().filter(|name| !is_hidden(name));
        let name = Path::new(name.unwrap_or(OsStr::new("perf.data")));
        if recording.is_dir() {
            let mut parts: Vec<_> = recording
                .read_dir()?
                .flatten()
                .map(|e| e.file_name())
                .collect();
            parts.sort();
            for part in parts.iter().filter(|part| is_directory_part(part)) {
                packer.add_recording(&recording.join(part), &name.join(part))?;
            }
        } else {
            packer.add_recording(recording, name)?;
        }
        Ok(packer)
    }

    fn add_recording(&mut self, path: &Path, name: &Path) -> io::Result<()> {
        let file = open_regular(path)?;
        let metadata = file.metadata()?;
        let mut header = header(EntryType::Regular, metadata.len());
        let modified = metadata.modified()?.duration_since(std::time::UNIX_EPOCH);
        header.set_mtime(modified.unwrap_or_default().as_secs());
        // It may still be growing.
        self.tar
            .append_data(&mut header, name, file.take(metadata.len()))
    }

    /// Adds a file, unless it is there already.
    pub fn add(&mut self, file: &CacheFile) -> io::Result<()> {
        if !self.packed.insert((file.id, file.kind)) {
            return Ok(());
        }
        let root = Path::new(CACHE);
        if !self.folders.contains_key(&file.id) {
            let folder = folder_for(&file.name, file.id);
            let (link, target) = (
                root.join(link_for(file.id)),
                Path::new("../..").join(&folder),
            );
            self.tar
                .append_link(&mut header(EntryType::Symlink, 0), link, target)?;
            self.folders.insert(file.id, folder);
        }
        let path = root
            .join(&self.folders[&file.id])
            .join(file.kind.file_name());
        // For perf, where the archive is unpacked with tar.
        if matches!(file.kind, EntryKind::Version(_)) && self.linked.insert(file.id) {
            let link = path.with_file_name(EntryKind::Elf.file_name());
            let target = file.kind.file_name();
            (self.tar).append_link(&mut header(EntryType::Symlink, 0), link, target)?;
        }
        let mut header = header(EntryType::Regular, file.data().len() as u64);
        self.tar.append_data(&mut header, path, file.data())
    }

    /// Returns the number of cache files.
    pub fn finish(self) -> io::Result<usize> {
        self.tar.into_inner()?.finish()?.flush()?;
        Ok(self.packed.len())
    }
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}

/// `data`, or `data.N`.
fn is_directory_part(name: &OsStr) -> bool {
    match name.as_bytes().strip_prefix(b"data") {
        Some([b'.', number @ ..]) => number.iter().all(u8::is_ascii_digit),
        rest => rest == Some(b""),
    }
}

/// Where an archive goes. Nothing is written anywhere else.
pub struct Destination<'a> {
    /// The folder for the recording.
    pub dir: &'a Path,
    pub replace: bool,
    pub cache: &'a Cache,
}

#[derive(Debug)]
pub struct Unpacked {
    pub recording: PathBuf,
    pub cache_files: usize,
}

/// What a member's path says that it is.
enum Member {
    Recording(PathBuf),
    Cached(PathBuf, BuildId, EntryKind),
}

impl Member {
    fn parse(path: &Path) -> Option<Self> {
        let plain = |part| match part {
            Component::Normal(part) => Some(part),
            _ => None,
        };
        let parts: Vec<_> = path.components().map(plain).collect::<Option<_>>()?;
        match parts[..] {
            [top, ref name @ .., id, file] if top == CACHE => {
                let kind = EntryKind::of_file_name(file)?;
                Some(Self::Cached(
                    name.iter().collect(),
                    BuildId::from_hex(id.to_str()?)?,
                    kind,
                ))
            }
            [top, ..] if is_hidden(top) => None,
            [_] => Some(Self::Recording(path.to_owned())),
            [_, part] if is_directory_part(part) => Some(Self::Recording(path.to_owned())),
            _ => None,
        }
    }
}

impl Destination<'_> {
    /// The recording appears only once the whole archive has proved sound.
    pub fn unpack(&self, mut archive: File) -> Result<Unpacked, UnpackError> {
        match first_bytes(&mut archive)?[..] {
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {}
            [b'B', b'Z', b'h', ..] => return Err(UnpackError::FromPerf),
            _ => return Err(UnpackError::NotAnArchive),
        }
        let limit = archive
            .metadata()?
            .len()
            .saturating_mul(MAX_RATIO)
            .saturating_add(SLACK);
        let mut tar = tar::Archive::new(zstd::Decoder::new(archive)?.take(limit));
        make_private_dir(self.dir)?;
        let staging = tempfile::tempdir_in(self.dir)?;
        let (mut recording, mut cache_files, mut long_name) = (None, 0, None);
        // Raw entries, or the library would read a name of any length into memory.
        for (count, entry) in tar.entries()?.raw(true).enumerate() {
            let mut entry = entry?;
            if count >= MAX_MEMBERS
                || entry.raw_file_position().saturating_add(entry.size()) > limit
            {
                return Err(UnpackError::TooLarge);
            }
            let kind = entry.header().entry_type();
            if kind == EntryType::GNULongName && entry.size() <= MAX_NAME_LEN {
                entry.read_to_end(long_name.insert(Vec::new()))?;
                continue;
            } else if kind == EntryType::GNULongLink {
                continue;
            }
            let name = long_name
                .take()
                .unwrap_or_else(|| entry.path_bytes().into_owned());
            let name = Name::from(name.strip_suffix(b"\0").unwrap_or(&name));
            match (kind, Member::parse(name.as_path())) {
                // The cache makes its own links.
                (EntryType::Symlink, _) if name.as_path().starts_with(CACHE) => {}
                (EntryType::Regular, Some(Member::Cached(known_as, id, kind))) => {
                    self.add_to_cache(&mut entry, &known_as, id, kind)?;
                    cache_files += 1;
                }
                (EntryType::Regular, Some(Member::Recording(path))) => {
                    self.stage(&mut entry, &path, staging.path(), &mut recording)?;
                }
                _ => return Err(UnpackError::Foreign(name)),
            }
        }
        // The checksum is at the end.
        io::copy(&mut tar.into_inner(), &mut io::sink())?;
        let name = recording.ok_or(UnpackError::NotAnArchive)?;
        let (staged, recording) = (staging.path().join(&name), self.dir.join(name));
        if self.replace && (staged.is_dir() || recording.is_dir()) {
            // Only two files can be swapped in one step. The old one goes with the staging folder.
            let _ = std::fs::rename(&recording, staging.path().join(".old"));
        }
        std::fs::rename(staged, &recording)?;
        Ok(Unpacked {
            recording,
            cache_files,
        })
    }

    fn stage(
        &self,
        entry: &mut impl Read,
        path: &Path,
        staging: &Path,
        recording: &mut Option<PathBuf>,
    ) -> Result<(), UnpackError> {
        let top: PathBuf = path.iter().take(1).collect();
        let target = self.dir.join(&top);
        if *recording.get_or_insert_with(|| top.clone()) != top {
            return Err(UnpackError::Foreign(path.into()));
        }
        // Even -f replaces no folder but a recording's.
        let replaceable = self.replace && (!target.is_dir() || target.join("data").is_file());
        if !replaceable && target.symlink_metadata().is_ok() {
            return Err(UnpackError::Exists(target.as_path().into()));
        }
        let mut file = NamedTempFile::new_in(staging)?;
        io::copy(entry, &mut file)?;
        let is_headerless = path != top && !path.ends_with("data");
        if !is_headerless && format::Header::decode(&first_bytes(file.as_file_mut())?).is_err() {
            return Err(UnpackError::Foreign(path.into()));
        }
        if path != top {
            make_private_dir(&staging.join(top))?;
        }
        file.persist(staging.join(path)).map_err(io::Error::from)?;
        Ok(())
    }

    fn add_to_cache(
        &self,
        entry: &mut tar::Entry<impl Read>,
        name: &Path,
        id: BuildId,
        kind: EntryKind,
    ) -> Result<(), UnpackError> {
        let (identity, size) = (Identity::BuildId(id), entry.size());
        if self.cache.holds_exactly(identity, kind, size) {
            return Ok(());
        }
        let mut read = Ok(0);
        let written = self.cache.write(name, identity, kind, |copy| {
            read = io::copy(entry, copy);
            Ok(read.as_ref().is_ok_and(|&read| read == size))
        });
        if read? != size {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short").into());
        }
        written.map_err(|error| match error {
            CacheError::Changed(_) => UnpackError::Mismatch(name.into()),
            error => UnpackError::Cache(error),
        })
    }
}

fn first_bytes(file: &mut File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    Read::take(&*file, 512).read_to_end(&mut bytes)?;
    file.rewind()?;
    Ok(bytes)
}
