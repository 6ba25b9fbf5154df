//! What an entry keeps of its samples besides their stack.

use crate::base::Name;

/// A text or a number that tells samples apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    /// One that perf has a sort key for.
    Dimension(Dimension),
    /// Any other, as a text: a tracepoint's field, or a label of a pprof file.
    Named(Name),
}

/// A built-in label. Each is a number, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dimension {
    /// An index into [`Profile::sources`](super::Profile::sources).
    Source,
    /// A text: the thread's name at the time.
    Comm,
    /// The process.
    Pid,
    /// The thread.
    Tid,
    /// A text: the tid, a colon, and the last name that the thread had.
    Thread,
    /// A text: the same for the thread's process.
    Process,
    /// The CPU's number.
    Cpu,
    /// The number of threads that were on a CPU.
    Parallelism,
    /// The sampled address as the process saw it.
    Ip,
    /// A text: the process's arguments, or its comm where they were not recorded.
    CommandLine,
    /// A text: the cgroup's path.
    Cgroup,
    /// A text: all of a tracepoint's fields.
    Trace,
    /// The start of the sample's interval of this many nanoseconds.
    Time(u64),
    /// `PERF_SAMPLE_ADDR`.
    DataAddress,
    /// A location: that of the data address.
    DataLocation,
    /// `PERF_SAMPLE_PHYS_ADDR`.
    PhysicalAddress,
    /// `PERF_SAMPLE_DATA_SRC`.
    DataSource,
    /// The first part of `PERF_SAMPLE_WEIGHT_STRUCT`, or all of `PERF_SAMPLE_WEIGHT`.
    Weight,
    /// The second part of `PERF_SAMPLE_WEIGHT_STRUCT`.
    InstructionLatency,
    /// `PERF_SAMPLE_DATA_PAGE_SIZE`.
    DataPageSize,
    /// `PERF_SAMPLE_CODE_PAGE_SIZE`.
    CodePageSize,
    /// A location: where a branch came from.
    BranchSource,
    /// 1 if predicted, 2 if mispredicted, 0 if the CPU does not say.
    BranchPrediction,
    /// The cycles since the previous branch.
    BranchCycles,
    /// 1 if the branch aborted a transaction.
    BranchAborted,
    /// 1 if the branch was in a transaction.
    BranchInTransaction,
}

impl Label {
    /// The value of a label that a sample lacks.
    pub const ABSENT: u64 = u64::MAX;

    /// Those that tell threads apart in an export.
    pub const OF_THREAD: [Self; 4] = [
        Self::Dimension(Dimension::Source),
        Self::Dimension(Dimension::Pid),
        Self::Dimension(Dimension::Tid),
        Self::Dimension(Dimension::Comm),
    ];

    /// Whether its values index [`Profile::texts`](super::Profile::texts).
    pub fn is_text(&self) -> bool {
        use Dimension::*;
        matches!(
            self,
            Self::Named(_)
                | Self::Dimension(Comm | Thread | Process | CommandLine | Cgroup | Trace)
        )
    }

    /// Whether its values are those of [`LocationId`](super::LocationId)s.
    pub fn is_location(&self) -> bool {
        use Dimension::*;
        matches!(self, Self::Dimension(DataLocation | BranchSource))
    }

    /// Whether only a branch has it.
    pub fn is_of_branch(&self) -> bool {
        use Dimension::*;
        matches!(
            self,
            Self::Dimension(
                BranchSource
                    | BranchPrediction
                    | BranchCycles
                    | BranchAborted
                    | BranchInTransaction
            )
        )
    }
}

impl From<Dimension> for Label {
    fn from(dimension: Dimension) -> Self {
        Self::Dimension(dimension)
    }
}
