//! Text that is made in any order and written in one.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};

use super::{map_with, width};

/// How many bytes may wait for an earlier piece while their workers go on.
const PARKED_LIMIT: usize = 2 << 20;

struct Queue<'a> {
    out: &'a mut (dyn Write + Send),
    outcome: io::Result<()>,
    next: usize,
    parked: BTreeMap<usize, Vec<u8>>,
    parked_len: usize,
    /// Buffers whose pieces have been written.
    spare: Vec<Vec<u8>>,
}

/// Hands a piece in even if rendering panics, so that no worker waits for ever.
struct Piece<'a, 'b> {
    index: usize,
    text: &'a mut Vec<u8>,
    queue: &'a Mutex<Queue<'b>>,
    changed: &'a Condvar,
}

/// Renders pieces `0..count` in parallel, and writes them in order.
/// Memory does not grow with the output.
pub fn write_in_order<S: Send>(
    out: &mut (dyn Write + Send),
    count: usize,
    new_state: impl Fn() -> S,
    render: impl Fn(&mut S, usize, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    let queue = Mutex::new(Queue {
        out,
        outcome: Ok(()),
        next: 0,
        parked: BTreeMap::new(),
        parked_len: 0,
        spare: Vec::new(),
    });
    let changed = Condvar::new();
    let mut states: Vec<_> = (0..width().min(count))
        .map(|_| (new_state(), Vec::new()))
        .collect();
    map_with(&mut states, count, |(state, text), index| {
        let piece = Piece {
            index,
            text,
            queue: &queue,
            changed: &changed,
        };
        if queue.try_lock().map_or(true, |queue| queue.outcome.is_ok()) {
            render(state, index, piece.text);
        }
    });
    let queue = queue.into_inner().unwrap_or_else(PoisonError::into_inner);
    queue.outcome
}

impl Drop for Piece<'_, '_> {
    fn drop(&mut self) {
        let size = self.text.capacity();
        let must_wait =
            |queue: &mut Queue| queue.next != self.index && queue.parked_len + size > PARKED_LIMIT;
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = &mut *self
            .changed
            .wait_while(queue, must_wait)
            .unwrap_or_else(PoisonError::into_inner);
        if queue.next != self.index {
            let text = std::mem::replace(self.text, queue.spare.pop().unwrap_or_default());
            queue.parked_len += size;
            queue.parked.insert(self.index, text);
            return;
        }
        queue.write(self.text);
        while let Some(mut text) = queue.parked.remove(&queue.next) {
            queue.parked_len -= text.capacity();
            queue.write(&mut text);
            queue.spare.push(text);
        }
        self.changed.notify_all();
    }
}

impl Queue<'_> {
    fn write(&mut self, text: &mut Vec<u8>) {
        if self.outcome.is_ok() {
            self.outcome = self.out.write_all(text);
        }
        text.clear();
        self.next += 1;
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
