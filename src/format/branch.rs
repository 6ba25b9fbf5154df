//! Branch stacks.

use super::attr::branch_bit;
use super::bytes::{Endian, Malformed, Reader, Words};

/// The last branches taken, newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BranchStack<'a> {
    /// The position of the newest branch in the CPU's buffer.
    pub hardware_index: u64,
    /// From, to and flags, for each branch.
    pub entries: Words<'a>,
    /// The event counts that the CPU logged with each branch, if any.
    pub counters: Words<'a>,
}

/// One branch that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// The address of the branch instruction.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// What the CPU noted about it.
    pub flags: BranchFlags,
}

/// The bit fields of the kernel's `perf_branch_entry`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BranchFlags {
    /// The CPU predicted it wrongly.
    pub mispredicted: bool,
    /// The CPU predicted it rightly.
    pub predicted: bool,
    /// It ran in a memory transaction.
    pub in_transaction: bool,
    /// It aborted a transaction.
    pub aborted: bool,
    /// The cycles since the previous branch.
    pub cycles: u16,
    /// A `PERF_BR_*` value, such as a call or a return.
    pub kind: u8,
    /// A `PERF_BR_SPEC_*` value.
    pub speculation: u8,
}

impl<'a> BranchStack<'a> {
    pub(super) fn decode(r: &mut Reader<'a>, selected: u64) -> Result<Self, Malformed> {
        let count = r.u64()?;
        let has = |bit| selected & bit != 0;
        let (has_index, has_counters) = (has(branch_bit::HW_INDEX), has(branch_bit::COUNTERS));
        Ok(Self {
            hardware_index: if has_index { r.u64()? } else { 0 },
            entries: r.words(count.checked_mul(3).ok_or(Malformed)?)?,
            counters: r.words(if has_counters { count } else { 0 })?,
        })
    }

    /// The number of branches.
    pub fn len(&self) -> usize {
        self.entries.len() / 3
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The branches, newest first.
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
        let field = |at: u32, width: u32| match endian {
            Endian::Big => word >> (64 - at - width) & ((1 << width) - 1),
            Endian::Little => word >> at & ((1 << width) - 1),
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
