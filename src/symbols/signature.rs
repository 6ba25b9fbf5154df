//! What tells a function from its overloads.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use super::demangle::{demangle_cpp, with_parameters};
use super::mangled::Mangled;
use crate::base::Name;

/// The two names of a C++ function, or of a Rust closure. Equal ones mean the same function,
/// whichever variant or clone of it their symbols are.
#[derive(Clone, Debug)]
pub struct Signature {
    names: Arc<Names>,
    /// Another function of its object has the same plain name, so the full one is shown.
    pub is_overloaded: bool,
}

#[derive(Debug)]
struct Names {
    plain: Name,
    symbol: Option<Name>,
    /// Few are ever needed, and they take long to demangle.
    full: OnceLock<Option<Name>>,
}

impl Signature {
    /// `None` unless `symbol` is C++.
    pub(super) fn of_symbol(symbol: &[u8]) -> Option<Self> {
        let plain = demangle_cpp(symbol)?.into();
        Some(Self::new(plain, Some(symbol.into()), OnceLock::new()))
    }

    /// `full` is `None` if the parameters are unknown.
    pub(super) fn spelled(plain: Name, full: Option<Name>) -> Self {
        Self::new(plain, None, full.into())
    }

    fn new(plain: Name, symbol: Option<Name>, full: OnceLock<Option<Name>>) -> Self {
        Self {
            names: Arc::new(Names {
                plain,
                symbol,
                full,
            }),
            is_overloaded: false,
        }
    }

    /// Without parameters: `Box::get`.
    pub fn plain(&self) -> &Name {
        &self.names.plain
    }

    /// With them, if they are known: `Box::get(int) const`.
    pub fn full(&self) -> Option<&Name> {
        let Names { symbol, full, .. } = &*self.names;
        let demangle = || Some(with_parameters(symbol.as_ref()?)?.into());
        full.get_or_init(demangle).as_ref()
    }

    pub fn shown(&self) -> &Name {
        let full = self.is_overloaded.then(|| self.full()).flatten();
        full.unwrap_or(self.plain())
    }

    /// Whether a user who wrote `name` means this function, among others perhaps.
    pub fn answers_to(&self, name: &[u8]) -> bool {
        // Both names start alike, which saves demangling nearly every function in full.
        let start = self.plain().split(|c| b"@{".contains(c)).next();
        **self.plain() == *name
            || name.starts_with(start.unwrap_or_default())
                && self.full().is_some_and(|full| **full == *name)
    }

    /// Whether these are known to be two functions with one plain name.
    pub fn overloads(&self, other: &Self) -> bool {
        // DWARF and symbols may spell one function's parameters differently where templates come
        // in: a symbol has `remove_reference<T>::type` where DWARF has what that stands for.
        let has_templates = |it: &Self| it.full().is_some_and(|full| full.contains(&b'<'));
        let has_one_source = self.symbol().is_some() == other.symbol().is_some();
        self.differs_in_signature(other)
            && (has_one_source || !has_templates(self) || !has_templates(other))
    }

    pub(super) fn differs_in_signature(&self, other: &Self) -> bool {
        self.plain() == other.plain()
            && !self.has_symbol_of(other)
            && (self.full().zip(other.full())).is_some_and(|(own, other)| own != other)
    }

    /// The same for a function that is not demangled yet, and mostly need not be.
    pub(super) fn overloads_symbol(&self, own: &Mangled, symbol: &[u8]) -> bool {
        let demangled = || Self::of_symbol(symbol).is_some_and(|other| self.overloads(&other));
        own.overloads(&Mangled::new(symbol))
            .unwrap_or_else(demangled)
    }

    fn has_symbol_of(&self, other: &Self) -> bool {
        self.names.symbol.is_some() && self.names.symbol == other.names.symbol
    }

    pub(super) fn symbol(&self) -> Option<&Name> {
        self.names.symbol.as_ref()
    }
}

impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        self.is_overloaded == other.is_overloaded
            && self.plain() == other.plain()
            && (self.has_symbol_of(other) || self.full() == other.full())
    }
}

impl Eq for Signature {}

impl Hash for Signature {
    /// What holds a signature also holds a name, and hashes that.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.is_overloaded.hash(state);
    }
}
