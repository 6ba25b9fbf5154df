//! What disassembly needs of an ELF file: single symbols, and the global offset table.

use object::{File, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::Binary;
use crate::base::Name;

/// What an entry of the global offset table holds once the program runs.
pub(crate) enum GotEntry {
    Symbol(Name),
    Address(u64),
}

impl Binary {
    pub(crate) fn symbol_value(&self, name: &[u8]) -> Option<u64> {
        let file = File::parse(self.data()).ok()?;
        Some(file.symbol_by_name_bytes(name)?.address())
    }

    /// The code of the only function of this name. It serves a kernel module, which has no segments.
    pub(crate) fn code_of_symbol(&self, name: &[u8]) -> Option<&[u8]> {
        let file = File::parse(self.data()).ok()?;
        let mut named = file.symbols().filter(|it| it.name_bytes() == Ok(name));
        let symbol = named.next().filter(|_| named.next().is_none())?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        section.data_range(symbol.address(), symbol.size()).ok()?
    }

    /// The entries through which position-independent code calls, by their address.
    pub(crate) fn got_entries(&self) -> FxHashMap<u64, GotEntry> {
        let (Some(table), Ok(file)) = (self.section(".got"), File::parse(self.data())) else {
            return FxHashMap::default();
        };
        let words = table.data.as_chunks().0.iter();
        let stored = words.map(|&word| GotEntry::Address(u64::from_le_bytes(word)));
        let addresses = (0..).map(|index: u64| table.address.wrapping_add(8 * index));
        let mut entries: FxHashMap<_, _> = addresses.zip(stored).collect();
        let symbols = file.dynamic_symbol_table();
        for (address, relocation) in file.dynamic_relocations().into_iter().flatten() {
            let Some(entry) = entries.get_mut(&address) else {
                continue;
            };
            *entry = match (relocation.target(), &symbols) {
                (RelocationTarget::Symbol(at), Some(symbols)) => {
                    let name = symbols.symbol_by_index(at).and_then(|it| it.name_bytes());
                    GotEntry::Symbol(name.unwrap_or_default().into())
                }
                _ => GotEntry::Address(relocation.addend() as u64),
            };
        }
        entries
    }
}
