//! `reperf report`.

mod graph_spec;
mod plan;

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;

use super::Global;
use super::header::HeaderArgs;
use super::input::{self, FilterArgs, InputArgs, SymbolArgs};
use super::output::with_stdout;
use super::status::{Status, Usage};
use super::weighing::{self, WeighingArgs};
use crate::base::parallel;
use crate::profile::Reader;
use crate::views::browser::{self, Exit};
use crate::views::header::write_stats;
use crate::views::report::{self, EventGroup, GraphMode};
use graph_spec::GraphSpec;

const EXAMPLES: &str = "\
Examples:
  reperf report --sort dso,symbol
  reperf report --stdio --no-children -g none -n
  reperf report --stdio --no-children --sort srcline -g none
  reperf report --stdio -g folded,0,caller,count --comms cc1plus
  reperf report --stdio -e blocked
  reperf report --stdio --latency --sort cmdline";

#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// Print text, even on a terminal
    #[arg(long)]
    stdio: bool,

    /// Use the browser (the default on a terminal)
    #[arg(long, conflicts_with = "stdio")]
    tui: bool,

    /// Print the rows and their call trees as JSON
    #[arg(long, conflicts_with_all = ["hierarchy", "field_separator", "header", "header_only", "show_info", "stats", "dump_raw_trace"])]
    json: bool,

    /// Tell rows apart by these keys; a leading + adds to the default, comm,dso,symbol
    #[arg(short, long, value_name = "KEYS")]
    sort: Vec<String>,

    /// Show these columns: overhead, overhead_children, overhead_sys, overhead_us, latency, sample, period, or sort keys
    #[arg(short = 'F', long, value_name = "FIELDS")]
    fields: Vec<String>,

    /// Count each sample toward its callers too (the default with call graphs)
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Count each sample only where it was taken
    #[arg(long)]
    no_children: bool,

    /// graph, fractal, flat, folded or none; a threshold; caller or callee; function or address; percent, period or count
    #[arg(short = 'g', long, value_name = "STYLE", num_args = 0..=1, default_missing_value = "graph", value_parser = GraphSpec::check)]
    call_graph: Vec<String>,

    /// Start call trees at their roots, as -g caller does
    #[arg(short = 'G', long)]
    inverted: bool,

    /// Use only the innermost N addresses of each stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Show each sort key as a level under the one before
    #[arg(short = 'H', long)]
    hierarchy: bool,

    /// Show events side by side, even if they were not recorded as a group
    #[arg(long, overrides_with = "no_group")]
    group: bool,

    /// Show each event in a table of its own
    #[arg(long)]
    no_group: bool,

    /// Count taken branches (the default if the recording has them)
    #[arg(short, long, overrides_with = "no_branch_stack")]
    branch_stack: bool,

    /// Count samples, although the recording has branch stacks
    #[arg(long)]
    no_branch_stack: bool,

    /// Weigh memory samples by their latency, and sort by what they accessed
    #[arg(long)]
    mem_mode: bool,

    /// Add a column with the number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,

    /// Add a column with the sum of periods
    #[arg(long)]
    show_total_period: bool,

    /// Add columns with the kernel's and the program's shares
    #[arg(long)]
    show_cpu_utilization: bool,

    /// Put this between cells in place of padding; in names it becomes a dot
    #[arg(short = 't', long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,

    /// Leave out rows below this share
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0)]
    percent_limit: f64,

    /// Take shares of all samples, or only of those that the filters let through
    #[arg(long, value_parser = ["absolute", "relative"], default_value = "absolute")]
    percentage: String,

    /// Show whole paths for srcline and srcfile
    #[arg(long)]
    full_source_path: bool,

    /// The width of --sort time, as in 10ms [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    time_quantum: Option<u64>,

    /// When to colour shares
    #[arg(long, value_name = "WHEN", value_parser = ["always", "never", "auto"], default_value = "auto", num_args = 0..=1, default_missing_value = "always")]
    stdio_color: String,

    /// Print no comment lines
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    header: HeaderArgs,

    /// Print only the number of records of each type
    #[arg(long)]
    stats: bool,

    /// Print every record, in file order, with its bytes
    #[arg(short = 'D', long)]
    dump_raw_trace: bool,

    #[command(flatten)]
    weighing: WeighingArgs,

    #[command(flatten)]
    filters: FilterArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let units = [
        ("s", 1_000_000_000),
        ("ms", 1_000_000),
        ("us", 1000),
        ("ns", 1),
        ("", 1),
    ];
    let scale = units
        .iter()
        .find(|(name, _)| *name == unit.trim())
        .map(|(_, scale)| *scale);
    let time = number
        .parse::<u64>()
        .ok()
        .zip(scale)
        .and_then(|(number, scale)| number.checked_mul(scale));
    time.filter(|&time| time > 0)
        .ok_or("write a whole number and s, ms, us or ns")
}

/// Shows a recording as `reperf report -i PATH` does.
pub fn show(path: PathBuf, stdio: bool, global: &Global) -> anyhow::Result<Status> {
    let defaults = <Args as clap::Parser>::parse_from(["report"]);
    run(
        Args {
            input: InputArgs {
                input: Some(path),
                force: false,
            },
            stdio,
            ..defaults
        },
        global,
    )
}

pub fn run(mut args: Args, global: &Global) -> anyhow::Result<Status> {
    let reader = args.input.open(&args.symbols, global)?;
    if args.header.header_only || args.stats || args.dump_raw_trace {
        return describe(&args, reader);
    }
    let browses = args.browses()?;
    if browses {
        // The browser opens on self cost, whose trees are of callers unless -g says otherwise.
        args.no_children = !args.children;
    }
    let (mut query, mut layout) = args.plan(reader.recording())?;
    // The browser annotates, for which it needs every address.
    if !browses {
        query.grain = layout.hist.grain();
    }
    let profile = input::load(reader, query)?;
    args.hide_filtered_columns(&mut layout, &profile);
    let grouped = (args.group || args.no_group).then_some(args.group);
    let alone = |event| EventGroup::alone(&profile, event);
    let groups = match &args.weighing.event {
        Some(name) => weighing::events_named(&profile, name)?
            .into_iter()
            .map(alone)
            .collect(),
        None => EventGroup::all(&profile, grouped),
    };
    if browses && !groups.is_empty() {
        let exit = browser::browse(&profile, groups, &layout, args.children)
            .context("cannot use the terminal")?;
        let status = status_of(exit)
            .unwrap_or_else(|| input::conclude(profile.recording(), profile.notices()));
        input::leave(profile);
        return Ok(status);
    }
    let write = || {
        with_stdout(true, |out| {
            if args.json {
                let events: Vec<usize> = groups
                    .iter()
                    .flat_map(|group| group.events.clone())
                    .collect();
                return Ok(report::write_json(out, &profile, &events, &layout)?);
            }
            args.header.write(out, &profile.reader)?;
            if !args.header.is_wanted() && !args.quiet {
                writeln!(
                    out,
                    "# To display the perf.data header info, please use --header/--header-only options.\n#"
                )?;
            }
            Ok(report::write(out, &profile, &groups, &layout)?)
        })
    };
    let (written, notices) = parallel::both(write, || profile.notices());
    written?;
    let status = input::conclude(profile.recording(), notices);
    input::leave(profile);
    Ok(status)
}

impl Args {
    /// Options that only shape text ask for text.
    fn browses(&self) -> anyhow::Result<bool> {
        let lists_chains = GraphSpec::of(&self.call_graph)
            .style(false)
            .is_some_and(|style| matches!(style.mode, GraphMode::Flat | GraphMode::Folded));
        let textual = [
            (self.json, "--json"),
            (self.hierarchy, "--hierarchy"),
            (self.field_separator.is_some(), "-t"),
            (self.header.is_wanted(), "--header"),
            (lists_chains, "-g flat and -g folded"),
        ];
        match textual.iter().find(|(is_on, _)| *is_on) {
            Some((_, flag)) if self.tui => {
                Err(Usage(format!("the browser lacks {flag}; leave out --tui")).into())
            }
            Some(_) => Ok(false),
            None => Ok(!self.stdio && can_browse(self.tui)?),
        }
    }
}

/// Whether there is a terminal for the browser. With `insists`, it is an error if not.
pub fn can_browse(insists: bool) -> Result<bool, Usage> {
    match browser::is_available() {
        false if insists => Err(Usage("--tui needs a terminal; use --stdio".into())),
        can => Ok(can),
    }
}

/// The status with which a shell reports the signal, if one ended the browser.
pub fn status_of(exit: Exit) -> Option<Status> {
    match exit {
        Exit::Quit => None,
        Exit::Signal(signal) => Some(Status::Workload(128 + signal as u8)),
    }
}

fn describe(args: &Args, mut reader: Reader) -> anyhow::Result<Status> {
    with_stdout(true, |out| {
        // As in perf, -I alone adds nothing to --stats or -D.
        if args.header.header || args.header.header_only {
            args.header.write(out, &reader)?;
        }
        if args.dump_raw_trace {
            while let Some(window) = reader.session_mut().next_window()? {
                crate::views::dump::write(out, reader.session(), window.chunks)?;
            }
        }
        if args.stats || args.dump_raw_trace {
            reader.session_mut().skim()?;
            write_stats(out, &reader)?;
        }
        Ok(())
    })?;
    Ok(input::conclude(
        reader.recording(),
        reader.recording().notices(),
    ))
}
