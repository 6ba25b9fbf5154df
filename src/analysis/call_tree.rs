//! The call tree under one row, built only as far as it will be shown.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::hist::Hist;
use super::trie::{Ending, NO_NODE};
use crate::model::{FrameId, FrameTable, Weight};

/// Where a row's tree starts, and which way it goes.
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
    /// Of the event's total.
    OfTotal(f64),
    /// Of the branch's parent.
    OfParent(f64),
}

/// A function or call site in a [`CallTree`].
#[derive(Clone, Copy, Debug)]
pub struct Node {
    /// One of the frames that the node stands for.
    pub frame: FrameId,
    /// Zero for a root.
    pub depth: u32,
    /// Of the stacks that pass through it.
    pub weight: Weight,
    /// The part of `weight` whose chains end here.
    pub ending: Weight,
}

/// The callers or callees of one row.
#[derive(Clone, Debug, Default)]
pub struct CallTree {
    /// In depth-first order, the heaviest sibling first.
    pub nodes: Vec<Node>,
    /// The weight of all roots, shown or not.
    pub weight: Weight,
}

/// Stacks that have reached one node of the trie.
#[derive(Clone, Copy)]
struct Cursor {
    node: u32,
    followed: Followed,
    weight: Weight,
}

/// Which of the stacks through a node a cursor follows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Followed {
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
    parent: u32,
    first_child: u32,
    next_sibling: u32,
}

/// Builds trees, reusing its memory from one to the next.
pub struct TreeBuilder<'a> {
    hist: &'a Hist,
    code: &'a FrameTable,
    direction: Direction,
    threshold: Threshold,
    from_owners: bool,
    /// The cursors of the pending groups.
    cursors: Vec<Cursor>,
    /// Cursors that have just moved, and are yet to be grouped.
    moved: Vec<Cursor>,
    /// Groups yet to be visited, the next one last.
    pending: Vec<Group>,
    /// The index of each label's group, while cursors are being grouped. These are maps, since an
    /// array for all labels or nodes in each worker would take memory in proportion to the cores.
    group_of_label: FxHashMap<u32, usize>,
    /// The index in `own` of the row's own stacks through a node.
    own_of_node: FxHashMap<u32, u32>,
    own: Vec<OwnNode>,
}

impl<'a> TreeBuilder<'a> {
    /// `code` is that of the profile which `hist` was built from.
    pub fn new(
        hist: &'a Hist,
        code: &'a FrameTable,
        direction: Direction,
        threshold: Threshold,
    ) -> Self {
        let (cursors, moved, pending, group_of_label, own_of_node, own) = Default::default();
        Self {
            hist,
            code,
            direction,
            threshold,
            from_owners: false,
            cursors,
            moved,
            pending,
            group_of_label,
            own_of_node,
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

    /// The tree of the row at this index of the hist.
    pub fn build(&mut self, row: usize) -> CallTree {
        let mut tree = CallTree {
            nodes: Vec::new(),
            weight: self.hist.rows[row].children,
        };
        if !self.shows(tree.weight, tree.weight) {
            return tree;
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
        self.own.clear();
        self.own_of_node = FxHashMap::default();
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
                        followed: Followed::Own,
                        weight,
                    },
                ));
            }
            Direction::Callees if nodes.is_empty() => {
                self.start_at_outermost(hist.nodes_of(row), Followed::Own)
            }
            Direction::Callees => self.start_at_outermost(nodes, Followed::All),
            Direction::FromRoots => {
                self.start_at_outermost(nodes, Followed::Others);
                let roots = self
                    .own
                    .iter()
                    .filter(|own| trie.nodes[own.node as usize].parent == NO_NODE);
                let roots: Vec<Cursor> = roots
                    .map(|&OwnNode { node, weight, .. }| Cursor {
                        node,
                        followed: Followed::Own,
                        weight,
                    })
                    .collect();
                roots.into_iter().for_each(|root| self.advance(root));
            }
        }
    }

    /// Notes, at each node on their way to the root, the weight of these endings.
    fn trace_own(&mut self, endings: impl Iterator<Item = &'a Ending>) {
        let (nodes, mut new) = (&self.hist.trie.nodes, Vec::new());
        for ending in endings {
            let mut node = ending.node;
            let mut parent = loop {
                match self.own_of_node.get(&node) {
                    Some(&known) => break known,
                    None if node == NO_NODE => break NO_NODE,
                    None => new.push(node),
                }
                node = nodes[node as usize].parent;
            };
            for node in new.drain(..).rev() {
                let index = self.own.len() as u32;
                let link = |parent: &mut OwnNode| std::mem::replace(&mut parent.first_child, index);
                let next_sibling = self.own.get_mut(parent as usize).map_or(NO_NODE, link);
                self.own.push(OwnNode {
                    node,
                    weight: Weight::default(),
                    parent,
                    first_child: NO_NODE,
                    next_sibling,
                });
                self.own_of_node.insert(node, index);
                parent = index;
            }
            self.own[parent as usize].weight += ending.weight;
        }
        // Children come after their parents, so this order finishes each before it is passed up.
        for index in (0..self.own.len()).rev() {
            let OwnNode { parent, weight, .. } = self.own[index];
            if let Some(parent) = self.own.get_mut(parent as usize) {
                parent.weight += weight;
            }
        }
    }

    fn start_at_outermost(&mut self, nodes: &[u32], followed: Followed) {
        let mut covered = 0;
        for &node in nodes {
            if node >= covered {
                covered = self.hist.trie.nodes[node as usize].end;
                self.moved.extend(self.cursor_at(node, followed));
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
            let weight = self.weight_at(node, Followed::Others);
            if let Some(&outer) = enclosing.last() {
                self.moved[outer].weight = self.moved[outer].weight - weight;
            }
            enclosing.push(self.moved.len());
            self.moved.push(Cursor {
                node,
                followed: Followed::Others,
                weight,
            });
        }
        self.moved.retain(|cursor| cursor.weight.samples > 0);
    }

    #[inline]
    fn weight_at(&self, node: u32, followed: Followed) -> Weight {
        let own = || {
            let index = self.own_of_node.get(&node);
            index.map_or_else(Weight::default, |&at| self.own[at as usize].weight)
        };
        match followed {
            Followed::All => self.hist.trie.nodes[node as usize].weight,
            Followed::Own => own(),
            Followed::Others => self.hist.trie.nodes[node as usize].weight - own(),
        }
    }

    #[inline]
    fn cursor_at(&self, node: u32, followed: Followed) -> Option<Cursor> {
        let weight = self.weight_at(node, followed);
        (weight.samples > 0).then_some(Cursor {
            node,
            followed,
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
        if self.direction != Direction::Callers && cursor.followed == Followed::Own {
            let mut child = self.own[self.own_of_node[&cursor.node] as usize].first_child;
            while let Some(&OwnNode {
                node,
                weight,
                next_sibling,
                ..
            }) = self.own.get(child as usize)
            {
                self.descend(Cursor {
                    node,
                    followed: Followed::Own,
                    weight,
                });
                child = next_sibling;
            }
            return;
        }
        if self.direction != Direction::Callers {
            for node in trie.children(cursor.node) {
                if let Some(cursor) = self.cursor_at(node, cursor.followed) {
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
            // Mostly all cursors go on to one label.
            let index = match groups.first() {
                Some(first) if first.label != label => {
                    *self.group_of_label.entry(label).or_insert(groups.len())
                }
                _ => 0,
            };
            if index == groups.len() {
                groups.push(Group {
                    cursors: 0..0,
                    depth,
                    weight: Weight::default(),
                    label,
                });
            }
            groups[index].weight += cursor.weight;
            groups[index].cursors.end += 1;
        }
        // Clearing would take as long as the largest set of groups so far.
        (groups.iter().skip(1)).for_each(|group| _ = self.group_of_label.remove(&group.label));
        groups.retain(|group| self.shows(group.weight, parent));
        groups.sort_by(|a, b| {
            a.weight
                .period
                .cmp(&b.weight.period)
                .then_with(|| self.name(b).cmp(&self.name(a)))
        });
        let mut start = self.pending.last().map_or(0, |group| group.cursors.end);
        let heaviest = groups
            .len()
            .checked_sub(1)
            .map(|last| (groups[last].label, last));
        for (index, group) in groups.iter_mut().enumerate() {
            if heaviest != Some((group.label, index)) {
                self.group_of_label.insert(group.label, index);
            }
            (group.cursors, start) = (start..start, start + group.cursors.end);
        }
        self.cursors.resize(
            start,
            Cursor {
                node: 0,
                followed: Followed::All,
                weight: Weight::default(),
            },
        );
        for cursor in self.moved.drain(..) {
            let label = label_of(&cursor);
            let index = heaviest.filter(|it| it.0 == label).map(|it| it.1);
            if let Some(index) = index.or_else(|| self.group_of_label.get(&label).copied()) {
                let end = &mut groups[index].cursors.end;
                self.cursors[*end] = cursor;
                *end += 1;
            }
        }
        (groups.iter().rev().skip(1)).for_each(|it| _ = self.group_of_label.remove(&it.label));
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
