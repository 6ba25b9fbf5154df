//! Sequences of labels, stored so that those which start alike share their start.

use rustc_hash::FxHashMap;

/// Node 0 is the empty sequence, and every other node comes after its parent.
pub struct PrefixTree {
    /// Each node's parent and label.
    nodes: Vec<(u32, u32)>,
    /// The children that do not directly follow their parents, as most do.
    distant: FxHashMap<(u32, u32), u32>,
}

impl Default for PrefixTree {
    fn default() -> Self {
        Self {
            nodes: vec![(0, 0)],
            distant: FxHashMap::default(),
        }
    }
}

impl PrefixTree {
    /// The node at which a sequence ends.
    #[inline]
    pub fn insert(&mut self, labels: impl Iterator<Item = u32>) -> usize {
        labels.fold(0, |parent, label| self.child(parent, label)) as usize
    }

    /// The node of a sequence with one more label.
    #[inline(always)]
    pub fn child(&mut self, parent: u32, label: u32) -> u32 {
        let next = self.nodes.len() as u32;
        let child = match self.nodes.get(parent as usize + 1) {
            Some(&following) if following != (parent, label) => {
                *self.distant.entry((parent, label)).or_insert(next)
            }
            _ => parent + 1,
        };
        if child == next {
            self.nodes.push((parent, label));
        }
        child
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn parent(&self, node: usize) -> usize {
        self.nodes[node].0 as usize
    }

    pub fn label(&self, node: usize) -> usize {
        self.nodes[node].1 as usize
    }

    /// The nodes that `keep` accepts, depth first, each with its depth. The root, at depth 0, is
    /// left out. Siblings are in the order of their labels' `keys`.
    pub fn walk(&self, keys: &[impl Ord], keep: impl Fn(usize) -> bool) -> Vec<(usize, usize)> {
        let mut by_key: Vec<usize> = (0..keys.len()).collect();
        by_key.sort_by_key(|&label| &keys[label]);
        let mut ranks = vec![0; keys.len()];
        (0u32..)
            .zip(by_key)
            .for_each(|(rank, label)| ranks[label] = rank);
        let kept = (1..self.nodes.len()).filter(|&node| keep(node));
        let mut sorted: Vec<[u32; 3]> = kept
            .map(|node| [self.nodes[node].0, ranks[self.label(node)], node as u32])
            .collect();
        sorted.sort_unstable();
        let mut first_child = vec![sorted.len(); self.nodes.len()];
        for (index, [parent, ..]) in sorted.iter().enumerate().rev() {
            first_child[*parent as usize] = index;
        }
        let (mut order, mut path) = (Vec::with_capacity(sorted.len()), vec![(0, first_child[0])]);
        while let Some((parent, index)) = path.pop() {
            if let Some(&[_, _, node]) = sorted.get(index).filter(|child| child[0] == parent) {
                path.push((parent, index + 1));
                order.push((node as usize, path.len()));
                path.push((node, first_child[node as usize]));
            }
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_starts_and_walks_in_order_of_keys() {
        let mut tree = PrefixTree::default();
        let sequences: [&[u32]; 5] = [&[0, 1], &[0, 2], &[1], &[0, 1], &[0, 2, 0]];
        let ends = sequences.map(|labels| tree.insert(labels.iter().copied()));
        assert_eq!(ends, [2, 3, 4, 2, 5]);
        let order = tree.walk(&["c", "b", "a"], |_| true);
        assert_eq!(order, [(4, 1), (1, 1), (3, 2), (5, 3), (2, 2)]);
    }
}
