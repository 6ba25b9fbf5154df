//! Finds runs of ordinary samples for the scan, on every core.
//!
//! Only a walk from the start of a file knows where its records begin. But workers can guess, and
//! note the runs that follow from their guesses. A run depends only on the bytes at its offset, so
//! the scan takes those at which it really arrives, and a wrong guess is never used.

use std::collections::VecDeque;

use super::chunk::ReadAhead;
use super::recording::Recording;
use crate::base::parallel;
use crate::format::{RawRecord, SampleRun};

/// Runs end at multiples of this, so that walks from different starts come to find the same ones.
const STRETCH: u64 = ReadAhead::LEN as u64;
const BYTES_PER_JOB: usize = 1 << 20;
/// Surveyed pages stay in memory until the scan has passed them.
const JOBS_PER_WORKER: usize = 4;

/// The runs of one stream of records.
#[derive(Default)]
pub(super) struct Runs {
    read_ahead: ReadAhead,
    /// In order, with their offsets.
    surveyed: VecDeque<(u64, SampleRun)>,
    surveyed_until: u64,
    /// How many events were known then.
    events: usize,
}

impl Runs {
    /// The run at the start of `bytes`, which lie at `offset`. `is_file` says that a later call's
    /// offset means the same byte as it does now.
    #[inline]
    pub fn first(
        &mut self,
        bytes: &[u8],
        offset: u64,
        is_file: bool,
        recording: &Recording,
    ) -> Option<SampleRun> {
        if offset < self.surveyed_until && self.events == recording.events.len() {
            while self.surveyed.pop_front_if(|(at, _)| *at < offset).is_some() {}
            let surveyed = self.surveyed.pop_front_if(|(at, _)| *at == offset);
            return surveyed.map_or_else(|| run_at(bytes, offset, recording), |(_, run)| Some(run));
        }
        self.read_ahead.reach(offset, bytes);
        let run = run_at(bytes, offset, recording)?;
        if is_file && offset >= self.surveyed_until && bytes.len() > 4 * BYTES_PER_JOB {
            self.survey(bytes, offset, recording);
        }
        Some(run)
    }

    #[cold]
    fn survey(&mut self, bytes: &[u8], offset: u64, recording: &Recording) {
        let jobs = (bytes.len() / BYTES_PER_JOB).min(JOBS_PER_WORKER * parallel::width());
        let found = parallel::map(jobs, |job| {
            let start = job * BYTES_PER_JOB;
            guess_runs(&bytes[start..], offset + start as u64, recording)
        });
        self.surveyed = found.into_iter().flatten().collect();
        self.surveyed_until = offset + (jobs * BYTES_PER_JOB) as u64;
        self.events = recording.events.len();
    }
}

#[inline]
fn run_at(bytes: &[u8], offset: u64, recording: &Recording) -> Option<SampleRun> {
    let room = bytes.len().min((STRETCH - offset % STRETCH) as usize);
    SampleRun::first(&bytes[..room], recording.endian, &recording.events)
}

/// The runs that seem to start in one job's share of `bytes`.
fn guess_runs(bytes: &[u8], offset: u64, recording: &Recording) -> Vec<(u64, SampleRun)> {
    let (mut runs, mut read_ahead) = (Vec::new(), ReadAhead::default());
    let (mut used, mut in_step) = (0, false);
    while used < BYTES_PER_JOB {
        let (rest, at) = (&bytes[used..], offset + used as u64);
        read_ahead.reach(at, rest);
        used += if let Some(run) = run_at(rest, at, recording) {
            runs.push((at, run));
            in_step = true;
            run.len
        } else if let (true, Ok(Some(raw))) = (in_step, RawRecord::first(rest, recording.endian)) {
            raw.bytes.len()
        } else {
            in_step = false;
            RawRecord::HEADER_SIZE
        };
    }
    runs
}
