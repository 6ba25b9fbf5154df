//! `reperf report`.

mod graph_spec;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;

use super::Global;
use super::header::HeaderArgs;
use super::input::{self, FilterArgs, SymbolArgs};
use super::output::{wants_colour, with_stdout};
use super::profiles::{self, FileArgs, Files};
use super::status::{Status, Usage};
use super::weighing::WeighingArgs;
use crate::analysis::{Binaries, Metric, TableRequest, require_events};
use crate::model::{Notice, Profile};
use crate::profile::{Input, Query};
use crate::views::browser::{self, Exit, Sheets};
use crate::views::header::write_stats;
use crate::views::report::{self, EventGroup, GraphMode, Layout};
use graph_spec::GraphSpec;

const EXAMPLES: &str = "\
Examples:
  reperf report --sort dso,symbol
  reperf report --stdio --no-children -g none -n
  reperf report --stdio --no-children --sort srcline -g none
  reperf report --stdio -g folded,0,caller,count --comms cc1plus
  reperf report --stdio -e blocked
  reperf report --stdio --latency --sort cmdline
  reperf report -i web1.data web2.data --sort recording,symbol --show-cost
  reperf report --weigh bytes_req --sort call_site    after record -e kmem:kmalloc";

#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    files: FileArgs,

    /// Print text, even on a terminal
    #[arg(long)]
    stdio: bool,

    /// Use the browser (the default on a terminal)
    #[arg(long, conflicts_with = "stdio")]
    tui: bool,

    /// Print the rows and their call trees as JSON
    #[arg(long, conflicts_with_all = ["hierarchy", "field_separator", "header", "header_only", "show_info", "stats", "dump_raw_trace"])]
    json: bool,

    /// Tell rows apart by these keys or tracepoint fields; a leading + adds to the default, comm,dso,symbol
    #[arg(short, long, value_name = "KEYS")]
    sort: Vec<String>,

    /// Show these columns: overhead, overhead_children, overhead_sys, overhead_us, latency, cost, cost_children, sample, period, or sort keys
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

    /// Add columns with each cost in its unit, such as ms or bytes (the default with --weigh)
    #[arg(long)]
    show_cost: bool,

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
            files: FileArgs {
                input: vec![path],
                force: false,
            },
            stdio,
            ..defaults
        },
        global,
    )
}

pub fn run(mut args: Args, global: &Global) -> anyhow::Result<Status> {
    let files = Files::new(
        args.files.paths(),
        args.files.force,
        args.symbols.options(global)?,
    )?;
    if args.header.header_only || args.stats || args.dump_raw_trace {
        let mut each = (0..files.paths.len()).map(|index| describe(&args, files.open(index)?));
        return each
            .try_fold(false, |any, is_damaged| Ok(any | is_damaged?))
            .map(Status::of_damage);
    }
    let (first, browses) = (files.open(0)?, args.browses()?);
    if browses {
        // The browser opens on self cost, whose trees are of callers unless -g says otherwise.
        args.no_children = !args.children;
    }
    let (mut query, mut layout) = args.plan(&first)?;
    // The browser annotates, for which it needs every address.
    if !browses {
        query.granularity = layout.hist.granularity();
    }
    let mut binaries = Binaries::default();
    let profile = files.read_all(first, &query, browses.then_some(&mut binaries))?;
    args.request()
        .hide_filtered(&mut layout.columns, &query.filter, &profile);
    let alone = |event| EventGroup::alone(&profile, event);
    let groups = match &args.weighing.event {
        Some(name) => require_events(&profile, name)?
            .into_iter()
            .map(alone)
            .collect(),
        None => EventGroup::all(&profile, switch(args.group, args.no_group)),
    };
    let signal = if browses && !groups.is_empty() {
        let sheets = Sheets::new(groups, &layout, binaries);
        status_of(
            browser::browse(&profile, sheets, args.children).context("cannot use the terminal")?,
        )
    } else {
        with_stdout(true, |out| Ok(args.write(out, &profile, &groups, &layout)?))?;
        None
    };
    let status = signal.unwrap_or_else(|| profiles::conclude(&profile));
    input::leave(profile);
    Ok(status)
}

/// What a flag and its `--no-` form say, if either is given.
fn switch(on: bool, off: bool) -> Option<bool> {
    (on || off).then_some(!off)
}

/// The lists of a repeated option as one. A later list adds to the first, with a `+` or without.
fn joined(lists: &[String]) -> Option<String> {
    let (first, later) = lists.split_first()?;
    let append = |all, list: &String| format!("{all},{}", list.trim_start_matches('+'));
    Some(later.iter().fold(first.clone(), append))
}

impl Args {
    fn request(&self) -> TableRequest {
        let extras = [
            (self.show_cpu_utilization, Metric::Kernel),
            (self.show_cpu_utilization, Metric::User),
            (self.show_nr_samples, Metric::Samples),
            (self.show_total_period, Metric::Period),
        ];
        TableRequest {
            sort: joined(&self.sort),
            fields: joined(&self.fields),
            children: switch(self.children, self.no_children),
            branches: switch(self.branch_stack, self.no_branch_stack),
            hierarchy: self.hierarchy,
            memory: self.mem_mode,
            latency: self.weighing.latency,
            costs: self.show_cost || self.weighing.cost.weigh.is_some() && self.fields.is_empty(),
            extras: extras
                .iter()
                .filter_map(|&(on, it)| on.then_some(it))
                .collect(),
            time_quantum: self.time_quantum,
            source_paths: self.full_source_path,
        }
    }

    /// The first file decides what the defaults are.
    fn plan(&self, first: &Input) -> anyhow::Result<(Query, Layout)> {
        let mut plan = self
            .request()
            .plan(first)
            .map_err(|why| Usage(why.to_string()))?;
        if self.hierarchy && plan.hist.keys.is_empty() {
            return Err(
                Usage("--hierarchy needs a sort key, such as --sort comm,symbol".into()).into(),
            );
        }
        let spec = GraphSpec::of(&self.call_graph);
        let graph = spec
            .style(plan.hist.children || self.inverted)
            .filter(|_| plan.has_stacks);
        plan.hist.stacks |= graph.is_some();
        plan.hist.nodes_by_line = graph.is_some() && spec.by_line;
        let mut query = Query {
            max_stack: self.max_stack,
            filter: self.filters.filter()?,
            relative: self.percentage == "relative",
            ..plan.query
        };
        plan.hist.require(&mut query);
        self.weighing.require(&mut query)?;
        query.detail.inline = self.symbols.inlines(&query);
        let layout = Layout {
            hist: plan.hist,
            columns: plan.columns,
            order: plan.order,
            graph,
            separator: self
                .field_separator
                .as_ref()
                .map(|it| it.replace("\\t", "\t")),
            percent_limit: self.percent_limit,
            hierarchy: self.hierarchy,
            colour: self.stdio_color == "always" || self.stdio_color == "auto" && wants_colour(),
            quiet: self.quiet,
        };
        Ok((query, layout))
    }

    fn write(
        &self,
        out: &mut (dyn Write + Send),
        profile: &Profile,
        groups: &[EventGroup],
        layout: &Layout,
    ) -> io::Result<()> {
        if self.json {
            let events = Vec::from_iter(groups.iter().flat_map(|it| it.events.clone()));
            return report::write_json(out, profile, &events, layout);
        }
        profile
            .recordings()
            .try_for_each(|it| self.header.write(out, it))?;
        if !self.header.is_wanted() && !self.quiet {
            writeln!(
                out,
                "# To display the perf.data header info, please use --header/--header-only options.\n#"
            )?;
        }
        report::write(out, profile, groups, layout)
    }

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

/// Prints a recording's header or records. Returns whether it is damaged.
fn describe(args: &Args, mut input: Input) -> anyhow::Result<bool> {
    let name = input.recording().name.clone();
    let reader = input.reader().with_context(|| {
        format!("{name} is no perf.data file, so it has no header or records; leave out --header-only, --stats and -D")
    })?;
    with_stdout(true, |out| {
        // As in perf, -I alone adds nothing to --stats or -D.
        if args.header.header || args.header.header_only {
            args.header.write(out, &reader.source().recording)?;
        }
        if args.dump_raw_trace {
            while let Some(window) = reader.session_mut().next_window()? {
                crate::views::dump::write(out, reader.session(), window.chunks)?;
            }
        }
        if args.stats || args.dump_raw_trace {
            reader.session_mut().skim()?;
            write_stats(out, &reader.source().recording)?;
        }
        Ok(())
    })?;
    let recording = reader.recording();
    Ok(input::conclude(recording, Notice::of_file(recording)) == Status::Damaged)
}
