//! `stat`, on the real kernel.

mod counting;
mod output;
mod running;

use serde_json::Value;

use crate::support::*;

/// A scratch folder that holds `./counted`.
pub fn with_counted() -> Scratch {
    let scratch = Scratch::new();
    scratch.ok("cc -O1 -no-pie -pthread -o counted \"$PROGRAMS/counted.c\"");
    scratch
}

/// The rows of `stat -j ARGUMENTS`.
#[track_caller]
fn rows(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    parse(&scratch.ok(&format!("reperf stat -j --log-fd 1 {arguments}")))
}

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

#[track_caller]
fn value(row: &Value) -> f64 {
    let text = row["counter-value"].as_str().unwrap();
    text.parse().unwrap_or_else(|_| panic!("{row}"))
}
