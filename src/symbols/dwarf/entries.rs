//! Reads single entries, and follows their references across units and files.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DwAt, DwTag, UnitHeader, UnitOffset, UnitType, constants as dw};
use rustc_hash::FxHashMap;

use super::files::{Dwarf, Reader};
use super::outline::{Outline, Reference};

/// A definition refers to an abstract instance, and that to a declaration. More is a cycle.
const MAX_HOPS: usize = 16;

/// The DWARF of one file: the object's own, a split unit's or a supplement's.
pub(super) struct File<'a> {
    dwarf: Arc<Dwarf<'a>>,
    /// Where its units start, in order. Read when a reference first leaves its unit.
    starts: OnceLock<Vec<usize>>,
    type_units: OnceLock<FxHashMap<u64, (UnitHeader<Reader<'a>>, UnitOffset)>>,
}

pub(super) struct Unit<'a> {
    file: Arc<File<'a>>,
    parsed: gimli::Unit<Reader<'a>>,
    outline: OnceLock<Arc<Outline>>,
}

#[derive(Clone)]
pub(super) struct Entry<'a> {
    pub unit: Arc<Unit<'a>>,
    raw: gimli::DebuggingInformationEntry<Reader<'a>>,
}

/// What an instance of a function, or a definition out of line, leads to.
pub(super) struct Declaration<'a> {
    /// It has the name, and the place in a scope.
    pub entry: Entry<'a>,
    /// The entry that led to it, if any did.
    pub definition: Option<Entry<'a>>,
    /// The first linkage name on the way.
    pub symbol: Option<&'a [u8]>,
}

/// Where a unit's or an entry's bytes are in memory, which no other shares.
pub(super) type Id = usize;

/// Keeps the units that have been met.
pub(super) struct Entries<'a> {
    supplement: Option<Arc<File<'a>>>,
    units: RefCell<FxHashMap<Id, Option<Arc<Unit<'a>>>>>,
    /// Something that was asked for is in a supplement that is not there.
    pub missed_supplement: Cell<bool>,
}

fn id_of(header: &UnitHeader<Reader>, offset: UnitOffset) -> Id {
    let bytes = header.range_from(offset..);
    bytes.map_or(0, |bytes| bytes.slice().as_ptr() as Id)
}

impl<'a> File<'a> {
    pub(super) fn new(dwarf: Arc<Dwarf<'a>>) -> Arc<Self> {
        Arc::new(Self {
            dwarf,
            starts: OnceLock::new(),
            type_units: OnceLock::new(),
        })
    }

    fn headers(&self) -> impl Iterator<Item = UnitHeader<Reader<'a>>> {
        let mut headers = self.dwarf.units();
        std::iter::from_fn(move || headers.next().ok()?)
    }

    fn locate(&self, offset: usize) -> Option<(UnitHeader<Reader<'a>>, UnitOffset)> {
        let starts = (self.starts).get_or_init(|| self.headers().map(|it| it.offset().0).collect());
        let start = *starts[..starts.partition_point(|&start| start <= offset)].last()?;
        let header = self.dwarf.unit_header(gimli::DebugInfoOffset(start)).ok()?;
        Some((header, UnitOffset(offset - start)))
    }

    fn locate_type(&self, signature: u64) -> Option<(UnitHeader<Reader<'a>>, UnitOffset)> {
        let list = || {
            let mut of_dwarf_4 = self.dwarf.type_units();
            let of_dwarf_4 = std::iter::from_fn(|| of_dwarf_4.next().ok()?);
            let typed = |header: UnitHeader<_>| match header.type_() {
                UnitType::Type {
                    type_signature,
                    type_offset,
                }
                | UnitType::SplitType {
                    type_signature,
                    type_offset,
                } => Some((type_signature.0, (header, type_offset))),
                _ => None,
            };
            self.headers().chain(of_dwarf_4).filter_map(typed).collect()
        };
        self.type_units.get_or_init(list).get(&signature).copied()
    }
}

impl<'a> Entries<'a> {
    pub(super) fn new(dwarf: &Dwarf<'a>) -> Self {
        Self {
            supplement: dwarf.sup.clone().map(File::new),
            units: RefCell::default(),
            missed_supplement: Cell::new(false),
        }
    }

    /// `outline` gives the unit's outline, if that has been read already.
    pub(super) fn unit(
        &self,
        file: &Arc<File<'a>>,
        header: UnitHeader<Reader<'a>>,
        outline: impl FnOnce() -> Option<Arc<Outline>>,
    ) -> Option<Arc<Unit<'a>>> {
        let parse = || {
            let mut parsed = file.dwarf.unit(header).ok()?;
            parsed.line_program = None;
            Some(Arc::new(Unit {
                file: Arc::clone(file),
                parsed,
                outline: outline().map_or_else(OnceLock::new, OnceLock::from),
            }))
        };
        let id = id_of(&header, header.root_offset());
        let mut units = self.units.borrow_mut();
        units.entry(id).or_insert_with(parse).clone()
    }

    pub(super) fn at(&self, from: &Arc<Unit<'a>>, reference: Reference) -> Option<Entry<'a>> {
        let (file, (header, offset)) = match reference {
            Reference::Unit(offset) => return from.entry(offset),
            Reference::File(offset) => (&from.file, from.file.locate(offset)?),
            Reference::TypeUnit(signature) => (&from.file, from.file.locate_type(signature)?),
            Reference::Supplement(offset) => {
                let file = self.supplement()?;
                (file, file.locate(offset)?)
            }
        };
        self.unit(file, header, || None)?.entry(offset)
    }

    fn supplement(&self) -> Option<&Arc<File<'a>>> {
        (self.missed_supplement).update(|missed| missed || self.supplement.is_none());
        self.supplement.as_ref()
    }

    pub(super) fn follow(&self, entry: &Entry<'a>, name: DwAt) -> Option<Entry<'a>> {
        self.at(&entry.unit, Reference::new(entry.value(name)?)?)
    }

    pub(super) fn text(&self, entry: &Entry<'a>, name: DwAt) -> Option<&'a str> {
        str::from_utf8(self.bytes(entry, name)?).ok()
    }

    pub(super) fn bytes(&self, entry: &Entry<'a>, name: DwAt) -> Option<&'a [u8]> {
        let (unit, value) = (&entry.unit, entry.value(name)?);
        if let AttributeValue::DebugStrRefSup(_) = value {
            self.supplement()?;
        }
        let text = unit.file.dwarf.attr_string(&unit.parsed, value).ok()?;
        Some(text.slice())
    }

    pub(super) fn declaration(&self, mut entry: Entry<'a>) -> Option<Declaration<'a>> {
        const LINKS: [DwAt; 2] = [dw::DW_AT_abstract_origin, dw::DW_AT_specification];
        const SYMBOLS: [DwAt; 2] = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name];
        let (mut symbol, mut definition) = (None, None);
        for _ in 0..MAX_HOPS {
            if let Some(name) = SYMBOLS.into_iter().find(|&name| entry.has(name)) {
                symbol = Some(symbol.or_else(|| self.bytes(&entry, name))?);
            }
            let Some(link) = LINKS.into_iter().find(|&link| entry.has(link)) else {
                return Some(Declaration {
                    entry,
                    definition,
                    symbol,
                });
            };
            let next = self.follow(&entry, link)?;
            definition = Some(std::mem::replace(&mut entry, next));
        }
        None
    }
}

impl<'a> Unit<'a> {
    pub(super) fn id(&self) -> Id {
        id_of(&self.parsed.header, self.parsed.root_offset())
    }

    pub(super) fn outline(&self) -> &Outline {
        let read = || {
            Arc::new(Outline::new(
                &self.parsed.header,
                &self.parsed.abbreviations,
            ))
        };
        self.outline.get_or_init(read)
    }

    pub(super) fn root(self: &Arc<Self>) -> Option<Entry<'a>> {
        self.entry(self.parsed.root_offset())
    }

    pub(super) fn entry(self: &Arc<Self>, offset: UnitOffset) -> Option<Entry<'a>> {
        Some(Entry {
            raw: self.parsed.entry(offset).ok()?,
            unit: Arc::clone(self),
        })
    }
}

impl<'a> Entry<'a> {
    pub(super) fn id(&self) -> Id {
        id_of(&self.unit.parsed.header, self.raw.offset())
    }

    pub(super) fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    pub(super) fn has(&self, name: DwAt) -> bool {
        self.raw.has_attr(name)
    }

    pub(super) fn value(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.raw.attr_value_raw(name)
    }

    pub(super) fn number(&self, name: DwAt) -> Option<u64> {
        self.value(name)?.udata_value()
    }

    pub(super) fn has_children(&self) -> bool {
        self.raw.has_children()
    }

    pub(super) fn is_class(&self) -> bool {
        use dw::{DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type};
        [DW_TAG_class_type, DW_TAG_structure_type, DW_TAG_union_type].contains(&self.tag())
    }

    /// See [`Outline::parent`].
    pub(super) fn parent(&self) -> Option<Self> {
        (self.unit).entry(self.unit.outline().parent(self.raw.offset())?)
    }

    pub(super) fn siblings(&self) -> impl Iterator<Item = Self> {
        let offsets = self.unit.outline().siblings(self.raw.offset());
        offsets.filter_map(|offset| self.unit.entry(offset))
    }

    /// Its children with these tags.
    pub(super) fn children(&self, tags: &[DwTag]) -> Vec<Self> {
        let mut children = Vec::new();
        let mut read = || {
            let mut entries = self.unit.parsed.entries_raw(Some(self.raw.offset()))?;
            while !entries.is_empty() {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                if let Some(abbreviation) = entries.read_abbreviation()? {
                    entries.skip_attributes(abbreviation.attributes())?;
                    if depth == 1 && tags.contains(&abbreviation.tag()) {
                        children.extend(self.unit.entry(offset));
                    }
                }
                if entries.next_depth() <= 0 {
                    break;
                }
            }
            gimli::Result::Ok(())
        };
        // What is damaged is left out, here as everywhere.
        let _ = read();
        children
    }
}
