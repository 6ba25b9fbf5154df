//! How a recording went.

use std::path::PathBuf;

use crate::model::{Advice, Endings};

/// The totals of a finished recording.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The file, or the last of a series.
    pub path: PathBuf,
    /// The size of all files together.
    pub bytes: u64,
    /// The samples that were written.
    pub samples: u64,
    /// Samples that the kernel says it lost, as it does when a ring is full.
    pub lost: u64,
    /// Samples that the recorder gave up because its backlog was full.
    pub dropped: u64,
    /// Records of tasks and mappings that were lost either way.
    pub lost_side_band: u64,
    /// How often the kernel throttled sampling while a task ran.
    pub throttles: u64,
    /// From the first sample to the last.
    pub nanoseconds: u64,
    /// How many unwound stacks ended for each [`StopReason`](crate::base::StopReason).
    pub stack_endings: Endings,
    /// Whether `--max-size` ended it.
    pub reached_max_size: bool,
    /// The workload's status, unless it died of a signal because the recording was ended.
    pub status: Option<u8>,
    pub(super) advice: Advice,
    pub(super) notices: Vec<String>,
}

impl Summary {
    /// What fell short, and what to do about it, a line each.
    pub fn warnings(&self) -> Vec<String> {
        let mut lines = self.notices.clone();
        let missing = self.lost + self.dropped;
        let lost = self
            .advice
            .lost(missing, self.samples, self.dropped > self.lost);
        lines.extend(lost.map(|notice| notice.to_string()));
        if let count @ 1.. = self.lost_side_band {
            lines.push(format!("{count} records of tasks and mappings were lost, so some names may be missing or stale; raise 'ulimit -l', or record less."));
        }
        let throttled = self.advice.throttled(self.throttles, self.nanoseconds);
        let cuts = self.advice.cut_stacks(self.stack_endings, self.samples);
        lines.extend(throttled.into_iter().chain(cuts).map(|it| it.to_string()));
        if self.reached_max_size {
            lines.push("The recording ended at --max-size.".to_owned());
        }
        lines
    }
}
