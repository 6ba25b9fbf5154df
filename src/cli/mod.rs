//! The command line: one module per command, which parses, calls the library and prints.

mod input;
mod merging;
mod out_file;
mod output;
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
#[command(name = "reperf", version, args_override_self = true)]
struct Cli {
    /// The cache of recorded binaries [default: ~/.debug]
    #[arg(long, global = true, value_name = "DIR", env = "PERF_BUILDID_DIR")]
    buildid_dir: Option<std::path::PathBuf>,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Profile(Box<profile::Args>),
    Record(Box<record::Args>),
    Report(Box<report::Args>),
    Script(Box<script::Args>),
    Stat(Box<stat::Args>),
    Top(Box<top::Args>),
    Diff(Box<diff::Args>),
    Annotate(Box<annotate::Args>),
    Flamegraph(Box<flamegraph::Args>),
    Export(Box<export::Args>),
    List(list::Args),
    Evlist(evlist::Args),
    BuildidList(buildid_list::Args),
    BuildidCache(buildid_cache::Args),
    Archive(archive::Args),
    Test(self_test::Args),
    Completions(completions::Args),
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
    } = Cli::parse();
    let global = &Global { buildid_dir };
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
