use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ArgGroup, value_parser};

use crate::capture::counting::{Aggregation, Schedule, Start};
use crate::cli::selectors::{EventArgs, TargetArgs};
use crate::cli::status::Usage;
use crate::sys::control::ControlSpec;
use crate::views::stat::Style;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("aggregation"),
    after_help = "Examples:
  reperf stat -d make
  reperf stat -r 5 -e cycles,instructions ./bench
  reperf stat -a -A -I 1000 -e sched:sched_switch
  reperf stat -x, -o counts.csv -p 1234 sleep 10"
)]
pub struct Args {
    #[command(flatten)]
    pub events: EventArgs,

    #[command(flatten)]
    pub target: TargetArgs,

    /// Add cache events; up to three times for more
    #[arg(short, long, action = ArgAction::Count)]
    pub detailed: u8,

    /// Count nothing; only measure time
    #[arg(short, long, conflicts_with_all = ["event", "detailed"])]
    pub null: bool,

    /// Count only in user space
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,

    /// Count only in the kernel
    #[arg(long)]
    pub all_kernel: bool,

    /// Run N times, and print means and their spread; 0 repeats until interrupted
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    pub repeat: u64,

    /// Print the counts every MS milliseconds
    #[arg(short = 'I', long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    interval_print: Option<u32>,

    /// Stop after N intervals
    #[arg(long, value_name = "N", requires = "interval_print", value_parser = value_parser!(u64).range(1..))]
    interval_count: Option<u64>,

    /// Print the totals after the intervals
    #[arg(long)]
    pub summary: bool,

    /// Stop after MS milliseconds
    #[arg(long, value_name = "MS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,

    /// Start counting after MS milliseconds; -1 waits for --control
    #[arg(short = 'D', long, value_name = "MS", default_value_t = 0, allow_negative_numbers = true, value_parser = value_parser!(i32).range(-1..))]
    delay: i32,

    /// Take enable, disable and stop from fifo:CTL[,ACK] or fd:CTL[,ACK]
    #[arg(long, value_name = "SPEC")]
    pub control: Option<ControlSpec>,

    /// Run this shell command before each run
    #[arg(long, value_name = "COMMAND")]
    pub pre: Option<OsString>,

    /// Run this shell command after each run
    #[arg(long, value_name = "COMMAND")]
    pub post: Option<OsString>,

    /// One row for each CPU
    #[arg(short = 'A', long, group = "aggregation")]
    no_aggr: bool,

    /// One row for each core
    #[arg(long, group = "aggregation")]
    per_core: bool,

    /// One row for each die
    #[arg(long, group = "aggregation")]
    per_die: bool,

    /// One row for each socket
    #[arg(long, group = "aggregation")]
    per_socket: bool,

    /// One row for each NUMA node
    #[arg(long, group = "aggregation")]
    per_node: bool,

    /// One row for each thread
    #[arg(long, group = "aggregation")]
    per_thread: bool,

    /// One row for each box of an uncore PMU
    #[arg(long)]
    pub no_merge: bool,

    /// Scale up the counts of events that took turns (the default)
    #[arg(long)]
    scale: bool,

    /// Print counts as they were read
    #[arg(long, overrides_with = "scale")]
    pub no_scale: bool,

    /// Print CSV with this separator
    #[arg(short = 'x', long, value_name = "SEP", allow_hyphen_values = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,

    /// Print one JSON object a line
    #[arg(short, long, alias = "json", conflicts_with = "field_separator")]
    json_output: bool,

    /// Group digits in thousands (the default outside the C locale)
    #[arg(short = 'B', long)]
    big_num: bool,

    /// Do not group digits
    #[arg(long, overrides_with = "big_num")]
    no_big_num: bool,

    /// Print to this file instead of stderr
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// Add to the file of -o
    #[arg(long)]
    pub append: bool,

    /// Print to this descriptor instead of stderr
    #[arg(long, value_name = "FD", conflicts_with = "output")]
    pub log_fd: Option<u32>,

    /// Print how events resolved, the fallbacks taken, and raw readings; twice for each attr
    #[arg(short, long, action = ArgAction::Count)]
    pub verbose: u8,

    /// The command to run, and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl Args {
    /// Whether the events watch CPUs, not tasks.
    pub fn watches_cpus(&self) -> bool {
        !self.target.names_tasks() && (self.target.is_given() || self.command.is_empty())
    }

    pub fn aggregation(&self) -> Result<Aggregation, Usage> {
        let choices = [
            (self.no_aggr, Aggregation::Cpu),
            (self.per_core, Aggregation::Core),
            (self.per_die, Aggregation::Die),
            (self.per_socket, Aggregation::Socket),
            (self.per_node, Aggregation::Node),
            (self.per_thread, Aggregation::Thread),
        ];
        let chosen = choices.into_iter().find(|choice| choice.0);
        let lists_threads = self.target.names_tasks() || self.watches_cpus();
        let problem = match chosen.map(|choice| choice.1).unwrap_or_default() {
            // Time on other CPUs would look like time spent waiting for a counter.
            _ if self.target.cpus().is_some() && (self.target.names_tasks() || self.per_thread) => {
                "stat counts either on tasks or on CPUs; leave out -C"
            }
            Aggregation::Thread if !lists_threads => "--per-thread needs -p, -t or -a",
            choice @ (Aggregation::Global | Aggregation::Thread) => return Ok(choice),
            choice if self.watches_cpus() => return Ok(choice),
            _ => "-A, --per-core, --per-die, --per-socket and --per-node need -a or -C",
        };
        Err(Usage(problem.into()))
    }

    pub fn schedule(&self) -> Result<Schedule, Usage> {
        let millis = |count: u32| Duration::from_millis(count.into());
        let start = match self.delay {
            0 => Start::AtOnce,
            1.. => Start::After(millis(self.delay.unsigned_abs())),
            _ if self.control.is_some() => Start::OnCommand,
            _ => return Err(Usage("-D -1 needs --control, to enable the events".into())),
        };
        Ok(Schedule {
            start,
            interval: self.interval_print.map(millis),
            interval_count: self.interval_count,
            timeout: self.timeout.map(millis),
        })
    }

    pub fn style(&self) -> Style {
        match &self.field_separator {
            Some(separator) => Style::Csv(separator.replace("\\t", "\t")),
            None if self.json_output => Style::Json,
            None => Style::Text {
                grouped: self.big_num || !self.no_big_num && !is_c_locale(),
            },
        }
    }
}

fn is_c_locale() -> bool {
    let settings = ["LC_ALL", "LC_NUMERIC", "LANG"].map(std::env::var);
    let locale = settings.into_iter().flatten().find(|name| !name.is_empty());
    locale.is_none_or(|name| matches!(name.split('.').next(), Some("C" | "POSIX")))
}
