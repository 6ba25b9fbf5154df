//! A map from addresses to objects that is cheap to copy, so that every version can be kept.
//!
//! Old mappings are in a persistent treap of disjoint ranges, and the newest few in a shared list
//! in front of it. Folding the list in as a batch copies each path of the treap once, not once
//! per mapping.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use crate::base::ObjectId;

const RECENT_LIMIT: u32 = 12;

/// The addresses `start..end` of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// The first address past it.
    pub end: u64,
    /// What is mapped.
    pub object: ObjectId,
    /// Added, wrapping, to an address to give its offset in the object.
    pub bias: u64,
}

impl Mapping {
    /// Whether it covers `address`.
    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    /// The offset in the object of an address that it covers.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }
}

/// The mappings of a process at one moment. A clone shares all its memory with the original.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    recent: Option<Arc<Recent>>,
    settled: Tree,
}

#[derive(Debug)]
struct Recent {
    mapping: Mapping,
    count: u32,
    older: Option<Arc<Recent>>,
}

type Tree = Option<Arc<Node>>;

#[derive(Clone, Debug)]
struct Node {
    mapping: Mapping,
    priority: u64,
    below: Tree,
    above: Tree,
}

impl AddressSpace {
    /// Adds a mapping, which hides whatever it overlaps.
    pub fn insert(&mut self, mapping: Mapping) {
        if mapping.start >= mapping.end {
            return;
        }
        let count = self.recent.as_ref().map_or(0, |recent| recent.count) + 1;
        let older = self.recent.take();
        self.recent = Some(Arc::new(Recent {
            mapping,
            count,
            older,
        }));
        if count == RECENT_LIMIT {
            let newest_first: Vec<Mapping> = self.recent().copied().collect();
            self.recent = None;
            for mapping in newest_first.into_iter().rev() {
                let (below, rest) = split(self.settled.take(), mapping.start);
                let above = split(rest, mapping.end).1;
                self.settled = join(join(below, leaf(mapping)), above);
            }
        }
    }

    /// The mapping at `address`, narrowed to a range in which nothing else is visible.
    pub fn find(&self, address: u64) -> Option<Mapping> {
        let (mut low, mut high) = (0, u64::MAX);
        let narrow = |mapping: &Mapping, low: u64, high: u64| Mapping {
            start: mapping.start.max(low),
            end: mapping.end.min(high),
            ..*mapping
        };
        for mapping in self.recent() {
            if mapping.end <= address {
                low = low.max(mapping.end);
            } else if address < mapping.start {
                high = high.min(mapping.start);
            } else {
                return Some(narrow(mapping, low, high));
            }
        }
        let mut node = self.settled.as_deref()?;
        while !node.mapping.contains(address) {
            let side = if address < node.mapping.start {
                &node.below
            } else {
                &node.above
            };
            node = side.as_deref()?;
        }
        Some(narrow(&node.mapping, low, high))
    }

    /// Every mapping, in an order in which inserting them gives this space again.
    pub fn mappings(&self) -> Vec<Mapping> {
        let mut mappings: Vec<Mapping> = self.recent().copied().collect();
        let mut pending = vec![&self.settled];
        while let Some(tree) = pending.pop() {
            if let Some(node) = tree {
                mappings.push(node.mapping);
                pending.extend([&node.below, &node.above]);
            }
        }
        mappings.reverse();
        mappings
    }

    fn recent(&self) -> impl Iterator<Item = &Mapping> {
        std::iter::successors(self.recent.as_deref(), |recent| recent.older.as_deref())
            .map(|recent| &recent.mapping)
    }
}

fn leaf(mapping: Mapping) -> Tree {
    // Keyed at random, so that no choice of addresses makes the tree deep.
    static PRIORITIES: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
    let priority = PRIORITIES.hash_one(mapping.start);
    Some(Arc::new(Node {
        mapping,
        priority,
        below: None,
        above: None,
    }))
}

/// The parts before and from `at`. A mapping that spans it is cut in two.
fn split(tree: Tree, at: u64) -> (Tree, Tree) {
    let (below, tail, above) = split_off_tail(tree, at);
    (below, join(tail, above))
}

fn split_off_tail(tree: Tree, at: u64) -> (Tree, Tree, Tree) {
    let Some(mut shared) = tree else {
        return (None, None, None);
    };
    let node = Arc::make_mut(&mut shared);
    if at <= node.mapping.start {
        let (below, tail, above) = split_off_tail(node.below.take(), at);
        node.below = above;
        (below, tail, Some(shared))
    } else if node.mapping.end <= at {
        let (below, tail, above) = split_off_tail(node.above.take(), at);
        node.above = below;
        (Some(shared), tail, above)
    } else {
        let (tail, above) = (
            leaf(Mapping {
                start: at,
                ..node.mapping
            }),
            node.above.take(),
        );
        node.mapping.end = at;
        (Some(shared), tail, above)
    }
}

fn join(below: Tree, above: Tree) -> Tree {
    match (below, above) {
        (None, tree) | (tree, None) => tree,
        (Some(mut below), Some(above)) if below.priority >= above.priority => {
            let node = Arc::make_mut(&mut below);
            node.above = join(node.above.take(), Some(above));
            Some(below)
        }
        (below, Some(mut above)) => {
            let node = Arc::make_mut(&mut above);
            node.below = join(below, node.below.take());
            Some(above)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_version_shows_the_newest_mapping_of_its_time(
            ranges in prop::collection::vec((0..100u64, 0..30u64), 0..60),
        ) {
            let mut space = AddressSpace::default();
            let mut painted = [None; 130];
            let mut versions = Vec::new();
            for (number, (start, len)) in (0..).zip(ranges) {
                let object = ObjectId(number);
                space.insert(Mapping { start, end: start + len, object, bias: 0 });
                painted[start as usize..][..len as usize].fill(Some(object));
                versions.push((space.clone(), painted));
            }
            for (space, painted) in versions {
                for (address, expected) in (0..).zip(painted) {
                    let found = space.find(address);
                    prop_assert_eq!(found.map(|mapping| mapping.object), expected);
                    let span = found.map_or(0..0, |mapping| mapping.start as usize..mapping.end as usize);
                    prop_assert!(painted[span].iter().all(|object| *object == expected));
                }
            }
        }
    }
}
