//! What to keep of each sample. The less is kept, the more samples share an entry.

use super::filter::SampleFilter;
use super::grain::Grain;
use crate::base::CpuSet;
use crate::events::is_core_pmu;
use crate::symbols::Detail;

#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Keep callers, not just the sampled address.
    pub stacks: bool,
    /// Keep no more than this many frames, innermost first.
    pub max_stack: Option<usize>,
    pub detail: Detail,
    pub grain: Grain,
    pub dimensions: Vec<Dimension>,
    pub filter: SampleFilter,
    /// Count each taken branch, at its target, in place of each sample.
    pub branches: bool,
    /// Weigh each sample by its weight field, such as a load's latency, in place of its period.
    pub by_weight: bool,
    /// Totals count only what the filter lets through.
    pub relative: bool,
    /// Also list each sample with its time. Memory then follows the number of samples.
    pub ticks: bool,
    /// Derive waiting and wall-clock time, even if the recording was not made for that.
    pub waits: bool,
    /// Also weigh each event's samples by the inverse of parallelism.
    pub latency: bool,
    /// Only samples taken while this many threads ran; empty for all. Others stay in the totals.
    pub parallelism: CpuSet,
    /// Do not add up a hybrid CPU's events that differ only in their core PMU.
    pub cores_apart: bool,
}

impl Query {
    pub fn needs_parallelism(&self) -> bool {
        self.latency
            || !self.parallelism.is_empty()
            || self.dimensions.contains(&Dimension::Parallelism)
    }

    /// Makes sure that the profile can show the event of this name.
    pub fn keep_event(&mut self, name: &str) {
        self.cores_apart |= name.split('/').next().is_some_and(is_core_pmu);
    }

    /// Adds a dimension, unless it is already kept.
    pub fn keep(&mut self, dimension: Dimension) {
        if !self.dimensions.contains(&dimension) {
            self.dimensions.push(dimension);
        }
    }
}

/// A value of a sample, other than its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// A text.
    Comm,
    Pid,
    Tid,
    /// A text: the tid, a colon, and the last name that the thread had.
    Thread,
    /// A text: the same for the thread's process.
    Process,
    Cpu,
    /// The number of threads that were on a CPU.
    Parallelism,
    /// The sampled address as the process saw it.
    Ip,
    /// A text: the process's arguments, or its comm where they were not recorded.
    CommandLine,
    /// A text.
    Cgroup,
    /// A text: a tracepoint's fields.
    Trace,
    /// The start of the sample's interval of this many nanoseconds.
    Time(u64),
    DataAddress,
    /// A location.
    DataLocation,
    PhysicalAddress,
    DataSource,
    Weight,
    InstructionLatency,
    DataPageSize,
    CodePageSize,
    /// A location.
    BranchSource,
    /// 1 if predicted, 2 if mispredicted, 0 if the CPU does not say.
    BranchPrediction,
    BranchCycles,
    BranchAborted,
    BranchInTransaction,
}

impl Dimension {
    /// Whether only a branch has it.
    pub fn is_of_branch(&self) -> bool {
        use Dimension::*;
        matches!(
            self,
            BranchSource | BranchPrediction | BranchCycles | BranchAborted | BranchInTransaction
        )
    }
}
