//! The command line: one module per command, which parses, calls the library and prints.

mod header;
mod input;
mod merging;
mod out_file;
mod output;
mod repeats;
mod selectors;
mod status;
mod weighing;

mod annotate;
mod archive;
mod buildid_cache;
mod buildid_list;
mod completions;
mod diff;
mod evlist;
mod export;
mod flamegraph;
mod list;
mod profile;
mod profiles;
mod progress;
mod record;
mod report;
mod script;
mod self_test;
mod stat;
mod top;
mod version;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use status::Status;

/// A Linux profiler that reads and writes perf.data and takes perf's flags.
#[derive(Parser)]
#[command(name = "reperf", version)]
struct Cli {
    /// The cache of recorded binaries [default: ~/.debug]
    #[arg(long, global = true, value_name = "DIR", env = "PERF_BUILDID_DIR")]
    buildid_dir: Option<std::path::PathBuf>,

    #[command(subcommand)]
    command: Command,
}

// Deferring builds only the options of the command that runs. A doc comment on a struct of options
// would then replace the description given here.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Record a command with whole stacks, then show the report
    Profile(Box<profile::Args>),
    /// Sample a command, running processes or the whole machine into perf.data
    Record(Box<record::Args>),
    /// Show where a recording's time went
    Report(Box<report::Args>),
    /// Print each sample, in time order
    Script(Box<script::Args>),
    /// Count events while a command runs, or on CPUs, processes or cgroups
    Stat(Box<stat::Args>),
    /// Show where time is going now
    Top(Box<top::Args>),
    /// Compare recordings, function by function
    Diff(Box<diff::Args>),
    /// Show the cost of each instruction and source line of a function
    Annotate(Box<annotate::Args>),
    /// Draw a flame graph, with zoom and search, in one SVG file
    Flamegraph(Box<flamegraph::Args>),
    /// Write stacks for other tools: folded text, pprof, the Firefox Profiler or JSON
    Export(Box<export::Args>),
    /// List the events that -e takes on this machine
    List(list::Args),
    /// List the events of a recording
    Evlist(evlist::Args),
    /// List the build-ids of a recording, an ELF file or the running kernel
    BuildidList(buildid_list::Args),
    /// Manage the cache of recorded binaries
    BuildidCache(buildid_cache::Args),
    /// Pack a recording with all that another machine needs to report on it
    Archive(archive::Args),
    /// Check what works on this machine, and say how to fix what does not
    Test(self_test::Args),
    /// Write shell completions or man pages
    Completions(completions::Args),
    /// Print the version
    Version(version::Args),
}

/// Options that may stand before the command's name.
struct Global {
    /// Where the cache of recorded binaries is, if not in its default place.
    buildid_dir: Option<std::path::PathBuf>,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli {
        buildid_dir,
        command,
    } = repeats::parse();
    let global = &Global { buildid_dir };
    crate::binary::Debuginfod::show_on(&progress::Downloads);
    status::conclude(match command {
        Command::Profile(args) => profile::run(*args, global),
        Command::Record(args) => record::run(*args, global),
        Command::Report(args) => report::run(*args, global),
        Command::Script(args) => script::run(*args, global),
        Command::Stat(args) => stat::run(*args),
        Command::Top(args) => top::run(*args, global),
        Command::Diff(args) => diff::run(*args, global),
        Command::Annotate(args) => annotate::run(*args, global),
        Command::Flamegraph(args) => flamegraph::run(*args, global),
        Command::Export(args) => export::run(*args, global),
        Command::List(args) => list::run(args),
        Command::Evlist(args) => evlist::run(args, global),
        Command::BuildidList(args) => buildid_list::run(args, global),
        Command::BuildidCache(args) => buildid_cache::run(args, global),
        Command::Archive(args) => archive::run(args, global),
        Command::Test(args) => self_test::run(args),
        Command::Completions(args) => completions::run(args),
        Command::Version(args) => version::run(args),
    })
}
