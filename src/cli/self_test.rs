use std::io::Write;
use std::time::Duration;

use crate::capture::counting::checks::{CHECKS, Verdict, burn};

use super::status::{Status, Usage};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  reperf test
  reperf test openat")]
pub struct Args {
    /// Run only the checks with these numbers, or with these words in their titles
    #[arg(value_name = "NUMBER|WORD")]
    only: Vec<String>,

    /// Be the workload of the record-and-report check
    #[arg(long, hide = true)]
    burn: bool,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    if args.burn {
        burn(Duration::from_millis(200));
        return Ok(Status::Success);
    }
    let mut chosen: Vec<_> = (1..).zip(CHECKS).collect();
    chosen.retain(|(number, check)| {
        let title = check.title.to_lowercase();
        let names_it =
            |word: &String| word.parse() == Ok(*number) || title.contains(&word.to_lowercase());
        args.only.is_empty() || args.only.iter().any(names_it)
    });
    if chosen.is_empty() {
        return Err(Usage("no check matches; `reperf test` runs them all".into()).into());
    }
    let mut status = Status::Success;
    for (number, check) in chosen {
        let (word, finding) = match check.run() {
            Verdict::Works(finding) => ("Ok", finding),
            Verdict::Unavailable(remedy) => ("Unavailable", remedy),
            Verdict::Broken(finding) => {
                status = Status::Failure;
                ("FAILED", finding)
            }
        };
        writeln!(
            std::io::stdout(),
            "{number:2}: {:<38}: {word} ({finding})",
            check.title
        )?;
    }
    Ok(status)
}
