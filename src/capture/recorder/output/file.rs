//! A recording on disk that is valid after every write, and that only one recorder may have.

use std::ffi::OsString;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::format::{Endian, EventDescription, Features, FileHeader};
use crate::sys::clock;

const PRIVATE: u32 = 0o600;

/// The right to record to a path. Dropping it leaves the path as it was.
pub struct Claim {
    path: PathBuf,
    state: PathState,
}

enum PathState {
    /// There was no file. Ours stands at the path already, so that other recorders see it.
    Vacant(NamedTempFile),
    /// An empty file of ours, as `mktemp` makes.
    Empty(File),
    /// A file to move aside, locked if we may open it.
    Taken {
        _lock: Option<File>,
        next: NamedTempFile,
    },
}

impl Claim {
    pub fn new(path: &Path) -> io::Result<Self> {
        // It is a link's target that is replaced, not the link.
        let path = match path.is_symlink() {
            true => path.canonicalize()?,
            false => path.to_owned(),
        };
        let next = locked_neighbor(&path)?;
        let state = match next.persist_noclobber(&path) {
            Ok(file) => PathState::Vacant(NamedTempFile::from_parts(
                file,
                tempfile::TempPath::try_from_path(&path)?,
            )),
            Err(refused) if refused.error.kind() == ErrorKind::AlreadyExists => {
                Self::occupy(&path, refused.file)?
            }
            Err(refused) => return Err(refused.error),
        };
        Ok(Self { path, state })
    }

    fn occupy(path: &Path, next: NamedTempFile) -> io::Result<PathState> {
        let writable = File::options()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path);
        let Ok(file) = writable.or_else(|_| File::open(path)) else {
            return Ok(PathState::Taken { _lock: None, next });
        };
        lock(&file)?;
        let opened = file.metadata()?;
        if path.metadata().ok().map(|now| now.ino()) != Some(opened.ino()) {
            // Another recorder moved it aside between our opening and locking it.
            return Err(in_use());
        }
        let is_ours = opened.uid() == rustix::process::geteuid().as_raw();
        let is_writable = file.write_at(&[], 0).is_ok();
        Ok(match opened.len() == 0 && is_ours && is_writable {
            true => PathState::Empty(file),
            false => PathState::Taken {
                _lock: Some(file),
                next,
            },
        })
    }

    /// Puts a recording with no data at the path, and only then moves an earlier one to `.old`.
    pub fn commit(self, events: &[EventDescription]) -> io::Result<RecordingFile> {
        let Self { path, state } = self;
        let (header, start) = FileHeader::begin(events, Endian::NATIVE);
        let file = match state {
            PathState::Vacant(file) => {
                file.as_file().write_all_at(&start, 0)?;
                file.keep()?.0
            }
            PathState::Empty(file) => {
                file.set_permissions(Permissions::from_mode(PRIVATE))?;
                file.write_all_at(&start, 0)?;
                file
            }
            PathState::Taken { _lock, next } => {
                next.as_file().write_all_at(&start, 0)?;
                if path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
                    fs::rename(&path, with_suffix(&path, "old"))?;
                    next.persist_noclobber(&path)?
                } else {
                    next.persist(&path)?
                }
            }
        };
        Ok(RecordingFile {
            path,
            file,
            header,
            tail: Vec::new(),
            deferred: 0,
        })
    }
}

pub struct RecordingFile {
    pub path: PathBuf,
    file: File,
    header: FileHeader,
    /// The features that follow the data.
    tail: Vec<u8>,
    /// The bytes of event ids that are left out of those until the end.
    deferred: u64,
}

impl RecordingFile {
    /// Its size if it ended now.
    pub fn len(&self) -> u64 {
        self.header.data.end() + self.tail.len() as u64 + self.deferred
    }

    /// Adds whole records. If that fails, the file is put back as it was.
    pub fn append(
        &mut self,
        records: &[u8],
        features: &mut Features,
        is_last: bool,
    ) -> io::Result<()> {
        let end = self.header.data.end();
        let mut grown = self.header.clone();
        grown.data.size += records.len() as u64;
        // There can be an id for each thread and CPU. The file's start lists them all, and one is
        // enough to match a name to its event, so only the last write repeats the others.
        let brief = |event: &EventDescription| EventDescription {
            attr: event.attr.clone(),
            ids: event
                .ids
                .iter()
                .take(if is_last { usize::MAX } else { 1 })
                .copied()
                .collect(),
            name: event.name.clone(),
        };
        let count = |events: &[EventDescription]| events.iter().flat_map(|it| &it.ids).count();
        let mut events: Vec<_> = features.events.iter().map(brief).collect();
        let deferred = 8 * (count(&features.events) - count(&events)) as u64;
        std::mem::swap(&mut features.events, &mut events);
        let tail = grown.attach_features(features);
        features.events = events;
        // The records overwrite the features, so the header lists none meanwhile.
        let bare = FileHeader {
            features: Vec::new(),
            ..self.header.clone()
        };
        let steps = [
            (&bare.encode()[..], 0),
            (records, end),
            (&tail, grown.data.end()),
            (&grown.encode(), 0),
        ];
        if let Err(error) = self.write_in_turn(&steps) {
            let _ = self.file.set_len(end + self.tail.len() as u64);
            let _ = self.write_in_turn(&[(&self.tail, end), (&self.header.encode(), 0)]);
            return Err(error);
        }
        (self.header, self.tail, self.deferred) = (grown, tail, deferred);
        Ok(())
    }

    fn write_in_turn(&self, steps: &[(&[u8], u64)]) -> io::Result<()> {
        steps
            .iter()
            .try_for_each(|&(bytes, at)| self.file.write_all_at(bytes, at))
    }

    /// Adds the time to the file's name, as perf does, and returns the new name.
    pub fn stamp(&self) -> io::Result<PathBuf> {
        let stamped = loop {
            let now = clock::since_epoch();
            let time = clock::local_time(now.as_secs(), c"%Y%m%d%H%M%S");
            let suffix = format!("{time}{:02}", now.subsec_millis() / 10);
            let stamped = with_suffix(&self.path, &suffix);
            if stamped.symlink_metadata().is_err() {
                break stamped;
            }
            std::thread::sleep(Duration::from_millis(10));
        };
        fs::rename(&self.path, &stamped)?;
        Ok(stamped)
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.extend([".".as_ref(), std::ffi::OsStr::new(suffix)]);
    name.into()
}

fn locked_neighbor(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    let create = |path: &Path| {
        File::options()
            .write(true)
            .create_new(true)
            .mode(PRIVATE)
            .open(path)
    };
    let file = tempfile::Builder::new()
        .prefix(".reperf-")
        .make_in(folder, create)?;
    lock(file.as_file())?;
    Ok(file)
}

/// A file system that has no locks is no reason not to record.
fn lock(file: &File) -> io::Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(in_use()),
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

fn in_use() -> io::Error {
    io::Error::new(ErrorKind::ResourceBusy, "another recorder is writing it")
}
