//! A perf map file: lines of `START SIZE NAME`.

use std::ops::Range;

use super::kallsyms::leading_hex;
use super::{Contents, RangeIndex};

/// Each line's addresses, and where its name is in `text`. Lines of another form are skipped.
pub(crate) fn perf_map_lines(text: &[u8]) -> impl Iterator<Item = (Range<u64>, Range<usize>)> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let mut next = usize::from(text.starts_with(BYTE_ORDER_MARK)) * BYTE_ORDER_MARK.len();
    let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
    ends.filter_map(move |end| {
        let start = std::mem::replace(&mut next, end + 1);
        let line = text[start..end].trim_ascii_end();
        let (address, rest) = leading_hex(line)?;
        let (size, name) = leading_hex(rest)?;
        let name_end = start + line.len();
        let name = name_end - name.trim_ascii_start().len()..name_end;
        Some((address..address.saturating_add(size), name))
    })
}

/// A whole map. Nothing says when its lines were written.
pub(crate) struct PerfMap {
    text: Contents,
    lines: Vec<(Range<u64>, Range<usize>)>,
    index: RangeIndex,
}

impl PerfMap {
    pub fn parse(text: Contents) -> Self {
        let lines: Vec<_> = perf_map_lines(&text).collect();
        let index = RangeIndex::new(lines.iter().map(|(range, _)| range.clone()));
        Self { text, lines, index }
    }

    /// The addresses and name of every line that covers `address`.
    pub fn covering(&self, address: u64) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        self.index.all(address).map(|number| {
            let (range, name) = &self.lines[number];
            (range.clone(), &self.text[name.clone()])
        })
    }

    /// Addresses that get the same number are covered by the same lines.
    pub fn span_of(&self, address: u64) -> usize {
        self.index.span_of(address)
    }
}
