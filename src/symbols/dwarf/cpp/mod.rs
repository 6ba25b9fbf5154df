//! Spells a C++ function from its entries, as its symbol would be demangled.
//!
//! GCC gives no linkage name to a function that other files cannot see: one that is static, in an
//! anonymous namespace or a local class, a lambda, or an instance of a template over any of those.

mod gcc_text;
mod lambdas;
mod templates;
mod types;

use gimli::constants as dw;
use rustc_hash::FxHashMap;

use super::entries::{Declaration, Entries, Entry, Id};
use crate::symbols::Signature;
use crate::symbols::demangle::{MAX_LEN, demangle_cpp};

const MAX_DEPTH: u32 = 64;
/// The most types and scopes that one name may take. Damaged entries may refer to each other.
const MAX_STEPS: u32 = 10_000;

/// What is kept from one name to the next.
#[derive(Default)]
pub(super) struct Known {
    scopes: FxHashMap<Id, String>,
    /// By scope.
    owners: FxHashMap<Id, lambdas::Owners>,
}

pub(super) struct Speller<'s, 'a> {
    entries: &'s Entries<'a>,
    known: &'s mut Known,
    /// The major version of the GCC that made the code.
    gcc: u32,
    depth: u32,
    steps: u32,
}

impl<'s, 'a> Speller<'s, 'a> {
    /// `code` is an entry of the unit that holds the code.
    pub(super) fn new(entries: &'s Entries<'a>, known: &'s mut Known, code: &Entry<'a>) -> Self {
        let version = |word: &str| word.split_once('.')?.0.parse().ok();
        let root = code.unit.root();
        let producer = root.and_then(|root| entries.text(&root, dw::DW_AT_producer));
        let gcc = producer.and_then(|producer| producer.split(' ').find_map(version));
        Self {
            entries,
            known,
            gcc: gcc.unwrap_or(0),
            depth: 0,
            steps: 0,
        }
    }

    /// `None` if its symbol would not be mangled, or its entries are damaged.
    pub(super) fn signature(&mut self, function: &Declaration<'a>) -> Option<Signature> {
        let declaration = &function.entry;
        if self.is_extern_c(declaration) {
            return None;
        }
        let plain = self.function(declaration)?;
        let is_known = declaration.unit.outline().has_types || declaration.parent().is_some();
        // What stands in for a class of a type unit declares its methods without parameters.
        let listed = function
            .definition
            .as_ref()
            .filter(|_| !declaration.has_children());
        let listed = listed.unwrap_or(declaration);
        let parameters = is_known
            .then(|| self.parameters(declaration, listed))
            .flatten();
        let full = parameters.map(|parameters| format!("{plain}{parameters}").into());
        Some(Signature::spelled(plain.into(), full))
    }

    /// Holds for `main` too. It is asked only of functions without a linkage name.
    fn is_extern_c(&self, function: &Entry<'a>) -> bool {
        function.has(dw::DW_AT_external)
            && function.parent().is_none_or(|scope| !scope.is_class())
            && self.name(function).is_some_and(|name| !name.contains('<'))
    }

    fn name(&self, entry: &Entry<'a>) -> Option<&'a str> {
        self.entries.text(entry, dw::DW_AT_name)
    }

    /// Every recursion goes through here.
    fn step<T>(&mut self, inner: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.steps += 1;
        if self.depth >= MAX_DEPTH || self.steps > MAX_STEPS {
            return None;
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    /// The scopes around `entry`, each with its `::`.
    fn prefix(&mut self, entry: &Entry<'a>) -> Option<String> {
        match entry.parent() {
            Some(parent) => Some(self.scope(parent)? + "::"),
            None => Some(String::new()),
        }
    }

    /// The whole name of a namespace, a class, an enumeration, or a function that holds a class.
    fn scope(&mut self, entry: Entry<'a>) -> Option<String> {
        let id = entry.id();
        if let Some(known) = self.known.scopes.get(&id) {
            return Some(known.clone());
        }
        let text = self.step(|this| this.spell_scope(entry))?;
        (text.len() <= MAX_LEN).then(|| self.known.scopes.entry(id).or_insert(text).clone())
    }

    fn spell_scope(&mut self, entry: Entry<'a>) -> Option<String> {
        if let Some(in_type_unit) = self.entries.follow(&entry, dw::DW_AT_signature) {
            return self.scope(in_type_unit);
        }
        let found = self.entries.declaration(entry.clone())?;
        let (declaration, symbol) = (&found.entry, found.symbol);
        if entry.tag() == dw::DW_TAG_subprogram {
            let signature = match symbol {
                Some(symbol) => Signature::of_symbol(symbol),
                None if self.is_extern_c(declaration) => None,
                None => Some(self.signature(&found)?),
            };
            return Some(match signature {
                Some(signature) => {
                    String::from_utf8_lossy(signature.full().unwrap_or(signature.plain())).into()
                }
                None => self.name(declaration)?.into(),
            });
        }
        // In `typedef struct {} Name`, the class has the typedef's mangled name.
        if let Some(name) = symbol.and_then(|name| demangle_cpp(&[b"_Z", name].concat())) {
            return Some(name);
        }
        let prefix = self.prefix(declaration)?;
        let own = match (declaration.has(dw::DW_AT_name), entry.tag()) {
            (false, dw::DW_TAG_namespace) => "(anonymous namespace)".into(),
            (false, _) => self.unnamed_type(declaration),
            (true, _) => self.instance(&entry, gcc_text::builtin(self.name(declaration)?))?,
        };
        Some(gcc_text::abbreviated(prefix + &own))
    }

    /// The name of a function, with its scopes and without its parameters.
    fn function(&mut self, function: &Entry<'a>) -> Option<String> {
        let (prefix, name) = (self.prefix(function)?, self.name(function)?);
        let own = match name.strip_prefix("operator ") {
            Some(word @ ("new []" | "delete []")) => format!("operator {}", word.replace(' ', "")),
            Some(word) if !word.starts_with("new") && !word.starts_with("delete") => {
                format!("operator {}", self.type_of(function)?)
            }
            _ => self.instance(function, name)?,
        };
        Some(prefix + &own)
    }
}
