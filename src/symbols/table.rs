//! The ELF symbols of one object, sorted by address.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use rayon::prelude::*;

use super::answers::Function;
use super::mangled::stem;
use super::overloads::Overloads;
use super::{Signature, demangle};
use crate::binary::{Binary, Binding, ElfSymbol, SymbolSource};

/// How many enclosing symbols and aliases a search passes before it gives up.
const MAX_NESTING: usize = 4096;
/// No identifiers at the start of a name are longer, unless the table is damaged.
const MAX_STEM_LEN: usize = 4096;
const SYMBOLS_PER_TASK: usize = 2048;

pub(super) struct SymbolTable {
    files: Vec<Arc<Binary>>,
    /// Aliases keep the order of their file.
    entries: Vec<Entry>,
    overloads: OnceLock<Overloads>,
}

struct Entry {
    start: u64,
    /// With no size, the end of its section.
    end: u64,
    /// An offset in `files[file]`.
    name: usize,
    /// The nearest earlier entry whose size reaches this one's start.
    enclosing: u32,
    file: u8,
    sized: bool,
    typed: bool,
    binding: Binding,
}

/// A symbol that holds an address.
pub(super) struct Found<'a> {
    pub function: Function<'a>,
    /// Whether the symbol states its size. Otherwise it runs up to the next one.
    pub sized: bool,
    /// Up to where later addresses get the same answer.
    pub holds_until: u64,
}

impl SymbolTable {
    /// The symbols of `binary` and of a `companion` that has its full table.
    pub(super) fn new(binary: &Arc<Binary>, companion: Option<Arc<Binary>>, partial: bool) -> Self {
        let files: Vec<_> = [Arc::clone(binary)].into_iter().chain(companion).collect();
        let mut entries = Vec::new();
        let mut load = |file: usize, source| {
            files[file].for_each_symbol(source, |symbol| {
                entries.push(Entry::new(symbol, file as u8));
            });
        };
        let last = files.len() - 1;
        load(last, SymbolSource::Static);
        // A table that was not pruned repeats all of the dynamic one.
        let size = |file: &Binary, name| file.section(name).map_or(0, |s| s.data.len());
        if partial || size(&files[last], ".symtab") <= size(binary, ".dynsym") {
            load(0, SymbolSource::Dynamic);
        }
        // A comparison sort adds 7% to a report of a small recording.
        radsort::sort_by_key(&mut entries, |entry| entry.start);

        let mut open: Vec<(u32, u64)> = Vec::new();
        for (index, entry) in (0..).zip(&mut entries) {
            while open.pop_if(|&mut (_, end)| end <= entry.start).is_some() {}
            entry.enclosing = open.last().map_or(u32::MAX, |&(index, _)| index);
            if entry.sized {
                open.push((index, entry.end));
            }
        }
        Self {
            files,
            entries,
            overloads: OnceLock::new(),
        }
    }

    fn name(&self, entry: &Entry) -> &[u8] {
        self.files[usize::from(entry.file)].name_at(entry.name)
    }

    /// Built on all cores the first time, so call it with no lock held.
    pub(super) fn overloads(&self) -> &Overloads {
        // Finding where each name ends would take longer than all the rest.
        let stem_of = |entry: &Entry| {
            let rest = self.files[usize::from(entry.file)].data().get(entry.name..);
            stem(rest.map_or(&[][..], |rest| &rest[..rest.len().min(MAX_STEM_LEN)]))
        };
        self.overloads.get().unwrap_or_else(|| {
            let entries = self.entries.par_iter().with_min_len(SYMBOLS_PER_TASK);
            let stems = entries.map(stem_of).collect();
            self.overloads.get_or_init(|| Overloads::new(stems))
        })
    }

    pub(super) fn has_overload(&self, function: &Signature) -> bool {
        let symbol_at = |at: usize| (self.name(&self.entries[at]), self.entries[at].start);
        self.overloads().has_overload(function, symbol_at)
    }

    pub(super) fn shrank(&self) -> bool {
        self.files.iter().any(|file| file.shrank())
    }

    pub(super) fn address_of(&self, name: &[u8]) -> Option<u64> {
        let entry = self.entries.iter().find(|entry| self.name(entry) == name);
        entry.map(|entry| entry.start)
    }

    /// The addresses at which [`SymbolTable::find`] may change its answer.
    pub(super) fn edges(&self) -> impl Iterator<Item = u64> {
        let starts = self.entries.iter().map(|entry| entry.start);
        starts.chain(self.entries.iter().map(|entry| entry.end))
    }

    /// The innermost symbol whose size covers `address`, or else a sizeless one just before it.
    pub(super) fn find(&self, address: u64) -> Option<Found<'_>> {
        let after = self.entries.partition_point(|e| e.start <= address);
        let nearest = self.entries[..after].last()?;
        let next_start = self.entries.get(after).map_or(u64::MAX, |e| e.start);
        let covers = |entry: &&Entry| entry.sized && address < entry.end;
        let outward =
            std::iter::successors(Some(nearest), |e| self.entries.get(e.enclosing as usize));
        let (entry, end) = match outward.take(MAX_NESTING).find(covers) {
            Some(covering) => {
                let best = self.preferred(self.aliases(covering.start).iter().filter(covers))?;
                (best, best.end)
            }
            None if self.aliases(nearest.start).iter().any(|e| e.sized) => return None,
            None => (nearest, nearest.end.min(next_start)),
        };
        (address < end).then(|| Found {
            function: Function::named(self.name(entry), entry.start, end - entry.start),
            sized: entry.sized,
            holds_until: end.min(next_start),
        })
    }

    fn aliases(&self, start: u64) -> &[Entry] {
        let rest = &self.entries[self.entries.partition_point(|e| e.start < start)..];
        &rest[..rest.iter().take_while(|e| e.start == start).count()]
    }

    /// The alias that perf shows: typed, strongly bound, with few leading underscores, then long.
    fn preferred<'a>(&self, aliases: impl Iterator<Item = &'a Entry> + Clone) -> Option<&'a Entry> {
        let strength = |entry: &Entry| (entry.typed, entry.binding);
        let strongest = aliases.clone().map(strength).max()?;
        let mut aliases = aliases.filter(|entry| strength(entry) == strongest);
        if aliases.clone().nth(1).is_none() {
            return aliases.next();
        }
        aliases.min_by_key(|entry| {
            let name = demangle(self.name(entry));
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (underscores, Reverse(name.len()))
        })
    }
}

impl Entry {
    fn new(symbol: ElfSymbol, file: u8) -> Self {
        Self {
            start: symbol.address,
            end: match symbol.size {
                0 => symbol.section_end,
                size => symbol.address.saturating_add(size),
            },
            name: symbol.name,
            enclosing: u32::MAX,
            file,
            sized: symbol.size != 0,
            typed: symbol.typed,
            binding: symbol.binding,
        }
    }
}
