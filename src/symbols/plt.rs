//! Stubs of the procedure linkage table, which have no symbols.
//!
//! Linkers order and size stubs differently, so each is named by the slot that it jumps through.

use std::ops::Range;
use std::sync::OnceLock;

use super::Signature;
use super::answers::Function;
use super::mangled::stem;
use super::overloads::Overloads;
use super::table::SymbolTable;
use crate::base::Arch;
use crate::binary::{Binary, SlotTarget};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub(super) struct Plt {
    sections: Vec<(&'static str, Range<u64>)>,
    /// Sorted by address.
    stubs: OnceLock<Vec<(u64, SlotTarget)>>,
    overloads: OnceLock<Overloads>,
}

impl Plt {
    pub(super) fn new(binary: &Binary) -> Self {
        let sections = SECTIONS.into_iter().filter_map(|name| {
            let section = binary.section(name).filter(|_| !binary.is_relocatable())?;
            let end = section.address.checked_add(section.data.len() as u64)?;
            Some((name, section.address..end))
        });
        Self {
            sections: sections.collect(),
            stubs: OnceLock::new(),
            overloads: OnceLock::new(),
        }
    }

    pub(super) fn edges(&self) -> impl Iterator<Item = u64> {
        self.sections
            .iter()
            .flat_map(|(_, range)| [range.start, range.end])
    }

    pub(super) fn section_at(&self, address: u64) -> Option<&(&'static str, Range<u64>)> {
        self.sections.iter().find(|(_, r)| r.contains(&address))
    }

    /// `f@plt` in a stub; the section's name in the code that stubs share.
    pub(super) fn find(
        &self,
        address: u64,
        binary: &Binary,
        symbols: &SymbolTable,
    ) -> Option<Function<'static>> {
        let (section, range) = self.section_at(address)?;
        let stubs = self.stubs.get_or_init(|| self.decode(binary));
        let after = stubs.partition_point(|&(start, _)| start <= address);
        let end = stubs
            .get(after)
            .map_or(range.end, |&(next, _)| next.min(range.end));
        let stub = stubs[..after]
            .last()
            .filter(|(start, _)| range.contains(start));
        let Some(&(start, target)) = stub else {
            return Some(Function::named(
                section.as_bytes(),
                range.start,
                end - range.start,
            ));
        };
        let mut name = match target {
            SlotTarget::Symbol(name) => binary.name_at(name).to_vec(),
            SlotTarget::Indirect(chooser) => match symbols.find(chooser) {
                Some(found) if found.function.start == chooser => found.function.name.into_owned(),
                _ => format!("*ABS*+{chooser:#x}").into_bytes(),
            },
        };
        name.extend(b"@plt");
        Some(Function::named(name, start, end - start))
    }

    /// Whether another stub leads to an overload of `stub`'s function.
    pub(super) fn has_overload(&self, stub: &Signature, binary: &Binary) -> bool {
        let stubs = self.stubs.get_or_init(|| self.decode(binary));
        let symbol_at = |at: usize| match stubs[at] {
            (start, SlotTarget::Symbol(name)) => (binary.name_at(name), start),
            (start, SlotTarget::Indirect(_)) => (&[][..], start),
        };
        let index = || Overloads::new((0..stubs.len()).map(|at| stem(symbol_at(at).0)).collect());
        self.overloads
            .get_or_init(index)
            .has_overload(stub, symbol_at)
    }

    fn decode(&self, binary: &Binary) -> Vec<(u64, SlotTarget)> {
        let (step, slot_of): (_, fn(u64, &[u8]) -> _) = match binary.arch() {
            Arch::X86_64 => (8, x86_slot),
            Arch::Aarch64 => (4, aarch64_slot),
            Arch::X86 | Arch::Other => return Vec::new(),
        };
        let targets = binary.slot_targets();
        let mut stubs = Vec::new();
        for section in self
            .sections
            .iter()
            .filter_map(|(name, _)| binary.section(name))
        {
            let mut previous = None;
            for offset in (0..section.data.len()).step_by(step) {
                let address = section.address + offset as u64;
                let slot = slot_of(address, &section.data[offset..]);
                // After a landing pad, the same stub matches again.
                if slot != std::mem::replace(&mut previous, slot) {
                    stubs.extend(slot.and_then(|slot| Some((address, *targets.get(&slot)?))));
                }
            }
        }
        stubs.sort_unstable_by_key(|&(address, _)| address);
        stubs
    }
}

/// `[endbr64] [mov $index, %r11d] [bnd] jmp *slot(%rip)`
fn x86_slot(address: u64, code: &[u8]) -> Option<u64> {
    let ([0xf3, 0x0f, 0x1e, 0xfa, rest @ ..] | rest) = code;
    let ([0x41, 0xbb, _, _, _, _, rest @ ..] | rest) = rest;
    let ([0xf2, rest @ ..] | rest) = rest;
    let (distance, rest) = rest.strip_prefix(&[0xff, 0x25])?.split_first_chunk()?;
    let next = address.wrapping_add((code.len() - rest.len()) as u64);
    Some(next.wrapping_add_signed(i32::from_le_bytes(*distance).into()))
}

/// `[bti c] adrp x16, page; ldr x17, [x16, #offset]`
fn aarch64_slot(address: u64, code: &[u8]) -> Option<u64> {
    let ([0x5f, 0x24, 0x03, 0xd5, rest @ ..] | rest) = code;
    let address = address.wrapping_add((code.len() - rest.len()) as u64);
    let &[adrp, ldr, ..] = rest.as_chunks().0 else {
        return None;
    };
    let (adrp, ldr) = (u32::from_le_bytes(adrp), u32::from_le_bytes(ldr));
    if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
        return None;
    }
    let pages = (adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3;
    let distance = i64::from((pages << 11) as i32) << 1;
    let page = (address & !0xfff).wrapping_add_signed(distance);
    Some(page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8))
}
