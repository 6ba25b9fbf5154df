//! The call tree under one row, built only as far as it will be shown.

use std::ops::Range;

use super::hist::Hist;
use crate::profile::{Code, FrameId, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// perf's `caller` order: the row's own samples from their roots, the others from the row.
    FromRoots,
    /// From the row down to what it calls.
    Callees,
    /// perf's `callee` order: from the row up to who calls it.
    Callers,
}

/// The percentage below which a branch is left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    OfTotal(f64),
    OfParent(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// One of the frames that the node stands for.
    pub frame: FrameId,
    /// Zero for a root.
    pub depth: u32,
    pub weight: Weight,
    /// The part of `weight` whose chains end here.
    pub ending: Weight,
}

/// Nodes in depth-first order, the heaviest sibling first.
#[derive(Clone, Debug, Default)]
pub struct CallTree {
    pub nodes: Vec<Node>,
    /// The weight of all roots, shown or not.
    pub weight: Weight,
}

/// What is left of one path's chain.
#[derive(Clone, Copy)]
struct Chain<'a> {
    steps: &'a [u32],
    weight: Weight,
}

/// Chains that have had the same nodes so far, and share the next.
struct Group {
    chains: Range<usize>,
    depth: u32,
    weight: Weight,
    node: u32,
}

/// Builds trees, reusing its memory from one to the next.
pub struct TreeBuilder<'a> {
    hist: &'a Hist,
    code: &'a Code,
    direction: Direction,
    threshold: Threshold,
    chains: Vec<Chain<'a>>,
    unsorted: Vec<(u32, Chain<'a>)>,
    /// Groups yet to be visited, the next one last.
    pending: Vec<Group>,
    /// For each node, one more than its index in `pending` while a group is being split.
    slots: Vec<u32>,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(hist: &'a Hist, code: &'a Code, direction: Direction, threshold: Threshold) -> Self {
        let (chains, unsorted, pending, slots) = Default::default();
        Self {
            hist,
            code,
            direction,
            threshold,
            chains,
            unsorted,
            pending,
            slots,
        }
    }

    pub fn build(&mut self, row: usize) -> CallTree {
        let mut tree = CallTree {
            nodes: Vec::new(),
            weight: self.hist.rows[row].children,
        };
        if !self.shows(tree.weight, tree.weight) {
            return tree;
        }
        self.slots.resize(self.hist.paths.nodes.len(), 0);
        self.gather(row);
        self.split(0..self.chains.len(), 0, 0, tree.weight);
        while let Some(Group {
            chains,
            depth,
            weight,
            ..
        }) = self.pending.pop()
        {
            let first = self.chains[chains.start].steps;
            let others = &self.chains[chains.start + 1..chains.end];
            let shared = others.iter().fold(first.len(), |shared, chain| {
                self.shared(first, chain.steps, shared)
            });
            tree.nodes.extend((0..shared).map(|index| Node {
                frame: self.hist.paths.nodes[self.node(first, index) as usize],
                depth: depth + index as u32,
                weight,
                ending: Weight::default(),
            }));
            let ending = self.split(chains, shared, depth + shared as u32, weight);
            tree.nodes
                .last_mut()
                .into_iter()
                .for_each(|last| last.ending = ending);
        }
        tree
    }

    fn gather(&mut self, row: usize) {
        let (paths, class) = (&self.hist.paths, self.hist.rows[row].frame_class);
        let in_row = |step: &u32| paths.steps[*step as usize].class == class;
        self.chains.clear();
        self.chains
            .extend(self.hist.members(row).iter().map(|&index| {
                let path = paths.get(index as usize);
                let is_own = in_row(&path.steps[path.own]);
                let steps = match self.direction {
                    Direction::FromRoots | Direction::Callers if is_own => path.steps,
                    Direction::Callers => {
                        &path.steps[path.steps.iter().position(in_row).unwrap_or(0)..]
                    }
                    _ => &path.steps[..=path.steps.iter().rposition(in_row).unwrap_or(0)],
                };
                Chain {
                    steps,
                    weight: paths.weights[index as usize].all,
                }
            }));
    }

    /// The node `index` steps into a chain.
    #[inline]
    fn node(&self, steps: &[u32], index: usize) -> u32 {
        let at = if self.direction == Direction::Callers {
            index
        } else {
            steps.len() - 1 - index
        };
        self.hist.paths.steps[steps[at] as usize].node
    }

    /// How many nodes two chains of one group start with in common, up to `most`.
    #[inline]
    fn shared(&self, a: &[u32], b: &[u32], most: usize) -> usize {
        let most = most.min(b.len());
        (1..most)
            .find(|&index| self.node(a, index) != self.node(b, index))
            .unwrap_or(most)
    }

    fn shows(&self, weight: Weight, parent: Weight) -> bool {
        let (percent, whole) = match self.threshold {
            Threshold::OfTotal(percent) => (percent, self.hist.total),
            Threshold::OfParent(percent) => (percent, parent),
        };
        weight.period as f64 * 100.0 >= percent * whole.period as f64
    }

    /// Moves `chains` on by `skip` nodes and regroups them by the next. Returns the weight of
    /// those that have none.
    fn split(&mut self, chains: Range<usize>, skip: usize, depth: u32, parent: Weight) -> Weight {
        let (first_group, mut ending) = (self.pending.len(), Weight::default());
        self.unsorted.clear();
        for index in chains.clone() {
            let Chain { steps, weight } = self.chains[index];
            if steps.len() == skip {
                ending += weight;
                continue;
            }
            let node = self.node(steps, skip);
            let slot = &mut self.slots[node as usize];
            if *slot == 0 {
                self.pending.push(Group {
                    chains: 0..0,
                    depth,
                    weight: Weight::default(),
                    node,
                });
                *slot = self.pending.len() as u32;
            }
            let group = &mut self.pending[*slot as usize - 1];
            group.weight += weight;
            group.chains.end += 1;
            let steps = if self.direction == Direction::Callers {
                &steps[skip..]
            } else {
                &steps[..steps.len() - skip]
            };
            self.unsorted.push((*slot - 1, Chain { steps, weight }));
        }
        let mut start = chains.start;
        for group in &mut self.pending[first_group..] {
            self.slots[group.node as usize] = 0;
            (group.chains, start) = (start..start, start + group.chains.end);
        }
        for &(group, chain) in &self.unsorted {
            let end = &mut self.pending[group as usize].chains.end;
            self.chains[*end] = chain;
            *end += 1;
        }
        let mut groups = self.pending.split_off(first_group);
        groups.retain(|group| self.shows(group.weight, parent));
        groups.sort_by(|a, b| {
            a.weight
                .period
                .cmp(&b.weight.period)
                .then_with(|| self.name(b).cmp(&self.name(a)))
        });
        self.pending.append(&mut groups);
        ending
    }

    fn name(&self, group: &Group) -> impl Ord + 'a {
        let (code, by_line) = (self.code, self.hist.options.nodes_by_line);
        let frame = code.frame(self.hist.paths.nodes[group.node as usize]);
        let line = frame
            .source
            .filter(|_| by_line)
            .map(|at| (code.file(at), at.line));
        let site = (by_line && line.is_none()).then(|| code.location_order(frame.location));
        (code.function_order(frame.function), line, site)
    }
}

impl CallTree {
    /// For each node, whether no later sibling follows it.
    pub fn last_siblings(&self) -> Vec<bool> {
        let mut followed: Vec<bool> = Vec::new();
        let from_the_end = self.nodes.iter().rev().map(|node| {
            followed.resize(node.depth as usize + 1, false);
            !std::mem::replace(&mut followed[node.depth as usize], true)
        });
        let mut last: Vec<bool> = from_the_end.collect();
        last.reverse();
        last
    }
}
