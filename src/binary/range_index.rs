//! Finds which of many overlapping ranges hold an address.
//!
//! A segment tree. Its leaves are the spans between neighbouring range ends, and each range is
//! listed in the few nodes that tile it, so no pattern of overlaps makes it quadratic.

use std::ops::Range;

/// Ranges, numbered in the order in which they came into use.
#[derive(Default)]
pub(crate) struct RangeIndex {
    /// Every distinct start and end, sorted.
    bounds: Vec<u64>,
    /// From the leaves up, as high as any range reaches.
    levels: Vec<Level>,
}

/// The nodes of one height: node `n` lists `ranges[starts[n]..starts[n + 1]]`, in rising order.
struct Level {
    starts: Vec<u32>,
    ranges: Vec<u32>,
}

impl RangeIndex {
    /// Ranges past the first [`RangeIndex::MAX_RANGES`] are left out.
    pub(crate) fn new(ranges: impl Iterator<Item = Range<u64>>) -> Self {
        let ends = ranges.take(Self::MAX_RANGES).flat_map(|r| [r.start, r.end]);
        let mut ends: Vec<(u64, u32)> = ends.zip(0..).collect();
        radsort::sort_by_key(&mut ends, |&(address, _)| address);
        let mut bounds = Vec::new();
        let mut spans: Vec<_> = (0..ends.len() as u32 / 2).map(|n| (n, [0; 2])).collect();
        for (address, end) in ends {
            if bounds.last() != Some(&address) {
                bounds.push(address);
            }
            spans[end as usize / 2].1[end as usize % 2] = bounds.len() as u32 - 1;
        }

        let mut levels = Vec::new();
        while !spans.is_empty() {
            let mut listed = Vec::new();
            spans.retain_mut(|(number, [low, high])| {
                if *low < *high && *low % 2 == 1 {
                    listed.push((*low, *number));
                    *low += 1;
                }
                if *low < *high && *high % 2 == 1 {
                    listed.push((*high - 1, *number));
                }
                (*low, *high) = (*low / 2, *high / 2);
                low < high
            });
            levels.push(Level::new((bounds.len() >> levels.len()) + 1, &listed));
        }
        Self { bounds, levels }
    }

    pub(crate) const MAX_RANGES: usize = 1 << 30;

    /// How many starts and ends of ranges lie at or below `address`.
    pub(crate) fn span_of(&self, address: u64) -> usize {
        self.bounds.partition_point(|&bound| bound <= address)
    }

    /// Lists that together hold each range that contains `address`.
    fn lists(&self, address: u64) -> impl Iterator<Item = &[u32]> {
        let after = self.span_of(address);
        let levels = self.levels.iter().enumerate();
        levels.filter_map(move |(height, level)| {
            let node = after.checked_sub(1)? >> height;
            Some(&level.ranges[level.starts[node] as usize..level.starts[node + 1] as usize])
        })
    }

    /// Every range that ever held `address`.
    pub(crate) fn all(&self, address: u64) -> impl Iterator<Item = usize> {
        self.lists(address).flatten().map(|&number| number as usize)
    }

    /// The last range to hold `address`, among those that `had_begun`, which must be a prefix.
    pub(crate) fn latest(&self, address: u64, had_begun: impl Fn(usize) -> bool) -> Option<usize> {
        let latest = self.lists(address).filter_map(|list| {
            list[..list.partition_point(|&number| had_begun(number as usize))].last()
        });
        latest.max().map(|&number| number as usize)
    }
}

impl Level {
    /// Groups `(node, range)` pairs by node, keeping their order.
    fn new(nodes: usize, listed: &[(u32, u32)]) -> Self {
        let mut starts = vec![0; nodes + 1];
        for &(node, _) in listed {
            starts[node as usize] += 1;
        }
        for node in 1..=nodes {
            starts[node] += starts[node - 1];
        }
        let mut ranges = vec![0; listed.len()];
        for &(node, range) in listed.iter().rev() {
            starts[node as usize] -= 1;
            ranges[starts[node as usize] as usize] = range;
        }
        Self { starts, ranges }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_plain_search(
            ends in prop::collection::vec((0u64..60, 0u64..60), 0..40),
            begun in 0usize..45,
        ) {
            let ranges: Vec<_> = ends.iter().map(|&(start, end)| start..end).collect();
            let index = RangeIndex::new(ranges.iter().cloned());
            for address in 0..62 {
                let holders = (0..ranges.len()).filter(|&n| ranges[n].contains(&address));
                let mut all: Vec<_> = index.all(address).collect();
                all.sort_unstable();
                prop_assert_eq!(all, holders.clone().collect::<Vec<_>>());
                let latest = index.latest(address, |n| n < begun);
                prop_assert_eq!(latest, holders.filter(|&n| n < begun).max());
            }
        }
    }
}
