//! `reperf top`.

mod refresh;

use std::ffi::OsString;
use std::time::Duration;

use clap::value_parser;

use super::diff::sort_key;
use super::input::{SymbolArgs, names};
use super::output::{wants_colour, with_stdout};
use super::record::values;
use super::selectors::{EventArgs, TargetArgs, classify};
use super::status::{Usage, notice};
use super::{Global, Status, report};
use crate::analysis::{Field, HistOptions, Metric, SortKey};
use crate::capture::live::{self, Live, Plan};
use crate::capture::recorder::{self, CallGraph, CommandLines};
use crate::events::{Rate, Tasks};
use crate::model::Dimension;
use crate::profile::{Query, SampleFilter};
use crate::views::report::Layout;

const EXAMPLES: &str = "\
Examples:
  reperf top                          the whole machine
  reperf top -g -p 1234               one process, with call trees and a flame graph
  reperf top -e page-faults --sort comm,symbol
  reperf top --stdio -E 10 -d 5       ten rows every five seconds";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten, next_help_heading = "What to sample")]
    events: EventArgs,

    #[command(flatten)]
    target: TargetArgs,

    /// Samples a second, or max [default: 4000]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, conflicts_with = "count")]
    freq: Option<u64>,

    /// Sample one in this many events
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 63))]
    count: Option<u64>,

    /// Take whole stacks; needs no frame pointers
    #[arg(short = 'g')]
    stacks: bool,

    /// How to take stacks: dwarf[,BYTES], fp[,FRAMES] or lbr
    #[arg(long, value_name = "MODE")]
    call_graph: Option<CallGraph>,

    /// The size of each CPU's ring, in pages or with K, M or G
    #[arg(short, long, value_name = "SIZE", value_parser = values::ring_size)]
    mmap_pages: Option<usize>,

    #[command(flatten, next_help_heading = "What to show")]
    view: ViewArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(clap::Args)]
struct ViewArgs {
    /// Seconds between refreshes
    #[arg(short, long, value_name = "SECONDS", default_value = "2", value_parser = seconds)]
    delay: Duration,

    /// Show only the last interval, where older samples would fade out
    #[arg(short, long)]
    zero: bool,

    /// Tell rows apart by these keys
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', default_value = "dso,symbol", value_parser = sort_key)]
    sort: Vec<SortKey>,

    /// Count each sample toward its callers too (with -g, the default for --stdio)
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Count each sample only where it was taken
    #[arg(long)]
    no_children: bool,

    /// Use only the innermost N addresses of each stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Leave out rows below this share
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0)]
    percent_limit: f64,

    /// Only these commands
    #[arg(long, value_name = "LIST")]
    comms: Vec<OsString>,

    /// Only samples in these objects
    #[arg(long, value_name = "LIST")]
    dsos: Vec<OsString>,

    /// Only samples in these functions
    #[arg(long, value_name = "LIST")]
    symbols: Vec<OsString>,

    /// Leave out samples taken in the kernel
    #[arg(
        short = 'K',
        long = "hide_kernel_symbols",
        alias = "hide-kernel-symbols"
    )]
    hide_kernel: bool,

    /// Leave out samples taken in user space
    #[arg(short = 'U', long = "hide_user_symbols", alias = "hide-user-symbols")]
    hide_user: bool,

    /// Print a table at each refresh, even on a terminal
    #[arg(long, conflicts_with = "tui")]
    stdio: bool,

    /// Use the browser (the default on a terminal)
    #[arg(long)]
    tui: bool,

    /// Print this many rows of each table
    #[arg(short = 'E', long, value_name = "N", default_value_t = 20)]
    entries: usize,

    /// Print this many tables, then end; implies --stdio
    #[arg(long, value_name = "N", conflicts_with = "tui")]
    iterations: Option<u64>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (0.1..=86400.0).contains(number));
    number
        .map(Duration::from_secs_f64)
        .ok_or("write from 0.1 to 86400 seconds")
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let view = &args.view;
    let browses = !view.stdio && view.iterations.is_none() && report::can_browse(view.tui)?;
    let options = refresh::Options {
        layout: args.layout(),
        delay: view.delay,
        zeroes: view.zero,
        children: view.children,
        entries: view.entries,
        iterations: view.iterations,
    };
    let plan = args.plan(&options.layout, global)?;
    let is_whole_machine = matches!(plan.target.tasks, Tasks::All);
    let mut live = Live::start(plan).map_err(|error| match explain(error) {
        error if is_whole_machine && !error.is::<Usage>() && !rustix::process::geteuid().is_root() => {
            anyhow::anyhow!("{error}\nYour own processes need no privilege: use 'reperf top -p PID', or -u with your name.")
        }
        error => error,
    })?;
    let failed = |error| match error {
        refresh::Error::Live(error) => explain(error),
        refresh::Error::Output(error) => error.into(),
    };
    if browses {
        return Ok(
            report::status_of(refresh::browse(&mut live, &options).map_err(failed)?)
                .unwrap_or(Status::Success),
        );
    }
    let first_warnings = live.warnings();
    first_warnings.iter().for_each(notice);
    with_stdout(false, |out| {
        refresh::print(&mut live, &options, out).map_err(failed)
    })?;
    (live.warnings().iter().skip(first_warnings.len())).for_each(notice);
    live.profile().notices().for_each(notice);
    Ok(Status::Success)
}

fn explain(error: live::Error) -> anyhow::Error {
    use recorder::Error::{Events, Misuse, Option};
    match error {
        live::Error::Recorder(Events(error)) => classify(error),
        live::Error::Recorder(Misuse(_) | Option(_)) => Usage(error.to_string()).into(),
        error => anyhow::anyhow!("{error}"),
    }
}

impl Args {
    fn layout(&self) -> Layout {
        let stacks = self.stacks || self.call_graph.is_some();
        let children = stacks && !self.view.no_children;
        let metrics = children
            .then_some(Metric::Children)
            .into_iter()
            .chain([Metric::Overhead]);
        let keys = self.view.sort.iter().copied().map(Field::Key);
        let columns: Vec<Field> = metrics.map(Field::Metric).chain(keys).collect();
        Layout {
            hist: HistOptions {
                keys: self.view.sort.clone(),
                stacks,
                children,
                ..HistOptions::default()
            },
            order: columns.clone(),
            columns,
            percent_limit: self.view.percent_limit,
            colour: wants_colour(),
            ..Layout::default()
        }
    }

    fn plan(&self, layout: &Layout, global: &Global) -> anyhow::Result<Plan> {
        let view = &self.view;
        let filter = SampleFilter {
            comms: names(&view.comms)?,
            dsos: names(&view.dsos)?,
            symbols: names(&view.symbols)?,
            ..SampleFilter::default()
        };
        let mut query = Query {
            max_stack: view.max_stack,
            filter,
            ..Query::default()
        };
        layout.hist.require(&mut query);
        query.detail.inline = self.symbols.inlines(&query);
        let keeps = |dimension: Dimension| query.labels.contains(&dimension.into());
        let options = recorder::Options {
            rate: self
                .freq
                .map(Rate::Frequency)
                .or(self.count.map(Rate::Period)),
            call_graph: self
                .call_graph
                .or(self.stacks.then_some(CallGraph::Unwind(None))),
            sample_fields: if keeps(Dimension::Cpu) {
                crate::format::sample_bit::CPU
            } else {
                0
            },
            command_lines: if keeps(Dimension::CommandLine) {
                CommandLines::All
            } else {
                CommandLines::None
            },
            ring_size: self.mmap_pages,
            cache_dir: global.buildid_dir.clone(),
            no_cache: true,
            ..recorder::Options::default()
        };
        Ok(Plan {
            selection: self.events.parse(|sysfs| options.default_events(sysfs))?,
            target: self.target.target(None)?,
            reader: self.symbols.options(global)?,
            hides_kernel: self.view.hide_kernel,
            hides_user: self.view.hide_user,
            options,
            query,
        })
    }
}
