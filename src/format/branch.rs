//! Branch stacks.

use super::attr::branch_bit;
use super::bytes::{Endian, Malformed, Reader, Words};

/// The last branches taken, newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchStack<'a> {
    pub hardware_index: u64,
    /// From, to and flags, for each branch.
    pub entries: Words<'a>,
    pub counters: Words<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    pub from: u64,
    pub to: u64,
    pub flags: BranchFlags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BranchFlags {
    pub mispredicted: bool,
    pub predicted: bool,
    pub in_transaction: bool,
    pub aborted: bool,
    pub cycles: u16,
    pub kind: u8,
    pub speculation: u8,
}

impl<'a> BranchStack<'a> {
    pub(super) fn decode(r: &mut Reader<'a>, selected: u64) -> Result<Self, Malformed> {
        let count = r.u64()?;
        Ok(Self {
            hardware_index: if selected & branch_bit::HW_INDEX != 0 {
                r.u64()?
            } else {
                0
            },
            entries: r.words(count.checked_mul(3).ok_or(Malformed)?)?,
            counters: r.words(if selected & branch_bit::COUNTERS != 0 {
                count
            } else {
                0
            })?,
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len() / 3
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Branch> + use<'a> {
        let (mut words, endian) = (self.entries.iter(), self.entries.endian());
        std::iter::from_fn(move || {
            let (from, to) = (words.next()?, words.next()?);
            Some(Branch {
                from,
                to,
                flags: BranchFlags::decode(words.next()?, endian),
            })
        })
    }
}

impl BranchFlags {
    fn decode(word: u64, endian: Endian) -> Self {
        let field = |at: u32, width: u32| {
            let shift = if endian == Endian::Big {
                64 - at - width
            } else {
                at
            };
            word >> shift & ((1 << width) - 1)
        };
        Self {
            mispredicted: field(0, 1) != 0,
            predicted: field(1, 1) != 0,
            in_transaction: field(2, 1) != 0,
            aborted: field(3, 1) != 0,
            cycles: field(4, 16) as u16,
            kind: field(20, 4) as u8,
            speculation: field(24, 2) as u8,
        }
    }
}
