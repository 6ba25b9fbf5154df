//! The bytes of files whose paths come from untrusted places.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::base::{BuildId, Identity};
use crate::sys::mapped::Mapped;

/// Opens a regular file. A FIFO or a device is refused without waiting for it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let regular = |metadata: std::fs::Metadata| match metadata.is_file() {
        true => Ok(()),
        false => Err(io::Error::other("not a regular file")),
    };
    // Merely opening a device can have effects, so look first.
    regular(path.metadata()?)?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    regular(file.metadata()?)?;
    Ok(file)
}

/// The identity of bytes that carry none of their own.
pub fn content_identity(bytes: &[u8]) -> Identity {
    let digest = Sha256::digest(bytes);
    let id = BuildId::new(&digest[..BuildId::MAX_LEN]);
    Identity::Content(id.expect("no known SHA-256 begins with 160 zero bits"))
}

/// A file's bytes, mapped or in memory.
pub enum Contents {
    Mapped(Mapped),
    Owned(Vec<u8>),
}

impl Contents {
    pub fn map(file: &File) -> io::Result<Self> {
        Mapped::new(file).map(Self::Mapped)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Self::map(&open_regular(path)?)
    }

    /// Whether the file was cut while it was being read.
    pub fn shrank(&self) -> bool {
        matches!(self, Self::Mapped(mapped) if mapped.shrank())
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(mapped) => mapped,
            Self::Owned(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Contents {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
