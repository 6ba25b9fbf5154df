//! An event's stacks as trees from their roots. Rows and call trees are read from it, so their
//! cost follows the number of its nodes rather than the depth of every stack.

use rustc_hash::FxHashMap;

use super::hist::HistOptions;
use super::sort_key::SortKey;
use super::steps::{Classes, StepMap, Steps};
use crate::base::parallel;
use crate::profile::{Code, Entry, LocationId, Profile, Weight};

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
    code: &'a Code,
    steps: &'a StepMap,
    nodes: Vec<Growing>,
    /// The children other than each node's first.
    later_children: FxHashMap<(u32, u32), u32>,
    endings: Vec<Ending>,
    /// The root of each class of entries, and of the previous entry.
    roots: Vec<u32>,
    last_root: u32,
    /// The callers of the previous entry from its root, each with the node that it led to.
    trail: Vec<(LocationId, u32)>,
}

#[derive(Clone, Copy)]
struct Growing {
    parent: u32,
    step: u32,
    /// Most nodes have one child, which is then found without hashing.
    first_child: u32,
    first_step: u32,
    ending: u32,
}

impl Trie {
    /// `keep` says which entries count.
    pub fn build(
        profile: &Profile,
        event: usize,
        options: &HistOptions,
        keep: impl Fn(&Entry) -> bool,
    ) -> Self {
        let code = profile.code();
        let in_query = |key: &SortKey| {
            let index = profile.dimension(key.dimension()?);
            Some((
                *key,
                index.expect("the query was made with SortKey::require"),
            ))
        };
        let entry_keys: Vec<(SortKey, usize)> = options.keys.iter().filter_map(in_query).collect();
        let (event, mut entry_classes) = (&profile.events[event], Classes::default());
        let mut used = vec![false; code.location_count()];
        // Each entry that counts: its index and its class.
        let mut kept = Vec::with_capacity(event.entries().len());
        for (index, entry) in (0u32..)
            .zip(event.entries())
            .filter(|(_, entry)| keep(entry))
        {
            let class = entry_classes.intern(
                entry_keys
                    .iter()
                    .map(|(key, at)| key.of_entry(code, &entry, *at)),
            );
            used[entry.leaf().index()] = true;
            if options.stacks {
                entry
                    .callers(code)
                    .for_each(|caller| used[caller.index()] = true);
            }
            kept.push((index, class));
        }
        let (map, steps) = StepMap::build(code, options, &used);

        // Each worker makes a trie of its own. They need not be merged: rows and call trees add up
        // the nodes that are alike.
        let size = kept.len().div_ceil(parallel::width()).max(ENTRIES_PER_PART);
        let parts: Vec<_> = kept.chunks(size).collect();
        let parts = parallel::map(parts.len(), |part| {
            let mut builder = Builder::new(code, &map, entry_classes.len());
            for &(index, class) in parts[part] {
                builder.add(class, &event.entry(index as usize), options.stacks);
            }
            builder.finish()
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

    pub fn children(&self, node: u32) -> impl Iterator<Item = u32> {
        let (mut next, end) = (node + 1, self.nodes[node as usize].end);
        std::iter::from_fn(move || {
            let child = (next < end).then_some(next)?;
            next = self.nodes[child as usize].end;
            Some(child)
        })
    }
}

type Part = (Vec<TrieNode>, Vec<Ending>);

fn join(parts: Vec<Part>) -> Part {
    let append = |(mut nodes, mut endings): Part, part: Part| {
        let start = nodes.len() as u32;
        let moved = |node: u32| if node == NO_NODE { node } else { start + node };
        nodes.extend(part.0.iter().map(|node| TrieNode {
            parent: moved(node.parent),
            end: moved(node.end),
            ..*node
        }));
        endings.extend(part.1.iter().map(|ending| Ending {
            node: moved(ending.node),
            owner: moved(ending.owner),
            ..*ending
        }));
        (nodes, endings)
    };
    parts.into_iter().reduce(append).unwrap_or_default()
}

impl<'a> Builder<'a> {
    fn new(code: &'a Code, steps: &'a StepMap, classes: usize) -> Self {
        let (nodes, later_children, endings, trail) = Default::default();
        Self {
            code,
            steps,
            nodes,
            later_children,
            endings,
            roots: vec![NO_NODE; classes],
            last_root: NO_NODE,
            trail,
        }
    }

    #[inline]
    fn add(&mut self, class: u32, entry: &Entry, stacks: bool) {
        if self.roots[class as usize] == NO_NODE {
            self.roots[class as usize] = self.add_node(NO_NODE, class);
        }
        let root = self.roots[class as usize];
        if std::mem::replace(&mut self.last_root, root) != root {
            self.trail.clear();
        }
        let caller = if stacks {
            self.add_callers(root, entry)
        } else {
            root
        };
        let owner = self.child(caller, self.steps.own(entry.leaf()));
        let node = self.add_inlined(owner, entry.leaf());
        let slot = &mut self.nodes[node as usize].ending;
        if *slot == NO_NODE {
            *slot = self.endings.len() as u32;
            self.endings.push(Ending {
                node,
                owner,
                ..Ending::default()
            });
        }
        let (ending, period) = (&mut self.endings[*slot as usize], entry.weight.period);
        ending.weight += entry.weight;
        ending.kernel = ending
            .kernel
            .saturating_add(if entry.in_kernel() { period } else { 0 });
        ending.user = ending
            .user
            .saturating_add(if entry.in_user() { period } else { 0 });
    }

    #[inline]
    fn add_callers(&mut self, root: u32, entry: &Entry) -> u32 {
        let callers = entry.callers(self.code).rev();
        let shared = callers
            .clone()
            .zip(&self.trail)
            .take_while(|(caller, (known, _))| caller == known)
            .count();
        self.trail.truncate(shared);
        let mut node = self.trail.last().map_or(root, |(_, node)| *node);
        for location in callers.skip(shared) {
            node = self.child(node, self.steps.outer(location));
            node = self.add_inlined(node, location);
            self.trail.push((location, node));
        }
        node
    }

    #[inline]
    fn add_inlined(&mut self, node: u32, location: LocationId) -> u32 {
        let steps = self.steps.inlined(self.code, location);
        steps.fold(node, |node, step| self.child(node, step))
    }

    #[inline]
    fn child(&mut self, parent: u32, step: u32) -> u32 {
        let (next, node) = (self.nodes.len() as u32, &mut self.nodes[parent as usize]);
        if node.first_child == NO_NODE {
            (node.first_child, node.first_step) = (next, step);
        }
        let child = match node.first_step == step {
            true => node.first_child,
            false => *self.later_children.entry((parent, step)).or_insert(next),
        };
        if child == next {
            self.add_node(parent, step)
        } else {
            child
        }
    }

    fn add_node(&mut self, parent: u32, step: u32) -> u32 {
        self.nodes.push(Growing {
            parent,
            step,
            first_child: NO_NODE,
            first_step: 0,
            ending: NO_NODE,
        });
        self.nodes.len() as u32 - 1
    }

    /// Renumbers the nodes depth first. A parent was always made before its children.
    fn finish(mut self) -> Part {
        drop(self.later_children);
        let mut sizes = vec![1u32; self.nodes.len()];
        for (index, node) in self
            .nodes
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, node)| node.parent != NO_NODE)
        {
            sizes[node.parent as usize] += sizes[index];
        }
        let mut nodes = vec![TrieNode::default(); self.nodes.len()];
        let (mut moved, mut next_root) = (Vec::<u32>::with_capacity(nodes.len()), 0);
        for (node, size) in self.nodes.iter().zip(sizes) {
            let parent = moved.get(node.parent as usize).copied().unwrap_or(NO_NODE);
            // Until its last child is placed, a node's end is where the next child goes.
            let cursor = nodes
                .get_mut(parent as usize)
                .map_or(&mut next_root, |parent| &mut parent.end);
            let index = std::mem::replace(cursor, *cursor + size);
            nodes[index as usize] = TrieNode {
                parent,
                step: node.step,
                end: index + 1,
                weight: Weight::default(),
            };
            moved.push(index);
        }
        for ending in &mut self.endings {
            (ending.node, ending.owner) =
                (moved[ending.node as usize], moved[ending.owner as usize]);
            nodes[ending.node as usize].weight = ending.weight;
        }
        for index in (0..nodes.len()).rev() {
            let TrieNode { parent, weight, .. } = nodes[index];
            nodes
                .get_mut(parent as usize)
                .into_iter()
                .for_each(|parent| parent.weight += weight);
        }
        self.endings.sort_unstable_by_key(|ending| ending.owner);
        (nodes, self.endings)
    }
}
