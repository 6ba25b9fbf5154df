//! Coarse parallel loops.
//!
//! They run on threads of their own rather than on rayon's, so that a job may wait for a lazily
//! built table that is itself built with rayon: a rayon worker would steal another job meanwhile,
//! and could end up waiting for itself.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{Scope, ScopedJoinHandle};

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

/// Renders pieces `0..count` in parallel, and writes them in order.
/// Each worker holds one piece, so memory does not grow with the output.
pub fn write_in_order<S: Send>(
    out: &mut (dyn Write + Send),
    count: usize,
    new_state: impl Fn() -> S,
    render: impl Fn(&mut S, usize, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    struct Turn<'a> {
        next: usize,
        out: &'a mut (dyn Write + Send),
        outcome: io::Result<()>,
    }
    /// Passes the turn on even if rendering panics, so that no worker waits for ever.
    struct Ticket<'a, 'b>(usize, &'a Mutex<Turn<'b>>, &'a Condvar, &'a mut Vec<u8>);
    impl Drop for Ticket<'_, '_> {
        fn drop(&mut self) {
            let Self(index, turn, changed, text) = self;
            let turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
            let mut turn = changed
                .wait_while(turn, |turn| turn.next != *index)
                .unwrap_or_else(PoisonError::into_inner);
            if turn.outcome.is_ok() {
                turn.outcome = turn.out.write_all(text);
            }
            text.clear();
            turn.next += 1;
            changed.notify_all();
        }
    }

    let (turn, changed) = (
        Mutex::new(Turn {
            next: 0,
            out,
            outcome: Ok(()),
        }),
        Condvar::new(),
    );
    let mut states: Vec<_> = (0..width().min(count))
        .map(|_| (new_state(), Vec::new()))
        .collect();
    map_with(&mut states, count, |(state, text), index| {
        let ticket = Ticket(index, &turn, &changed, text);
        if turn.try_lock().map_or(true, |turn| turn.outcome.is_ok()) {
            render(state, index, ticket.3);
        }
    });
    turn.into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .outcome
}
