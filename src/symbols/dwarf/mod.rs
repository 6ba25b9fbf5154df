//! Inline chains and source lines, at a cost that follows the units that were sampled.
//!
//! An addr2line context parses the header of every unit that it can see, and serves one thread.
//! So the sampled units are split into shards, each with a context that sees little else.

mod cpp;
mod entries;
mod files;
mod outline;
mod shard;
mod shard_map;
mod subprograms;
mod units;

use std::sync::Arc;

use super::answers::{Function, Source};
use super::{Detail, MissingFile};
use crate::base::{Name, ObjectKey};
use crate::binary::{Binary, Store};
use files::Files;
pub(super) use files::split_files;
use shard::Query;
use shard_map::ShardMap;
use subprograms::Subprogram;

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
    narrow: ShardMap<'a>,
    /// For units that refer to others, as after dwz or link-time optimization.
    wide: ShardMap<'a>,
}

impl DebugInfo {
    /// `None` if `file` has no DWARF. Reads none of it yet.
    pub(super) fn new(store: &Store, key: &ObjectKey, file: Arc<Binary>) -> Option<Self> {
        let files = file
            .has_section(".debug_info")
            .then(|| Files::new(store, key, file))?;
        Some(Self(Cell::new(files, |_| Shards::default())))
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
            let query = |(index, &address): (usize, &Option<u64>)| {
                let (address, unit) = (address?, units.holding(files, address?)?);
                Some(Query {
                    store,
                    key,
                    detail,
                    index,
                    address,
                    unit,
                })
            };
            let queries = addresses.iter().enumerate().filter_map(query).collect();
            let mut chains = Vec::from_iter(addresses.iter().map(|_| Chain::default()));
            let failed = shards.narrow.answer(files, false, queries, &mut chains);
            shards.wide.answer(files, true, failed, &mut chains);
            chains
        })
    }
}
