//! What a recording tells the resolver.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::{Resolver, ResolverOptions};
use crate::binary::{Debuginfod, RecordingClock, Store, StoreOptions};
use crate::format::Flag;
use crate::session::Recording;
use crate::sys::clock;

impl Resolver {
    /// A resolver for a recording whose events are known. Of `options`, the caller sets only the
    /// paths that the user gave.
    pub fn for_recording(recording: &Recording, options: StoreOptions, demangle: bool) -> Self {
        let store = Store::new(StoreOptions {
            debuginfod: Debuginfod::of_process(),
            os_release: recording.features.os_release.clone(),
            hostname: recording.features.hostname.clone(),
            recorded_at: recording.modified,
            clock: clock_of(recording),
            fingerprint: fingerprint(recording),
            ..options
        });
        Self::new(Arc::new(store), ResolverOptions { demangle })
    }
}

fn clock_of(recording: &Recording) -> RecordingClock {
    /// How far perf's own clock may have drifted from `CLOCK_MONOTONIC`.
    const DRIFT: Duration = Duration::from_secs(5);
    let is_monotonic = recording.events.first().is_some_and(|event| {
        event.attr.has(Flag::UseClockid) && event.attr.clockid == libc::CLOCK_MONOTONIC
    });
    let zero = |wall: Duration, time: u64| wall.checked_sub(Duration::from_nanos(time));
    let features = &recording.features;
    let stated =
        (features.clock).and_then(|at| zero(Duration::from_nanos(at.wall_ns), at.clock_ns));
    // The file's time is too late if it was copied, and this boot's start if it is from another.
    let estimated = || {
        let written = recording.modified?.duration_since(UNIX_EPOCH).ok()?;
        let by_file = zero(written, features.sample_times?.1)?;
        let by_boot = zero(clock::since_epoch(), clock::now(libc::CLOCK_MONOTONIC)?)?;
        by_file.min(by_boot).checked_sub(DRIFT)
    };
    RecordingClock {
        is_monotonic,
        earliest_zero: stated.or_else(estimated),
        latest_zero: stated,
        last_sample: (stated.zip(features.sample_times))
            .and_then(|(zero, (_, last))| zero.checked_add(Duration::from_nanos(last))),
    }
}

/// The kernel never gives an event's id twice in one boot, and the size tells boots apart.
fn fingerprint(recording: &Recording) -> Vec<u8> {
    let id = recording.events.first().and_then(|event| event.ids.first());
    let size = recording
        .file_header
        .as_ref()
        .map(|header| header.data.size);
    let numbers = [id.copied(), size].map(|number| number.unwrap_or(0).to_le_bytes());
    let host = recording.features.hostname.as_deref().unwrap_or_default();
    [numbers.as_flattened(), host].concat()
}
