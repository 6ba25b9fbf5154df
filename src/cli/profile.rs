use super::record::{self, Flags};
use super::status::Usage;
use super::{Global, Status, report};

const EXAMPLES: &str = "\
Examples:
  reperf profile ./app --port 80    where a command spends its time
  reperf profile -p 1234 sleep 10   a running process, for ten seconds
  reperf profile --stdio make       as text, even on a terminal";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print the report as text, even on a terminal
    #[arg(long)]
    stdio: bool,

    #[command(flatten)]
    flags: Flags,
}

pub fn run(Args { stdio, mut flags }: Args, global: &Global) -> anyhow::Result<Status> {
    if flags.command.is_empty() && !flags.target.is_given() {
        return Err(Usage("name a command to run, or give -p PID or -a".into()).into());
    }
    if flags.is_streaming() {
        return Err(Usage("the report is made from a file; give -o a file's name".into()).into());
    }
    (flags.stacks, flags.runtime_switches) = (true, !flags.no_runtime_switches);
    let summary = record::record(&flags, global)?;
    let shown = report::show(summary.path, stdio, global)?;
    Ok(summary
        .status
        .filter(|&status| status != 0)
        .map_or(shown, Status::Workload))
}
