//! Profiles that other tools wrote: pprof files and folded stacks, compressed with gzip or not.

mod builder;
mod folded;
mod pprof;
pub mod proto;

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

use super::query::Query;
use crate::base::Name;
use crate::model::{Dimension, Label, Profile};
use crate::session::Recording;

/// The size of the largest protocol buffer. Folded text has the same limit.
const SIZE_LIMIT: u64 = 2 << 30;
/// How much of a file decides its format.
const HEAD: u64 = 1 << 20;

/// Why a file that is no recording cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// It is in no known format.
    #[error(
        "it is not a perf.data file, a pprof file or folded stacks; give -i a file that 'record' wrote"
    )]
    Unknown,
    /// A recording must be mapped into memory.
    #[error("it is a recording compressed with gzip; expand it, or pipe it in through zcat")]
    CompressedRecording,
    /// It is past the limit.
    #[error("it holds more than 2 GiB; split it, and give -i all the parts")]
    TooLarge,
    /// It is a pprof file that contradicts itself.
    #[error("its pprof data is damaged: {0}; write or copy it again")]
    BadPprof(&'static str),
    /// A line of folded text makes no sense.
    #[error("line {0} is not a folded stack: {1}")]
    BadLine(usize, &'static str),
    /// It is the output of `difffolded`.
    #[error(
        "each line ends in two numbers, as in a differential file; give the two files that it was made from"
    )]
    TwoCounts,
    /// It cannot be read or expanded.
    #[error("{0}; write or copy it again")]
    Io(#[from] io::Error),
}

/// A file that has been read into memory.
pub(super) struct Import {
    /// Its name, and the times that it gives.
    pub recording: Recording,
    /// The keys of its labels, and the names of its values.
    pub labels: Vec<Name>,
    pub values: Vec<Name>,
    contents: Contents,
}

enum Contents {
    Pprof(Box<proto::Profile>),
    Folded(Vec<u8>),
}

fn head(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD).read_to_end(&mut head).map(|_| head)
}

impl Import {
    pub fn open(name: String, input: impl Read) -> Result<Self, ImportError> {
        let mut input: Box<dyn Read> = Box::new(input);
        let mut bytes = head(&mut input)?;
        if bytes.starts_with(b"\x1f\x8b") {
            input = Box::new(MultiGzDecoder::new(Cursor::new(bytes).chain(input)));
            bytes = head(&mut input)?;
        }
        let is_folded = folded::starts(&bytes);
        if crate::format::Header::may_start(&bytes) && !bytes.is_empty() {
            return Err(ImportError::CompressedRecording);
        } else if !is_folded && !pprof::starts(&bytes) {
            return Err(ImportError::Unknown);
        }
        input.take(SIZE_LIMIT).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err(ImportError::TooLarge);
        }
        let mut recording = Recording {
            name,
            ..Recording::default()
        };
        let (labels, values, contents) = match is_folded {
            true => (Vec::new(), Vec::new(), Contents::Folded(bytes)),
            false => {
                let file = pprof::decode(&bytes, &mut recording)?;
                (
                    pprof::label_keys(&file),
                    pprof::value_names(&file),
                    Contents::Pprof(file.into()),
                )
            }
        };
        Ok(Self {
            recording,
            labels,
            values,
            contents,
        })
    }

    /// Whether it says which object each function is in.
    pub fn has_objects(&self) -> bool {
        matches!(&self.contents, Contents::Pprof(file) if !file.mapping.is_empty())
    }

    pub fn has_label(&self, label: &Label) -> bool {
        let key: &[u8] = match label {
            Label::Dimension(Dimension::Source) => return true,
            Label::Dimension(Dimension::Comm) => b"comm",
            Label::Dimension(Dimension::Pid) => b"pid",
            Label::Dimension(Dimension::Tid | Dimension::Thread) => b"tid",
            Label::Dimension(_) => return false,
            Label::Named(name) => name,
        };
        self.labels.contains(&key.into())
    }

    pub fn read(&self, query: &Query) -> Result<Profile, ImportError> {
        let builder = builder::Builder::new(self.recording.clone(), query);
        match &self.contents {
            Contents::Pprof(file) => pprof::read(file, builder),
            Contents::Folded(text) => folded::read(text, builder),
        }
    }
}
