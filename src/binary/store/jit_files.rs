//! Finds perf map files and jitdumps.

use std::sync::Arc;
use std::time::Duration;

use super::Store;
use crate::base::{BuildId, JitFile, JitImage};
use crate::binary::{
    Contents, EntryKind, JitDump, JitRefusal, JitWriter, PerfMap, content_identity,
};
use crate::sys::procfs;

/// How a recording's times relate to those of files.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordingClock {
    /// It is `CLOCK_MONOTONIC`, as a jitdump's is.
    pub is_monotonic: bool,
    /// Bounds on the time since the epoch at which it showed zero.
    pub earliest_zero: Option<Duration>,
    pub latest_zero: Option<Duration>,
    /// Since the epoch, if the recording says so. Its file's own time is later if it was copied.
    pub last_sample: Option<Duration>,
}

impl Store {
    /// The jitdump of an image, with what it inherited, if it has one that can be read.
    pub fn jit_dump(&self, image: &JitImage) -> Option<Arc<JitDump>> {
        let parse = |bytes| JitDump::parse(bytes).map(Arc::new);
        if !image.recorded_dump.is_empty() {
            return parse(Contents::Owned(image.recorded_dump.to_vec()));
        }
        let read = |file: &JitFile| {
            let parse = || parse(self.jit_file(file).ok()?);
            self.jit_dumps.get(&of_its_writer(file), parse)
        };
        if let [own @ JitFile { forked: None, .. }] = &image.dumps[..] {
            return read(own);
        }
        let mut joined = Vec::new();
        for file in &image.dumps {
            if let Some(dump) = read(file) {
                let forked = file.forked.filter(|_| self.is_on_clock(&dump));
                dump.extract(forked, &image.shared, |_| true, &mut joined);
            }
        }
        parse(Contents::Owned(joined))
    }

    /// Whether a dump's times can be compared with the recording's.
    pub(crate) fn is_on_clock(&self, dump: &JitDump) -> bool {
        self.options.clock.is_monotonic && dump.is_monotonic()
    }

    pub(crate) fn perf_map(&self, file: &JitFile) -> Result<Arc<PerfMap>, JitRefusal> {
        let parse = || Ok(Arc::new(PerfMap::parse(self.jit_file(file)?)));
        self.perf_maps.get(&of_its_writer(file), parse)
    }

    /// Where the cache holds a perf map file or a jitdump.
    pub(crate) fn jit_entry(&self, file: &JitFile) -> (BuildId, EntryKind) {
        match file.identity {
            Some(identity) => (identity.id(), EntryKind::Jit),
            None => (self.id_in_recording(&file.path, 0), EntryKind::Unidentified),
        }
    }

    /// A perf map file or a jitdump: the cache's copy, or else the file itself.
    pub(crate) fn jit_file(&self, file: &JitFile) -> Result<Contents, JitRefusal> {
        let (id, kind) = self.jit_entry(file);
        let sound = |text: &Contents| file.identity.is_none() || content_identity(text).id() == id;
        let cached = Contents::open(&self.cache.path_of(id, kind));
        if let Some(cached) = cached.ok().filter(sound) {
            return Ok(cached);
        }
        let opened = self
            .writer_of(file)
            .open(&self.rooted(file.path.as_path()))?;
        let contents = Contents::map(&opened).map_err(|_| JitRefusal::Unreadable)?;
        Some(contents).filter(sound).ok_or(JitRefusal::Newer)
    }

    fn writer_of(&self, file: &JitFile) -> JitWriter {
        if self.options.symfs.is_some() || file.identity.is_some() {
            return JitWriter::default();
        }
        let recorded = self.recorded_at();
        let clock = self.options.clock;
        let wall = |zero: Option<Duration>, time| zero?.checked_add(Duration::from_nanos(time?));
        let started = wall(clock.earliest_zero, file.started);
        // A process with this pid that is as old as the recording is the one, and may write on.
        let living = procfs::start_time(file.pid).filter(|&start| {
            file.ended.is_none() && self.is_this_host() && recorded.is_none_or(|at| start <= at)
        });
        match living {
            Some(start) => JitWriter {
                uid: procfs::status(file.pid).ok().map(|status| status.uid),
                started: started.max(Some(start)),
                ended: None,
            },
            None => JitWriter {
                uid: None,
                started,
                ended: wall(clock.latest_zero, file.ended).or(recorded),
            },
        }
    }
}

/// The same for all the images that inherit from it.
fn of_its_writer(file: &JitFile) -> JitFile {
    JitFile {
        forked: None,
        ..file.clone()
    }
}
