//! An ELF file's symbols and dynamic relocations, whatever its class.

use std::ops::Range;

use object::read::elf::{Dyn, FileHeader, Rela, Sym};
use object::{Endian, Endianness, Pod, elf};
use rustc_hash::FxHashMap;

use super::Binary;
use super::elf_headers::{Elf32, Elf64, SectionEntry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SymbolSource {
    Static,
    Dynamic,
}

/// In rising order of preference among aliases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    Weak,
    Local,
    Global,
}

/// A symbol that a file defines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ElfSymbol {
    /// The file offset of its name.
    pub name: usize,
    /// In a kernel module, the distance from the start of its loaded code.
    pub address: u64,
    pub size: u64,
    /// Where its section ends, which bounds a symbol that has no size.
    pub section_end: u64,
    pub binding: Binding,
    /// A function or an object, as opposed to a bare label.
    pub typed: bool,
}

/// The entries of a symbol table, and where in the file their names are.
struct RawTable<'a> {
    entries: &'a [u8],
    names: Range<usize>,
}

/// What the dynamic linker stores in a slot of the global offset table.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SlotTarget {
    /// The symbol whose name is at this file offset.
    Symbol(usize),
    /// Whatever the indirect function at this address chooses.
    Indirect(u64),
}

/// Longer names are cut, so that an unterminated table cannot make each one huge.
const MAX_NAME_LEN: usize = 64 << 10;

fn array<T: Pod>(bytes: &[u8]) -> &[T] {
    let whole = object::pod::slice_from_bytes(bytes, bytes.len() / size_of::<T>());
    whole.map_or(&[], |(items, _)| items)
}

impl Binary {
    /// The terminated string at a file offset.
    pub(crate) fn name_at(&self, offset: usize) -> &[u8] {
        let rest = self.data().get(offset..).unwrap_or_default();
        let rest = &rest[..rest.len().min(MAX_NAME_LEN)];
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }

    /// Visits the functions, objects and labels of one table, in its order.
    pub(crate) fn for_each_symbol(&self, source: SymbolSource, visit: impl FnMut(ElfSymbol)) {
        match self.headers.is_64 {
            true => self.visit_symbols::<Elf64>(source, visit),
            false => self.visit_symbols::<Elf32>(source, visit),
        }
    }

    fn visit_symbols<Elf>(&self, source: SymbolSource, mut visit: impl FnMut(ElfSymbol))
    where
        Elf: FileHeader<Endian = Endianness>,
    {
        let Some(table) = self.raw_table::<Elf>(source) else {
            return;
        };
        let endian = self.headers.endian;
        let module_layout = self.headers.relocatable.then(|| self.module_layout());
        for symbol in array::<Elf::Sym>(table.entries) {
            let name = table.names.start + symbol.st_name(endian) as usize;
            let index = usize::from(symbol.st_shndx(endian).0);
            let defined = !symbol.is_undefined(endian) && !symbol.is_absolute(endian);
            if !defined || name == table.names.start || name >= table.names.end {
                continue;
            }
            let section = self.headers.sections.get(index);
            let typed = match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => true,
                // Arm's `$x` and `$d` only mark where code and data alternate.
                elf::STT_NOTYPE
                    if section.is_some_and(|s| s.executable) && self.data()[name] != b'$' =>
                {
                    false
                }
                _ => continue,
            };
            let base = match module_layout.as_ref().map(|layout| layout.get(&index)) {
                None => 0,
                Some(Some(&base)) => base,
                Some(None) => continue,
            };
            let mut address = base.wrapping_add(symbol.st_value(endian).into());
            if self.headers.machine == elf::EM_ARM && symbol.st_type() == elf::STT_FUNC {
                // The low bit says that the function is Thumb code.
                address &= !1;
            }
            let end_of = |s: &SectionEntry| base.saturating_add(s.address).saturating_add(s.size);
            visit(ElfSymbol {
                name,
                address,
                size: symbol.st_size(endian).into(),
                section_end: section.map_or(address, end_of),
                binding: match symbol.st_bind() {
                    elf::STB_WEAK => Binding::Weak,
                    elf::STB_GLOBAL => Binding::Global,
                    _ => Binding::Local,
                },
                typed,
            });
        }
    }

    /// Where the kernel puts a module's code sections: in order, from the module's start.
    fn module_layout(&self) -> FxHashMap<usize, u64> {
        let mut layout = FxHashMap::default();
        let mut end = 0u64;
        for (index, section) in self.headers.sections.iter().enumerate() {
            let name = self.section_name_onward(section);
            if !section.executable || name.starts_with(b".init") {
                continue;
            }
            // The room that these take is decided at load time, and all that follows is unknown.
            let unknown = [&b".plt"[..], b".exit", b".text.ftrace_trampoline"];
            let start = end.checked_next_multiple_of(section.align.max(1));
            let Some(start) = start.filter(|_| !unknown.iter().any(|u| name.starts_with(u))) else {
                break;
            };
            layout.insert(index, start);
            end = start.saturating_add(section.size);
        }
        layout
    }

    fn raw_table<Elf>(&self, source: SymbolSource) -> Option<RawTable<'_>>
    where
        Elf: FileHeader<Endian = Endianness>,
    {
        let sections = &self.headers.sections;
        let kind = match source {
            SymbolSource::Static => elf::SHT_SYMTAB,
            SymbolSource::Dynamic if sections.is_empty() => return self.loaded_table::<Elf>(),
            SymbolSource::Dynamic => elf::SHT_DYNSYM,
        };
        let table = sections.iter().find(|section| section.kind == kind)?;
        Some(RawTable {
            entries: self.stored(table),
            names: sections.get(table.link as usize)?.stored.clone(),
        })
    }

    /// The dynamic symbols of a file with no section headers, found as the loader finds them.
    fn loaded_table<Elf: FileHeader<Endian = Endianness>>(&self) -> Option<RawTable<'_>> {
        let endian = self.headers.endian;
        let dynamic = array::<Elf::Dyn>(self.segment(elf::PT_DYNAMIC)?.data);
        let value = |tag| {
            let entry = dynamic.iter().find(|entry| entry.d_tag(endian) == tag)?;
            Some::<u64>(entry.d_val(endian).into())
        };
        let count = match value(elf::DT_HASH) {
            Some(hash) => endian.read_u32(*self.bytes_at(hash)?.get(4..)?.first_chunk()?),
            None => {
                let hash = self.bytes_at(value(elf::DT_GNU_HASH)?)?;
                let hash = object::read::elf::GnuHashTable::<Elf>::parse(endian, hash).ok()?;
                hash.symbol_table_length(endian)?
            }
        };
        let entries = self.bytes_at(value(elf::DT_SYMTAB)?)?;
        let start = usize::try_from(self.offset_of(value(elf::DT_STRTAB)?)?).ok()?;
        let end = start.checked_add(usize::try_from(value(elf::DT_STRSZ)?).ok()?)?;
        Some(RawTable {
            entries: entries.get(..count as usize * size_of::<Elf::Sym>())?,
            names: (end <= self.data().len()).then_some(start..end)?,
        })
    }

    /// What each relocated slot of a 64-bit file will hold, by the slot's address.
    pub(crate) fn slot_targets(&self) -> FxHashMap<u64, SlotTarget> {
        let endian = self.headers.endian;
        let table = self.raw_table::<Elf64>(SymbolSource::Dynamic);
        let name_of = |index: u32| {
            let table = table.as_ref()?;
            let symbol = array::<elf::Sym64<Endianness>>(table.entries).get(index as usize)?;
            Some(table.names.start + symbol.st_name(endian) as usize)
        };
        let indirect = match self.headers.machine {
            elf::EM_AARCH64 => elf::R_AARCH64_IRELATIVE,
            _ => elf::R_X86_64_IRELATIVE,
        };
        let sections = [".rela.dyn", ".rela.plt", ".rela.iplt"].map(|name| self.section(name));
        let relocations = sections.iter().flatten();
        let relocations = relocations.flat_map(|s| array::<elf::Rela64<Endianness>>(s.data));
        let targets = relocations.filter_map(|relocation| {
            let target = match relocation.r_sym(endian, false) {
                0 if relocation.r_type(endian, false) == indirect => {
                    SlotTarget::Indirect(relocation.r_addend(endian) as u64)
                }
                0 => return None,
                index => SlotTarget::Symbol(name_of(index)?),
            };
            Some((relocation.r_offset(endian), target))
        });
        targets.collect()
    }

    /// Whether addresses are assigned only when it is loaded, as a kernel module's are.
    pub(crate) fn is_relocatable(&self) -> bool {
        self.headers.relocatable
    }
}
