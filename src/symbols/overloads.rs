//! Whether a table of symbols holds another function with the same plain name.

use std::sync::Arc;

use super::Signature;
use super::mangled::{Mangled, of_path, stem};
use crate::binary::Memo;

/// A table's symbols in buckets by their [`stem`]. Only the stems that are asked for are read
/// further, and nothing is demangled unless it is in doubt.
pub(super) struct Overloads {
    /// The first symbol of each bucket. Lists end with a number that is out of bounds.
    first: Vec<u32>,
    /// For each symbol, its stem and the next symbol of its bucket.
    links: Vec<(u32, u32)>,
    /// The symbols of a stem, sorted by [`Mangled::name`]. A template may have thousands.
    by_name: Memo<u32, Arc<[(u64, u32)]>>,
}

impl Overloads {
    /// `stems` has the [`stem`] of each symbol.
    pub(super) fn new(stems: Vec<u32>) -> Self {
        let mut first = vec![u32::MAX; stems.len().next_power_of_two()];
        let mask = first.len() - 1;
        let link = |(number, stem): (usize, u32)| {
            let head = &mut first[stem as usize & mask];
            (stem, std::mem::replace(head, number as u32))
        };
        Self {
            links: stems.into_iter().enumerate().map(link).collect(),
            first,
            by_name: Memo::default(),
        }
    }

    fn with_stem(&self, stem: u32) -> impl Iterator<Item = u32> {
        let mut next = self.first[stem as usize & (self.first.len() - 1)];
        let bucket = std::iter::from_fn(move || {
            let &(stem, after) = self.links.get(next as usize)?;
            Some((stem, std::mem::replace(&mut next, after)))
        });
        bucket.filter_map(move |(own, number)| (own == stem).then_some(number))
    }

    /// `symbol_at` gives the name and the address of a symbol of the table.
    pub(super) fn has_overload<'a>(
        &self,
        function: &Signature,
        symbol_at: impl Fn(usize) -> (&'a [u8], u64),
    ) -> bool {
        let symbol_at = |number: u32| symbol_at(number as usize);
        let Some(symbol) = function.symbol() else {
            let Some(path) = of_path(function.plain()) else {
                return false;
            };
            let own = Mangled::new(&path);
            let mut others = self.named_like(&path, &own, symbol_at);
            return others.any(|(other, _)| {
                Signature::of_symbol(other).is_some_and(|other| function.overloads(&other))
            });
        };
        let mut of_stem = self
            .with_stem(stem(symbol))
            .map(|number| symbol_at(number).0);
        if of_stem.all(|other| other == &**symbol) {
            return false;
        }
        let own = Mangled::new(symbol);
        let same_name = self.named_like(symbol, &own, symbol_at);
        let own_address = same_name.clone().find(|(other, _)| *other == &**symbol);
        let mut overloads = same_name.filter(|(other, _)| function.overloads_symbol(&own, other));
        // Of overloads that were folded into one, nothing says which was called.
        match (overloads.next(), own_address) {
            (Some(first), Some((_, own_address))) => {
                first.1 != own_address && overloads.all(|it| it.1 != own_address)
            }
            (first, _) => first.is_some() || self.has_c_function(function.plain(), symbol_at),
        }
    }

    fn has_c_function<'a>(&self, name: &[u8], symbol_at: impl Fn(u32) -> (&'a [u8], u64)) -> bool {
        (self.with_stem(stem(name))).any(|number| symbol_at(number).0 == name)
    }

    /// The symbols whose mangled names, without their signatures, are that of `symbol`.
    fn named_like<'a>(
        &self,
        symbol: &[u8],
        own: &Mangled,
        symbol_at: impl Fn(u32) -> (&'a [u8], u64) + Copy,
    ) -> impl Iterator<Item = (&'a [u8], u64)> + Clone {
        let stem = stem(symbol);
        let sorted = self.by_name.get(&stem, || {
            let named = |number| (Mangled::new(symbol_at(number).0).name, number);
            let mut all: Vec<_> = self.with_stem(stem).map(named).collect();
            all.sort_unstable();
            all.into()
        });
        let start = sorted.partition_point(|&(name, _)| name < own.name);
        let end = sorted.partition_point(|&(name, _)| name <= own.name);
        (start..end).map(move |index| symbol_at(sorted[index].1))
    }
}
