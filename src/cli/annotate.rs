use std::ffi::OsString;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::bail;

use super::Global;
use super::input::{FilterArgs, SymbolArgs};
use super::output::with_stdout;
use super::profiles::{FileArgs, Files};
use super::status::{Status, notice};
use crate::analysis::annotate::{Annotator, Options, SourcePrefix, Subject};
use crate::analysis::{Binaries, require_events};
use crate::base::{Interner, Name, parallel};
use crate::model::{Entry, EventProfile, Notice, Origin, Profile};
use crate::profile::{Query, SampleFilter};
use crate::views::annotate::{Column, Page};

/// How many functions are annotated at a time, which bounds memory.
const BATCH: usize = 64;

const EXAMPLES: &str = "\
Examples:
  reperf annotate parse_line             one function
  reperf annotate --percent-limit 5      every function with 5% of the samples or more
  reperf annotate -k vmlinux -s schedule a kernel function";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
// The word after a file is the function, so each file has an -i of its own.
#[command(mut_arg("input", |arg| arg.num_args(1).help("A recording, or - for standard input; repeat it to add up several [default: perf.data]")))]
pub struct Args {
    /// The function to annotate [default: all that have samples, costliest first]
    #[arg(value_name = "SYMBOL", conflicts_with = "symbol")]
    name: Option<OsString>,

    /// The same as SYMBOL
    #[arg(short, long, value_name = "SYMBOL")]
    symbol: Option<OsString>,

    /// Annotate only this event
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,

    /// Print text (the default; 'a' in the browser of report annotates too)
    #[arg(long, alias = "stdio2")]
    stdio: bool,

    /// Leave out functions below this share of their event
    #[arg(long, value_name = "PERCENT", default_value_t = 0.0, value_parser = percent)]
    percent_limit: f64,

    /// What percentages are of: the function (local) or the event (global), by period or by samples
    #[arg(long, value_name = "TYPE", default_value = "local-period")]
    percent_type: PercentType,

    /// Show numbers of samples in place of percentages
    #[arg(short = 'n', long, conflicts_with = "show_total_period")]
    show_nr_samples: bool,

    /// Show periods in place of percentages
    #[arg(long)]
    show_total_period: bool,

    /// List the hottest source lines first (the default)
    #[arg(short = 'l', long)]
    print_line: bool,

    /// Show the whole paths of source files
    #[arg(short = 'P', long)]
    full_paths: bool,

    /// Interleave source lines with instructions (the default)
    #[arg(long)]
    source: bool,

    /// Show only instructions
    #[arg(long, overrides_with = "source")]
    no_source: bool,

    /// Show the bytes of each instruction
    #[arg(long)]
    asm_raw: bool,

    /// Look for sources under this folder
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,

    /// Take this many leading folders off the paths of sources, before adding --prefix
    #[arg(long, value_name = "N", requires = "prefix")]
    prefix_strip: Option<usize>,

    /// Do not mention functions whose code is not available
    #[arg(long)]
    skip_missing: bool,

    /// Print no warnings
    #[arg(short, long)]
    quiet: bool,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    filters: FilterArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum PercentType {
    LocalPeriod,
    LocalHits,
    GlobalPeriod,
    GlobalHits,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("give a number from 0 to 100")
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let files = Files::new(
        args.files.paths(),
        args.files.force,
        args.symbols.options(global)?,
    )?;
    let mut query = Query {
        filter: args.filters.filter()?,
        ..Query::default()
    };
    query.detail.inline = args.symbols.inlines(&query);
    args.event.iter().for_each(|name| query.keep_event(name));
    let mut binaries = Binaries::default();
    let profile = files.read_all(files.open(0)?, &query, Some(&mut binaries))?;
    let annotator = Annotator::new(&profile, &binaries, args.options());
    let subjects = args.choose(&profile, &query.filter, &annotator)?;
    let (mut notices, mut missing, mut shown) = (Interner::default(), Interner::default(), false);
    with_stdout(true, |out| {
        for batch in subjects.chunks(BATCH) {
            let pages = parallel::map(batch.len(), |index| {
                args.render(&profile, &annotator, &batch[index])
            });
            for page in pages {
                match page {
                    Ok((text, warnings)) => {
                        out.write_all(text.as_bytes())?;
                        notices.extend(warnings.iter().map(Notice::to_string));
                        shown = true;
                    }
                    Err(why) => missing.extend([why]),
                }
            }
        }
        Ok(())
    })?;
    if !shown && !args.skip_missing {
        bail!("{}", Vec::from_iter(missing).join("\n"));
    }
    notices.extend(missing.into_iter().filter(|_| !args.skip_missing));
    let of_files = profile
        .sources
        .iter()
        .flat_map(|it| Notice::of_file(&it.recording));
    notices.extend(of_files.map(|it| it.to_string()));
    notices.iter().filter(|_| !args.quiet).for_each(notice);
    Ok(Status::of_damage(profile.is_damaged()))
}

impl Args {
    fn wanted(&self) -> Option<Name> {
        self.name
            .as_ref()
            .or(self.symbol.as_ref())
            .map(|name| name.as_bytes().into())
    }

    /// The functions to annotate, event by event.
    fn choose<'p>(
        &self,
        profile: &'p Profile,
        filter: &SampleFilter,
        annotator: &Annotator,
    ) -> anyhow::Result<Vec<(&'p EventProfile, Subject)>> {
        let of_event = |event: &'p EventProfile| {
            let least = self.percent_limit / 100.0 * event.total.period as f64;
            let selected = |entry: &Entry| filter.selects_code(profile.code(), entry.leaf());
            let subjects = Subject::all(profile, event.entries().filter(selected)).into_iter();
            subjects
                .filter(move |subject| subject.weight.period as f64 >= least)
                .map(move |subject| (event, subject))
        };
        let events = match &self.event {
            Some(name) => require_events(profile, name)?,
            // Derived events would list each function again.
            None => (0..profile.events.len())
                .filter(|&it| profile.events[it].origin != Origin::Time)
                .collect(),
        };
        let events = events.into_iter().map(|event| &profile.events[event]);
        let mut subjects: Vec<_> = events.flat_map(of_event).collect();
        let recording = profile.name();
        if subjects.is_empty() {
            bail!("{recording} has no samples that pass the filters and --percent-limit");
        }
        let Some(wanted) = self.wanted() else {
            return Ok(subjects);
        };
        let function = |subject: &Subject| profile.code().function(subject.function);
        let is_wanted = |(_, subject): &(_, Subject)| function(subject).answers_to(&wanted);
        if subjects.iter().any(is_wanted) {
            subjects.retain(is_wanted);
            return Ok(subjects);
        }
        let similar = subjects.iter().map(|(_, subject)| function(subject).name());
        let similar = similar.filter(|name| memchr::memmem::find(name, &wanted).is_some());
        let hint = match similar.map(|name| Name::from(&*name)).next() {
            Some(similar) => format!("did you mean '{similar}'?"),
            None => "'reperf report' lists the functions that have some".to_owned(),
        };
        subjects.retain(|(_, subject)| annotator.inlines(subject, &wanted));
        if subjects.is_empty() {
            bail!("{recording} has no samples in '{wanted}'; {hint}");
        }
        Ok(subjects)
    }

    fn options(&self) -> Options {
        let strip = self.prefix_strip.unwrap_or(0);
        Options {
            without_source: self.no_source,
            full_paths: self.full_paths,
            raw_bytes: self.asm_raw,
            prefix: self.prefix.clone().map(|add| SourcePrefix { strip, add }),
        }
    }

    fn column(&self) -> Column {
        use PercentType::{GlobalHits, GlobalPeriod, LocalHits};
        match (self.show_nr_samples, self.show_total_period) {
            (true, _) => Column::Samples,
            (_, true) => Column::Period,
            _ => Column::Percent {
                global: matches!(self.percent_type, GlobalPeriod | GlobalHits),
                hits: matches!(self.percent_type, LocalHits | GlobalHits),
            },
        }
    }

    /// A function's text and its warnings, or why there is none.
    fn render(
        &self,
        profile: &Profile,
        annotator: &Annotator,
        (event, subject): &(&EventProfile, Subject),
    ) -> Result<(String, Vec<Notice>), String> {
        let function = profile.code().function(subject.function);
        let annotation = annotator.annotate(subject).map_err(|why| {
            let dso = profile.code().dso(function.dso);
            // Among all functions, those of one object share a line.
            match self.wanted() {
                Some(_) => format!("cannot annotate {} in {dso}: {why}", function.text()),
                None => format!("cannot annotate code in {dso}: {why}"),
            }
        })?;
        let page = Page {
            profile,
            event,
            subject,
            annotation: &annotation,
            column: self.column(),
        };
        Ok((page.to_string(), annotation.notices))
    }
}
