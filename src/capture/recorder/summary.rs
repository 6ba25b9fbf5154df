//! How a recording went.

use std::path::PathBuf;

use super::worker::Endings;
use crate::base::StopReason;

/// A smaller share of cut stacks is not worth a line.
const NOTABLE_CUTS_PERCENT: f64 = 1.0;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    /// The file, or the last of a series.
    pub path: PathBuf,
    /// In all files together.
    pub bytes: u64,
    pub samples: u64,
    /// Samples that the kernel says it lost, as it does when a ring is full.
    pub lost: u64,
    /// Samples that the recorder gave up because its backlog was full.
    pub dropped: u64,
    /// Records of tasks and mappings that were lost either way.
    pub lost_side_band: u64,
    pub throttles: u64,
    /// How many unwound stacks ended for each [`StopReason`].
    pub stack_endings: Endings,
    pub reached_max_size: bool,
    /// The workload's status, unless it died of a signal because the recording was ended.
    pub status: Option<u8>,
    pub(super) notices: Vec<String>,
}

impl Summary {
    pub(super) fn add_notice(&mut self, line: String) {
        if !self.notices.contains(&line) {
            self.notices.push(line);
        }
    }

    /// What fell short, and what to do about it, a line each.
    pub fn warnings(&self) -> Vec<String> {
        let mut lines = self.notices.clone();
        if let missing @ 1.. = self.lost + self.dropped {
            let share = 100.0 * missing as f64 / (missing + self.samples) as f64;
            let remedy = match self.lost >= self.dropped {
                true => {
                    "the kernel had no room or no time for them; raise -m, or sample less often"
                }
                false => {
                    "unwinding or the output could not keep up; sample less often, or write somewhere faster"
                }
            };
            lines.push(format!(
                "{missing} samples ({share:.2}%) were lost: {remedy}."
            ));
        }
        if let count @ 1.. = self.lost_side_band {
            lines.push(format!("{count} records of tasks and mappings were lost, so some names may be missing or stale; raise 'ulimit -l', or record less."));
        }
        if let count @ 1.. = self.throttles {
            lines.push(format!("The kernel throttled sampling {count} times, and took no samples meanwhile; sample less often."));
        }
        lines.extend(self.cut_stacks());
        if self.reached_max_size {
            lines.push("The recording ended at --max-size.".to_owned());
        }
        lines
    }

    fn cut_stacks(&self) -> Option<String> {
        let cuts = StopReason::ALL
            .into_iter()
            .zip(self.stack_endings)
            .filter(|(reason, _)| reason.is_cut());
        let cut: u64 = cuts.clone().map(|(_, count)| count).sum();
        let (commonest, _) = cuts.max_by_key(|&(_, count)| count)?;
        let share = 100.0 * cut as f64 / self.stack_endings.iter().sum::<u64>() as f64;
        (share >= NOTABLE_CUTS_PERCENT).then(|| {
            format!(
                "{cut} stacks ({share:.1}%) are cut; the commonest cause: {}.",
                commonest.advice()
            )
        })
    }
}
