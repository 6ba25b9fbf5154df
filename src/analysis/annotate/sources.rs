//! The text of source files.

use std::path::{Component, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::base::{Name, escape};
use crate::binary::{Contents, Memo, Store, open_regular};

/// Minified code has lines that no screen can show.
const MAX_LINE_BYTES: usize = 300;
const MAX_FILE_BYTES: u64 = 256 << 20;

/// Where sources are when they have moved since the build.
#[derive(Clone, Debug, Default)]
pub struct SourcePrefix {
    /// How many leading folders to take off each path.
    pub strip: usize,
    /// What to put in their place.
    pub add: PathBuf,
}

#[derive(Default)]
pub(super) struct Sources {
    prefix: Option<SourcePrefix>,
    files: Memo<Name, Option<Arc<SourceFile>>>,
}

pub(super) struct SourceFile {
    text: Contents,
    line_starts: Vec<usize>,
    pub modified: Option<SystemTime>,
}

impl Sources {
    pub fn new(prefix: Option<SourcePrefix>) -> Self {
        Self {
            prefix,
            ..Self::default()
        }
    }

    pub fn get(&self, store: &Store, name: &Name) -> Option<Arc<SourceFile>> {
        self.files.get(name, || {
            let path = name.as_path();
            let moved = self.prefix.as_ref().map(|prefix| {
                let parts = path.components().filter(|part| *part != Component::RootDir);
                prefix
                    .add
                    .join(parts.skip(prefix.strip).collect::<PathBuf>())
            });
            let mut places = moved
                .into_iter()
                .chain([store.rooted(path), path.to_owned()]);
            places.find_map(SourceFile::open).map(Arc::new)
        })
    }
}

impl SourceFile {
    fn open(path: PathBuf) -> Option<Self> {
        let file = open_regular(&path).ok()?;
        let metadata = file
            .metadata()
            .ok()
            .filter(|metadata| metadata.len() <= MAX_FILE_BYTES)?;
        let text = Contents::map(&file).ok()?;
        let later_starts = memchr::memchr_iter(b'\n', &text).map(|end| end + 1);
        let line_starts = std::iter::once(0).chain(later_starts).collect();
        Some(Self {
            text,
            line_starts,
            modified: metadata.modified().ok(),
        })
    }

    /// A line, counted from 1, without its indentation and safe on a terminal.
    pub fn line(&self, number: u32) -> Option<String> {
        self.trimmed_line(number, <[u8]>::trim_ascii)
    }

    /// The same with its indentation.
    pub fn whole_line(&self, number: u32) -> Option<String> {
        self.trimmed_line(number, <[u8]>::trim_ascii_end)
    }

    fn trimmed_line(&self, number: u32, trim: fn(&[u8]) -> &[u8]) -> Option<String> {
        let start = *self.line_starts.get((number as usize).checked_sub(1)?)?;
        let end = self
            .line_starts
            .get(number as usize)
            .copied()
            .unwrap_or(self.text.len());
        let line = trim(&self.text[start..end]);
        let shown = line
            .iter()
            .take(MAX_LINE_BYTES)
            .map(|&byte| if byte == b'\t' { b' ' } else { byte });
        Some(escape(&shown.collect::<Vec<u8>>()).into_owned())
    }
}
