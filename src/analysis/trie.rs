//! An event's stacks as trees from their roots. Rows and call trees are read from it, so their
//! cost follows the number of its nodes rather than the depth of every stack.

use rayon::prelude::*;

use super::hist::HistOptions;
use super::prefix_tree::PrefixTree;
use super::sort_key::SortKey;
use super::steps::{Classes, StepMap, Steps};
use crate::base::{CpuMode, parallel};
use crate::model::{Entry, FrameTable, LocationId, Profile, Weight};

pub(super) const NO_NODE: u32 = u32::MAX;
/// Fewer are not worth a thread.
const ENTRIES_PER_PART: usize = 4096;

/// Nodes are in depth-first order. Each class of entries has roots of its own, which are no frames.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TrieNode {
    /// [`NO_NODE`] for a root.
    pub parent: u32,
    /// An index into [`Steps::steps`]; for a root, the class of its entries.
    pub step: u32,
    /// The index after its last descendant.
    pub end: u32,
    /// Of all the stacks that pass through it.
    pub weight: Weight,
}

/// The stacks that end at one node.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ending {
    pub node: u32,
    /// The node that their own cost goes to: `node`, or the function that it is inlined into.
    pub owner: u32,
    pub weight: Weight,
    pub kernel: u64,
    pub user: u64,
}

pub(super) struct Trie {
    pub nodes: Vec<TrieNode>,
    /// In order of their owners.
    pub endings: Vec<Ending>,
    pub steps: Steps,
    /// Numbers the values of the keys that come from entries.
    pub entry_classes: Classes,
}

/// Builds the part of a trie that some of the entries make.
struct Builder<'a> {
    code: &'a FrameTable,
    steps: &'a StepMap,
    part: Part,
    /// For each node, the index of its ending, or [`NO_NODE`].
    ending_of: Vec<u32>,
    /// The root of the previous entry.
    last_root: u32,
    /// The callers of the previous entry from its root, each with the node that it led to. Most
    /// entries start alike, so this saves 6% of a report of deep stacks.
    last_callers: Vec<(LocationId, u32)>,
}

#[derive(Default)]
struct Part {
    /// The first label of each sequence is a class of entries, and the others are steps.
    tree: PrefixTree,
    endings: Vec<Ending>,
}

impl Trie {
    /// Of an event, weighed by the value at this index of its list. `keep` says which entries count.
    pub fn build(
        profile: &Profile,
        (event, value): (usize, usize),
        options: &HistOptions,
        keep: impl Fn(&Entry) -> bool + Sync,
    ) -> Self {
        let code = profile.code();
        let in_query = |key: &SortKey| {
            let index = profile.label_index(key.entry_label()?);
            Some((
                *key,
                index.expect("the query was made with SortKey::require"),
            ))
        };
        let entry_keys: Vec<(SortKey, usize)> = options.keys.iter().filter_map(in_query).collect();
        let (event, mut entry_classes) = (&profile.events[event], Classes::default());
        // Each entry that counts: its index and its class.
        let mut kept = Vec::with_capacity(event.entries().len());
        let classify = || {
            for (index, entry) in (0u32..).zip(event.entries()).filter(|(_, it)| keep(it)) {
                let values = entry_keys
                    .iter()
                    .map(|(key, at)| key.of_entry(code, &entry, *at));
                let class = match kept.last() {
                    Some(&(_, last)) if entry_classes.is(last, values.clone()) => last,
                    _ => entry_classes.intern(values),
                };
                kept.push((index, class));
            }
        };
        let ((map, steps), ()) = rayon::join(|| StepMap::build(code, options, event), classify);

        // Each worker makes a trie of its own. They need not be merged: rows and call trees add up
        // the nodes that are alike. But each repeats the common nodes, so they must be few.
        let count = parallel::width().min(1 + (kept.len() / ENTRIES_PER_PART).isqrt());
        let size = kept.len().div_ceil(count).max(1);
        let parts: Vec<_> = kept.chunks(size).collect();
        let parts = parallel::map(parts.len(), |part| {
            let mut builder = Builder {
                code,
                steps: &map,
                part: Part::default(),
                ending_of: Vec::new(),
                last_root: NO_NODE,
                last_callers: Vec::new(),
            };
            for &(index, class) in parts[part] {
                let entry = event.entry(index as usize);
                builder.add(class, &entry, entry.weight_by(value), options.stacks);
            }
            builder.part
        });
        let (nodes, endings) = join(parts);
        Self {
            nodes,
            endings,
            steps,
            entry_classes,
        }
    }

    /// The roots, those of one class together.
    pub fn roots(&self) -> Vec<u32> {
        let next = |&root: &u32| Some(self.nodes.get(root as usize)?.end);
        let mut roots: Vec<u32> = std::iter::successors(Some(0), next).collect();
        roots.pop();
        roots.sort_by_key(|&root| self.nodes[root as usize].step);
        roots
    }

    /// See [`Step::repeats`](super::steps::Step::repeats). `node` is no root.
    #[inline]
    pub fn repeats_parent(&self, node: u32) -> bool {
        self.steps.steps[self.nodes[node as usize].step as usize].repeats
    }

    pub fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let (mut next, end) = (node + 1, self.nodes[node as usize].end);
        std::iter::from_fn(move || {
            let child = (next < end).then_some(next)?;
            next = self.nodes[child as usize].end;
            Some(child)
        })
    }
}

/// Lays the parts out one after another, each in parallel.
fn join(mut parts: Vec<Part>) -> (Vec<TrieNode>, Vec<Ending>) {
    let count = parts.iter().map(Part::len).sum();
    let blank = rayon::iter::repeat_n(TrieNode::default(), count);
    let mut nodes: Vec<TrieNode> = blank.with_min_len(ENTRIES_PER_PART).collect();
    let (mut rest, mut jobs) = (nodes.as_mut_slice(), Vec::new());
    for part in &mut parts {
        let (start, place) = (count - rest.len(), rest.split_off_mut(..part.len()));
        jobs.extend(place.map(|place| (part, start as u32, place)));
    }
    jobs.into_par_iter()
        .for_each(|(part, start, place)| part.lay_out(start, place));
    let append = |mut all: Vec<Ending>, more| {
        all.extend(more);
        all
    };
    let endings = parts.into_iter().map(|part| part.endings).reduce(append);
    (nodes, endings.unwrap_or_default())
}

impl Builder<'_> {
    #[inline]
    fn add(&mut self, class: u32, entry: &Entry, weight: Weight, stacks: bool) {
        let root = self.part.tree.child(0, class);
        if std::mem::replace(&mut self.last_root, root) != root {
            self.last_callers.clear();
        }
        let caller = if stacks {
            self.add_callers(root, entry)
        } else {
            root
        };
        let call = self.steps.before_own(entry.leaf());
        let caller = call.map_or(caller, |step| self.part.tree.child(caller, step));
        let owner = self.part.tree.child(caller, self.steps.own(entry.leaf()));
        let node = self.add_inlined(owner, entry.leaf());
        self.ending_of.resize(self.part.tree.node_count(), NO_NODE);
        let (index, endings) = (&mut self.ending_of[node as usize], &mut self.part.endings);
        if *index == NO_NODE {
            *index = endings.len() as u32;
            endings.push(Ending {
                node,
                owner,
                ..Ending::default()
            });
        }
        let ending = &mut endings[*index as usize];
        ending.weight += weight;
        match entry.mode() {
            CpuMode::Kernel => ending.kernel = ending.kernel.saturating_add(weight.period),
            CpuMode::User => ending.user = ending.user.saturating_add(weight.period),
            _ => {}
        }
    }

    #[inline]
    fn add_callers(&mut self, root: u32, entry: &Entry) -> u32 {
        let callers = entry.callers(self.code).rev();
        let pairs = callers.clone().zip(&self.last_callers);
        let shared = pairs
            .take_while(|(caller, (known, _))| caller == known)
            .count();
        self.last_callers.truncate(shared);
        let mut node = self.last_callers.last().map_or(root, |(_, node)| *node);
        for location in callers.skip(shared) {
            node = self.part.tree.child(node, self.steps.outer(location));
            node = self.add_inlined(node, location);
            self.last_callers.push((location, node));
        }
        node
    }

    #[inline(always)]
    fn add_inlined(&mut self, node: u32, location: LocationId) -> u32 {
        let steps = self.steps.inlined(self.code, location);
        steps.fold(node, |node, step| self.part.tree.child(node, step))
    }
}

impl Part {
    /// Without the tree's own root, which a trie lacks.
    fn len(&self) -> usize {
        self.tree.node_count() - 1
    }

    /// Writes the nodes depth first into `out`, which starts at index `start` of the trie.
    fn lay_out(&mut self, start: u32, out: &mut [TrieNode]) {
        let tree = std::mem::take(&mut self.tree);
        // For each node, first the size of its subtree and then its index in `out`.
        let (mut moved, nodes) = (vec![1u32; tree.node_count()], 1..tree.node_count());
        (nodes.clone().rev()).for_each(|node| moved[tree.parent(node)] += moved[node]);
        let mut next_root = start;
        for node in nodes {
            let parent = Some(tree.parent(node))
                .filter(|&it| it > 0)
                .map(|it| moved[it]);
            // Until its last child is placed, a node's end is where the next child goes.
            let cursor = parent.map_or(&mut next_root, |parent| &mut out[parent as usize].end);
            let index = std::mem::replace(cursor, *cursor + moved[node]);
            moved[node] = index - start;
            out[moved[node] as usize] = TrieNode {
                parent: parent.map_or(NO_NODE, |parent| start + parent),
                step: tree.label(node) as u32,
                end: index + 1,
                weight: Weight::default(),
            };
        }
        for ending in &mut self.endings {
            out[moved[ending.node as usize] as usize].weight = ending.weight;
            ending.node = start + moved[ending.node as usize];
            ending.owner = start + moved[ending.owner as usize];
        }
        for index in (0..out.len()).rev() {
            let TrieNode { parent, weight, .. } = out[index];
            if parent != NO_NODE {
                out[(parent - start) as usize].weight += weight;
            }
        }
        radsort::sort_by_key(&mut self.endings, |ending| ending.owner);
    }
}
