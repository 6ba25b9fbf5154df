//! `reperf flamegraph`.

use std::path::{Path, PathBuf};

use super::Global;
use super::merging::MergeArgs;
use super::out_file::{check_apart, with_file};
use super::status::{Status, notice};
use crate::base::Name;
use crate::views::flamegraph::{self, Options};

const EXAMPLES: &str = "\
Examples:
  reperf flamegraph
  reperf flamegraph -o fleet.svg -i web1.data web2.data --comms nginx
  reperf flamegraph --reverse -e blocked
  reperf flamegraph --diff perf.data.old";

#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to write, or - for standard output
    #[arg(short, long, value_name = "FILE", default_value = "flamegraph.svg")]
    output: PathBuf,

    /// Start from the sampled functions, with their callers below them
    #[arg(long)]
    reverse: bool,

    /// Colour each box by how its cost, callees included, differs from this recording's
    #[arg(long, value_name = "OLD")]
    diff: Option<PathBuf>,

    /// The heading
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    #[command(flatten)]
    merge: MergeArgs,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let paths: Vec<PathBuf> = args
        .diff
        .iter()
        .cloned()
        .chain(args.merge.paths())
        .collect();
    check_apart(&args.output, &paths)?;
    let query = args.merge.query()?;
    let merger = match &args.diff {
        Some(baseline) => args.merge.merge_after(baseline, &query, global)?,
        None => args.merge.merge(&query, global)?,
    };
    let (merged, status) = merger.finish()?;
    let options = Options {
        title: args.title,
        reverse: args.reverse,
        differential: args.diff.is_some(),
    };
    with_file(&args.output, |out| {
        flamegraph::write(out, &merged, &options)
    })?;
    if args.output != Path::new("-") {
        notice(format_args!(
            "Wrote {}; open it in a browser.",
            Name::from(args.output.as_path())
        ));
    }
    Ok(status)
}
