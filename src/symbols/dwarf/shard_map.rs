//! Gives each sampled unit a shard, and runs the shards in parallel.

use std::cmp::Reverse;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Chain;
use super::files::Files;
use super::shard::{Query, Shard};

/// Less DWARF than this is not worth a shard of its own.
const BYTES_PER_SHARD: usize = 256 << 10;
/// What a new shard spends on each unit of the file, as the bytes that it could parse in that time:
/// if it skips the unit, and if it reads the unit's headers.
const COST_OF_UNIT: [usize; 2] = [256, 16 << 10];

/// The shard of each unit that was asked about. The number of shards follows the work rather than
/// the threads, so that their fixed costs stay a small part of it on any machine.
#[derive(Default)]
pub(super) struct ShardMap<'a>(Mutex<FxHashMap<usize, Arc<Mutex<Shard<'a>>>>>);

impl<'a> ShardMap<'a> {
    /// Fills in `chains`, and returns the queries that failed. With `sees_all`, shards can follow
    /// references to any unit.
    pub(super) fn answer<'q>(
        &self,
        files: &'a Files,
        sees_all: bool,
        queries: Vec<Query<'q>>,
        chains: &mut [Chain],
    ) -> Vec<Query<'q>> {
        let (units, dwarf) = (files.units(), files.dwarf());
        let mut map = self.0.lock();
        let sampled: FxHashSet<_> = queries.iter().map(|query| query.unit).collect();
        let mut new = Vec::from_iter(sampled.into_iter().filter(|it| !map.contains_key(it)));
        new.sort_unstable_by_key(|&unit| (Reverse(units[unit].size), unit));

        let total: usize = new.iter().map(|&unit| units[unit].size).sum();
        let per_shard = BYTES_PER_SHARD.max(units.len() * COST_OF_UNIT[usize::from(sees_all)]);
        let mut groups = vec![(0, Vec::new()); total.div_ceil(per_shard).min(new.len())];
        for &unit in &new {
            if let Some((load, group)) = groups.iter_mut().min_by_key(|(load, _)| *load) {
                *load += units[unit].size;
                group.push(unit);
            }
        }
        for (_, group) in groups {
            let visible = match sees_all {
                true => (0..units.len()).collect(),
                false => group.clone(),
            };
            let shard = Arc::new(Mutex::new(Shard::new(files, visible)));
            map.extend(group.into_iter().map(|unit| (unit, Arc::clone(&shard))));
        }
        let mut work = FxHashMap::<_, (_, Vec<_>)>::default();
        for query in queries {
            let shard = &map[&query.unit];
            let entry = work.entry(Arc::as_ptr(shard));
            (entry.or_insert_with(|| (Arc::clone(shard), Vec::new())).1).push(query);
        }
        drop(map);

        // Each shard checks the outlines of all units that it sees, and many see the same ones.
        let tables: FxHashSet<_> = new.iter().map(|&it| units[it].abbreviations.0).collect();
        if !new.is_empty() {
            let seen = units
                .iter()
                .filter(|it| sees_all || tables.contains(&it.abbreviations.0));
            Vec::from_iter(seen)
                .into_par_iter()
                .with_max_len(1)
                .for_each(|unit| _ = unit.outline(&dwarf));
        }
        let mut work = Vec::from_iter(work.into_values());
        // The largest go first, so that none is left to run alone at the end.
        work.sort_by_key(|(_, queries)| Reverse(queries.len()));
        let outcomes = crate::base::parallel::map(work.len(), |job| {
            let mut shard = work[job].0.lock();
            Vec::from_iter(work[job].1.iter().map(|query| shard.chain(query)))
        });
        let mut failed = Vec::new();
        let queries = work.into_iter().flat_map(|(_, queries)| queries);
        for (query, outcome) in queries.zip(outcomes.into_iter().flatten()) {
            match outcome {
                Some(chain) => chains[query.index] = chain,
                None => failed.push(query),
            }
        }
        failed
    }
}
