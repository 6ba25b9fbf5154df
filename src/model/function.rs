//! A function, or what stands for one where there is no name.

use std::borrow::Cow;

use super::{DsoId, Marker, Signature};
use crate::base::{CpuMode, Name, handle, hex_digits, write_escaped};

handle! {
    /// A [`Function`]. The numbering must never order any output.
    FunctionId
}

/// How much is known of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FunctionKind {
    /// It has a symbol.
    Named,
    /// It was inlined into the next frame.
    Inlined,
    /// Stripped code with known bounds.
    Nameless,
    /// A single address about which nothing is known, or all such addresses of one JIT.
    Address,
    /// Stands for the missing callers of a cut stack, or for a stack that is unknown.
    Cut,
    /// Says why a thread is not running.
    Wait,
}

/// What a report's "Symbol" column tells apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Its "Shared Object".
    pub dso: DsoId,
    /// How much is known of it.
    pub kind: FunctionKind,
    /// Whether it is the kernel's or a program's.
    pub mode: CpuMode,
    /// Its offset in the object; zero if inlined, or if it is known by its name alone.
    pub start: u64,
    /// In bytes; zero if unknown.
    pub size: u64,
    pub(crate) name: Option<Name>,
    /// Only for functions that may have overloads.
    pub signature: Option<Signature>,
}

/// `0x` and sixteen digits. A report may have a row for each of very many addresses.
#[inline]
fn address_bytes(address: u64) -> [u8; 18] {
    let mut bytes = *b"0x0000000000000000";
    bytes[2..].copy_from_slice(&hex_digits(address).to_be_bytes());
    bytes
}

pub(super) fn address_text(address: u64) -> String {
    String::from_utf8_lossy(&address_bytes(address)).into_owned()
}

impl Function {
    /// A function of which only the name is known.
    pub(crate) fn named(dso: DsoId, kind: FunctionKind, mode: CpuMode, name: Name) -> Self {
        Self {
            kind,
            name: Some(name),
            ..Self::at_address(dso, mode, 0)
        }
    }

    #[inline]
    pub(crate) fn at_address(dso: DsoId, mode: CpuMode, start: u64) -> Self {
        Self {
            dso,
            kind: FunctionKind::Address,
            mode,
            start,
            size: 0,
            name: None,
            signature: None,
        }
    }

    /// Stands for all of a JIT's code that has no name, since its addresses say nothing.
    pub(crate) fn unnamed_code(dso: DsoId) -> Self {
        Self::named(
            dso,
            FunctionKind::Address,
            CpuMode::User,
            "[unnamed code]".into(),
        )
    }

    pub(crate) fn of_marker(dso: DsoId, marker: Marker) -> Self {
        let kind = match marker {
            Marker::Cut | Marker::UnknownStack => FunctionKind::Cut,
            Marker::Blocked | Marker::Preempted => FunctionKind::Wait,
        };
        Self::named(dso, kind, CpuMode::User, marker.name().into())
    }

    /// Its name, or its address where it has none.
    pub fn name(&self) -> Cow<'_, [u8]> {
        match &self.name {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(address_text(self.start).into_bytes()),
        }
    }

    /// Whether a user who wrote `name` means this function. A plain name means all its overloads.
    pub fn answers_to(&self, name: &[u8]) -> bool {
        *self.name() == *name || (self.signature.as_ref()).is_some_and(|it| it.answers_to(name))
    }

    /// [`Function::name`], safe on a terminal.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.name {
            Some(name) => name.text(),
            None => Cow::Owned(address_text(self.start)),
        }
    }

    /// Appends [`Function::text`].
    #[inline]
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match &self.name {
            Some(name) => write_escaped(out, name),
            None => out.extend_from_slice(&address_bytes(self.start)),
        }
    }

    /// A number that, where it differs, orders functions as `FrameTable::function_order` does.
    pub(crate) fn rough_rank(&self) -> u64 {
        match (&self.name, self.is_unnamed()) {
            (Some(name), false) => name.prefix() >> 1,
            _ => 1 << 63 | self.start >> 1,
        }
    }

    /// Whether an address stands for its name.
    pub fn is_unnamed(&self) -> bool {
        matches!(self.kind, FunctionKind::Nameless | FunctionKind::Address)
    }
}
