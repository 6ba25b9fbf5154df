use std::fmt;
use std::io;

use unicode_width::UnicodeWidthStr;

use crate::base::{CpuSet, escape};

/// Why events could not be selected or opened.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's doc names its fields")]
pub enum Error {
    /// A mistake in an event string.
    #[error(transparent)]
    Selector(#[from] SelectorError),
    /// Options that do not go together.
    #[error("{0}")]
    Misuse(String),
    /// A tracepoint was named, but tracefs is not mounted.
    #[error(
        "tracepoints need tracefs, which is not mounted; \
         run as root with CAP_SYS_ADMIN, or have root run: \
         mount -t tracefs nodev /sys/kernel/tracing"
    )]
    TracefsUnmounted,
    /// A tracepoint was named, but this user cannot read tracefs.
    #[error(
        "this user cannot read tracefs; run as root, or have root run: \
         mount -o remount,mode=755 /sys/kernel/tracing"
    )]
    TracefsDenied,
    /// The target names a `cpu` that is not among those `online`.
    #[error("CPU {cpu} is offline or absent; the online CPUs are {online}")]
    OfflineCpu { cpu: u32, online: CpuSet },
    /// The target names a task that is not running.
    #[error("{0} is not running")]
    NoSuchTask(String),
    /// The cgroup of this `name` cannot be opened.
    #[error("cannot open the cgroup '{name}': {cause}; name it by its path from the cgroup root")]
    Cgroup { name: String, cause: io::Error },
    /// More file descriptors are `needed` than the `limit` allows.
    #[error(
        "these events need {needed} file descriptors, but the limit is {limit}; \
         raise it with `ulimit -n`, or choose fewer events, threads or CPUs"
    )]
    TooManyFds { needed: u64, limit: u64 },
    /// A `member` opens alone, but not in the group of `leader`.
    #[error(
        "the group led by {leader} cannot be opened: {member} does not fit with the events before \
         it; split the group, or add :W to let its members take turns"
    )]
    GroupMisfit { leader: String, member: String },
    /// The kernel refused an `event`. The `reason` includes a remedy.
    #[error("cannot open {event}: {reason}")]
    Refused { event: String, reason: String },
    /// The kernel refused a tracepoint's `filter`.
    #[error(
        "the kernel refused the filter \"{filter}\" for {event} ({cause}); \
         check the operators and the field names, which `reperf list --details {event}` shows"
    )]
    Filter {
        event: String,
        filter: String,
        cause: io::Error,
    },
    /// Any other failure of a system call.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A mistake at one place in an event string.
#[derive(Debug, thiserror::Error)]
pub struct SelectorError {
    /// The whole string.
    pub text: String,
    /// The byte offset in `text`.
    pub at: usize,
    /// What is wrong there.
    pub message: String,
}

impl fmt::Display for SelectorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CONTEXT: usize = 70;
        let start = self
            .text
            .floor_char_boundary(self.at.saturating_sub(CONTEXT));
        let end = self.text.floor_char_boundary(self.at + CONTEXT);
        let shown = |end| escape(&self.text.as_bytes()[start..end]);
        let indent = shown(self.at.min(end)).width();
        let message = escape(self.message.as_bytes());
        write!(f, "{message}\n    {}\n    {:indent$}^", shown(end), "")
    }
}

/// A piece of an event string, with its offset, for error messages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Word<'a> {
    pub whole: &'a str,
    pub at: usize,
    pub text: &'a str,
}

impl Word<'_> {
    pub fn error(&self, message: impl Into<String>) -> SelectorError {
        SelectorError {
            text: self.whole.to_owned(),
            at: self.at,
            message: message.into(),
        }
    }

    /// Reads a decimal number, or a hexadecimal one after `0x`.
    pub fn number(&self) -> Result<u64, SelectorError> {
        let parsed = match self.text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => self.text.parse(),
        };
        parsed.map_err(|_| self.error(format!("'{}' is not a 64-bit number", self.text)))
    }
}

/// "; did you mean …?" for the names nearest to `name`, or nothing if none is near.
pub(super) fn suggestion(name: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    let name = name.to_lowercase();
    let tolerance = (name.len() / 4).clamp(1, 3);
    let distance = |other: &str| {
        let other = other.to_lowercase();
        let comparable = other.len().abs_diff(name.len()) <= tolerance;
        let edits = comparable.then(|| strsim::osa_distance(&name, &other));
        let extends = name.len() > 3 && other.contains(&name);
        edits
            .filter(|&edits| edits <= tolerance)
            .or(extends.then_some(other.len()))
    };
    let mut near: Vec<_> = known
        .into_iter()
        .filter_map(|other| Some((distance(&other)?, other)))
        .collect();
    near.sort();
    near.dedup();
    let near: Vec<_> = near.into_iter().take(3).map(|(_, name)| name).collect();
    (!near.is_empty()).then(|| format!("; did you mean {}?", near.join(" or ")))
}
