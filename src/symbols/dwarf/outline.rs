//! What one pass over a unit tells that its entries do not: what each is nested in.

use std::sync::Arc;

use gimli::{Abbreviations, AttributeValue, DwLang, UnitHeader, UnitOffset, constants as dw};

use super::files::{Dwarf, Reader};

/// addr2line recurses once for each level of inlining. Compilers stay below a few hundred.
const MAX_NESTING: isize = 1000;
/// Stands for the unit itself, whose header no entry shares an offset with.
const TOP: u32 = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    Cpp,
    Rust,
    /// One whose names need no scopes.
    Other,
}

#[derive(Default)]
pub(super) struct Outline {
    /// addr2line would overflow the stack on it.
    pub is_too_deep: bool,
    /// `None` in the units that dwz makes.
    pub language: Option<Language>,
    /// With `-g1` or `-gline-tables-only` it has none, and so no scopes or parameters either.
    pub has_types: bool,
    /// Each namespace, class, enumeration and function, and the nearest of those around it.
    scopes: Vec<(u32, u32)>,
    /// The C++ functions that have code in this unit, inlined or not.
    pub functions: Vec<Reference>,
}

/// An attribute's value that leads to another entry.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Reference {
    Unit(UnitOffset),
    File(usize),
    Supplement(usize),
    TypeUnit(u64),
}

impl Reference {
    pub(super) fn new(value: AttributeValue<Reader>) -> Option<Self> {
        match value {
            AttributeValue::UnitRef(offset) => Some(Self::Unit(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(Self::File(offset.0)),
            AttributeValue::DebugInfoRefSup(offset) => Some(Self::Supplement(offset.0)),
            AttributeValue::DebugTypesRef(signature) => Some(Self::TypeUnit(signature.0)),
            _ => None,
        }
    }
}

impl Language {
    pub(super) fn new(language: DwLang) -> Self {
        match language {
            dw::DW_LANG_C_plus_plus
            | dw::DW_LANG_C_plus_plus_03
            | dw::DW_LANG_C_plus_plus_11
            | dw::DW_LANG_C_plus_plus_14
            | dw::DW_LANG_C_plus_plus_17
            | dw::DW_LANG_C_plus_plus_20
            | dw::DW_LANG_ObjC_plus_plus => Self::Cpp,
            dw::DW_LANG_Rust => Self::Rust,
            _ => Self::Other,
        }
    }
}

impl Outline {
    /// Empty if the unit cannot be read.
    pub(super) fn of_unit<'a>(
        dwarf: &Dwarf<'a>,
        header: Option<UnitHeader<Reader<'a>>>,
    ) -> Arc<Self> {
        let read = |header| Some(Self::new(&header, &*dwarf.abbreviations(&header).ok()?));
        Arc::new(header.and_then(read).unwrap_or_default())
    }

    pub(super) fn new(header: &UnitHeader<Reader>, abbreviations: &Abbreviations) -> Self {
        let mut outline = Self::default();
        // addr2line stops at the same error, so what comes before it is all that matters.
        let _ = outline.read(header, abbreviations);
        outline.functions.sort_unstable();
        outline.functions.dedup();
        outline.functions.shrink_to_fit();
        outline.scopes.shrink_to_fit();
        outline
    }

    fn read(
        &mut self,
        header: &UnitHeader<Reader>,
        abbreviations: &Abbreviations,
    ) -> gimli::Result<()> {
        let root = header.entry(abbreviations, header.root_offset())?;
        if let Some(AttributeValue::Language(language)) = root.attr_value(dw::DW_AT_language) {
            self.language = Some(Language::new(language));
        }
        let has_scopes = self.language != Some(Language::Other)
            && u32::try_from(header.length_including_self()).is_ok();
        let is_cpp = self.language == Some(Language::Cpp);
        // For each depth, the scope that holds the entries at it.
        let mut around = [TOP; MAX_NESTING as usize + 1];
        let mut entries = header.entries_raw(abbreviations, None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            if depth >= MAX_NESTING {
                self.is_too_deep = true;
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            let (depth, mut attributes) = (depth.max(0) as usize, abbreviation.attributes());
            let position = |name| attributes.iter().position(|spec| spec.name() == name);
            around[depth + 1] = around[depth];
            match abbreviation.tag() {
                tag @ (dw::DW_TAG_namespace
                | dw::DW_TAG_class_type
                | dw::DW_TAG_structure_type
                | dw::DW_TAG_union_type
                | dw::DW_TAG_enumeration_type
                | dw::DW_TAG_subprogram)
                    if has_scopes =>
                {
                    self.scopes.push((offset.0 as u32, around[depth]));
                    around[depth + 1] = offset.0 as u32;
                    let code = || position(dw::DW_AT_low_pc).or(position(dw::DW_AT_ranges));
                    if is_cpp && tag == dw::DW_TAG_subprogram && code().is_some() {
                        self.functions.push(Reference::Unit(offset));
                    }
                }
                dw::DW_TAG_inlined_subroutine if is_cpp => {
                    if let Some(at) = position(dw::DW_AT_abstract_origin) {
                        entries.skip_attributes(&attributes[..at])?;
                        let origin = entries.read_attribute(attributes[at])?;
                        self.functions.extend(Reference::new(origin.raw_value()));
                        attributes = &attributes[at + 1..];
                    }
                }
                dw::DW_TAG_base_type
                | dw::DW_TAG_pointer_type
                | dw::DW_TAG_formal_parameter
                | dw::DW_TAG_imported_unit => self.has_types = true,
                _ => {}
            }
            entries.skip_attributes(attributes)?;
        }
        Ok(())
    }

    /// The scope around a namespace, a class, an enumeration or a function. Blocks do not count.
    pub(super) fn parent(&self, entry: UnitOffset) -> Option<UnitOffset> {
        let index = (self.scopes).binary_search_by_key(&entry.0, |&(offset, _)| offset as usize);
        let (_, parent) = self.scopes[index.ok()?];
        (parent != TOP).then_some(UnitOffset(parent as usize))
    }

    /// Those that have the same [`Outline::parent`], `entry` among them.
    pub(super) fn siblings(&self, entry: UnitOffset) -> impl Iterator<Item = UnitOffset> {
        let parent = self.parent(entry).map_or(TOP, |parent| parent.0 as u32);
        let after = self.scopes.partition_point(|&(offset, _)| offset <= parent);
        let inside = self.scopes[after..].iter();
        inside
            .take_while(move |(_, around)| *around >= parent)
            .filter(move |(_, around)| *around == parent)
            .map(|&(offset, _)| UnitOffset(offset as usize))
    }
}
