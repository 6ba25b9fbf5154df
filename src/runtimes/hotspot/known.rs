//! Says for which times what was read of a JVM holds.
//!
//! It is read after the sample, and code and methods can be freed and their addresses reused. But
//! only a collection that starts when they are on no stack frees them, or a sweep. So what is read
//! holds for a sample if neither began in between, or if it was the same before the sample too.

use crate::runtimes::memory::{Field, Memory};

/// What can free code or methods.
pub(super) enum Cause {
    /// The heap's descriptor, and its count of the collections that have begun.
    Collection(u64, Field),
    /// A run of the thread that, up to JDK 19, frees all unused code.
    Sweep,
}

/// Follows a count that changes whenever something may be freed.
pub(super) struct Watch {
    cause: Cause,
    /// `None` if it was changing.
    count: Option<u64>,
    /// It has not changed from this time until the last read, which began at `read_at`.
    quiet_since: u64,
    read_at: u64,
}

impl Watch {
    pub fn new(cause: Cause) -> Self {
        Self {
            cause,
            count: Some(0),
            quiet_since: 0,
            read_at: 0,
        }
    }

    /// Whether it has been seen to happen.
    pub fn has_begun(&self) -> bool {
        self.count != Some(0)
    }

    /// A time from which it has not happened until after `time`.
    pub fn quiet_since(&mut self, memory: &(dyn Memory + 'static), time: u64) -> Option<u64> {
        if self.read_at <= time {
            let before = memory.now();
            let count = match self.cause {
                Cause::Collection(heap, field) => Some(memory.field(heap, field)?),
                Cause::Sweep => memory.switches_of(b"Sweeper thread"),
            };
            if std::mem::replace(&mut self.count, count) != count || count.is_none() {
                self.quiet_since = memory.now();
            }
            self.read_at = before;
        }
        Some(self.quiet_since)
    }
}

/// Something that was read, with the times for which it holds.
pub(super) struct Known<T> {
    pub value: T,
    /// It holds for samples after this, up to `checked_at`.
    pub since: u64,
    pub checked_at: u64,
    /// The last sample that had it on its stack, which keeps it until the next collection.
    pub used_at: u64,
}

impl<T> Known<T> {
    /// Whether it must be read again for a sample at `time`. Without a `quiet_since`, something
    /// other than a collection may free it.
    pub fn is_stale(&self, time: u64, quiet_since: Option<u64>) -> bool {
        self.checked_at <= time && quiet_since.is_none_or(|quiet| quiet >= self.used_at)
    }

    pub fn at(&mut self, time: u64) -> Option<&mut T> {
        (self.since < time).then(|| {
            self.used_at = self.used_at.max(time);
            &mut self.value
        })
    }
}
