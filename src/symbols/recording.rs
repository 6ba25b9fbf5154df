//! What a recording tells the resolver.

use std::io;
use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{Resolver, ResolverOptions};
use crate::base::{CpuMode, ObjectId, ObjectKey, ObjectKind};
use crate::binary::{Store, StoreOptions};
use crate::format::{Callchain, Flag};
use crate::session::{self, AddressSpace, Chunk, Hit, Item, Mapping, Recording, Session};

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
        let monotonic_clock = recording.events.get(0).is_some_and(|event| {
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
    let id = recording.events.get(0).and_then(|event| event.ids.first());
    let size = recording
        .file_header
        .as_ref()
        .map(|header| header.data.size);
    let numbers = [id.copied(), size].map(|number| number.unwrap_or(0).to_le_bytes());
    let host = recording.features.hostname.as_deref().unwrap_or_default();
    [numbers.as_flattened(), host].concat()
}

/// Reads to the end, and lists each object that a sample, a caller or a branch is in.
/// A raw stack may lead anywhere, so it counts for all that its process had mapped.
pub fn sampled_objects(session: &mut Session) -> Result<Vec<ObjectKey>, session::Error> {
    let mut ids = Vec::new();
    while let Some(window) = session.next_window()? {
        let chunks = window
            .chunks
            .par_iter()
            .map(|chunk| sampled_in(session, chunk));
        let found: io::Result<Vec<_>> = chunks.collect();
        ids.extend(
            found
                .map_err(|cause| session.error(cause))?
                .into_iter()
                .flatten(),
        );
        ids.sort_unstable();
        ids.dedup();
    }
    let keys = ids.into_iter().map(|id| session.timeline().objects.key(id));
    Ok(keys.filter(|key| key.kind != ObjectKind::Unknown).collect())
}

fn sampled_in(session: &Session, chunk: &Chunk) -> io::Result<FxHashSet<ObjectId>> {
    let mut objects = FxHashSet::default();
    let mut listed: Option<&AddressSpace> = None;
    session.visit(chunk, |item, _| {
        let Item::Hit(Hit { sample, moment, .. }) = item else {
            return;
        };
        let view = session
            .timeline()
            .view(sample.id.pid, sample.id.tid, moment);
        let space = view.user_space(sample.mode());
        let mut last: Option<Mapping> = None;
        let mut mark = |mode, address| {
            if !last.is_some_and(|mapping| mapping.contains(address)) {
                last = match mode {
                    CpuMode::Kernel => view.kernel_mapping(address),
                    CpuMode::User => space.and_then(|space| space.find(address)),
                    _ => None,
                };
                objects.extend(last.map(|mapping| mapping.object));
            }
        };
        mark(sample.mode(), sample.ip);
        let chain = Callchain::new(sample.callchain);
        for run in chain.runs(sample.mode()) {
            run.addresses
                .iter()
                .for_each(|address| mark(run.mode, address));
        }
        let deferred = chain
            .deferred
            .and_then(|at| session.deferred_frames(sample.id.tid, at));
        for address in deferred.iter().flat_map(|frames| frames.iter()) {
            mark(CpuMode::User, address);
        }
        for address in sample
            .branches
            .iter()
            .flat_map(|branch| [branch.from, branch.to])
        {
            mark(CpuMode::User, address);
            mark(CpuMode::Kernel, address);
        }
        if let Some(space) = space.filter(|_| !sample.user_stack.is_empty())
            && !listed
                .replace(space)
                .is_some_and(|listed| listed.is_same(space))
        {
            objects.extend(space.mappings().iter().map(|mapping| mapping.object));
        }
    })?;
    Ok(objects)
}
