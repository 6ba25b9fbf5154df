//! `reperf version`.

use super::output::with_stdout;
use super::status::Status;

/// What is always built in, under the names that perf's clients look for.
const BUILT_IN: [&str; 8] = [
    "dwarf",
    "libelf",
    "dwarf-unwind",
    "debuginfod",
    // hotspot offers off-CPU recording only with this. We decode tracepoints ourselves.
    "libtraceevent",
    "zlib",
    "lzma",
    "zstd",
];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  reperf version\n  reperf version --build-options")]
pub struct Args {
    /// Also list what this build supports
    #[arg(long)]
    build_options: bool,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    with_stdout(false, |out| {
        writeln!(out, "reperf version {}", env!("CARGO_PKG_VERSION"))?;
        for name in BUILT_IN.iter().filter(|_| args.build_options) {
            writeln!(out, "{name:>22}: [ on  ]")?;
        }
        Ok(Status::Success)
    })
}
