//! Finds the runs of samples in a file on all cores, so that the serial pass need not read them.
//! Even on two cores that saves 7% of a flat report.
//!
//! Records have no sync marks, so a worker must guess where the first record of its segment starts.
//! A wrong guess does no harm: a run depends only on the bytes at its offset, and the serial pass
//! uses it only if it arrives at that very offset.

use std::collections::VecDeque;
use std::ops::Range;

use rayon::prelude::*;

use crate::format::{RawRecord, SampleRun};
use crate::session::Recording;
use crate::session::file::RecordingFile;

const SEGMENT_LEN: usize = 1 << 20;
const BATCH_LEN: usize = 32 * SEGMENT_LEN;
/// A small part of a chunk, which ends only between runs, and of the CPU's nearest cache.
pub(super) const RUN_LEN: usize = 16 << 10;

#[derive(Default)]
pub(in crate::session) struct Lookahead {
    /// With their offsets, in order.
    runs: VecDeque<(usize, SampleRun)>,
    searched_until: usize,
}

impl Lookahead {
    /// A new event may change whose samples the runs are, so the serial pass reads them itself.
    pub(super) fn discard(&mut self) {
        self.runs.clear();
    }

    /// The run at the start of `rest`, which is what is left of the records of `file`.
    #[inline]
    pub(super) fn run_at(
        &mut self,
        file: &RecordingFile,
        rest: Range<usize>,
        recording: &Recording,
    ) -> Option<SampleRun> {
        if rest.start >= self.searched_until {
            // A file of compressed records has no run to search for.
            SampleRun::first(&file[rest.clone()], 1, recording.endian, &recording.events)?;
            self.searched_until = rest.end.min(rest.start + BATCH_LEN);
            let starts = (rest.start..self.searched_until).into_par_iter();
            let search = |start| search(file, start..rest.end, recording);
            self.runs = starts.step_by(SEGMENT_LEN).flat_map_iter(search).collect();
        }
        while self.runs.pop_front_if(|(at, _)| *at < rest.start).is_some() {}
        Some(self.runs.pop_front_if(|(at, _)| *at == rest.start)?.1)
    }
}

/// The runs that start in the first segment of `rest`.
fn search(
    file: &RecordingFile,
    rest: Range<usize>,
    recording: &Recording,
) -> Vec<(usize, SampleRun)> {
    let (bytes, endian) = (&file[rest.clone()], recording.endian);
    let (end, mut at, mut runs) = (bytes.len().min(SEGMENT_LEN), 0, Vec::new());
    while at < end {
        let (onward, limit) = (&bytes[at..], RUN_LEN.min(end - at));
        let raw = RawRecord::first(onward, endian).ok().flatten();
        let Some(raw) = raw.filter(|_| RawRecord::starts_plausibly(onward, endian)) else {
            at += 8;
            continue;
        };
        let run = SampleRun::first(onward, limit, endian, &recording.events);
        runs.extend(run.map(|run| (rest.start + at, run)));
        at += run.map_or(raw.bytes.len(), |run| run.len);
    }
    file.release(rest.start..rest.start + end);
    runs
}
