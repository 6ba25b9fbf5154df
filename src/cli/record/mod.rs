mod flags;
pub(super) mod values;

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use super::selectors::classify;
use super::status::{Usage, notice};
use super::{Global, Status};
use crate::capture::recorder::{self, Destination, Error, Job, Steering, Summary};
use crate::sys::child::{Stdout, Workload};
use crate::sys::control::Control;
use crate::sys::signals::{Signal, Signals};
pub use flags::Flags;

const EXAMPLES: &str = "\
Examples:
  reperf record -g ./app --port 80       whole stacks of a command and its children
  reperf record -a -g sleep 10           the whole machine for ten seconds
  reperf record -g -p 1234               a running process, until Ctrl-C
  reperf record --off-cpu ./app          waiting time as well as CPU time
  reperf record -e page-faults -g ./app  where each page fault happens
  reperf record -a --switch-output=10m --switch-max-files 6
                                         the last hour, in files that stand alone";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<Status> {
    let summary = record(&args.flags, global)?;
    Ok(summary.status.map_or(Status::Success, Status::Workload))
}

/// Makes the recording, and says how it went.
pub fn record(flags: &Flags, global: &Global) -> anyhow::Result<Summary> {
    let options = flags.options(global.buildid_dir.clone());
    let control = flags.control.as_ref().map(Control::open).transpose()?;
    let selection = flags.events.parse(|sysfs| options.default_events(sysfs))?;
    let to_stdout = flags.output.path == Path::new("-");
    if to_stdout && std::io::stdout().is_terminal() {
        return Err(
            Usage("a recording is not for a terminal; pipe it, or give -o a file".into()).into(),
        );
    }
    if options.switch.is_some() && flags.is_streaming() {
        return Err(Usage("a stream cannot be split or renamed; give -o a file".into()).into());
    }
    let destination = Destination::at(&flags.output.path)?;
    let stdout = if to_stdout {
        Stdout::ToStderr
    } else {
        Stdout::Inherit
    };
    let has_command = !flags.command.is_empty();
    // With another target, the command only says how long to record.
    let variables = match flags.target.is_given() {
        true => Vec::new(),
        false => recorder::runtime_environment(&options),
    };
    let workload = has_command
        .then(|| Workload::spawn_with(&flags.command, &variables, stdout))
        .transpose()?;
    let target = flags.target.target(workload.as_ref().map(Workload::pid))?;
    let signals = Signals::catch(
        &[
            &Signal::STOPPING[..],
            &[Signal::User2, Signal::FileTooLarge],
        ]
        .concat(),
    )?;
    let quiet = flags.output.quiet;
    let say = move |line: String| _ = (!quiet).then(|| notice(line));
    let job = Job {
        selection,
        target,
        workload,
        destination,
        options,
        steering: Steering {
            control,
            signals: Some(signals),
            stop: None,
        },
        notify: Arc::new(say),
        verbose: flags.output.verbose > 0,
    };
    let summary = recorder::record(job).map_err(|error| match error {
        Error::Events(error) => classify(error),
        Error::Misuse(_) | Error::Option(_) => Usage(error.to_string()).into(),
        error => error.into(),
    })?;
    summary.warnings().into_iter().for_each(say);
    let (megabytes, path) = (
        summary.bytes as f64 / f64::from(1 << 20),
        summary.path.display(),
    );
    let lost = match summary.lost + summary.dropped {
        0 => String::new(),
        count => format!(", {count} lost"),
    };
    say(format!(
        "[ reperf record: Captured and wrote {megabytes:.3} MB {path} ({} samples{lost}) ]",
        summary.samples
    ));
    Ok(summary)
}
