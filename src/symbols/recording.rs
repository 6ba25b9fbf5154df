//! What a recording tells the resolver.

use std::sync::Arc;

use super::{Resolver, ResolverOptions};
use crate::binary::{Store, StoreOptions};
use crate::format::Flag;
use crate::session::Recording;

impl Resolver {
    /// A resolver for a recording whose events are known. Of `options`, the caller sets only the
    /// paths that the user gave.
    pub fn for_recording(recording: &Recording, options: StoreOptions, demangle: bool) -> Self {
        let store = Store::new(StoreOptions {
            debuginfod_urls: std::env::var("DEBUGINFOD_URLS").ok(),
            os_release: recording.features.os_release.clone(),
            hostname: recording.features.hostname.clone(),
            recorded_at: recording.modified,
            fingerprint: fingerprint(recording),
            ..options
        });
        let monotonic_clock = recording.events.first().is_some_and(|event| {
            event.attr.has(Flag::UseClockid) && event.attr.clockid == libc::CLOCK_MONOTONIC
        });
        Self::new(
            Arc::new(store),
            ResolverOptions {
                demangle,
                monotonic_clock,
            },
        )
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
