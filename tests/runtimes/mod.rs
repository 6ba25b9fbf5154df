//! Real runtimes, started as they are in production.

mod corruption;
mod dotnet;
mod format;
mod go;
mod java;
mod native;
mod python;
mod switches;

use crate::record::PRELUDE;
use crate::stacks::{CUT, Stacks};
use crate::support::*;

/// Every version of a runtime that `.ci/run` has installed, by a pattern under `REPERF_TOOLS`.
fn installed(pattern: &str) -> Vec<String> {
    let tools = std::env::var("REPERF_TOOLS").expect("REPERF_TOOLS, as .ci/run sets it");
    let paths = glob::glob(&format!("{tools}/{pattern}")).unwrap();
    let paths = Vec::from_iter(paths.map(|path| path.unwrap().display().to_string()));
    assert!(!paths.is_empty(), "{pattern} is not in {tools}");
    paths
}

/// Runs a script that has the recorder's tests' functions, and returns what it said on stderr.
#[track_caller]
fn run(scratch: &Scratch, script: &str) -> String {
    let outcome = scratch.run(&format!("{PRELUDE}{script}"));
    assert_eq!(outcome.status, Some(0), "{script}\n{}", outcome.stderr);
    outcome.stderr
}

/// The stacks with their inlined frames, which are not marked.
fn with_inlined(scratch: &Scratch) -> Stacks {
    let script = scratch.ok("reperf script -F ip,sym --max-stack 9999");
    Stacks::parse(&script.replace(" (inlined)", ""))
}

/// Lets an ordinary user run `./reperf` and write here.
fn open_to_all(scratch: &Scratch) {
    scratch.ok("cp \"$REPERF\" . && chmod 777 .");
}

/// Whether all the four-digit numbers that follow one of `words` in a stack are the same.
fn has_one_number(stack: &str, words: &[&str]) -> bool {
    let numbers = words.iter().flat_map(|word| stack.split(word).skip(1));
    let numbers = numbers.filter_map(|rest| rest.get(..4)?.parse::<u32>().ok());
    std::collections::BTreeSet::from_iter(numbers).len() <= 1
}
