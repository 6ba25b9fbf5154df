//! Rules from the function table of Go 1.18 and later, which even stripped programs keep.

use super::rule::{Plain, Rule};
use super::x86_64;
use crate::base::Arch;
use crate::format::until_nul;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;
/// Bounds the work for one address.
const MAX_TABLE_BYTES: usize = 1 << 20;

/// A view of `.gopclntab`.
pub(super) struct FunctionTable<'a> {
    text: u64,
    instruction_size: u64,
    flag_field: usize,
    count: usize,
    names: &'a [u8],
    sp_tables: &'a [u8],
    functions: &'a [u8],
}

impl<'a> FunctionTable<'a> {
    /// `text` is where the code starts, for when the header leaves that to a relocation.
    pub fn parse(section: &'a [u8], text: u64) -> Option<Self> {
        let field = |index: usize| {
            Some(u64::from_le_bytes(
                *section.get(8 + 8 * index..)?.first_chunk()?,
            ))
        };
        let part = |index| section.get(usize::try_from(field(index)?).ok()?..);
        Some(Self {
            flag_field: match u32_at(section, 0)? {
                MAGIC_1_18 => 37,
                MAGIC_1_20 => 41,
                _ => return None,
            },
            instruction_size: (*section.get(6)?).into(),
            count: usize::try_from(field(0)?).ok()?,
            text: field(2).filter(|&start| start != 0).unwrap_or(text),
            names: part(3)?,
            sp_tables: part(6)?,
            functions: part(7)?,
        })
    }

    pub fn rule(&self, arch: Arch, address: u64, exact: bool) -> Option<Rule> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        // Each row is a function's start and the place of its record; a last start ends the code.
        let rows = self.functions.as_chunks::<8>().0.get(..=self.count)?;
        let after = rows.partition_point(|row| u32_at(row, 0) <= Some(offset));
        let row = rows[..self.count].get(after.checked_sub(1)?)?;
        let function = self.functions.get(u32_at(row, 4)? as usize..)?;
        let flags = *function.get(self.flag_field)?;
        if flags & TOP_FRAME != 0 {
            return Some(Rule::Root { trampoline: false });
        }
        let table = u32_at(function, 16).filter(|&table| table != 0);
        let within = offset.checked_sub(u32_at(row, 0)?)?;
        let size = table.and_then(|table| self.frame_size(table, within));
        if flags & WRITES_SP != 0 {
            let name = self.names.get(u32_at(function, 4)? as usize..)?;
            return Some(stack_switch(until_nul(name), size > Some(0), exact));
        }
        let (size, has_frame) = (size?, size? > 0);
        Some(Rule::Plain(match arch {
            Arch::Aarch64 => Plain {
                cfa: size,
                return_slot: has_frame.then_some(-size),
                fp_slot: has_frame.then_some(-size - 8),
                has_record: has_frame,
                ..Plain::default()
            },
            _ => Plain {
                cfa: size + 8,
                fp_slot: has_frame.then_some(-16),
                has_record: has_frame,
                ..x86_64::pushed(0)
            },
        }))
    }

    /// Follows pairs of (change of size, length of code) up to `offset` in the function.
    fn frame_size(&self, table: u32, offset: u32) -> Option<i32> {
        let table = self.sp_tables.get(table as usize..)?;
        let table = &table[..table.len().min(MAX_TABLE_BYTES)];
        let mut table = super::cfi::Bytes::new(table, gimli::LittleEndian);
        let mut next = || u32::try_from(gimli::Reader::read_uleb128(&mut table).ok()?).ok();
        let (mut size, mut end) = (-1i32, 0);
        while end <= u64::from(offset) {
            let zigzag = next().filter(|&change| change != 0)?;
            size = size.checked_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))?;
            end += u64::from(next()?) * self.instruction_size;
        }
        (0..1 << 30).contains(&size).then_some(size)
    }
}

/// The rule in one of the runtime's functions that change stacks.
fn stack_switch(name: &[u8], has_frame: bool, exact: bool) -> Rule {
    match name {
        // What these call works for the scheduler or for a new thread, and not for a caller.
        b"runtime.mcall" | b"runtime.clone" if !exact => Rule::Root { trampoline: false },
        // Its caller has not set up a frame yet, and is known only to the goroutine's descriptor.
        b"runtime.morestack" | b"runtime.mcall" => Rule::StackSwitch { has_record: false },
        _ => Rule::StackSwitch {
            has_record: has_frame,
        },
    }
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
