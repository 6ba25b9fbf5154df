//! How a command ends.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use crate::profile::QueryError;
use crate::sys::address_space::Limit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success,
    /// The command has already said what failed.
    Failure,
    /// The results come from the intact part of a damaged file.
    Damaged,
    /// `diff --fail-above` found a regression.
    Regression,
    /// The workload's own status, as a shell would give it.
    Workload(u8),
}

impl Status {
    /// That of a command which has shown what it read.
    pub fn of_damage(is_damaged: bool) -> Self {
        if is_damaged {
            Self::Damaged
        } else {
            Self::Success
        }
    }
}

/// An error in how the command was called.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Prints a line on stderr. Unlike `eprintln!`, it survives a closed terminal.
pub fn notice(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{message}");
}

pub fn conclude(outcome: anyhow::Result<Status>) -> ExitCode {
    ExitCode::from(match outcome {
        Ok(Status::Success) => 0,
        Ok(Status::Failure) => 1,
        Ok(Status::Damaged) => 3,
        Ok(Status::Regression) => 4,
        Ok(Status::Workload(status)) => status,
        Err(error) if reader_left(&error) => 0,
        Err(error) => {
            notice(format_args!("reperf: {}", explained(&error)));
            let contradicts = matches!(error.downcast_ref(), Some(QueryError::Contradictory(_)));
            if error.is::<Usage>() || contradicts {
                2
            } else {
                1
            }
        }
    })
}

/// Names the limit on memory if that may be the cause. A thread whose stack cannot be mapped fails
/// with `EAGAIN`, and most errors keep only the text of their cause.
fn explained(error: &anyhow::Error) -> String {
    let text = format!("{error:#}");
    let [again, no_memory] = [libc::EAGAIN, libc::ENOMEM].map(std::io::Error::from_raw_os_error);
    let causes = [again, no_memory, ErrorKind::OutOfMemory.into()];
    match Limit::current() {
        Some(limit) if causes.iter().any(|it| text.contains(&it.to_string())) => {
            format!("{text}; for more memory, {limit}")
        }
        _ => text,
    }
}

/// A closed pipe, as under `| head`, is the reader's choice and no failure.
fn reader_left(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}
