//! An event's stacks as trees from their roots. Rows and call trees are read from it, so their
//! cost follows the number of its nodes rather than the depth of every stack.

use rayon::prelude::*;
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
    /// For each step, the parent and the index of one child that is not its parent's first, or
    /// zeros. False callers each have one parent, and so need no hashing.
    first_uses: Vec<(u32, u32)>,
    /// All other children.
    later_children: FxHashMap<(u32, u32), u32>,
    endings: Vec<Ending>,
    /// The root of each class of entries, and of the previous entry.
    roots: Vec<u32>,
    last_root: u32,
    /// The callers of the previous entry from its root, each with the node that it led to.
    trail: Vec<(LocationId, u32)>,
}

struct Part {
    /// A parent comes before its children.
    nodes: Vec<Growing>,
    endings: Vec<Ending>,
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
        // Finding the locations that are in use pays only if they are few.
        let uses_most = 2 * event.entries().len() >= code.location_count();
        let mut used = vec![uses_most; code.location_count()];
        // Each entry that counts: its index and its class.
        let mut kept = Vec::with_capacity(event.entries().len());
        for (index, entry) in (0u32..)
            .zip(event.entries())
            .filter(|(_, entry)| keep(entry))
        {
            let values = entry_keys
                .iter()
                .map(|(key, at)| key.of_entry(code, &entry, *at));
            let class = match kept.last() {
                Some(&(_, last)) if entry_classes.is(last, values.clone()) => last,
                _ => entry_classes.intern(values),
            };
            if !uses_most {
                let depth = if options.stacks { usize::MAX } else { 1 };
                let locations = entry.locations(code).take(depth);
                locations.for_each(|location| used[location.index()] = true);
            }
            kept.push((index, class));
        }
        let (map, steps) = StepMap::build(code, options, &used);

        // Each worker makes a trie of its own. They need not be merged: rows and call trees add up
        // the nodes that are alike.
        let size = kept.len().div_ceil(parallel::width()).max(ENTRIES_PER_PART);
        let parts: Vec<_> = kept.chunks(size).collect();
        let parts = parallel::map(parts.len(), |part| {
            let sizes = (entry_classes.len(), steps.steps.len(), parts[part].len());
            let mut builder = Builder::new(code, &map, sizes);
            for &(index, class) in parts[part] {
                builder.add(class, &event.entry(index as usize), options.stacks);
            }
            Part {
                nodes: builder.nodes,
                endings: builder.endings,
            }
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
    let count = parts.iter().map(|part| part.nodes.len()).sum();
    let blank = rayon::iter::repeat_n(TrieNode::default(), count);
    let mut nodes: Vec<TrieNode> = blank.with_min_len(ENTRIES_PER_PART).collect();
    let (mut rest, mut jobs) = (nodes.as_mut_slice(), Vec::new());
    for part in &mut parts {
        let (start, place) = (count - rest.len(), rest.split_off_mut(..part.nodes.len()));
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

impl<'a> Builder<'a> {
    fn new(
        code: &'a Code,
        steps: &'a StepMap,
        (classes, step_count, entries): (usize, usize, usize),
    ) -> Self {
        Self {
            code,
            steps,
            nodes: Vec::with_capacity(4 * entries),
            first_uses: vec![(0, 0); step_count],
            later_children: FxHashMap::default(),
            endings: Vec::with_capacity(entries),
            roots: vec![NO_NODE; classes],
            last_root: NO_NODE,
            trail: Vec::new(),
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
        let call = self.steps.before_own(entry.leaf());
        let caller = call.map_or(caller, |step| self.child(caller, step));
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
            false => match &mut self.first_uses[step as usize] {
                unused @ (_, 0) => {
                    *unused = (parent, next);
                    next
                }
                &mut (used_by, child) if used_by == parent => child,
                _ => *self.later_children.entry((parent, step)).or_insert(next),
            },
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
}

impl Part {
    /// Writes the nodes depth first into `place`, which starts at index `start` of the trie.
    fn lay_out(&mut self, start: u32, place: &mut [TrieNode]) {
        let growing = std::mem::take(&mut self.nodes);
        // For each node, first the size of its subtree and then its index in `place`.
        let mut moved = vec![1u32; growing.len()];
        for (index, node) in growing.iter().enumerate().rev() {
            if node.parent != NO_NODE {
                moved[node.parent as usize] += moved[index];
            }
        }
        let mut next_root = start;
        for (old, node) in growing.iter().enumerate() {
            let parent = moved.get(node.parent as usize).copied();
            // Until its last child is placed, a node's end is where the next child goes.
            let cursor = parent.map_or(&mut next_root, |parent| &mut place[parent as usize].end);
            let index = std::mem::replace(cursor, *cursor + moved[old]);
            moved[old] = index - start;
            place[moved[old] as usize] = TrieNode {
                parent: parent.map_or(NO_NODE, |parent| start + parent),
                step: node.step,
                end: index + 1,
                weight: Weight::default(),
            };
        }
        for ending in &mut self.endings {
            place[moved[ending.node as usize] as usize].weight = ending.weight;
            (ending.node, ending.owner) = (
                start + moved[ending.node as usize],
                start + moved[ending.owner as usize],
            );
        }
        for index in (0..place.len()).rev() {
            let TrieNode { parent, weight, .. } = place[index];
            if parent != NO_NODE {
                place[(parent - start) as usize].weight += weight;
            }
        }
        self.endings.sort_unstable_by_key(|ending| ending.owner);
    }
}
