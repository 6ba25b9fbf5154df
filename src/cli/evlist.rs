//! `reperf evlist`.

use super::Global;
use super::input::{self, InputArgs, SymbolArgs};
use super::output::with_stdout;
use super::status::Status;
use crate::format::Flag;
use crate::model::Notice;
use crate::views::attr::attr_fields;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  reperf evlist\n  reperf evlist -v -i old.data")]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,

    /// Show every attribute
    #[arg(short, long)]
    verbose: bool,

    /// Show the sampling frequency or period
    #[arg(short = 'F', long)]
    freq: bool,

    /// Show groups in braces
    #[arg(short, long, conflicts_with_all = ["verbose", "freq"])]
    group: bool,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let reader = args.input.open(&SymbolArgs::default(), global)?;
    let recording = reader.recording();
    with_stdout(false, |out| {
        let mut group_end = 0;
        for (index, event) in recording.events.iter().enumerate() {
            let groups = &recording.features.groups;
            if let Some(group) = groups
                .iter()
                .find(|group| args.group && group.leader as usize == index)
            {
                group_end = recording.events.len().min(index + group.members as usize);
                write!(out, "{}{{", group.title().cloned().unwrap_or_default())?;
            }
            write!(out, "{}", reader.event_name(index))?;
            if args.verbose {
                let fields: Vec<_> = attr_fields(&event.attr)
                    .iter()
                    .map(|(name, value)| format!("{name}: {value}"))
                    .collect();
                write!(out, ": {}", fields.join(", "))?;
            } else if args.freq {
                let rate = if event.attr.has(Flag::Freq) {
                    "freq"
                } else {
                    "period"
                };
                write!(out, ": sample_{rate}={}", event.attr.sample_period)?;
            }
            write!(
                out,
                "{}",
                match group_end.saturating_sub(index) {
                    0 => "\n",
                    1 => "}\n",
                    _ => ",",
                }
            )?;
        }
        Ok(())
    })?;
    Ok(input::conclude(recording, Notice::of_file(recording)))
}
