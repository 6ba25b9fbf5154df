//! The boxes of a flame graph: the widest nodes of the tree of all stacks.

use std::ops::AddAssign;

use super::Options;
use crate::analysis::PrefixTree;
use crate::base::Interner;
use crate::model::{FunctionId, Weight};
use crate::views::flame_layout::{self, FlameLayout};
use crate::views::stacks::{Kind, Stacks};

/// More would make the file slow to open. What is left out is narrower than all of these.
const MOST_NODES: usize = 100_000;

#[derive(Clone, Copy, Default)]
struct Cost {
    /// In the baseline of a differential graph.
    old: Weight,
    new: Weight,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Label {
    pub name: String,
    /// What a tooltip adds to the name.
    pub place: String,
    /// `None` for what is no frame.
    pub kind: Option<Kind>,
}

/// Its label is an index into [`Boxes::labels`], with its cost in the baseline.
pub(super) type Cell = flame_layout::Cell<(usize, Weight)>;

pub(super) struct Boxes {
    pub layout: FlameLayout<(usize, Weight)>,
    pub labels: Interner<Label>,
    /// Some boxes stand for several that are too narrow.
    pub is_partial: bool,
    /// The baseline's period in stacks that no longer occur.
    pub gone: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.old += other.old;
        self.new += other.new;
    }
}

impl Label {
    fn plain(name: &str, place: &str) -> Self {
        Self {
            name: name.into(),
            place: place.into(),
            kind: None,
        }
    }

    fn of(stacks: &Stacks, function: FunctionId) -> Self {
        let (object, kind) = (&stacks.object_of(function).name, stacks.kind(function));
        Self {
            name: stacks.code.function(function).text().into(),
            place: match kind {
                Kind::Inlined => format!("inlined, {object}"),
                Kind::Wait => "not running".into(),
                Kind::Cut => "frames are missing here".into(),
                Kind::User | Kind::Kernel | Kind::Jit | Kind::Python | Kind::Java => {
                    object.to_string()
                }
            },
            kind: Some(kind),
        }
    }
}

impl Boxes {
    pub fn new(stacks: &Stacks, options: &Options) -> Self {
        let (tree, costs, labels) = grow(stacks, options);
        let floor = floor(&costs);
        let is_kept = |node: usize| node == 0 || costs[node].new.period > floor;
        let (mut narrow, mut gone) = (vec![Cost::default(); costs.len()], 0u64);
        for node in (1..costs.len()).filter(|&node| !is_kept(node)) {
            let (parent, cost) = (tree.parent(node), costs[node]);
            if cost.new.period > 0 {
                narrow[parent] += cost;
            } else if costs[parent].new.period > 0 {
                gone = gone.saturating_add(cost.old.period);
            }
        }
        let mut boxes = Self {
            layout: FlameLayout::new(),
            labels: Interner::default(),
            is_partial: floor > 0,
            gone,
        };
        let (all, rest) = (
            Label::plain("all", ""),
            Label::plain("[narrower frames]", "filter to see them"),
        );
        let mut path: Vec<usize> = Vec::new();
        let walk = [(0, 0)].into_iter().chain(tree.walk(&labels, is_kept));
        for step in walk.map(Some).chain([None]) {
            while path.len() > step.map_or(0, |(_, depth)| depth) {
                let (depth, ended) = (path.len(), path.pop().unwrap_or(0));
                if narrow[ended].new.period > 0 {
                    boxes.push(depth, &rest, narrow[ended]);
                }
            }
            if let Some((node, depth)) = step {
                boxes.push(
                    depth,
                    if node == 0 {
                        &all
                    } else {
                        &labels[tree.label(node)]
                    },
                    costs[node],
                );
                path.push(node);
            }
        }
        boxes
    }

    fn push(&mut self, depth: usize, label: &Label, cost: Cost) {
        let known = self.labels.get_index_of(label);
        let label = known.unwrap_or_else(|| self.labels.insert_full(label.clone()).0);
        self.layout.push(depth, (label, cost.old), cost.new);
    }
}

/// The tree of all stacks, the cost of each node with its descendants, and what labels stand for.
fn grow(stacks: &Stacks, options: &Options) -> (PrefixTree, Vec<Cost>, Vec<Label>) {
    let mut comms = Interner::default();
    let threads = stacks.threads.iter();
    let comm_of: Vec<Option<usize>> = threads
        .map(|thread| Some(comms.insert_full(thread.comm?).0))
        .collect();
    let (mut tree, mut costs) = (PrefixTree::default(), vec![Cost::default()]);
    for (entry, thread) in stacks.entries() {
        // A renamed program would have nothing in common with its baseline.
        let comm = comm_of[thread].filter(|_| !options.is_differential());
        let comm = comm.map(|comm| (stacks.code.functions().len() + comm) as u32);
        let labels = comm
            .into_iter()
            .chain(stacks.functions_of(entry).map(|it| it.0));
        let node = match options.reverse {
            true => tree.insert(labels.rev()),
            false => tree.insert(labels),
        };
        costs.resize(tree.node_count(), Cost::default());
        match stacks.threads[thread].source < options.baselines {
            true => costs[node].old += entry.weight,
            false => costs[node].new += entry.weight,
        }
    }
    for node in (1..costs.len()).rev() {
        let cost = costs[node];
        costs[tree.parent(node)] += cost;
    }
    let functions = stacks.code.function_ids().map(|it| Label::of(stacks, it));
    let comms = comms
        .iter()
        .map(|comm| Label::plain(&comm.text(), "command"));
    (tree, costs, functions.chain(comms).collect())
}

/// The period that no more than [`MOST_NODES`] nodes exceed.
fn floor(costs: &[Cost]) -> u64 {
    let mut periods: Vec<u64> = costs.iter().map(|cost| cost.new.period).collect();
    match periods.len().checked_sub(MOST_NODES + 1) {
        Some(index) => *periods.select_nth_unstable(index).1,
        None => 0,
    }
}
