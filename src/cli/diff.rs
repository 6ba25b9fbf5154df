//! `reperf diff`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;

use super::Global;
use super::input::{self, FilterArgs, SymbolArgs};
use super::output::{wants_colour, with_stdout};
use super::profiles::Files;
use super::status::{Status, Usage, notice};
use super::weighing::CostArgs;
use crate::analysis::diff::{Comparison, Verdict, align, merge_objects, pair_events};
use crate::analysis::{HistOptions, SortKey};
use crate::base::parallel;
use crate::model::Profile;
use crate::profile::{Granularity, Query, TimeRanges};
use crate::views::diff::{self, Compute, Layout};
use crate::views::notices;

const EXAMPLES: &str = "\
Examples:
  reperf diff                             perf.data.old against perf.data
  reperf diff before.data after.data --children
  reperf diff -c ratio a.data b.data c.data
  reperf diff --fail-above 5 main.data branch.data
                                          status 4 if the cost grew by over 5%";

/// The keys whose values can mean the same in two recordings.
const KEYS: [&str; 12] = [
    "comm", "pid", "tid", "tgid", "dso", "symbol", "srcline", "srcfile", "cpu", "cmdline",
    "cgroup", "trace",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
// In perf diff, -c is the computation and -C the commands, and --time has a part for each file.
#[command(mut_arg("cpu", |arg| arg.short(None)), mut_arg("comms", |arg| arg.short('C')))]
#[command(mut_arg("time", |arg| arg.long("time-of-all").hide(true)))]
pub struct Args {
    /// The baseline, then the recordings, pprof or folded files to compare with it [default: perf.data.old perf.data]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Read recordings that belong to another user
    #[arg(short, long)]
    force: bool,

    /// Tell rows apart by these keys [default: dso,symbol, or symbol for folded stacks]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', value_parser = sort_key)]
    sort: Vec<SortKey>,

    /// Compare only these events
    #[arg(short, long, value_name = "LIST")]
    event: Vec<String>,

    /// Count each sample toward its callers too, and let -S and -d match callers
    #[arg(long, overrides_with = "no_children")]
    children: bool,

    /// Count each sample only where it was taken (the default)
    #[arg(long)]
    no_children: bool,

    /// Show one of perf's computations: delta, delta-abs, ratio or wdiff:W1,W2
    #[arg(short, long, value_name = "HOW")]
    compute: Option<Compute>,

    /// End with status 4 if an event's total grew by more than this, and by more than noise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_above: Option<f64>,

    /// Order rows by their change in this file; 0 orders them by the baseline's cost
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    order: usize,

    /// Leave out rows that the baseline lacks
    #[arg(short, long)]
    baseline_only: bool,

    /// Leave out rows below this share of every file
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = percent)]
    percent_limit: f64,

    /// Take shares of all samples, or only of those that the filters let through
    #[arg(long, value_parser = ["absolute", "relative"], default_value = "absolute")]
    percentage: String,

    /// Add columns with the sums of periods
    #[arg(short, long)]
    period: bool,

    /// Add a column with the computation's formula
    #[arg(short = 'F', long)]
    formula: bool,

    /// Add a column with the places that a row has moved down, or with a minus up
    #[arg(short = 'M', long)]
    displacement: bool,

    /// Put this between cells in place of padding; in names it becomes a dot
    #[arg(short = 't', long, value_name = "SEPARATOR", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,

    /// Print JSON
    #[arg(long, conflicts_with = "field_separator")]
    json: bool,

    /// Print no comment lines
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    cost: CostArgs,

    #[command(flatten)]
    filters: FilterArgs,

    /// Only these times, as in report; colons separate the ranges of each file
    #[arg(long = "time", value_name = "RANGES", value_delimiter = ':', action = clap::ArgAction::Set)]
    times: Vec<TimeRanges>,

    #[command(flatten)]
    symbols: SymbolArgs,
}

pub fn sort_key(name: &str) -> Result<SortKey, String> {
    let key = name
        .parse()
        .ok()
        .filter(|key: &SortKey| KEYS.contains(&key.name));
    key.ok_or_else(|| format!("choose from {}", KEYS.join(", ")))
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| *number >= 0.0)
        .ok_or("write a percentage, as in 5 or 2.5")
}

pub fn run(mut args: Args, global: &Global) -> anyhow::Result<Status> {
    match args.files.len() {
        0 => args.files = vec!["perf.data.old".into(), "perf.data".into()],
        1 => args.files.insert(0, "perf.data.old".into()),
        _ => {}
    }
    args.check()?;
    let files = Files::new(
        args.files.clone(),
        args.force,
        args.symbols.options(global)?,
    )?;
    let mut options = HistOptions {
        keys: args.sort.clone(),
        stacks: args.children,
        children: args.children,
        ..HistOptions::default()
    };
    let loaded = parallel::map(args.files.len(), |file| args.load(&files, file, &options));
    let (mut profiles, have_objects): (Vec<_>, Vec<bool>) =
        loaded.into_iter().collect::<anyhow::Result<_>>()?;
    if args.sort.is_empty() {
        args.sort
            .extend((!have_objects.contains(&false)).then_some(SortKey::DSO));
        args.sort.push(SortKey::SYMBOL);
        options.keys.clone_from(&args.sort);
    }
    let pairing = pair_events(&profiles, &args.events())?;
    let has_lines = options.granularity() == Granularity::Address;
    let notes = [pairing.notes, align(&mut profiles, has_lines)].concat();
    if !args.sort.contains(&SortKey::DSO) {
        profiles.iter_mut().for_each(merge_objects);
    }

    let comparisons = pairing
        .pairs
        .iter()
        .map(|pair| Comparison::build(&profiles, pair, &options));
    let comparisons: Vec<Comparison> = comparisons.collect();
    let files: Vec<&str> = profiles
        .iter()
        .map(|profile| profile.sources[0].recording.name.as_str())
        .collect();
    let layout = args.layout();
    let written = with_stdout(!args.json, |out| match args.json {
        true => {
            let losses = profiles.iter().flat_map(|it| notices::losses(&it.sources));
            let notes: Vec<String> = notes
                .iter()
                .map(ToString::to_string)
                .chain(losses)
                .collect();
            Ok(diff::write_json(
                out,
                &files,
                &comparisons,
                &notes,
                &layout,
            )?)
        }
        false => Ok(diff::write(out, &files, &comparisons, &layout)?),
    });
    let status = Status::of_damage(profiles.iter().any(Profile::is_damaged));
    notes.iter().for_each(notice);
    profiles
        .iter()
        .flat_map(|it| notices::of_sources(&it.sources, true))
        .for_each(notice);
    // The verdict stands even if the reader of the table has left, as `head` does.
    let outcome = match args.fail_above {
        Some(limit) if has_regressed(&comparisons, &files, limit)? => Ok(Status::Regression),
        _ => written.map(|()| status),
    };
    input::leave(comparisons);
    input::leave(profiles);
    outcome
}

/// Says which totals grew by more than `limit` percent.
fn has_regressed(comparisons: &[Comparison], files: &[&str], limit: f64) -> anyhow::Result<bool> {
    // A gate that a mistyped filter or an empty recording always passes is worse than none.
    anyhow::ensure!(
        comparisons
            .iter()
            .any(|comparison| !comparison.rows.is_empty()),
        "--fail-above has no samples to judge; check the filters and the recordings"
    );
    anyhow::ensure!(
        comparisons
            .iter()
            .all(|comparison| comparison.bar.is_some()),
        "--fail-above cannot tell a change from noise, since a file does not say how many samples were taken; compare recordings"
    );
    let mut found = false;
    for comparison in comparisons {
        for file in comparison.later_files() {
            let growth = diff::describe(&comparison.total_change(file), &comparison.pair.unit);
            let (event, name) = (&comparison.pair.name, files[file]);
            match comparison.judge(file, limit) {
                Some(Verdict::Regression) => {
                    found = true;
                    notice(format_args!(
                        "Regression in {name}: {event} {growth}, above {limit}%."
                    ));
                }
                Some(Verdict::WithinNoise) => notice(format_args!(
                    "Too few samples to judge {name}: {event} {growth} is within noise; record for longer, or with a higher -F."
                )),
                None => {}
            }
        }
    }
    Ok(found)
}

impl Args {
    fn check(&self) -> Result<(), Usage> {
        let files = self.files.len();
        let refuse = |why: String| Err(Usage(why));
        if self.order >= files {
            return refuse(format!(
                "--order counts the files from 0, so it must be below {files}"
            ));
        }
        if self.times.len() > 1 && self.times.len() != files {
            return refuse(format!(
                "--time needs one part for all files, or {files} with colons between them"
            ));
        }
        Ok(())
    }

    /// Commas between slashes belong to a name, as in `cpu/event=1,umask=2/`.
    fn events(&self) -> Vec<String> {
        let mut in_terms = false;
        let ends_name = |letter: char| {
            in_terms ^= letter == '/';
            letter == ',' && !in_terms
        };
        let list = self.event.join(",");
        list.split(ends_name)
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect()
    }

    /// A profile, and whether it says which object each function is in.
    fn load(
        &self,
        files: &Files,
        file: usize,
        options: &HistOptions,
    ) -> anyhow::Result<(Profile, bool)> {
        let path = &self.files[file];
        anyhow::ensure!(
            path.as_os_str() == "-" || path.try_exists().unwrap_or(true),
            "cannot read {}: there is no such file; record twice, or name the recordings to compare",
            crate::base::Name::from(path.as_path())
        );
        let mut input = files.open(file)?;
        anyhow::ensure!(
            !self.children || input.has_stacks(),
            "--children needs stacks, and {} has none; record with -g",
            input.recording().name
        );
        let mut query = Query {
            cost: self.cost.weigh.clone().unwrap_or_default(),
            filter: self.filters.filter()?,
            relative: self.percentage == "relative",
            ..Query::default()
        };
        if let Some(times) = self.times.get(file).or(self.times.first()) {
            query.filter.times = times.clone();
        }
        self.events().iter().for_each(|name| query.keep_event(name));
        options.require(&mut query);
        query.granularity = options.granularity();
        query.detail.inline = self.symbols.inlines(&query);
        // A row's cost then includes its callees, and so must the total that guards it.
        query.filter.in_callers = self.children;
        input.check(&query)?;
        let loaded = (input.read(query, &|_| {})?, input.has_objects());
        input::leave(input);
        Ok(loaded)
    }

    fn layout(&self) -> Layout {
        Layout {
            keys: self.sort.clone(),
            compute: self.compute.or(self.formula.then_some(Compute::DeltaAbs)),
            order: self.order,
            baseline_only: self.baseline_only,
            percent_limit: self.percent_limit,
            periods: self.period,
            formula: self.formula,
            displacement: self.displacement,
            separator: self
                .field_separator
                .as_ref()
                .map(|text| text.replace("\\t", "\t")),
            colour: wants_colour() && self.field_separator.is_none(),
            quiet: self.quiet,
        }
    }
}
