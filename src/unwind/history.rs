//! Earlier stacks of each thread, from which a stack continues where its copy ran out.

use rustc_hash::FxHashMap;

use super::live::Witnessed;
use super::walk::Step;
use super::{MAX_FRAMES, Snapshot};

/// How many frames two stacks must share, up to the cut, to be taken for the same calls.
const MIN_OVERLAP: usize = 3;
/// A thread's outermost frames (`_start` and two of libc's) stay for as long as it lives.
const PERMANENT_FRAMES: usize = 3;
const MAX_REMEMBERED_DEPTH: usize = 8 * MAX_FRAMES;
/// Past this many frames in all, everything is forgotten. A thread counts for [`THREAD_COST`].
const MAX_REMEMBERED_FRAMES: usize = 1 << 19;
const THREAD_COST: usize = 8;

#[derive(Default)]
pub(super) struct History {
    stacks: FxHashMap<u32, Stack>,
    held: usize,
}

/// The latest whole stack of a thread.
#[derive(Default)]
struct Stack {
    /// Outermost first.
    steps: Vec<Step>,
    /// The live memory on which it rests.
    witnessed: Vec<Witnessed>,
}

impl Stack {
    fn cost(&self) -> usize {
        THREAD_COST + self.steps.capacity() + self.witnessed.capacity()
    }
}

impl History {
    /// Keeps a whole stack, given innermost frame first.
    pub fn remember(&mut self, tid: u32, steps: &[Step], witnessed: &[Witnessed]) {
        if self.held > MAX_REMEMBERED_FRAMES {
            self.clear();
        }
        let stack = self.stacks.entry(tid).or_insert_with(|| {
            self.held += THREAD_COST;
            Stack::default()
        });
        self.held -= stack.cost();
        stack.steps.clear();
        stack
            .steps
            .extend(steps.iter().rev().take(MAX_REMEMBERED_DEPTH));
        witnessed.clone_into(&mut stack.witnessed);
        self.held += stack.cost();
    }

    /// The callers of the last of `steps`, outermost first, and the live memory on which they rest.
    pub fn callers(&self, snapshot: &Snapshot, steps: &[Step]) -> Option<(&[Step], &[Witnessed])> {
        let earlier = self.stacks.get(&snapshot.tid)?;
        // `execve` frees the stack, and then goes on for a while with the same registers.
        let vanished = || {
            let (last, callers) = earlier.steps.split_last()?;
            (snapshot.stack.is_empty() && matches!(steps, [only] if is_same((last, only))))
                .then_some(callers)
        };
        let callers = callers(&earlier.steps, steps).or_else(vanished)?;
        Some((callers, &earlier.witnessed))
    }

    pub fn forget(&mut self, tid: u32) {
        if let Some(stack) = self.stacks.remove(&tid) {
            self.held -= stack.cost();
        }
    }

    pub fn clear(&mut self) {
        self.stacks.clear();
        self.held = 0;
    }
}

fn callers<'a>(earlier: &'a [Step], steps: &[Step]) -> Option<&'a [Step]> {
    let last = steps.last()?;
    // Frames from the kernel's chain have no stack pointer, so the last that has one is the anchor.
    let unplaced = steps.iter().rev().position(|step| step.sp.is_some())?;
    let anchor = &steps[steps.len() - 1 - unplaced];

    let by_overlap = || {
        let place = earlier.iter().position(|old| is_same((old, anchor)))?;
        let depth = place.checked_sub(unplaced)?;
        let pairs = earlier[depth..].iter().zip(steps.iter().rev());
        (pairs.take_while(|&pair| is_same(pair)).count() >= MIN_OVERLAP.max(unplaced + 1))
            .then_some(depth)
    };
    let by_permanence = || {
        let mut outermost = earlier.iter().take(PERMANENT_FRAMES);
        outermost.position(|old| is_same((old, last)))
    };
    Some(&earlier[..by_overlap().or_else(by_permanence)?])
}

fn is_same((old, new): (&Step, &Step)) -> bool {
    old.frame == new.frame && (new.sp.is_none() || old.sp == new.sp)
}
