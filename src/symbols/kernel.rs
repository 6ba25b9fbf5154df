//! Names from kallsyms text, which gives each symbol a start but no size.
//!
//! The text is bisected as it is: parsing all 100,000 lines would take longer than a small report.

use std::ops::Range;

use super::answers::Function;
use crate::binary::Contents;
use crate::binary::kallsyms::{self, Line};

/// The last symbol of a table is taken to end with its page.
const PAGE: u64 = 4096;
/// These mark where code ends, so what follows them is not theirs.
const END_MARKS: [&[u8]; 2] = [b"_etext", b"_einittext"];

/// The symbols of the kernel, or of one module.
pub(super) struct Kallsyms {
    text: Contents,
    /// The lines up to here are the table's, in order of address.
    len: usize,
}

impl Kallsyms {
    /// From text as the kernel writes it: its own symbols in order, then those of modules.
    pub(super) fn of_kernel(text: Contents) -> Self {
        let len = bisect(&text, |line| line.module().is_none());
        Self { text, len }
    }

    /// From lines in any order. `module` is a name in brackets, or `None` for lines with none.
    pub(super) fn select(text: &[u8], module: Option<&[u8]>) -> Self {
        let wanted = |line: &Line| line.module() == module && !line.is_mapping_symbol();
        let mut lines: Vec<_> = kallsyms::lines(text).filter(wanted).collect();
        lines.sort_by_key(|line| line.address);
        let mut text = Vec::new();
        lines.iter().for_each(|line| line.write(&mut text));
        Self {
            len: text.len(),
            text: Contents::Owned(text),
        }
    }

    fn text(&self) -> &[u8] {
        &self.text[..self.len]
    }

    pub(super) fn address_of(&self, name: &[u8]) -> Option<u64> {
        let found = kallsyms::lines(self.text()).find(|line| line.name() == name);
        found.map(|line| line.address)
    }

    /// Whether this is the table of a module that was loaded at `start`.
    pub(super) fn begins_at(&self, start: u64) -> bool {
        let first = kallsyms::lines(self.text()).find(Line::is_code);
        first.is_some_and(|first| first.address.wrapping_sub(start) < PAGE)
    }

    /// The symbols at run-time addresses, which are `slide` above the table's.
    pub(super) fn find_all(
        &self,
        addresses: impl Iterator<Item = u64>,
        slide: u64,
    ) -> impl Iterator<Item = Option<Function<'_>>> {
        let mut last: Option<Function> = None;
        addresses.map(move |address| {
            if !last.as_ref().is_some_and(|last| last.contains(address)) {
                last = self.find(address, slide);
            }
            last.clone()
        })
    }

    fn find(&self, address: u64, slide: u64) -> Option<Function<'_>> {
        let (text, listed) = (self.text(), address.wrapping_sub(slide));
        let after = bisect(text, |line| line.address <= listed);
        // Among aliases, perf shows the last.
        let line = Line::parse(&text[line_at(text, after.checked_sub(1)?)])?;
        let next = match after < text.len() {
            true => Some(Line::parse(&text[line_at(text, after)])?),
            false => None,
        };
        // A module's exit function ends its text, and unlisted call stubs follow at an unknown distance.
        if line.name() == b"cleanup_module" && !next.as_ref().is_some_and(Line::is_code) {
            return None;
        }
        let end = next.map_or((line.address | (PAGE - 1)).saturating_add(1), |next| {
            next.address
        });
        let holds = (line.address..end).contains(&listed);
        (holds && line.is_code() && !END_MARKS.contains(&line.name())).then(|| {
            Function::named(
                line.name(),
                line.address.wrapping_add(slide),
                end - line.address,
            )
        })
    }
}

/// The line that holds the byte at `position`, with its newline.
fn line_at(text: &[u8], position: usize) -> Range<usize> {
    let start = memchr::memrchr(b'\n', &text[..position]).map_or(0, |newline| newline + 1);
    let end = memchr::memchr(b'\n', &text[position..]).map_or(text.len(), |len| position + len + 1);
    start..end
}

/// Where the first lines, of which `is_before` holds, end.
fn bisect(text: &[u8], is_before: impl Fn(&Line) -> bool) -> usize {
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let line = line_at(text, low.midpoint(high));
        match Line::parse(&text[line.clone()]).is_none_or(|line| is_before(&line)) {
            true => low = line.end,
            false => high = line.start,
        }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_modules_call_stubs_are_not_its_exit_function() {
        let text = b"1000 t submit\t[brd]\n1100 t cleanup_module\t[brd]\n3000 d devices\t[brd]\n";
        let table = Kallsyms::select(text, Some(b"[brd]"));
        let named: Vec<bool> = table
            .find_all([0x1010, 0x1200].into_iter(), 0)
            .map(|found| found.is_some())
            .collect();
        assert_eq!(named, [true, false]);
    }
}
