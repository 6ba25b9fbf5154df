//! Text that is made in any order and written in one.

use std::collections::BTreeMap;
use std::io::{self, Write};

use parking_lot::Mutex;
use rayon::Scope;

/// How many bytes may wait for an earlier piece before workers stop making later ones.
const PARKED_LIMIT: usize = 2 << 20;

struct Job<'a, S, N, R> {
    count: usize,
    new_state: N,
    render: R,
    queue: Mutex<Queue<'a, S>>,
}

struct Queue<'a, S> {
    out: &'a mut (dyn Write + Send),
    outcome: io::Result<()>,
    /// The numbers of pieces that have been started, and written.
    started: usize,
    written: usize,
    parked: BTreeMap<usize, Vec<u8>>,
    parked_len: usize,
    /// Buffers whose pieces have been written.
    spare: Vec<Vec<u8>>,
    /// The states of the workers that have stopped.
    stopped: Vec<Option<S>>,
}

/// Renders pieces `0..count` in parallel, and writes them in order.
/// Memory does not grow with the output.
pub fn write_in_order<S: Send>(
    out: &mut (dyn Write + Send),
    count: usize,
    new_state: impl Fn() -> S + Sync,
    render: impl Fn(&mut S, usize, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    let (started, written, parked, parked_len, spare, stopped) = Default::default();
    let queue = Mutex::new(Queue {
        out,
        outcome: Ok(()),
        started,
        written,
        parked,
        parked_len,
        spare,
        stopped,
    });
    let job = Job {
        count,
        new_state,
        render,
        queue,
    };
    rayon::in_place_scope(|scope| {
        (1..super::width().min(count)).for_each(|_| scope.spawn(|scope| job.work(scope, None)));
        job.work(scope, None);
    });
    job.queue.into_inner().outcome
}

impl<S: Send, N, R> Job<'_, S, N, R>
where
    N: Fn() -> S + Sync,
    R: Fn(&mut S, usize, &mut Vec<u8>) + Sync,
{
    /// A worker that is too far ahead stops, since it must not block one of rayon's threads.
    /// Whoever writes the piece that held it up starts it again.
    fn work<'s>(&'s self, scope: &Scope<'s>, mut state: Option<S>) {
        let mut queue = self.queue.lock();
        while queue.started < self.count
            && queue.outcome.is_ok()
            && queue.parked_len <= PARKED_LIMIT
        {
            for state in queue.stopped.drain(..) {
                scope.spawn(|scope| self.work(scope, state));
            }
            let (index, mut text) = (queue.started, queue.spare.pop().unwrap_or_default());
            queue.started += 1;
            drop(queue);
            (self.render)(state.get_or_insert_with(&self.new_state), index, &mut text);
            queue = self.queue.lock();
            queue.hand_in(index, text);
        }
        queue.stopped.push(state);
    }
}

impl<S> Queue<'_, S> {
    fn hand_in(&mut self, index: usize, text: Vec<u8>) {
        self.parked_len += text.capacity();
        self.parked.insert(index, text);
        while let Some(mut text) = self.parked.remove(&self.written) {
            if self.outcome.is_ok() {
                self.outcome = self.out.write_all(&text);
            }
            (self.written, self.parked_len) = (self.written + 1, self.parked_len - text.capacity());
            text.clear();
            self.spare.push(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_come_out_in_order() {
        let piece = |index: usize| {
            vec![
                index as u8;
                if index % 50 == 7 {
                    PARKED_LIMIT + 1
                } else {
                    index * 977 % 5000
                }
            ]
        };
        let mut out = Vec::new();
        write_in_order(
            &mut out,
            200,
            || (),
            |(), index, text| text.extend(piece(index)),
        )
        .unwrap();
        assert!(out == (0..200).flat_map(piece).collect::<Vec<u8>>());
    }
}
