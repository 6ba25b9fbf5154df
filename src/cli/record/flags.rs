//! The options that record and profile share.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::value_parser;

use super::values;
use crate::capture::recorder::{
    BuildIds, CallGraph, CommandLines, Destination, Options, Privilege, Switch, Windows,
    parse_branch_filter,
};
use crate::cli::selectors::{EventArgs, TargetArgs};
use crate::events::Rate;
use crate::format::{branch_bit, sample_bit};
use crate::sys::control::ControlSpec;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten, next_help_heading = "What to sample")]
    pub events: EventArgs,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Samples a second, or max [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, conflicts_with = "count")]
    freq: Option<u64>,

    /// Fail if the kernel does not allow that frequency
    #[arg(long)]
    strict_freq: bool,

    /// Sample one in this many events
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,

    /// Sample only user space
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,

    /// Sample only the kernel
    #[arg(long)]
    all_kernel: bool,

    /// Also record where and how long threads wait; implies -g
    #[arg(long)]
    off_cpu: bool,

    /// Record context switches, as `report --latency` needs
    #[arg(long, visible_alias = "latency")]
    switch_events: bool,

    /// Start after MS milliseconds, with -1 when told to, or sample in ranges such as 10-20,30-40
    #[arg(short = 'D', long, value_name = "MS", allow_hyphen_values = true)]
    delay: Option<Windows>,

    /// Take enable, disable, snapshot, ping and stop from fifo:CTL[,ACK] or fd:CTL[,ACK]
    #[arg(long, value_name = "CHANNEL")]
    pub control: Option<ControlSpec>,

    /// Record whole stacks, unwound while recording; needs no frame pointers
    #[arg(short = 'g', help_heading = STACKS)]
    pub stacks: bool,

    /// dwarf[,BYTES] is -g with that much stack copied; fp[,FRAMES] is the kernel's walk; lbr the CPU's
    #[arg(long, value_name = "MODE", help_heading = STACKS)]
    call_graph: Option<CallGraph>,

    /// Store raw stack memory as perf does, to be unwound later; implies -g
    #[arg(long, help_heading = STACKS)]
    keep_stacks: bool,

    /// Read no memory of the target but its stacks, and so no Python or Java frames
    #[arg(long, help_heading = STACKS)]
    no_memory_reads: bool,

    /// Have Node, .NET and Python name their code, by the command's environment or a request to .NET [default for profile]
    #[arg(long, help_heading = STACKS, overrides_with = "no_runtime_switches")]
    pub runtime_switches: bool,

    /// Leave the command's environment and running processes alone [default for record]
    #[arg(long, help_heading = STACKS)]
    pub no_runtime_switches: bool,

    /// Record the last taken branches of any kind
    #[arg(short = 'b', long, help_heading = STACKS, conflicts_with = "branch_filter")]
    branch_any: bool,

    /// Record the last taken branches of these kinds, as in any_call,u
    #[arg(short = 'j', long, value_name = "KINDS", value_parser = parse_branch_filter, help_heading = STACKS)]
    branch_filter: Option<u64>,

    #[command(flatten, next_help_heading = "What samples hold")]
    fields: Fields,

    #[command(flatten, next_help_heading = "Output")]
    pub output: Output,

    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND", help_heading = None)]
    pub command: Vec<OsString>,
}

/// What `--overwrite` keeps for each CPU, unless `-m` says otherwise.
const FLIGHT_SIZE: usize = 512 << 10;
const STACKS: &str = "Stacks and branches";

#[derive(clap::Args)]
struct Fields {
    /// The data address and its source
    #[arg(short, long)]
    data: bool,

    /// The physical data address
    #[arg(long)]
    phys_data: bool,

    /// The size of the data's page
    #[arg(long)]
    data_page_size: bool,

    /// The size of the code's page
    #[arg(long)]
    code_page_size: bool,

    /// The weight, such as a load's latency
    #[arg(short = 'W', long)]
    weight: bool,

    /// The transaction flags
    #[arg(long)]
    transaction: bool,

    /// The CPU, which samples of whole CPUs always hold
    #[arg(long)]
    sample_cpu: bool,

    /// The cgroup, which samples of whole CPUs always hold
    #[arg(long)]
    all_cgroups: bool,

    /// The event's id, which samples of several events always hold
    #[arg(long)]
    sample_identifier: bool,

    /// The period, even if it is fixed
    #[arg(short = 'P', long)]
    period: bool,

    /// The raw data, which tracepoints always hold
    #[arg(short = 'R', long)]
    raw_samples: bool,

    /// The time, which samples always hold
    #[arg(short = 'T', long, alias = "timestamp-boundary")]
    timestamp: bool,

    /// The clock of that time [default: monotonic]
    #[arg(short = 'k', long, value_name = "CLOCK", value_parser = values::clock)]
    clockid: Option<i32>,
}

#[derive(clap::Args)]
pub struct Output {
    /// The file to write, or - for standard output
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FILE",
        default_value = "perf.data"
    )]
    pub path: PathBuf,

    /// Compress with zstd, at a level from 1 to 22
    #[arg(short = 'z', long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "1", value_parser = value_parser!(u32).range(0..=22))]
    compression_level: Option<u32>,

    /// End the recording at this size, as in 100M
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    max_size: Option<u64>,

    /// Go on in a new file on SIGUSR2, and at a size (100M) or after a time (10m)
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "signal", value_parser = values::switch)]
    switch_output: Option<Switch>,

    /// Keep only the newest N of those files
    #[arg(long, value_name = "N", requires = "switch_output", value_parser = value_parser!(u32).range(1..))]
    switch_max_files: Option<u32>,

    /// Add the time to the file's name
    #[arg(long)]
    timestamp_filename: bool,

    /// Keep only the newest samples (-m of them for each CPU), and write them on SIGUSR2 and at the end
    #[arg(long)]
    overwrite: bool,

    /// The size of each CPU's ring, in pages or with K, M or G
    #[arg(short, long, value_name = "SIZE", value_parser = values::ring_size)]
    mmap_pages: Option<usize>,

    /// Do not copy binaries to the cache
    #[arg(short = 'N', long)]
    no_buildid_cache: bool,

    /// Write no build-id table, and do not copy binaries
    #[arg(short = 'B', long, conflicts_with = "buildid_all")]
    no_buildid: bool,

    /// List and copy every mapped binary, not only those with samples
    #[arg(long)]
    buildid_all: bool,

    /// Whose arguments to store: none, target (the command or -p, and their descendants) or all
    #[arg(long, value_name = "WHOSE", default_value = "target", value_parser = values::command_lines)]
    command_lines: CommandLines,

    /// Drain and unwind on N threads, or on one for each CPU; there is still one file
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "cpu", value_parser = values::threads)]
    threads: Option<usize>,

    /// Changes nothing: draining never waits for writing
    #[arg(long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    aio: Option<u32>,

    /// Changes nothing: mappings always carry their build-ids
    #[arg(long)]
    buildid_mmap: bool,

    /// Changes nothing: BPF programs' code is never recorded
    #[arg(long)]
    no_bpf_event: bool,

    /// Print only errors
    #[arg(short, long)]
    pub quiet: bool,

    /// Show how events were resolved
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

impl Flags {
    pub fn is_streaming(&self) -> bool {
        Destination::is_stream(&self.output.path)
    }

    pub fn options(&self, cache_dir: Option<PathBuf>) -> Options {
        let output = &self.output;
        let wants_stacks = self.stacks || self.keep_stacks || self.off_cpu;
        let switch = output
            .switch_output
            .or(output.timestamp_filename.then(Switch::default));
        let max_files = output.switch_max_files.map(|count| count as usize);
        Options {
            rate: self
                .freq
                .map(Rate::Frequency)
                .or(self.count.map(Rate::Period)),
            strict_frequency: self.strict_freq,
            call_graph: self
                .call_graph
                .or(wants_stacks.then_some(CallGraph::Unwind(None))),
            keep_stacks: self.keep_stacks,
            notifies_early: false,
            no_memory_reads: self.no_memory_reads,
            runtime_switches: self.runtime_switches,
            sample_fields: self.fields.bits(),
            branches: self.branch_filter.unwrap_or(if self.branch_any {
                branch_bit::ANY
            } else {
                0
            }),
            only: self
                .all_user
                .then_some(Privilege::User)
                .or(self.all_kernel.then_some(Privilege::Kernel)),
            clock: self.fields.clockid,
            switch_events: self.switch_events,
            off_cpu: self.off_cpu,
            all_cgroups: self.fields.all_cgroups,
            ring_size: output.mmap_pages.filter(|_| !output.overwrite),
            threads: output.threads,
            windows: self.delay.clone().unwrap_or_default(),
            build_ids: match (output.no_buildid, output.buildid_all) {
                (true, _) => BuildIds::None,
                (_, true) => BuildIds::Mapped,
                _ => BuildIds::Hit,
            },
            no_cache: output.no_buildid_cache,
            cache_dir,
            command_lines: output.command_lines,
            compression: output.compression_level.filter(|&level| level > 0),
            max_size: output.max_size,
            switch: switch.map(|switch| Switch {
                max_files,
                ..switch
            }),
            overwrite: output
                .overwrite
                .then_some(output.mmap_pages.unwrap_or(FLIGHT_SIZE)),
        }
    }
}

impl Fields {
    fn bits(&self) -> u64 {
        let choices = [
            (self.data, sample_bit::ADDR | sample_bit::DATA_SRC),
            (self.phys_data, sample_bit::PHYS_ADDR),
            (self.data_page_size, sample_bit::DATA_PAGE_SIZE),
            (self.code_page_size, sample_bit::CODE_PAGE_SIZE),
            (self.weight, sample_bit::WEIGHT_STRUCT),
            (self.transaction, sample_bit::TRANSACTION),
            (self.sample_cpu, sample_bit::CPU),
            (self.sample_identifier, sample_bit::IDENTIFIER),
            (self.period, sample_bit::PERIOD),
            (self.raw_samples, sample_bit::RAW | sample_bit::CPU),
        ];
        choices
            .iter()
            .filter(|(is_on, _)| *is_on)
            .fold(0, |all, (_, bits)| all | bits)
    }
}
