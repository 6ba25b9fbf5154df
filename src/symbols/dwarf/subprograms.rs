//! Names the function of a frame, and finds its overloads among those with code in the same unit.

use std::sync::Arc;

use bstr::ByteSlice;
use gimli::{UnitOffset, constants as dw};
use rustc_hash::FxHashMap;

use super::cpp::{Known, Speller};
use super::entries::{Declaration, Entries, Entry, Id, Unit};
use super::outline::{Language, Reference};
use crate::symbols::mangled::Mangled;
use crate::symbols::{Signature, demangle};

/// How Rust's legacy symbols spell every closure and `async` block.
const CLOSURE: &str = "{{closure}}";
const MANGLED_CLOSURE: &str = "$u7b$$u7b$closure$u7d$$u7d$";
/// A function is compared with no more than this many of its name, whatever the file holds.
const MAX_OVERLOADS: usize = 256;

/// What a function's entries add to the name that addr2line finds.
#[derive(Clone, Default)]
pub(in crate::symbols) struct Subprogram {
    /// Only for a function without a linkage name, or one that says too little.
    pub signature: Option<Signature>,
    pub is_overloaded: bool,
    /// The name is in a supplement that is not there.
    pub is_incomplete: bool,
}

pub(super) struct Subprograms<'a> {
    pub entries: Entries<'a>,
    known: Known,
    /// By a unit and an entry of it, which is an instance or its origin.
    described: FxHashMap<(Id, Reference), Subprogram>,
    /// For each unit, the functions with code in it, sorted by [`Subprograms::short_name`].
    with_code: FxHashMap<Id, Arc<[(u64, Reference)]>>,
}

/// Whether a function's DWARF entries can tell more than this name does.
pub(super) fn needs_entries(language: Language, name: &[u8]) -> bool {
    match language {
        Language::Cpp => true,
        Language::Rust => name.contains_str(MANGLED_CLOSURE),
        Language::Other => false,
    }
}

impl<'a> Subprograms<'a> {
    pub(super) fn new(entries: Entries<'a>) -> Self {
        Self {
            entries,
            known: Known::default(),
            described: FxHashMap::default(),
            with_code: FxHashMap::default(),
        }
    }

    /// `offset` is that of a function with code, or of an inlined instance.
    pub(super) fn describe(&mut self, unit: &Arc<Unit<'a>>, offset: UnitOffset) -> Subprogram {
        let own = Reference::Unit(offset);
        if let Some(known) = self.described.get(&(unit.id(), own)) {
            return known.clone();
        }
        let Some(entry) = unit.entry(offset) else {
            return Subprogram::default();
        };
        let origin = entry
            .value(dw::DW_AT_abstract_origin)
            .and_then(Reference::new);
        let origin = origin.filter(|_| entry.tag() == dw::DW_TAG_inlined_subroutine);
        let key = (unit.id(), origin.unwrap_or(own));
        let subprogram = self.described.get(&key).cloned().unwrap_or_else(|| {
            self.entries.missed_supplement.set(false);
            let declared = self.entries.declaration(entry.clone());
            let is_incomplete = self.entries.missed_supplement.get();
            let read = declared.and_then(|declaration| self.read(&entry, &declaration));
            Subprogram {
                is_incomplete,
                ..read.unwrap_or_default()
            }
        });
        self.described.insert(key, subprogram.clone());
        self.described.insert((unit.id(), own), subprogram.clone());
        subprogram
    }

    fn read(&mut self, code: &Entry<'a>, declaration: &Declaration<'a>) -> Option<Subprogram> {
        let symbol = declaration.symbol;
        if let Some(symbol) = symbol.filter(|it| it.contains_str(MANGLED_CLOSURE)) {
            return self.closure(&declaration.entry, symbol);
        }
        let signature = match symbol {
            Some(_) => None,
            None => Some(self.spell(code, declaration)?),
        };
        Some(Subprogram {
            is_overloaded: self.has_overload(code, declaration, signature.as_ref()),
            signature,
            is_incomplete: false,
        })
    }

    fn spell(&mut self, code: &Entry<'a>, declaration: &Declaration<'a>) -> Option<Signature> {
        // Link-time optimization inlines C into C++.
        let language = declaration.entry.unit.outline().language;
        language
            .is_none_or(|it| it == Language::Cpp)
            .then_some(())?;
        Speller::new(&self.entries, &mut self.known, code).signature(declaration)
    }

    fn has_overload(
        &mut self,
        code: &Entry<'a>,
        declaration: &Declaration<'a>,
        spelled: Option<&Signature>,
    ) -> bool {
        let (declaration, symbol) = (&declaration.entry, declaration.symbol);
        let (name, all) = (self.short_name(declaration), self.functions_of(&code.unit));
        let start = all.partition_point(|&(other, _)| other < name);
        let same_name = all[start..].iter().take_while(|&&(other, _)| other == name);
        let demangled = std::cell::LazyCell::new(|| Signature::of_symbol(symbol?));
        same_name.take(MAX_OVERLOADS).any(|&(_, other)| {
            let mut overloads = || {
                let other = self.entries.at(&code.unit, other)?;
                let other = self.entries.declaration(other)?;
                if other.entry.id() == declaration.id() {
                    return None;
                }
                if let Some((own, other)) = symbol.zip(other.symbol)
                    && let Some(answer) = Mangled::new(own).overloads(&Mangled::new(other))
                {
                    return Some(answer);
                }
                let other = match other.symbol {
                    Some(symbol) => Signature::of_symbol(symbol),
                    None => self.spell(code, &other),
                };
                Some(
                    spelled
                        .or_else(|| demangled.as_ref())?
                        .differs_in_signature(&other?),
                )
            };
            overloads().unwrap_or(false)
        })
    }

    /// A hash of the names of a function and of its scope, which overloads share.
    fn short_name(&self, declaration: &Entry<'a>) -> u64 {
        let name = |entry: &Entry<'a>| self.entries.bytes(entry, dw::DW_AT_name);
        // Lambdas have no names, and no overloads in other lambdas.
        let scope = declaration.parent().map(|scope| match name(&scope) {
            None if scope.is_class() => Err(scope.id()),
            name => Ok(name),
        });
        std::hash::BuildHasher::hash_one(&rustc_hash::FxBuildHasher, (name(declaration), scope))
    }

    fn functions_of(&mut self, unit: &Arc<Unit<'a>>) -> Arc<[(u64, Reference)]> {
        if let Some(known) = self.with_code.get(&unit.id()) {
            return Arc::clone(known);
        }
        let named = |&function: &Reference| {
            let declaration = self.entries.declaration(self.entries.at(unit, function)?)?;
            Some((self.short_name(&declaration.entry), function))
        };
        let mut all: Vec<_> = unit.outline().functions.iter().filter_map(named).collect();
        all.sort_unstable();
        Arc::clone(self.with_code.entry(unit.id()).or_insert(all.into()))
    }

    /// Numbers the closures in a legacy symbol as v0 symbols do: `main::{closure#1}`.
    fn closure(&self, declaration: &Entry<'a>, symbol: &[u8]) -> Option<Subprogram> {
        let plain = String::from_utf8(demangle(symbol).into_owned()).ok()?;
        let scopes = std::iter::successors(Some(declaration.clone()), Entry::parent);
        let mut numbers = scopes.filter_map(|scope| {
            let name = self
                .entries
                .text(&scope, dw::DW_AT_name)?
                .strip_prefix('{')?;
            let (kind, number) = name.split_once('}')?.0.split_once('#')?;
            (!matches!(kind, "impl" | "constant" | "extern")).then_some(number)
        });
        let mut parts = plain.rsplit(CLOSURE);
        let (mut full, mut is_overloaded) = (parts.next()?.to_owned(), false);
        for part in parts {
            let number = numbers.next()?;
            is_overloaded |= number != "0";
            full = format!("{part}{{closure#{number}}}{full}");
        }
        Some(Subprogram {
            signature: Some(Signature::spelled(plain.into(), Some(full.into()))),
            is_overloaded,
            is_incomplete: false,
        })
    }
}
