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
  reperf flamegraph --weigh bytes_req          after record -g -e kmem:kmalloc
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

    /// Colour each box by how its cost, callees included, differs from this recording's; if repeated, from their sum
    #[arg(long, value_name = "OLD")]
    diff: Vec<PathBuf>,

    /// The heading
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,

    #[command(flatten)]
    merge: MergeArgs,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    check_apart(
        &args.output,
        &[args.diff.clone(), args.merge.files.paths()].concat(),
    )?;
    let (merged, status) = args.merge.merge(&args.diff, &args.merge.query()?, global)?;
    let options = Options {
        title: args.title,
        reverse: args.reverse,
        baselines: args.diff.len(),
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
    super::input::leave(merged);
    Ok(status)
}
