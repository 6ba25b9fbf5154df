use std::io::{BufWriter, Write};

use glob::{MatchOptions, Pattern};

use crate::events::catalog::{self, Entry, Kind};
use crate::sys::sysfs::Sysfs;
use crate::views::list;

use super::status::{Status, Usage, notice};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  reperf list sw cache
  reperf list 'sched:*'
  reperf list --details sched:sched_switch
  reperf list -j pmu")]
pub struct Args {
    /// A kind (hw, sw, cache, pmu, vendor, breakpoint, tracepoint), or a glob or part of a name
    #[arg(value_name = "KIND|PATTERN")]
    words: Vec<String>,

    /// Print JSON
    #[arg(short, long, conflicts_with = "raw_dump")]
    json: bool,

    /// Print descriptions (the default)
    #[arg(short, long, visible_alias = "long-desc", visible_short_alias = 'v')]
    desc: bool,

    /// Print no descriptions
    #[arg(long, overrides_with = "desc")]
    no_desc: bool,

    /// Print each event's encoding, or a tracepoint's fields
    #[arg(long)]
    details: bool,

    /// Print only the names, on one line
    #[arg(long)]
    raw_dump: bool,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let entries = find(&args)?;
    let out = &mut BufWriter::new(std::io::stdout().lock());
    match args {
        Args { json: true, .. } => list::write_json(&entries, out)?,
        Args { raw_dump: true, .. } => list::write_names(&entries, out)?,
        _ => list::write_text(&entries, !args.no_desc, args.details, out)?,
    }
    out.flush()?;
    if entries.is_empty() {
        notice("no event of this machine matches");
    }
    Ok(Status::Success)
}

/// The events of the kinds that are named, and those that match a pattern.
fn find(args: &Args) -> anyhow::Result<Vec<Entry>> {
    let is_kind = |word: &str| Kind::ALL.iter().any(|kind| kind.1.contains(&word));
    let patterns = args.words.iter().filter(|word| !is_kind(word));
    let patterns: Vec<_> = patterns
        .map(|word| pattern(word))
        .collect::<Result<_, _>>()?;
    let any_case = MatchOptions {
        case_sensitive: false,
        ..MatchOptions::new()
    };
    let matches = |name: &String| patterns.iter().any(|p| p.matches_with(name, any_case));
    let wants_tracepoints = |word: &String| word == "tracepoint" || word.contains(':');
    let (sysfs, mut found) = (Sysfs::system(), Vec::new());
    for (kind, words, _) in Kind::ALL {
        let whole = args.words.is_empty() || args.words.iter().any(|w| words.contains(&&**w));
        if !whole && patterns.is_empty() {
            continue;
        }
        match catalog::entries(kind, &sysfs) {
            Ok(entries) => found.extend(entries.into_iter().filter(|entry| {
                whole || matches(&entry.name) || entry.alias.as_ref().is_some_and(matches)
            })),
            Err(error) if args.words.iter().any(wants_tracepoints) => return Err(error.into()),
            Err(error) => notice(error),
        }
    }
    if args.details {
        found.iter_mut().for_each(|entry| entry.add_details(&sysfs));
    }
    Ok(found)
}

fn pattern(word: &str) -> Result<Pattern, Usage> {
    let glob = match word.contains(['*', '?', '[']) {
        true => Pattern::new(word),
        false => Pattern::new(&format!("*{word}*").replace("**", "*")),
    };
    glob.map_err(|cause| Usage(format!("{word:?} is not a glob: {}", cause.msg)))
}
