//! What a recording should hold, and when it is taken.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::events::{Rate, Selection};
use crate::format::{RawRecord, branch_bit};
use crate::sys::sysfs::Sysfs;

/// The settings of a recording. The default is `record` with no flags.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For events that have none of their own. The default depends on the event.
    pub rate: Option<Rate>,
    /// Refuse a frequency above the kernel's limit instead of lowering it.
    pub strict_frequency: bool,
    /// How stacks are taken, for events that do not say.
    pub call_graph: Option<CallGraph>,
    /// Store stack copies instead of the callchains unwound from them.
    pub keep_stacks: bool,
    /// Read nothing of a target's memory but its stacks: no code, and no runtime's frames.
    pub no_memory_reads: bool,
    /// Ask a running .NET process for its names. For a command, remove the files that
    /// [`runtime_environment`](super::runtime_environment) leads to.
    pub runtime_switches: bool,
    /// Say why a runtime cannot be read as soon as that is known, and again after each round.
    pub notifies_early: bool,
    /// More [`sample_bit`](crate::format::sample_bit)s for every event.
    pub sample_fields: u64,
    /// [`branch_bit`]s; zero for no branch stacks.
    pub branches: u64,
    /// Sample only user code or only the kernel.
    pub only: Option<Privilege>,
    /// The default is `CLOCK_MONOTONIC`, by which JIT runtimes time their code.
    pub clock: Option<i32>,
    /// Record context switches.
    pub switch_events: bool,
    /// Record where threads wait, too.
    pub off_cpu: bool,
    /// Samples hold their cgroup. Those of whole CPUs do anyway, where the kernel can.
    pub all_cgroups: bool,
    /// The bytes in each CPU's ring, a power of two.
    pub ring_size: Option<usize>,
    /// How many threads drain, and how many unwind. The default follows the number of CPUs.
    pub threads: Option<usize>,
    /// When events are on, counted from the start.
    pub windows: Windows,
    /// Which objects are listed and cached.
    pub build_ids: BuildIds,
    /// Leave the cache alone.
    pub no_cache: bool,
    /// In place of `~/.debug`.
    pub cache_dir: Option<PathBuf>,
    /// Whose arguments are stored.
    pub command_lines: CommandLines,
    /// A zstd level.
    pub compression: Option<u32>,
    /// The recording ends at this many bytes.
    pub max_size: Option<u64>,
    /// Split the recording into files.
    pub switch: Option<Switch>,
    /// Keep only this many bytes of the newest samples for each CPU, in memory, until they are asked for.
    pub overwrite: Option<usize>,
}

/// How a sample's stack is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// The kernel's own walk, of at most this many frames.
    FramePointer(Option<u16>),
    /// Unwound from a stack copy of this many bytes.
    Unwind(Option<u32>),
    /// From the CPU's record of calls (LBR).
    LastBranches,
}

/// A privilege level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privilege {
    /// User code.
    User,
    /// Kernel code.
    Kernel,
}

/// Which objects the build-id table lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BuildIds {
    /// No table, and nothing is cached.
    None,
    /// Those that a sample or a frame lies in.
    #[default]
    Hit,
    /// All that were mapped.
    Mapped,
}

/// Whose arguments are stored. They may hold secrets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CommandLines {
    /// Only the recorder's own.
    None,
    /// Those of the command or the named processes, and of their descendants.
    #[default]
    Target,
    /// Those of every sampled process.
    All,
}

/// When to go on in a new file. SIGUSR2 and the `snapshot` command always do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch {
    /// After this many bytes.
    pub size: Option<u64>,
    /// After this long.
    pub interval: Option<Duration>,
    /// Older pieces are deleted.
    pub max_files: Option<usize>,
}

/// The times at which events go on and off, in turn, starting with on. None means never.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Windows(pub Vec<Duration>);

impl Default for Windows {
    fn default() -> Self {
        Self(vec![Duration::ZERO])
    }
}

/// An option's value that cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum OptionError {
    /// Of `--call-graph`.
    #[error("write fp[,FRAMES], dwarf[,BYTES] with 8 to {MAX_STACK_COPY} bytes, or lbr")]
    CallGraph,
    /// Of `--delay`.
    #[error("write milliseconds, -1 to start disabled, or ascending ranges such as 10-20,30-40")]
    Windows,
    /// A word of `--branch-filter`.
    #[error("{0:?} is not a kind of branch; choose from {kinds}", kinds = BRANCH_KINDS.map(|(name, _)| name).join(", "))]
    Branch(String),
}

const MAX_STACK_COPY: u32 = RawRecord::MAX_SIZE as u32;

impl FromStr for CallGraph {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let (mode, size) = text
            .split_once(',')
            .map_or((text, None), |(mode, size)| (mode, Some(size)));
        let size = size.map(str::parse::<u16>).transpose();
        match (mode, size.map_err(|_| OptionError::CallGraph)?) {
            ("fp", frames @ (None | Some(1..))) => Ok(Self::FramePointer(frames)),
            ("dwarf", None) => Ok(Self::Unwind(None)),
            ("dwarf", Some(bytes @ 1..)) if u32::from(bytes) <= MAX_STACK_COPY => {
                Ok(Self::Unwind(Some(u32::from(bytes).next_multiple_of(8))))
            }
            ("lbr", None) => Ok(Self::LastBranches),
            _ => Err(OptionError::CallGraph),
        }
    }
}

impl FromStr for Windows {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        let edges: Option<Vec<&str>> = match text {
            "-1" => Some(Vec::new()),
            _ if !text.contains('-') => Some(vec![text]),
            _ => (text
                .split(',')
                .map(|range| range.split_once('-').map(<[&str; 2]>::from)))
            .collect::<Option<Vec<_>>>()
            .map(|ranges| ranges.concat()),
        };
        let time = |edge: &str| {
            edge.parse()
                .ok()
                .map(|ms: u32| Duration::from_millis(ms.into()))
        };
        let times: Option<Vec<_>> = edges.and_then(|edges| edges.into_iter().map(time).collect());
        times
            .filter(|times| times.is_sorted())
            .map(Self)
            .ok_or(OptionError::Windows)
    }
}

const BRANCH_KINDS: [(&str, u64); 20] = [
    ("u", branch_bit::USER),
    ("k", branch_bit::KERNEL),
    ("hv", branch_bit::HV),
    ("any", branch_bit::ANY),
    ("any_call", branch_bit::ANY_CALL),
    ("any_ret", branch_bit::ANY_RETURN),
    ("ind_call", branch_bit::IND_CALL),
    ("abort_tx", branch_bit::ABORT_TX),
    ("in_tx", branch_bit::IN_TX),
    ("no_tx", branch_bit::NO_TX),
    ("cond", branch_bit::COND),
    ("stack", branch_bit::CALL_STACK),
    ("ind_jmp", branch_bit::IND_JUMP),
    ("call", branch_bit::CALL),
    ("no_flags", branch_bit::NO_FLAGS),
    ("no_cycles", branch_bit::NO_CYCLES),
    ("save_type", branch_bit::TYPE_SAVE),
    ("hw_index", branch_bit::HW_INDEX),
    ("priv", branch_bit::PRIV_SAVE),
    ("counter", branch_bit::COUNTERS),
];

/// Parses a list such as `any_call,u`. Privilege levels alone mean any branch at those levels.
pub fn parse_branch_filter(list: &str) -> Result<u64, OptionError> {
    let mut bits = 0;
    for word in list.split(',') {
        let kind = BRANCH_KINDS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        bits |= kind.ok_or_else(|| OptionError::Branch(word.to_owned()))?.1;
    }
    let levels = branch_bit::USER | branch_bit::KERNEL | branch_bit::HV;
    Ok(if bits & !levels == 0 {
        bits | branch_bit::ANY
    } else {
        bits
    })
}

impl Options {
    /// What is sampled if no event is named.
    pub fn default_events(&self, sysfs: &Sysfs) -> Selection {
        match self.call_graph {
            _ if self.off_cpu => Selection::default_timing(sysfs),
            Some(CallGraph::Unwind(_)) => Selection::default_for_unwinding(sysfs),
            _ => Selection::default_sampling(sysfs),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_sizes_are_rounded_and_bounded() {
        assert_eq!(
            "dwarf,1001".parse().ok(),
            Some(CallGraph::Unwind(Some(1008)))
        );
        for bad in ["dwarf,0", "dwarf,65529", "dwarf,", "lbr,1", "frame"] {
            assert!(bad.parse::<CallGraph>().is_err(), "{bad}");
        }
    }

    #[test]
    fn windows_are_edges_in_order() {
        let edges = |text: &str| {
            text.parse()
                .ok()
                .map(|Windows(times)| times.iter().map(Duration::as_millis).collect::<Vec<_>>())
        };
        assert_eq!(edges("-1"), Some(vec![]));
        assert_eq!(edges("5"), Some(vec![5]));
        assert_eq!(edges("10-20,30-40"), Some(vec![10, 20, 30, 40]));
        assert_eq!(
            [edges("20-10"), edges("-2"), edges("1-2,3")],
            [None, None, None]
        );
    }

    #[test]
    fn a_level_alone_means_any_branch() {
        assert_eq!(
            parse_branch_filter("u").ok(),
            Some(branch_bit::USER | branch_bit::ANY)
        );
        assert_eq!(parse_branch_filter("cond").ok(), Some(branch_bit::COND));
    }
}
