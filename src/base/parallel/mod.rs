//! Coarse parallel loops.
//!
//! They run on threads of their own rather than on rayon's, so that a job may wait for a lazily
//! built table that is itself built with rayon: a rayon worker would steal another job meanwhile,
//! and could end up waiting for itself.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{Scope, ScopedJoinHandle};

mod ordered_output;

pub use ordered_output::write_in_order;

/// The number of workers: the usable CPUs, or `RAYON_NUM_THREADS`.
pub fn width() -> usize {
    rayon::current_num_threads()
}

/// Runs jobs `0..count`, each with one of `states`, and returns their results in order.
pub fn map_with<S: Send, R: Send>(
    states: &mut [S],
    count: usize,
    job: impl Fn(&mut S, usize) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = |state: &mut S| -> Vec<(usize, R)> {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claims
            .take_while(|&index| index < count)
            .map(|index| (index, job(state, index)))
            .collect()
    };
    let mut states = states.iter_mut().take(count);
    let mut results = std::thread::scope(|scope| {
        let own = states.next();
        let others: Vec<_> = states
            .filter_map(|state| spawn(scope, || work(state)))
            .collect();
        let mut results = own.map(work).unwrap_or_default();
        results.extend(others.into_iter().flat_map(join));
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub fn map<R: Send>(count: usize, job: impl Fn(usize) -> R + Sync) -> Vec<R> {
    map_with(&mut vec![(); width()], count, |(), index| job(index))
}

/// Runs two different jobs at once.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    let second = Mutex::new(Some(second));
    let claim = || {
        let job = second.lock().ok()?.take();
        job.map(|job| job())
    };
    std::thread::scope(|scope| {
        let other = (width() > 1).then(|| spawn(scope, claim)).flatten();
        let (first, own) = (first(), claim());
        let second = own.or(other.and_then(join));
        (first, second.expect("one of the two threads claims it"))
    })
}

/// If a thread cannot be had, the others do its share.
fn spawn<'scope, R: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    job: impl FnOnce() -> R + Send + 'scope,
) -> Option<ScopedJoinHandle<'scope, R>> {
    std::thread::Builder::new().spawn_scoped(scope, job).ok()
}

fn join<R>(thread: ScopedJoinHandle<R>) -> R {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
