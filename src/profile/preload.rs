//! Loads the symbols that a recording's first samples will need, while one core scans the rest.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::filter::SampleFilter;
use super::grain::Grain;
use super::reader::Reader;
use crate::base::{CpuMode, ObjectKey, ObjectKind, parallel};
use crate::session::{Item, Session};
use crate::symbols::Detail;

/// Objects with less than one in this many of those samples may as well wait.
const SMALLEST_SHARE: usize = 50;

impl Reader {
    /// Has an effect only before the first window, and never on a result.
    pub(super) fn preload(&self, filter: &SampleFilter, grain: Grain, detail: Detail) {
        // What the filter leaves out must not be fetched from a server.
        if parallel::width() == 1 || filter.limits_samples() {
            return;
        }
        let Some(preview) = self.session().preview() else {
            return;
        };
        let resolver = Arc::clone(&self.resolver);
        // Nothing waits for it: whoever needs a table that it is building waits for that table.
        let _ = std::thread::Builder::new().spawn(move || {
            // For a file that is gone, the rest of the recording may know another path.
            let at_hand = |key: &ObjectKey| resolver.store().is_at_hand(key);
            for key in busiest_files(preview).into_iter().filter(at_hand) {
                if grain != Grain::Address {
                    resolver.spans(&key, detail);
                }
                resolver.prepare(&key, detail);
            }
        });
    }
}

fn busiest_files(mut session: Session) -> Vec<ObjectKey> {
    let (mut counts, mut total) = (FxHashMap::<_, usize>::default(), 0);
    while let Ok(Some(window)) = session.next_window() {
        for chunk in &window.chunks {
            let _ = session.visit(chunk, |item, _| {
                let Item::Hit(hit) = item else { return };
                total += 1;
                let (sample, timeline) = (hit.sample, session.timeline());
                let view = timeline.view(sample.id.pid, sample.id.tid, hit.moment);
                let space = view.user_space(CpuMode::User);
                if let Some(mapping) = space.and_then(|space| space.find(sample.ip)) {
                    *counts.entry(mapping.object).or_default() += 1;
                }
            });
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.retain(|(_, count)| count * SMALLEST_SHARE >= total);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let keys = counts
        .iter()
        .map(|&(object, _)| session.timeline().objects.key(object));
    keys.filter(|key| matches!(key.kind, ObjectKind::File { .. }))
        .collect()
}
