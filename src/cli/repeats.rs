//! What happens when an option is given twice.
//!
//! An option that holds a list adds to it. Of a setting the last value counts, as in perf, so that
//! a command line can override an alias. Anything else is refused: dropping its first value would
//! lose an input, a filter, a target or an event without a word.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command, CommandFactory, FromArgMatches, Parser};

use super::Cli;

/// The options with one value of which the last counts, by their long names.
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "aio", "buildid-dir", "call-graph", "clockid", "command-lines", "compression-level", "compute",
    "count", "delay", "directory", "entries", "fail-above", "field-separator", "format",
    "freq", "interval-count", "interval-print", "iterations", "log-fd", "man", "max-size",
    "max-stack", "mmap-pages", "order", "output", "percent-limit", "percent-type", "percentage",
    "prefix", "prefix-strip", "repeat", "stdio-color", "switch-max-files", "switch-output",
    "threads", "time-quantum", "timeout", "title", "weigh",
];

/// The options that are refused: in which commands (none for all), and what to do instead.
/// The first match counts, and comes before [`SETTINGS`].
#[rustfmt::skip]
const REFUSED: &[(&str, &[&str], &str)] = &[
    ("branch-filter", &[], "list the kinds with commas, as in -j any_call,u"),
    ("control", &[], "give one channel"),
    ("delay", &["record", "profile"], "list the ranges with commas, as in -D 10-20,30-40"),
    ("event", &["report"], "leave out -e to see every event, or run once for each"),
    ("event", &[], "this shows one event; run once for each"),
    ("exclude-buildids", &[], "put all the ids in one file"),
    ("input", &[], "run once for each file"),
    ("kallsyms", &[], "give the table of the boot that was recorded"),
    ("missing", &[], "run once for each recording"),
    ("post", &[], "join the commands with &&"),
    ("pre", &[], "join the commands with &&"),
    ("symbol", &[], "list the functions with -S, as in -S parse,emit"),
    ("symfs", &[], "put the recorded machine's files under one folder"),
    ("time", &["diff"], "put spaces between ranges for all files, or colons between the ranges of each"),
    ("uid", &[], "give one user, or list the processes with -p"),
    ("vmlinux", &[], "give the kernel that was recorded"),
];

/// Parses the process's arguments, and exits if they are wrong.
pub(super) fn parse() -> Cli {
    // The rules need the options of every command built, which most runs can do without.
    let parsed = Cli::try_parse().or_else(|error| match error.kind() {
        ErrorKind::ArgumentConflict => parse_with_repeats(),
        _ => Err(error),
    });
    parsed.unwrap_or_else(|error| error.exit())
}

fn parse_with_repeats() -> Result<Cli, clap::Error> {
    let mut cli = Cli::command();
    cli.build();
    let mut cli = allow_repeats(cli);
    match cli.try_get_matches_from_mut(std::env::args_os()) {
        Ok(matches) => Cli::from_arg_matches(&matches),
        Err(error) => Err(with_advice(error, cli)),
    }
}

fn allow_repeats(command: Command) -> Command {
    let name = command.get_name().to_owned();
    let allow = |arg: Arg| {
        let is_flag = matches!(arg.get_action(), clap::ArgAction::SetTrue);
        let is_set_anew = is_flag || takes_one_value(&arg) && is_setting(&name, &arg);
        let itself = is_set_anew.then(|| arg.get_id().clone());
        arg.overrides_with_all(itself)
    };
    command.mut_args(allow).mut_subcommands(allow_repeats)
}

fn takes_one_value(arg: &Arg) -> bool {
    matches!(arg.get_action(), clap::ArgAction::Set) && !arg.is_positional()
}

fn is_setting(command: &str, arg: &Arg) -> bool {
    advice(command, arg).is_none() && arg.get_long().is_some_and(|long| SETTINGS.contains(&long))
}

fn advice(command: &str, arg: &Arg) -> Option<&'static str> {
    let applies = |(long, commands, _): &&(&str, &[&str], &str)| {
        arg.get_long() == Some(long) && (commands.is_empty() || commands.contains(&command))
    };
    REFUSED.iter().find(applies).map(|(.., advice)| *advice)
}

/// Adds what to do to clap's "cannot be used multiple times".
fn with_advice(mut error: clap::Error, cli: Command) -> clap::Error {
    let find = || {
        let option = error.get(ContextKind::InvalidArg)?;
        error
            .get(ContextKind::PriorArg)
            .filter(|prior| *prior == option)?;
        let partial = Cli::command().ignore_errors(true).try_get_matches().ok()?;
        let command = cli.find_subcommand(partial.subcommand_name()?)?;
        let mut args = command.get_arguments();
        let arg = args.find(|arg| arg.to_string() == option.to_string())?;
        advice(command.get_name(), arg)
    };
    if let Some(advice) = find() {
        let tip = ContextValue::StyledStrs(vec![advice.into()]);
        error.insert(ContextKind::Suggested, tip);
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each option with one value, and the name of its command.
    fn options(command: &Command) -> Vec<(String, Arg)> {
        let own = command.get_arguments().filter(|arg| takes_one_value(arg));
        let own = own.map(|arg| (command.get_name().to_owned(), arg.clone()));
        own.chain(command.get_subcommands().flat_map(options))
            .collect()
    }

    #[test]
    fn every_option_has_a_rule_and_every_rule_an_option() {
        let mut cli = Cli::command();
        cli.build();
        let options = options(&cli);
        for (command, arg) in &options {
            assert!(
                is_setting(command, arg) || advice(command, arg).is_some(),
                "make '{command} {arg}' a list, or add it to SETTINGS or REFUSED"
            );
        }
        for long in SETTINGS.iter().chain(REFUSED.iter().map(|rule| &rule.0)) {
            let exists = options.iter().any(|(_, arg)| arg.get_long() == Some(long));
            assert!(exists, "no command has --{long}");
        }
    }
}
