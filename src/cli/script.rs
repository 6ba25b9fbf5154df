//! `reperf script`.

use super::Global;
use super::header::HeaderArgs;
use super::input::{self, FilterArgs, InputArgs, SymbolArgs};
use super::output::with_stdout;
use super::status::Status;
use crate::format::record_kind as kind;
use crate::model::Notice;
use crate::profile::{Cursor, CursorOptions, MissingDwarf, Reader};
use crate::views::script::{FieldSpec, Script, ScriptOptions};

const EXAMPLES: &str = "\
Examples:
  reperf script
  reperf script -F +pid --ns
  reperf script -G -F comm,tid,time,ip,sym --show-task-events";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// The fields to print, as in comm,tid,ip,sym; +pid adds one, -dso removes one, and sw: or trace: limits the list to a type of event
    #[arg(short = 'F', long, value_name = "FIELDS", allow_hyphen_values = true)]
    fields: Vec<FieldSpec>,

    /// Print the sampled address without its callers
    #[arg(short = 'G', long)]
    hide_call_graph: bool,

    /// Print only the innermost N addresses of each stack
    #[arg(long, value_name = "N")]
    max_stack: Option<usize>,

    /// Print times in nanoseconds
    #[arg(long)]
    ns: bool,

    /// Count times from the first sample
    #[arg(long)]
    reltime: bool,

    /// Print whole paths in srcline
    #[arg(long)]
    full_source_path: bool,

    /// Also print mappings
    #[arg(long)]
    show_mmap_events: bool,

    /// Also print forks, renames and exits
    #[arg(long)]
    show_task_events: bool,

    /// Also print context switches
    #[arg(long)]
    show_switch_events: bool,

    /// Also print losses
    #[arg(long)]
    show_lost_events: bool,

    #[command(flatten)]
    header: HeaderArgs,

    /// Do not decode hardware traces (they never are)
    #[arg(long)]
    no_itrace: bool,

    #[command(flatten)]
    filters: FilterArgs,

    #[command(flatten)]
    symbols: SymbolArgs,
}

impl Args {
    fn other_kinds(&self) -> Vec<u32> {
        let choices: [(bool, &[u32]); 4] = [
            (self.show_mmap_events, &[kind::MMAP, kind::MMAP2]),
            (self.show_task_events, &[kind::COMM, kind::FORK, kind::EXIT]),
            (
                self.show_switch_events,
                &[kind::SWITCH, kind::SWITCH_CPU_WIDE],
            ),
            (self.show_lost_events, &[kind::LOST]),
        ];
        choices
            .into_iter()
            .filter(|(shown, _)| *shown)
            .flat_map(|(_, kinds)| kinds)
            .copied()
            .collect()
    }
}

/// Refuses a field that no event recorded.
fn check_recorded(specs: &[FieldSpec], reader: &Reader) -> anyhow::Result<()> {
    let recording = reader.recording();
    let attrs = || recording.events.iter().map(|event| &event.attr);
    let Some(field) = specs.iter().find_map(|spec| spec.unrecorded(attrs())) else {
        return Ok(());
    };
    // BOLT always asks for addresses, and goes on without them only if it is told in perf's words.
    if field == "addr" && !recording.events.is_empty() {
        anyhow::bail!(
            "Samples for '{}' event do not have ADDR attribute set. Cannot print 'addr' field. Record with -d.",
            reader.event_name(0)
        );
    }
    anyhow::bail!(
        "{} did not record the field '{field}'; see 'reperf record --help' for the flag that does",
        recording.name
    )
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let mut reader = args.input.open(&args.symbols, global)?;
    let recording = reader.recording();
    check_recorded(&args.fields, &reader)?;
    let mut script = Script::new(
        &reader,
        ScriptOptions {
            fields: args.fields.clone(),
            hide_stacks: args.hide_call_graph,
            inline: !args.symbols.no_inline,
            nanoseconds: args.ns,
            relative_time: args.reltime,
            source_paths: args.full_source_path,
        },
    );
    let has_clock = recording.features.clock.is_some();
    anyhow::ensure!(
        has_clock || !script.shows_time_of_day(),
        "{} has no time of day; record with -k monotonic",
        recording.name
    );
    let mut options = CursorOptions {
        max_stack: args.max_stack,
        filter: args.filters.filter()?,
        other_kinds: args.other_kinds(),
        ..CursorOptions::default()
    };
    options.filter.check(recording)?;
    script.require(&mut options);
    let mut cursor = Cursor::new(options);
    let mut missing = MissingDwarf::default();
    with_stdout(true, |out| {
        args.header.write(out, &reader.source().recording)?;
        while !args.header.header_only
            && let Some(steps) = cursor.advance(&mut reader)?
        {
            script.write(out, &reader, &steps)?;
            missing.add_steps(reader.code(), &steps);
        }
        Ok(())
    })?;
    let notices = [Notice::of_file(reader.recording()), missing.notices(None)];
    let status = input::conclude(reader.recording(), notices.concat());
    input::leave((reader, script, cursor));
    Ok(status)
}
