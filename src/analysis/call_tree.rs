//! The call tree under one row, built only as far as it will be shown.

use std::ops::Range;

use super::hist::Hist;
use super::trie::{Ending, NO_NODE};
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

/// Stacks that have reached one node of the trie.
#[derive(Clone, Copy)]
struct Cursor {
    node: u32,
    share: Share,
    weight: Weight,
}

/// Which of the stacks through a node a cursor follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Share {
    All,
    /// Those whose own cost goes to the row.
    Own,
    Others,
}

/// Cursors that have passed the same labels.
struct Group {
    cursors: Range<usize>,
    depth: u32,
    weight: Weight,
    label: u32,
}

/// A node that the row's own stacks pass through. They are linked into a tree of their own, since
/// a node may have very many other children.
#[derive(Clone, Copy)]
struct OwnNode {
    node: u32,
    weight: Weight,
    first_child: u32,
    next_sibling: u32,
}

/// Builds trees, reusing its memory from one to the next.
pub struct TreeBuilder<'a> {
    hist: &'a Hist,
    code: &'a Code,
    direction: Direction,
    threshold: Threshold,
    from_owners: bool,
    /// The cursors of the pending groups.
    cursors: Vec<Cursor>,
    /// Cursors that have just moved, and are yet to be grouped.
    moved: Vec<Cursor>,
    /// Groups yet to be visited, the next one last.
    pending: Vec<Group>,
    /// For each label, one more than its index in `pending` while cursors are being grouped.
    slots: Vec<u32>,
    /// For each node, one more than the index in `own` of the row's own stacks through it.
    own_slots: Vec<u32>,
    own: Vec<OwnNode>,
}

impl<'a> TreeBuilder<'a> {
    pub fn new(hist: &'a Hist, code: &'a Code, direction: Direction, threshold: Threshold) -> Self {
        let (cursors, moved, pending, slots, own_slots, own) = Default::default();
        Self {
            hist,
            code,
            direction,
            threshold,
            from_owners: false,
            cursors,
            moved,
            pending,
            slots,
            own_slots,
            own,
        }
    }

    /// Starts callers at the row's own function, not at the code that is inlined into it.
    pub fn starting_at_owners(self) -> Self {
        Self {
            from_owners: true,
            ..self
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
        if self.slots.is_empty() {
            self.slots = vec![0; self.hist.trie.steps.labels.len()];
            self.own_slots = vec![0; self.hist.trie.nodes.len()];
        }
        self.start(row);
        self.regroup(0, tree.weight);
        while let Some(Group {
            cursors,
            depth,
            weight,
            label,
        }) = self.pending.pop()
        {
            cursors.for_each(|index| self.advance(self.cursors[index]));
            let ending = weight - self.moved.iter().map(|cursor| cursor.weight).sum();
            tree.nodes.push(Node {
                frame: self.hist.trie.steps.labels[label as usize],
                depth,
                weight,
                ending,
            });
            self.regroup(depth + 1, weight);
        }
        self.own
            .drain(..)
            .for_each(|own| self.own_slots[own.node as usize] = 0);
        tree
    }

    /// Places the first cursors.
    fn start(&mut self, row: usize) {
        let (hist, trie) = (self.hist, &self.hist.trie);
        let endings = hist
            .endings_of(row)
            .iter()
            .map(|&ending| &trie.endings[ending as usize]);
        let nodes = if hist.options.children {
            hist.nodes_of(row)
        } else {
            &[]
        };
        if self.direction != Direction::Callers || !nodes.is_empty() {
            self.trace_own(endings.clone());
        }
        match self.direction {
            Direction::Callers => {
                self.start_at_innermost(nodes);
                self.moved.extend(endings.map(
                    |&Ending {
                         node,
                         owner,
                         weight,
                         ..
                     }| Cursor {
                        node: if self.from_owners { owner } else { node },
                        share: Share::Own,
                        weight,
                    },
                ));
            }
            Direction::Callees if nodes.is_empty() => {
                self.start_at_outermost(hist.nodes_of(row), Share::Own)
            }
            Direction::Callees => self.start_at_outermost(nodes, Share::All),
            Direction::FromRoots => {
                self.start_at_outermost(nodes, Share::Others);
                let roots = self
                    .own
                    .iter()
                    .filter(|own| trie.nodes[own.node as usize].parent == NO_NODE);
                let roots: Vec<Cursor> = roots
                    .map(|&OwnNode { node, weight, .. }| Cursor {
                        node,
                        share: Share::Own,
                        weight,
                    })
                    .collect();
                roots.into_iter().for_each(|root| self.advance(root));
            }
        }
    }

    /// Notes, at each node on their way to the root, the weight of these endings.
    fn trace_own(&mut self, endings: impl Iterator<Item = &'a Ending>) {
        let nodes = &self.hist.trie.nodes;
        for ending in endings {
            let mut node = ending.node;
            while node != NO_NODE && self.own_slots[node as usize] == 0 {
                self.own.push(OwnNode {
                    node,
                    weight: Weight::default(),
                    first_child: NO_NODE,
                    next_sibling: NO_NODE,
                });
                self.own_slots[node as usize] = self.own.len() as u32;
                node = nodes[node as usize].parent;
            }
            self.own[self.own_slots[ending.node as usize] as usize - 1].weight += ending.weight;
        }
        // Children come after their parents, so this order finishes each before it is passed up.
        let mut order: Vec<(u32, u32)> = self.own.iter().map(|own| own.node).zip(0..).collect();
        order.sort_unstable();
        for (node, index) in order.into_iter().rev() {
            if let Some(&slot) = self.own_slots.get(nodes[node as usize].parent as usize) {
                let weight = self.own[index as usize].weight;
                let parent = &mut self.own[slot as usize - 1];
                parent.weight += weight;
                self.own[index as usize].next_sibling =
                    std::mem::replace(&mut parent.first_child, index);
            }
        }
    }

    fn start_at_outermost(&mut self, nodes: &[u32], share: Share) {
        let mut covered = 0;
        for &node in nodes {
            if node >= covered {
                covered = self.hist.trie.nodes[node as usize].end;
                self.moved.extend(self.cursor_at(node, share));
            }
        }
    }

    /// Starts the stacks of other rows at the last of `nodes` that they pass through.
    fn start_at_innermost(&mut self, nodes: &[u32]) {
        let mut enclosing: Vec<usize> = Vec::new();
        for &node in nodes {
            let has_ended = |outer: &mut usize| {
                self.hist.trie.nodes[self.moved[*outer].node as usize].end <= node
            };
            while enclosing.pop_if(has_ended).is_some() {}
            let weight = self.weight_at(node, Share::Others);
            if let Some(&outer) = enclosing.last() {
                self.moved[outer].weight = self.moved[outer].weight - weight;
            }
            enclosing.push(self.moved.len());
            self.moved.push(Cursor {
                node,
                share: Share::Others,
                weight,
            });
        }
        self.moved.retain(|cursor| cursor.weight.samples > 0);
    }

    #[inline]
    fn weight_at(&self, node: u32, share: Share) -> Weight {
        let own = || {
            self.own_slots[node as usize]
                .checked_sub(1)
                .map_or_else(Weight::default, |slot| self.own[slot as usize].weight)
        };
        match share {
            Share::All => self.hist.trie.nodes[node as usize].weight,
            Share::Own => own(),
            Share::Others => self.hist.trie.nodes[node as usize].weight - own(),
        }
    }

    #[inline]
    fn cursor_at(&self, node: u32, share: Share) -> Option<Cursor> {
        let weight = self.weight_at(node, share);
        (weight.samples > 0).then_some(Cursor {
            node,
            share,
            weight,
        })
    }

    /// Takes a cursor that has just moved to a child.
    #[inline]
    fn descend(&mut self, cursor: Cursor) {
        match self.hist.trie.repeats_parent(cursor.node) {
            true => self.advance(cursor),
            false => self.moved.push(cursor),
        }
    }

    #[inline]
    fn advance(&mut self, cursor: Cursor) {
        let trie = &self.hist.trie;
        if self.direction != Direction::Callers && cursor.share == Share::Own {
            let mut child = self.own[self.own_slots[cursor.node as usize] as usize - 1].first_child;
            while let Some(&OwnNode {
                node,
                weight,
                next_sibling,
                ..
            }) = self.own.get(child as usize)
            {
                self.descend(Cursor {
                    node,
                    share: Share::Own,
                    weight,
                });
                child = next_sibling;
            }
            return;
        }
        if self.direction != Direction::Callers {
            for node in trie.children(cursor.node) {
                if let Some(cursor) = self.cursor_at(node, cursor.share) {
                    self.descend(cursor);
                }
            }
            return;
        }
        let mut node = trie.nodes[cursor.node as usize].parent;
        if trie.repeats_parent(cursor.node) {
            node = trie.nodes[node as usize].parent;
        }
        if trie.nodes[node as usize].parent != NO_NODE {
            self.moved.push(Cursor { node, ..cursor });
        }
    }

    fn shows(&self, weight: Weight, parent: Weight) -> bool {
        let (percent, whole) = match self.threshold {
            Threshold::OfTotal(percent) => (percent, self.hist.total),
            Threshold::OfParent(percent) => (percent, parent),
        };
        whole.percent(weight.period) >= percent
    }

    /// Groups the cursors that have moved by their labels, and keeps the groups worth showing.
    fn regroup(&mut self, depth: u32, parent: Weight) {
        let trie = &self.hist.trie;
        let label_of = |cursor: &Cursor| {
            trie.steps.steps[trie.nodes[cursor.node as usize].step as usize].label
        };
        let mut groups: Vec<Group> = Vec::new();
        for cursor in &self.moved {
            let label = label_of(cursor);
            let slot = &mut self.slots[label as usize];
            if *slot == 0 {
                groups.push(Group {
                    cursors: 0..0,
                    depth,
                    weight: Weight::default(),
                    label,
                });
                *slot = groups.len() as u32;
            }
            groups[*slot as usize - 1].weight += cursor.weight;
            groups[*slot as usize - 1].cursors.end += 1;
        }
        groups
            .iter()
            .for_each(|group| self.slots[group.label as usize] = 0);
        groups.retain(|group| self.shows(group.weight, parent));
        groups.sort_by(|a, b| {
            a.weight
                .period
                .cmp(&b.weight.period)
                .then_with(|| self.name(b).cmp(&self.name(a)))
        });
        let mut start = self.pending.last().map_or(0, |group| group.cursors.end);
        for (group, slot) in groups.iter_mut().zip(1..) {
            self.slots[group.label as usize] = slot;
            (group.cursors, start) = (start..start, start + group.cursors.end);
        }
        self.cursors.resize(
            start,
            Cursor {
                node: 0,
                share: Share::All,
                weight: Weight::default(),
            },
        );
        for cursor in self.moved.drain(..) {
            if let Some(slot) = self.slots[label_of(&cursor) as usize].checked_sub(1) {
                let end = &mut groups[slot as usize].cursors.end;
                self.cursors[*end] = cursor;
                *end += 1;
            }
        }
        groups
            .iter()
            .for_each(|group| self.slots[group.label as usize] = 0);
        self.pending.append(&mut groups);
    }

    fn name(&self, group: &Group) -> impl Ord + 'a {
        let (code, by_line) = (self.code, self.hist.options.nodes_by_line);
        let frame = code.frame(self.hist.trie.steps.labels[group.label as usize]);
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
