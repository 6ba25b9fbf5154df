//! Finds the loops of a compiled method that poll for safepoints on their way round.
//!
//! The compilers put such a poll where the bytecode jumps back, so its scope says whose loop it is.
//! All of the loop then runs while that method is active, although no PcDesc says so.

use rustc_hash::FxHashSet;

use crate::unwind::{Flow, flow_of};

/// How many instructions may lie between a poll and the head of its loop.
const MAX_TO_HEAD: usize = 12;
/// Bounds the work for one method.
const MAX_STEPS: usize = 2_000_000;

/// The offsets of a loop's instructions, sorted.
pub(super) type Loop = Vec<u32>;

struct Graph {
    /// Each instruction's offset and flow.
    instructions: Vec<(u32, Flow)>,
    /// Each edge as the index that it goes to and the one that it comes from, sorted.
    edges: Vec<(u32, u32)>,
    steps: usize,
}

/// The loops of x86-64 `code` that go round through one of the `polls`, smallest first.
pub(super) fn loops(code: &[u8], polls: &[u32]) -> Vec<Loop> {
    if polls.is_empty() {
        return Vec::new();
    }
    let mut graph = Graph::new(code);
    let mut loops = Vec::new();
    for &poll in polls {
        // Otherwise the instructions were not decoded from their true starts.
        let Some(poll) = graph.index(poll.into()) else {
            return Vec::new();
        };
        loops.extend(graph.loop_through(poll));
    }
    loops.sort_by_key(Vec::len);
    loops
}

impl Graph {
    fn new(code: &[u8]) -> Self {
        let (mut instructions, mut at) = (Vec::new(), 0);
        while let Some((len, flow)) = code.get(at..).and_then(|rest| flow_of(rest, at as u64)) {
            instructions.push((at as u32, flow));
            at += len;
        }
        let mut graph = Self {
            instructions,
            edges: Vec::new(),
            steps: 0,
        };
        let edges = (0..graph.instructions.len() as u32)
            .flat_map(|from| graph.successors(from).map(move |to| (to, from)));
        graph.edges = edges.collect();
        graph.edges.sort_unstable();
        graph
    }

    fn index(&self, offset: u64) -> Option<u32> {
        let index = self
            .instructions
            .binary_search_by_key(&offset, |it| it.0.into());
        index.ok().map(|index| index as u32)
    }

    fn successors(&self, index: u32) -> impl Iterator<Item = u32> + use<> {
        let next = Some(index + 1).filter(|&next| (next as usize) < self.instructions.len());
        let both = match self.instructions[index as usize].1 {
            Flow::Next | Flow::Call => [next, None],
            Flow::Branch(to) => [next, self.index(to)],
            Flow::Jump(to) => [self.index(to), None],
            _ => [None, None],
        };
        both.into_iter().flatten()
    }

    fn predecessors(&self, index: u32) -> &[(u32, u32)] {
        let rest = &self.edges[self.edges.partition_point(|edge| edge.0 < index)..];
        &rest[..rest.iter().take_while(|edge| edge.0 == index).count()]
    }

    /// The smallest loop whose head comes soon after `poll`, with no call and one branch between.
    fn loop_through(&mut self, poll: u32) -> Option<Loop> {
        let (mut found, mut paths) = (Vec::new(), vec![(poll, 0, false)]);
        while let Some((at, distance, has_branched)) = paths.pop() {
            let is_join = at != poll && self.predecessors(at).len() > 1;
            let (flow, branches) = (
                self.instructions[at as usize].1,
                self.successors(at).count() > 1,
            );
            if let Some(body) = is_join.then(|| self.body(at, poll)).flatten() {
                found.push(body);
            } else if distance < MAX_TO_HEAD && flow != Flow::Call && !(branches && has_branched) {
                paths.extend(
                    self.successors(at)
                        .map(|to| (to, distance + 1, has_branched || branches)),
                );
            }
        }
        found.into_iter().min_by_key(Vec::len)
    }

    /// All that leads to `poll` without passing `head`. `None` if that can be entered another way.
    fn body(&mut self, head: u32, poll: u32) -> Option<Loop> {
        let mut body = FxHashSet::from_iter([head, poll]);
        let mut pending = vec![poll];
        while let Some(at) = pending.pop() {
            self.steps += 1;
            let edges = Some(self.predecessors(at))
                .filter(|it| !it.is_empty() && self.steps < MAX_STEPS)?;
            pending.extend(
                edges
                    .iter()
                    .map(|edge| edge.1)
                    .filter(|&from| body.insert(from)),
            );
        }
        let mut offsets =
            Vec::from_iter(body.into_iter().map(|it| self.instructions[it as usize].0));
        offsets.sort_unstable();
        Some(offsets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_what_goes_round_through_its_poll() {
        // nop; 1: nop; 2: dec %ecx; jnz 2b; test %eax,(%rdx); jnz 1b; nop; jnz 0; ret
        let code = b"\x90\x90\xff\xc9\x75\xfc\x85\x02\x75\xf7\x90\x75\xf3\xc3";
        assert_eq!(loops(code, &[6]), [[1, 2, 4, 6]]);
        assert!(loops(code, &[7]).is_empty());
        // A poll that comes before a loop is not that loop's: test %eax,(%rdx); 1: nop; jnz 1b; ret
        assert!(loops(b"\x85\x02\x90\x75\xfd\xc3", &[0]).is_empty());
    }
}
