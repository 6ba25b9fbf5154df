//! One field of a tracepoint's record.

use std::io::Write;

use crate::format::bytes::{Endian, until_nul};

use super::Machine;
use super::expression::IntType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    Scalar,
    /// In place; with no size, up to the end of the record.
    Array,
    /// The field holds a length and an offset from the record's start.
    Dynamic,
    /// The same, with an offset from the field's end.
    Relative,
}

/// Where a field lies, and how to read it.
#[derive(Clone, Copy, Debug)]
pub(super) struct FieldLayout {
    offset: u16,
    size: u16,
    pub storage: Storage,
    /// The field's type, or its elements'.
    pub element: IntType,
    endian: Endian,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    /// As in `char comm[16]`.
    pub declaration: String,
    pub(super) layout: FieldLayout,
    is_text: bool,
}

pub(super) fn integer(bytes: &[u8], endian: Endian) -> u64 {
    let append = |value: u64, &byte: &u8| value << 8 | u64::from(byte);
    match endian {
        Endian::Little => bytes.iter().rev().fold(0, append),
        Endian::Big => bytes.iter().fold(0, append),
    }
}

impl FieldLayout {
    /// `None` if the record is too short.
    pub fn bytes<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let start = usize::from(self.offset);
        let end = start + usize::from(self.size);
        let base = match self.storage {
            Storage::Array if self.size == 0 => return raw.get(start..),
            Storage::Scalar | Storage::Array => return raw.get(start..end),
            Storage::Dynamic => 0,
            Storage::Relative => end,
        };
        let locator = integer(raw.get(start..end)?, self.endian) as usize;
        raw.get(base + (locator & 0xffff)..)?
            .get(..locator >> 16 & 0xffff)
    }

    /// A scalar is its own element 0.
    pub fn element(&self, raw: &[u8], index: u64) -> Option<u64> {
        let mut elements = self.bytes(raw)?.chunks_exact(self.element.size.into());
        let bytes = elements.nth(index.try_into().ok()?)?;
        Some(self.element.fit(integer(bytes, self.endian)))
    }
}

impl Field {
    /// Reads `field:char comm[16]; offset:8; size:16; signed:0;`.
    pub(super) fn parse(line: &str, machine: &Machine) -> Option<Self> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts
            .next()?
            .strip_prefix("field")?
            .split_once(':')?
            .1
            .trim();
        let mut number = |key| parts.next()?.strip_prefix(key)?.parse::<u16>().ok();
        let (offset, size) = (number("offset:")?, number("size:")?);
        let signed = number("signed:") == Some(1);
        let (head, count) = match declaration.strip_suffix(']') {
            Some(open) => open
                .split_once('[')
                .map(|(head, count)| (head, Some(count)))?,
            None => (declaration, None),
        };
        let (kind, name) = head.split_at(head.rfind([' ', '*'])? + 1);
        let storage = match kind.split(' ').next()? {
            "__data_loc" => Storage::Dynamic,
            "__rel_loc" => Storage::Relative,
            _ if count.is_none() && matches!(size, 1 | 2 | 4 | 8) => Storage::Scalar,
            _ => Storage::Array,
        };
        let words = kind.split([' ', '[', ']', '*']).filter(|w| !w.is_empty());
        let words: Vec<_> = words.filter(|word| !word.ends_with("_loc")).collect();
        let pointer = kind.contains('*');
        let element_size = match storage {
            Storage::Scalar => Some(size),
            _ if pointer => Some(machine.long_size.into()),
            _ => (count.and_then(|count| size.checked_div(count.parse().ok()?)))
                .or_else(|| Some(IntType::named(&words, machine.long_size)?.size.into())),
        };
        let element = IntType {
            size: element_size
                .filter(|size| matches!(size, 2 | 4 | 8))
                .unwrap_or(1) as u8,
            signed,
            pointer,
        };
        let endian = machine.endian;
        Some(Self {
            name: name.to_owned(),
            declaration: declaration.to_owned(),
            is_text: storage != Storage::Scalar
                && !pointer
                && matches!(words[..], ["char"] | ["const", "char"]),
            layout: FieldLayout {
                offset,
                size,
                storage,
                element,
                endian,
            },
        })
    }

    /// Whether every tracepoint has this field.
    pub fn is_common(&self) -> bool {
        self.name.starts_with("common_")
    }

    /// An integer field's value, sign-extended if it is signed.
    pub fn number(&self, raw: &[u8]) -> Option<u64> {
        self.is_number().then(|| self.layout.element(raw, 0))?
    }

    /// Whether [`Field::number`] gives a value.
    pub fn is_number(&self) -> bool {
        self.layout.storage == Storage::Scalar
    }

    /// Whether a number with its highest bit set is below zero.
    pub fn is_signed(&self) -> bool {
        self.layout.element.signed && !self.layout.element.pointer
    }

    /// A string field's bytes, unescaped.
    pub fn text<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        self.is_text
            .then(|| self.layout.bytes(raw).map(until_nul))?
    }

    /// Appends the value, whatever its type; `?` if the record is too short.
    pub fn write(&self, raw: &[u8], out: &mut Vec<u8>) {
        let IntType {
            signed, pointer, ..
        } = self.layout.element;
        let number = |value: u64, out: &mut Vec<u8>| {
            let _ = match () {
                _ if signed && !pointer => write!(out, "{}", value as i64),
                // Kernel addresses are often declared as `unsigned long`.
                _ if pointer || value >> 48 == 0xffff => write!(out, "{value:#x}"),
                _ => write!(out, "{value}"),
            };
        };
        if let Some(text) = self.text(raw) {
            out.extend_from_slice(text);
        } else if let Some(value) = self.number(raw) {
            number(value, out);
        } else if self.layout.bytes(raw).is_some() {
            out.push(b'{');
            for (index, value) in (0..).map_while(|i| Some((i, self.layout.element(raw, i)?))) {
                out.extend((index > 0).then_some(b','));
                number(value, out);
            }
            out.push(b'}');
        } else {
            out.push(b'?');
        }
    }
}
