//! What is asked of the resolver, and what it answers.

use super::Signature;
use crate::base::Name;

/// One byte of code in an object. A return address has already been moved back into its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// See [`crate::base::ObjectKind`] for what it counts from.
    pub offset: u64,
    /// Which of the codes that a JIT put at this address is meant. Zero elsewhere.
    pub epoch: u32,
}

/// How much to look up beyond the symbol table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub inline: bool,
    pub lines: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SymbolKind {
    Named,
    /// A function inlined into the next frame.
    Inlined,
    /// Stripped code whose bounds come from unwind tables. Its name is its start address.
    Nameless,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// Demangled, without a Rust hash, and without parameters unless it is overloaded.
    pub name: Name,
    pub signature: Option<Signature>,
    pub kind: SymbolKind,
    /// The offset of its first byte; zero if inlined.
    pub start: u64,
    /// Zero if inlined.
    pub size: u64,
}

impl Symbol {
    /// Whether a user who wrote `name` means this function, among others perhaps.
    pub fn answers_to(&self, name: &[u8]) -> bool {
        *self.name == *name || (self.signature.as_ref()).is_some_and(|it| it.answers_to(name))
    }
}

/// A part of an object's DWARF that was not found, by the path at which it is looked for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MissingFile {
    /// A `.dwo`, which no `.dwp` holds either.
    SplitUnit(Name),
    /// What dwz moved out.
    Supplement(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SourceLine {
    /// An index into [`Resolved::files`].
    pub file: u32,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// An index into [`Resolved::symbols`].
    pub symbol: u32,
    /// Where this function was: the instruction's line, or that of its call to the inlined frame.
    pub source: Option<SourceLine>,
}

/// The answers for a list of places in one object.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// Each distinct symbol once, in an order that depends only on the places asked.
    pub symbols: Vec<Symbol>,
    pub files: Vec<Name>,
    /// The frames of all places, end to end.
    pub frames: Vec<Frame>,
    /// For each place, where its frames end.
    pub ends: Vec<u32>,
    /// Why places in this object have no name, with the remedy.
    pub why_unnamed: Option<String>,
    /// The places that may lack inlined frames or lines for want of a file, in their order.
    pub missing: Vec<(usize, MissingFile)>,
}

impl Resolved {
    /// The frames of the place at `index`: innermost inlined first, the real function last.
    /// Empty when nothing is known.
    pub fn frames_of(&self, index: usize) -> &[Frame] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.frames[start as usize..self.ends[index] as usize]
    }
}
