//! Names from kallsyms text, which gives each symbol a start but no size.

use std::sync::Arc;

use super::answers::Function;
use crate::binary::{Contents, kallsyms};

/// The last symbol of a table is taken to end with its page.
const PAGE: u64 = 4096;
/// These mark where code ends, so what follows them is not theirs.
const END_MARKS: [&[u8]; 2] = [b"_etext", b"_einittext"];

/// The symbols of the kernel, or of one module.
pub(super) struct Kallsyms {
    text: Arc<Contents>,
    /// Each symbol's address and the position of its line, sorted.
    entries: Vec<(u64, usize)>,
}

impl Kallsyms {
    /// `module` is a name in brackets, or `None` for the lines that have none.
    pub(super) fn new(text: Arc<Contents>, module: Option<&[u8]>) -> Self {
        const USUAL_LINE_LEN: usize = 40;
        let expected = if module.is_none() {
            text.len() / USUAL_LINE_LEN
        } else {
            0
        };
        let mut entries = Vec::with_capacity(expected);
        for (position, line) in kallsyms::lines(&text) {
            if line.module() == module && !line.is_mapping_symbol() {
                entries.push((line.address, position));
            }
        }
        entries.sort_unstable();
        Self { text, entries }
    }

    fn line(&self, position: usize) -> Option<kallsyms::Line<'_>> {
        let rest = &self.text[position..];
        kallsyms::Line::parse(&rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())])
    }

    pub(super) fn address_of(&self, name: &[u8]) -> Option<u64> {
        let mut lines = self
            .entries
            .iter()
            .filter_map(|&(_, position)| self.line(position));
        lines
            .find(|line| line.name() == name)
            .map(|line| line.address)
    }

    /// The address of the first function.
    pub(super) fn first_code(&self) -> Option<u64> {
        let mut lines = self
            .entries
            .iter()
            .filter_map(|&(_, position)| self.line(position));
        lines.find(kallsyms::Line::is_code).map(|line| line.address)
    }

    /// The symbol at a run-time address, which is `slide` above the table's.
    pub(super) fn find(&self, address: u64, slide: u64) -> Option<Function<'_>> {
        let listed = address.wrapping_sub(slide);
        let after = self.entries.partition_point(|&(start, _)| start <= listed);
        // Among aliases, perf shows the last.
        let &(start, position) = self.entries[..after].last()?;
        let line = self.line(position)?;
        let end = match self.entries.get(after) {
            Some(&(next, _)) => next,
            None => (start | (PAGE - 1)).saturating_add(1),
        };
        let named = line.is_code() && listed < end && !END_MARKS.contains(&line.name());
        named.then(|| Function::named(line.name(), start.wrapping_add(slide), end - start))
    }
}

/// Whether a module whose first function is at `first_code` was loaded at `start`.
pub(super) fn begins_at(first_code: u64, start: u64) -> bool {
    first_code.wrapping_sub(start) < PAGE
}
