//! `reperf completions`.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use super::Cli;
use super::output::with_stdout;
use super::status::Status;

const EXAMPLES: &str = "\
Examples:
  reperf completions bash > reperf.bash
  reperf completions --man man1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print the completion script for this shell
    #[arg(required_unless_present = "man")]
    shell: Option<clap_complete::Shell>,

    /// Write a man page for each command into this folder
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    if let Some(folder) = &args.man {
        let written = std::fs::create_dir_all(folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
        written.with_context(|| format!("cannot write man pages into {}", folder.display()))?;
    }
    if let Some(shell) = args.shell {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "reperf", &mut script);
        with_stdout(false, |out| Ok(out.write_all(&script)?))?;
    }
    Ok(Status::Success)
}
