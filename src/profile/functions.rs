//! The table of a profile's functions.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::code::{Function, FunctionId};

#[derive(Clone, Debug, Default)]
pub(super) struct Functions {
    pub all: Vec<Function>,
    /// The hash and number of each function that was interned.
    index: HashTable<(u64, FunctionId)>,
}

impl Functions {
    pub fn intern(&mut self, function: Function) -> FunctionId {
        let hash = FxBuildHasher.hash_one(&function);
        if let Some(&(_, id)) = self.index.find(hash, |(known, id)| {
            *known == hash && self.all[id.index()] == function
        }) {
            return id;
        }
        let id = self.add_unique(function);
        self.index
            .insert_unique(hash, (hash, id), |(hash, _)| *hash);
        id
    }

    /// For a function that will not be met again, and so need not be found.
    pub fn add_unique(&mut self, function: Function) -> FunctionId {
        self.all.push(function);
        FunctionId(self.all.len() as u32 - 1)
    }
}
