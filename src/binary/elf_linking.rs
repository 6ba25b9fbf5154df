//! What linking makes of an ELF file: single symbols, pointers, and the global offset table.

use object::{File, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use super::{Binary, SymbolSource};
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

    /// The address of a symbol that the file exports. It is quick for files that lack it.
    pub(crate) fn exported(&self, name: &str) -> Option<u64> {
        let names = self.section(".dynstr")?.data;
        memchr::memmem::find(names, name.as_bytes())?;
        let mut found = None;
        self.for_each_symbol(SymbolSource::Dynamic, |symbol| {
            if self.name_at(symbol.name) == name.as_bytes() {
                found = Some(symbol.address);
            }
        });
        found
    }

    /// The word that a 64-bit file stores at an address.
    pub(crate) fn word_at(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes_at(address)?.first_chunk()?))
    }

    /// The address and the addend of each relocation that has no symbol.
    fn relative_pointers(&self) -> impl Iterator<Item = (u64, u64)> {
        let sections = [".rela.dyn", ".rela"]
            .into_iter()
            .filter_map(|it| self.section(it));
        let entries = sections.flat_map(|it| it.data.as_chunks::<8>().0.as_chunks().0);
        (entries.map(|entry: &[[u8; 8]; 3]| entry.map(u64::from_le_bytes)))
            .filter_map(|[address, info, addend]| (info >> 32 == 0).then_some((address, addend)))
    }

    /// The pointer at an address. Where it has a relocation, linkers store any value in its place.
    pub(super) fn pointer_at(&self, address: u64) -> Option<u64> {
        let relocated = self.relative_pointers().find(|it| it.0 == address);
        relocated.map(|it| it.1).or_else(|| self.word_at(address))
    }

    /// The addresses of the pointers to `target` that lie outside the code.
    pub(super) fn pointers_to(&self, target: u64) -> impl Iterator<Item = u64> {
        // Writable data comes last, and is small.
        let loads = Vec::from_iter(self.loads().filter(|load| !load.executable));
        let stored = loads.into_iter().rev().flat_map(move |load| {
            let words = self.segment_bytes(load).unwrap_or_default().as_chunks().0;
            let found = words
                .iter()
                .zip(0u64..)
                .filter(move |it| *it.0 == target.to_le_bytes());
            found.map(|(_, index)| load.address.wrapping_add(8 * index))
        });
        let relocated = self.relative_pointers().filter(move |it| it.1 == target);
        stored.chain(relocated.map(|(address, _)| address))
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
