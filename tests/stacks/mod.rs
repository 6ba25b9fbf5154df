//! Whole stacks from plain `-g`.

mod clients;
mod cuts;
mod languages;
mod places;
mod raw;
#[cfg(target_arch = "x86_64")]
mod skid;
mod synthetic;

use crate::support::*;

/// What a cut stack has in place of its missing callers.
pub const CUT: &str = "[stack cut]";

/// The user frames of each sample, outermost first and separated by semicolons.
#[derive(Debug)]
pub struct Stacks(pub Vec<String>);

impl Stacks {
    /// Parses `script -F ip,sym`.
    pub fn parse(script: &str) -> Self {
        let is_kernel = |address: &str| address.len() == 16 && address.starts_with("ffff");
        let stack = |sample: &str| {
            let frames = sample
                .lines()
                .filter_map(|line| line.trim().split_once(' '));
            let user = frames.filter(|(address, _)| !is_kernel(address));
            user.map(|(_, name)| name)
                .rev()
                .collect::<Vec<_>>()
                .join(";")
        };
        Self(
            script
                .split("\n\n")
                .map(stack)
                .filter(|stack| !stack.is_empty())
                .collect(),
        )
    }

    pub fn read(scratch: &Scratch) -> Self {
        Self::parse(&scratch.ok("reperf script -F ip,sym --no-inline --max-stack 9999"))
    }

    #[track_caller]
    pub fn record(scratch: &Scratch, arguments: &str) -> Self {
        scratch.ok(&format!(
            "reperf record -e cpu-clock -F 2000 -g {arguments}"
        ));
        Self::read(scratch)
    }

    /// Those that pass through `function`, of which there must be enough to judge by.
    #[track_caller]
    pub fn through(&self, function: &str) -> Self {
        let found = self
            .0
            .iter()
            .filter(|stack| stack.split(';').any(|name| name == function));
        let found = Self(found.cloned().collect());
        assert!(
            found.0.len() >= 5,
            "too few samples in {function}: {self:#?}"
        );
        found
    }

    pub fn share(&self, test: impl Fn(&str) -> bool) -> f64 {
        self.0.iter().filter(|stack| test(stack)).count() as f64 / self.0.len() as f64
    }

    #[track_caller]
    pub fn assert_all(&self, test: impl Fn(&str) -> bool) {
        assert_eq!(self.0.iter().find(|stack| !test(stack)), None);
    }

    /// A few samples fall where the kernel has no stack to copy, as when it grows one.
    #[track_caller]
    pub fn assert_whole(&self) {
        let cut: Vec<_> = self
            .0
            .iter()
            .filter(|stack| stack.starts_with(CUT))
            // Inside an exec the caller's stack is gone, and a launcher script may exec many times.
            .filter(|stack| !stack.ends_with("execve"))
            .collect();
        assert!(
            cut.len() <= 2 + self.0.len() / 100,
            "of {}: {cut:#?}",
            self.0.len()
        );
    }

    /// Every stack through the last of `calls` has just those calls, under `_start`.
    #[track_caller]
    pub fn assert_calls(&self, calls: &str) {
        let last = calls.rsplit(';').next().unwrap();
        self.through(last)
            .assert_all(|stack| is_under_start(stack, calls));
        self.assert_whole();
    }
}

fn is_under_start(stack: &str, calls: &str) -> bool {
    let start = stack
        .split_once(&format!(";{calls}"))
        .map(|(start, _)| start);
    // Between `_start` and `main` there are only libc's one or two functions.
    start.is_some_and(|start| start.starts_with("_start;") && start.split(';').count() <= 3)
}

/// A scratch folder with `./frames`.
fn with_frames(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.ok(&format!(
        "cc -O2 -fno-optimize-sibling-calls -pthread {flags} -o frames \"$PROGRAMS/frames.c\" -lrt"
    ));
    scratch
}
