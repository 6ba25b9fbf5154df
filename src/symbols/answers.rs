//! Collects what each kind of object knows about its places into a [`Resolved`].

use std::borrow::Cow;

use rayon::prelude::*;

use super::elf::ElfNames;
use super::{Frame, Resolved, Signature, SourceLine, Symbol, SymbolKind, demangle};
use crate::base::{Interner, Name};

/// Demangling fewer names than this is quicker than waking another thread.
const NAMES_PER_TASK: usize = 128;

/// A [`Symbol`] whose name is still as the file spells it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Function<'a> {
    pub name: Cow<'a, [u8]>,
    pub kind: SymbolKind,
    pub start: u64,
    pub size: u64,
    /// From DWARF, where `name` says too little.
    pub signature: Option<&'a Signature>,
    /// DWARF knows of an overload.
    pub is_overloaded: bool,
}

impl<'a> Function<'a> {
    pub(super) fn named(name: impl Into<Cow<'a, [u8]>>, start: u64, size: u64) -> Self {
        let (name, kind) = (name.into(), SymbolKind::Named);
        Self {
            name,
            kind,
            start,
            size,
            signature: None,
            is_overloaded: false,
        }
    }

    pub(super) fn inlined(name: &'a [u8]) -> Self {
        Self {
            kind: SymbolKind::Inlined,
            ..Self::named(name, 0, 0)
        }
    }

    fn signature(&self) -> Option<Signature> {
        (self.signature.cloned()).or_else(|| Signature::of_symbol(&self.name))
    }

    fn spell(&self, demangled: bool, elf: Option<&ElfNames>) -> Symbol {
        let mut signature = self.signature();
        if let Some(it) = &mut signature {
            it.is_overloaded = self.is_overloaded || elf.is_some_and(|elf| elf.has_overload(it));
        }
        let name = match &signature {
            Some(signature) if demangled || !self.name.starts_with(b"_Z") => {
                signature.shown().clone()
            }
            None if demangled => Name::from(&*demangle(&self.name)),
            _ => Name::from(&*self.name),
        };
        Symbol {
            name,
            signature,
            kind: self.kind,
            start: self.start,
            size: self.size,
        }
    }

    pub(super) fn contains(&self, position: u64) -> bool {
        position.wrapping_sub(self.start) < self.size
    }
}

/// A file and a line.
pub(super) type Source<'a> = Option<(&'a [u8], u32)>;

/// Takes the frames of each place in turn, innermost first.
#[derive(Default)]
pub(super) struct Answers<'a> {
    functions: Interner<Function<'a>>,
    files: Interner<&'a [u8]>,
    frames: Vec<Frame>,
    ends: Vec<u32>,
    some_unnamed: bool,
}

impl<'a> Answers<'a> {
    /// Ends a place with its real function, if that is known.
    pub(super) fn end_place(&mut self, function: Option<Function<'a>>, source: Source<'a>) {
        self.some_unnamed |= function
            .as_ref()
            .is_none_or(|f| f.kind != SymbolKind::Named);
        if let Some(function) = function {
            self.add_frame(function, source);
        }
        self.ends.push(self.frames.len() as u32);
    }

    pub(super) fn add_frame(&mut self, function: Function<'a>, source: Source<'a>) {
        let symbol = self.functions.insert_full(function).0 as u32;
        let source = source.map(|(file, line)| SourceLine {
            file: self.files.insert_full(file).0 as u32,
            line,
        });
        self.frames.push(Frame { symbol, source });
    }

    /// `why_unnamed` is asked only if a place has no name. `elf` says which functions have overloads.
    pub(super) fn finish(
        mut self,
        demangled: bool,
        elf: Option<&ElfNames>,
        why_unnamed: impl FnOnce() -> String,
    ) -> Resolved {
        let functions = Vec::from_iter(self.functions);
        // Built before the loop, in which every worker would want it at once.
        if let Some(elf) = elf
            && functions.iter().any(|it| it.signature().is_some())
        {
            elf.symbols.overloads();
        }
        let spell = |function: Function| function.spell(demangled, elf);
        let spelled: Vec<_> = match functions.len() < 2 * NAMES_PER_TASK {
            true => functions.into_iter().map(spell).collect(),
            false => (functions.into_par_iter().with_min_len(NAMES_PER_TASK))
                .map(spell)
                .collect(),
        };
        // Inlined variants of a constructor, or instances in Rust, differ only in their symbols.
        let mut symbols = Interner::default();
        let numbers = Vec::from_iter(spelled.into_iter().map(|it| symbols.insert_full(it).0));
        for frame in &mut self.frames {
            frame.symbol = numbers[frame.symbol as usize] as u32;
        }
        Resolved {
            symbols: symbols.into_iter().collect(),
            files: self.files.into_iter().map(Name::from).collect(),
            frames: self.frames,
            ends: self.ends,
            why_unnamed: self.some_unnamed.then(why_unnamed),
            missing: Vec::new(),
        }
    }
}

impl<'a> FromIterator<Option<Function<'a>>> for Answers<'a> {
    fn from_iter<I: IntoIterator<Item = Option<Function<'a>>>>(functions: I) -> Self {
        let mut answers = Self::default();
        for function in functions {
            answers.end_place(function, None);
        }
        answers
    }
}
