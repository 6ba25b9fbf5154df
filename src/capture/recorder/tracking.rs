//! Which events report tasks and mappings, as far as descriptors allow.

use super::Error;
use crate::events::{self, Event, Purpose, Target, Tasks};
use crate::sys::limits::raise_open_file_limit;

/// The descriptors that are left to held files before a second set of events is opened.
const WANTED_SPARE: u64 = 128;
/// The fewest that the recorder needs beside its events.
const NEEDED_SPARE: u64 = 24;

pub enum Tracking {
    /// An event of its own, on this target.
    Apart(Target),
    /// The sampled events do it too, and report switches, as in perf.
    Joined,
}

impl Tracking {
    /// `sampled` are opened on `target`; `extra` only with an event that tracks apart.
    /// Events that are `always_on` miss no record.
    pub fn choose(
        sampled: &[Event],
        extra: &[Event],
        target: &Target,
        always_on: bool,
    ) -> Result<Self, Error> {
        let count = |events: &[Event], target: &Target| {
            events::descriptors(events, target, Purpose::Sampling)
        };
        let (limit, least) = (raise_open_file_limit(), count(sampled, target));
        // A sampled thread runs code that any thread of its process has mapped, on any CPU.
        let wide = match &target.tasks {
            Tasks::Threads(tids) => Tasks::Processes(tids.clone()),
            tasks => tasks.clone(),
        };
        let mut needed = 0;
        for tasks in [wide, target.tasks.clone()] {
            let tracked = Target::new(tasks, None)?;
            needed = least + count(extra, target) + count(&[Event::dummy()], &tracked);
            if needed + WANTED_SPARE <= limit {
                return Ok(Self::Apart(tracked));
            }
        }
        if always_on {
            needed = least;
        }
        match needed + NEEDED_SPARE {
            needed if needed > limit => Err(events::Error::TooManyFds { needed, limit }.into()),
            _ if always_on => Ok(Self::Joined),
            _ => Ok(Self::Apart(Target::new(target.tasks.clone(), None)?)),
        }
    }

    /// Whether mappings may be made unseen: by other threads, on other CPUs, or during a pause.
    pub fn is_partial(&self) -> bool {
        match self {
            Self::Apart(tracked) => matches!(tracked.tasks, Tasks::Threads(_)),
            Self::Joined => true,
        }
    }
}
