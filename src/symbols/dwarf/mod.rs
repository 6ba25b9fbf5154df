//! Inline chains and source lines, at a cost that follows the units that were sampled.
//!
//! An addr2line context parses the header of every unit that it can see, and serves one thread.
//! So the sampled units are dealt into shards, each with a context that sees little else.

mod cpp;
mod entries;
mod files;
mod outline;
mod shard;
mod subprograms;
mod units;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::answers::{Function, Source};
use super::{Detail, MissingFile};
use crate::base::{Name, ObjectKey};
use crate::binary::{Binary, Store};
use files::Files;
pub(super) use files::split_files;
use shard::{Query, Shard};
use subprograms::Subprogram;

/// Less DWARF than this is not worth a thread of its own.
const BYTES_PER_SHARD: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Chain {
    /// The functions at an address: innermost inlined first, the real one last.
    pub links: Vec<Link>,
    /// A file that would have told more.
    pub missing: Option<MissingFile>,
}

pub(super) struct Link {
    pub function: Option<Name>,
    pub subprogram: Subprogram,
    source: Option<(Name, u32)>,
}

impl Link {
    /// Adds what its entries say to a function that has its name.
    pub(super) fn describe<'a>(&'a self, function: Function<'a>) -> Function<'a> {
        Function {
            signature: self.subprogram.signature.as_ref(),
            is_overloaded: self.subprogram.is_overloaded,
            ..function
        }
    }

    pub(super) fn source(&self) -> Source<'_> {
        self.source
            .as_ref()
            .map(|(file, line)| (file.as_bytes(), *line))
    }
}

self_cell::self_cell! {
    struct Cell {
        owner: Files,
        #[not_covariant]
        dependent: Shards,
    }
}

pub(super) struct DebugInfo(Cell);

#[derive(Default)]
struct Shards<'a> {
    dealt: Mutex<Dealt<'a>>,
    /// Sees every unit, for those that refer to others, as after dwz or link-time optimization.
    whole: Mutex<Option<Shard<'a>>>,
}

#[derive(Default)]
struct Dealt<'a> {
    shards: Vec<Arc<Mutex<Shard<'a>>>>,
    shard_of_unit: FxHashMap<usize, usize>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl DebugInfo {
    /// `None` if `file` has no DWARF. Reads none of it yet.
    pub(super) fn new(store: &Store, key: &ObjectKey, file: Arc<Binary>) -> Option<Self> {
        let files = file
            .has_section(".debug_info")
            .then(|| Files::new(store, key, file))?;
        Some(Self(Cell::new(files, |_| Shards::default())))
    }

    pub(super) fn expand(&self) {
        self.0.borrow_owner().units();
    }

    pub(super) fn shrank(&self) -> bool {
        self.0.borrow_owner().shrank()
    }

    /// One chain for each address; an empty one where nothing is known.
    pub(super) fn chains(
        &self,
        store: &Store,
        key: &ObjectKey,
        addresses: &[Option<u64>],
        detail: Detail,
    ) -> Vec<Chain> {
        self.0.with_dependent(|files, shards| {
            let units = files.units();
            let located = addresses
                .iter()
                .enumerate()
                .filter_map(|(index, &address)| {
                    let (address, unit) = (address?, units.holding(files, address?)?);
                    Some((
                        index,
                        Query {
                            store,
                            key,
                            address,
                            unit,
                            detail,
                        },
                    ))
                });
            let mut chains = Vec::new();
            chains.resize_with(addresses.len(), Chain::default);
            for (index, chain) in shards.answer(files, located.collect()) {
                chains[index] = chain;
            }
            chains
        })
    }
}

impl<'a> Shards<'a> {
    fn answer(&self, files: &'a Files, queries: Vec<(usize, Query)>) -> Vec<(usize, Chain)> {
        let work = lock(&self.dealt).deal(files, queries);
        let outcomes = work.into_par_iter().flat_map_iter(|(shard, queries)| {
            let mut shard = lock(&shard);
            let answer = |(index, query)| (index, shard.chain(&query).ok_or(query));
            Vec::from_iter(queries.into_iter().map(answer))
        });
        let outcomes: Vec<_> = outcomes.collect();
        let retry = |query| {
            let mut whole = lock(&self.whole);
            let whole =
                whole.get_or_insert_with(|| Shard::new(files, (0..files.units().len()).collect()));
            whole.chain(&query).unwrap_or_default()
        };
        let chains = outcomes.into_iter();
        chains
            .map(|(index, outcome)| (index, outcome.unwrap_or_else(retry)))
            .collect()
    }
}

type Work<'a, 'q> = (Arc<Mutex<Shard<'a>>>, Vec<(usize, Query<'q>)>);

impl<'a> Dealt<'a> {
    /// Gives units that are new to new shards, and each query to its unit's shard.
    fn deal<'q>(
        &mut self,
        files: &'a Files,
        queries: Vec<(usize, Query<'q>)>,
    ) -> Vec<Work<'a, 'q>> {
        let size = |unit: usize| files.units().size(unit);
        let mut new: Vec<_> = queries.iter().map(|(_, query)| query.unit).collect();
        new.dedup();
        new.retain(|unit| !self.shard_of_unit.contains_key(unit));
        new.sort_unstable_by_key(|&unit| (std::cmp::Reverse(size(unit)), unit));
        new.dedup();

        let total: usize = new.iter().map(|&unit| size(unit)).sum();
        let count = total.div_ceil(BYTES_PER_SHARD).min(new.len());
        let mut hands = vec![(0, Vec::new()); count.min(2 * rayon::current_num_threads())];
        for unit in new {
            if let Some((load, hand)) = hands.iter_mut().min_by_key(|(load, _)| *load) {
                *load += size(unit);
                hand.push(unit);
            }
        }
        for (_, hand) in hands {
            let shard = self.shards.len();
            self.shard_of_unit
                .extend(hand.iter().map(|&unit| (unit, shard)));
            self.shards
                .push(Arc::new(Mutex::new(Shard::new(files, hand))));
        }

        let mut by_shard = FxHashMap::<usize, Vec<_>>::default();
        for (index, query) in queries {
            let shard = self.shard_of_unit[&query.unit];
            by_shard.entry(shard).or_default().push((index, query));
        }
        let work = by_shard.into_iter();
        work.map(|(shard, queries)| (Arc::clone(&self.shards[shard]), queries))
            .collect()
    }
}
