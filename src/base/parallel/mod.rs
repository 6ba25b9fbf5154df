//! Loops over few, large and unequal jobs, on rayon's threads. Jobs start in the order given.
//!
//! A rayon thread that waits runs other jobs meanwhile. So nothing may call this module or rayon
//! while it holds a lock or fills a `OnceLock` that a job might want: it would wait for itself.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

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
    let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::with_capacity(count)));
    let work = |state: &mut S| {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let claims = claims.take_while(|&index| index < count);
        let done = Vec::from_iter(claims.map(|index| (index, job(state, index))));
        results.lock().extend(done);
    };
    rayon::in_place_scope(|scope| {
        let mut states = states.iter_mut().take(count);
        let own = states.next();
        states.for_each(|state| scope.spawn(|_| work(state)));
        own.map(work)
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

pub fn map<R: Send>(count: usize, job: impl Fn(usize) -> R + Sync) -> Vec<R> {
    map_with(&mut vec![(); width()], count, |(), index| job(index))
}
