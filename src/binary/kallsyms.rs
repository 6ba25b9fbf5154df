//! The text of `/proc/kallsyms`: `ADDRESS TYPE NAME`, then `[MODULE]` for a module's symbol.

use std::io::{BufRead, BufReader, Read};

use bstr::ByteSlice;

use crate::base::Name;

/// The symbols by which perf relocates a kernel, in order of preference.
const ANCHORS: [&[u8]; 2] = [b"_text", b"_stext"];
/// Only per-CPU offsets come before the anchors.
const ANCHOR_WITHIN: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub address: u64,
    /// The letter that `nm` would show.
    pub kind: u8,
    /// The name, and the module if there is one.
    rest: &'a [u8],
}

impl<'a> Line<'a> {
    #[inline]
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let (address, rest) = leading_hex(line)?;
        let (kind, rest) = rest.trim_ascii().split_first()?;
        let name = rest.trim_ascii_start();
        (name.len() < rest.len()).then_some(Self {
            address,
            kind: *kind,
            rest: name,
        })
    }

    pub fn name(&self) -> &'a [u8] {
        let end = self.rest.iter().position(u8::is_ascii_whitespace);
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    /// With its brackets.
    #[inline]
    pub fn module(&self) -> Option<&'a [u8]> {
        let bracketed = self.rest.ends_with(b"]");
        bracketed.then(|| self.rest[self.name().len()..].trim_ascii_start())
    }

    /// Arm's `$x` and `$d` only mark where code and data alternate.
    pub fn is_mapping_symbol(&self) -> bool {
        self.rest.starts_with(b"$")
    }

    /// Appends the line, without its module.
    pub fn write(&self, text: &mut Vec<u8>) {
        text.extend(format!("{:016x} ", self.address).bytes());
        text.extend([self.kind, b' '].iter().chain(self.name()).chain(b"\n"));
    }

    pub fn is_code(&self) -> bool {
        matches!(self.kind, b't' | b'T' | b'w' | b'W')
    }
}

/// Splits a hexadecimal number, with or without `0x`, from the white space and text after it.
#[inline]
pub(crate) fn leading_hex(text: &[u8]) -> Option<(u64, &[u8])> {
    const DIGITS: [u8; 256] = {
        let mut digits = [u8::MAX; 256];
        let mut value = 0;
        while value < 16 {
            digits[b"0123456789abcdef"[value] as usize] = value as u8;
            digits[b"0123456789ABCDEF"[value] as usize] = value as u8;
            value += 1;
        }
        digits
    };
    let text = match text.trim_ascii_start() {
        [b'0', b'x' | b'X', rest @ ..] | rest => rest,
    };
    let mut number = 0;
    for (len, &byte) in text.iter().enumerate().take(17) {
        match DIGITS[usize::from(byte)] {
            u8::MAX if len > 0 && byte.is_ascii_whitespace() => {
                return Some((number, &text[len..]));
            }
            u8::MAX => return None,
            digit => number = number << 4 | u64::from(digit),
        }
    }
    None
}

/// Each well-formed line.
pub fn lines(text: &[u8]) -> impl Iterator<Item = Line<'_>> {
    ByteSlice::lines(text).filter_map(Line::parse)
}

/// The kernel's first symbol of code and its address, from the head of a table.
/// `None` if addresses are hidden.
pub fn anchor(table: impl Read) -> Option<(Name, u64)> {
    let mut found: Option<(usize, u64)> = None;
    for line in BufReader::new(table.take(ANCHOR_WITHIN)).split(b'\n') {
        let line = line.ok()?;
        let Some(line) = Line::parse(&line) else {
            continue;
        };
        match ANCHORS.iter().position(|&anchor| anchor == line.rest) {
            Some(rank) if found.is_none_or(|(best, _)| rank < best) => {
                found = Some((rank, line.address));
            }
            _ if found.is_some_and(|(_, at)| at == 0 || line.address > at) => break,
            _ => {}
        }
    }
    let (rank, address) = found.filter(|&(_, address)| address != 0)?;
    Some((ANCHORS[rank].into(), address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_give_names_and_modules() {
        let text = b"ffff10 T _stext\r\n\nbad line\nffff10 T _text\nffff80 t probe\t[ext4]\nff T";
        let parsed: Vec<_> = lines(text)
            .map(|line| (line.address, line.name(), line.module()))
            .collect();
        assert_eq!(parsed.len(), 3);
        assert_eq!(parsed[0], (0xffff10, &b"_stext"[..], None));
        assert_eq!(parsed[2], (0xffff80, &b"probe"[..], Some(&b"[ext4]"[..])));
        assert_eq!(anchor(&text[..]), Some(("_text".into(), 0xffff10)));
        assert_eq!(anchor(&b"0000 T _text\n0000 T f\n"[..]), None);
    }
}
