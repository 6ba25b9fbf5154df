//! The stack memory that was captured at the instant of one sample.

use std::cell::Cell;

/// The unit in which memory beyond a sample's own copy is captured, whatever the machine's pages.
pub const PAGE: usize = 4096;

/// Pages that were read as the sample was taken, each after its address in native byte order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pages<'a>(&'a [[u8; Pages::ENTRY_BYTES]]);

impl<'a> Pages<'a> {
    pub const ENTRY_BYTES: usize = 8 + PAGE;

    pub fn new(entries: &'a [u8]) -> Self {
        Self(entries.as_chunks().0)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

pub(super) struct Stack<'a> {
    /// The sampled stack pointer, where `copy` begins.
    start: u64,
    copy: &'a [u8],
    pages: Pages<'a>,
    /// Words have four bytes.
    is_narrow: bool,
    /// The page that was read last. A walk goes up, so the next is at or just after it.
    last_page: Cell<usize>,
    /// The last address that was asked for in vain.
    missed: Cell<Option<u64>>,
}

impl<'a> Stack<'a> {
    pub fn new(start: u64, copy: &'a [u8], pages: Pages<'a>, word: u64) -> Self {
        Self {
            is_narrow: word == 4,
            start,
            copy,
            pages,
            last_page: Cell::new(0),
            missed: Cell::new(None),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.copy.is_empty() && self.pages.0.is_empty()
    }

    pub fn missed(&self) -> Option<u64> {
        self.missed.get()
    }

    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        match self.is_narrow {
            true => self.bytes(address).map(|it| u32::from_le_bytes(it).into()),
            false => self.bytes(address).map(u64::from_le_bytes),
        }
    }

    #[inline]
    fn bytes<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let at = usize::try_from(address.wrapping_sub(self.start)).ok()?;
        let copied = self.copy.get(at..).and_then(<[u8]>::first_chunk);
        copied
            .or_else(|| self.in_pages(address)?.first_chunk())
            .copied()
    }

    fn in_pages(&self, address: u64) -> Option<&[u8]> {
        let (pages, within) = (self.pages.0, address as usize % PAGE);
        let start = (address - within as u64).to_ne_bytes();
        let mut indexes = (self.last_page.get()..pages.len()).chain(0..self.last_page.get());
        let Some(index) = indexes.find(|&index| pages[index].starts_with(&start)) else {
            self.missed.set(Some(address));
            return None;
        };
        self.last_page.set(index);
        Some(&pages[index][8 + within..])
    }
}
