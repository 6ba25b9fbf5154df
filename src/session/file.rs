//! A recording on disk, which is both mapped and read.

use std::fs::File;
use std::io;
use std::ops::Deref;

use crate::sys::mapped::Mapped;

pub(super) struct RecordingFile {
    map: Mapped,
    /// The parts of a directory go without, as they may be more than a process can keep open.
    pub descriptor: Option<File>,
}

impl RecordingFile {
    pub fn whole(file: &File) -> io::Result<Self> {
        let descriptor = Some(file.try_clone()?);
        Ok(Self {
            descriptor,
            ..Self::part(file)?
        })
    }

    pub fn part(file: &File) -> io::Result<Self> {
        Ok(Self {
            map: Mapped::new(file)?,
            descriptor: None,
        })
    }
}

impl Deref for RecordingFile {
    type Target = Mapped;

    fn deref(&self) -> &Mapped {
        &self.map
    }
}
