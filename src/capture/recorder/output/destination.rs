//! Where a recording goes, and the check that it can go there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::file::Claim;
use crate::capture::recorder::Error;

/// Where a recording goes.
pub enum Destination {
    /// A regular file, which is valid at all times.
    File(PathBuf),
    /// In pipe mode, with a name for messages.
    Stream(Box<dyn Write + Send>, PathBuf),
}

impl Destination {
    /// Whether a path means standard output, a FIFO or a device.
    pub fn is_stream(path: &Path) -> bool {
        path == Path::new("-") || path.metadata().is_ok_and(|existing| !existing.is_file())
    }

    /// Opening a FIFO waits for its reader.
    pub fn at(path: &Path) -> Result<Self, Error> {
        let stream = match Self::is_stream(path) {
            false => return Ok(Self::File(path.to_owned())),
            true if path == Path::new("-") => {
                io::stdout().as_fd().try_clone_to_owned().map(File::from)
            }
            true => File::options().write(true).open(path),
        };
        let stream = stream.map_err(|cause| Error::create(path, cause))?;
        Ok(Self::Stream(Box::new(stream), path.to_owned()))
    }

    /// Makes sure that we can record here, and changes nothing yet.
    pub(crate) fn reserve(self) -> Result<Reservation, Error> {
        Ok(match self {
            Self::File(path) => Reservation::File(
                Claim::new(&path).map_err(|cause| Error::create(&path, cause))?,
                path,
            ),
            Self::Stream(stream, name) => Reservation::Stream(stream, name),
        })
    }
}

/// A destination that is ours, with nothing written yet.
pub enum Reservation {
    File(Claim, PathBuf),
    Stream(Box<dyn Write + Send>, PathBuf),
}

impl Reservation {
    /// The device that the file is on.
    pub fn disk(&self) -> Option<u64> {
        match self {
            Self::File(_, path) => Some(path.metadata().ok()?.dev()),
            Self::Stream(..) => None,
        }
    }
}
