//! The files over which one object's DWARF is spread.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use addr2line::SplitDwarfLoad;
use gimli::{DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use rayon::prelude::*;

use super::units::Units;
use crate::base::{BuildId, Name, ObjectKey};
use crate::binary::{Binary, Store};
use crate::symbols::MissingFile;

pub(super) type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
pub(super) type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;

/// Names and lines need no others, and expanding a compressed one is slow.
const NEEDED: [SectionId; 11] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugStr,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStrOffsets,
    SectionId::DebugTypes,
];

pub(super) struct Files {
    main: Arc<Binary>,
    /// What dwz moved out.
    supplement: Option<Binary>,
    pub missing_supplement: Option<MissingFile>,
    packages: OnceLock<Vec<Binary>>,
    units: OnceLock<Units>,
}

fn section<'a>(file: &'a Binary, name: Option<&str>) -> Reader<'a> {
    let section = name.and_then(|name| file.section(name));
    Reader::new(section.map_or(&[], |section| section.data), file.endian())
}

fn load(file: &Binary, name: fn(SectionId) -> Option<&'static str>) -> Dwarf<'_> {
    let needed = |id| name(id).filter(|_| NEEDED.contains(&id));
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(section(file, needed(id))));
    dwarf
}

fn path(text: Option<Reader<'_>>) -> &Path {
    Path::new(OsStr::from_bytes(text.map_or(&[], |text| text.slice())))
}

/// Where the store looks for a file that the object's DWARF names.
fn beside(store: &Store, key: &ObjectKey, link: &Path) -> Name {
    let home = key.path.as_path().parent().unwrap_or(Path::new("/"));
    let path: PathBuf = store.rooted(&home.join(link)).components().collect();
    path.as_path().into()
}

pub(super) fn missing_split_unit(
    store: &Store,
    key: &ObjectKey,
    wanted: &SplitDwarfLoad<Reader>,
) -> MissingFile {
    MissingFile::SplitUnit(beside(
        store,
        key,
        &path(wanted.comp_dir).join(path(wanted.path)),
    ))
}

/// Whether the first unit, which is the one that addr2line takes, is the split unit `id`.
fn starts_with_unit(dwarf: &Dwarf, id: gimli::DwoId) -> bool {
    let unit = dwarf
        .units()
        .next()
        .ok()
        .flatten()
        .map(|header| dwarf.unit(header));
    matches!(unit, Some(Ok(unit)) if unit.dwo_id == Some(id))
}

/// The id under which the cache holds a split unit.
fn cache_id(id: gimli::DwoId) -> Option<BuildId> {
    BuildId::new(&id.0.to_be_bytes())
}

fn find_split_file(
    store: &Store,
    key: &ObjectKey,
    id: gimli::DwoId,
    dir: Option<Reader>,
    name: Option<Reader>,
) -> Option<Binary> {
    let mut files = store.split_units(key, cache_id(id)?, path(dir), path(name));
    files.find(|file| starts_with_unit(&load(file, SectionId::dwo_name), id))
}

/// Every `.dwo` file that the units of `main` refer to, with its id in the cache.
pub(in crate::symbols) fn split_files(
    store: &Store,
    key: &ObjectKey,
    main: &Binary,
) -> Vec<(BuildId, Binary)> {
    let dwarf = load(main, |id| Some(id.name()));
    let mut headers = dwarf.units();
    let files = std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| {
        let unit = dwarf.unit(header).ok()?;
        let (id, name) = (unit.dwo_id?, unit.dwo_name().ok()??);
        let name = dwarf.attr_string(&unit, name).ok();
        Some((
            cache_id(id)?,
            find_split_file(store, key, id, unit.comp_dir, name)?,
        ))
    });
    files.collect()
}

impl Files {
    pub(super) fn new(store: &Store, key: &ObjectKey, main: Arc<Binary>) -> Self {
        let supplement = store.supplement(key, &main);
        let link = main.supplement_link().filter(|_| supplement.is_none());
        Self {
            missing_supplement: link
                .map(|(link, _)| MissingFile::Supplement(beside(store, key, link))),
            supplement,
            main,
            packages: OnceLock::new(),
            units: OnceLock::new(),
        }
    }

    pub(super) fn shrank(&self) -> bool {
        self.main.shrank() || self.supplement.as_ref().is_some_and(Binary::shrank)
    }

    pub(super) fn dwarf(&self) -> Dwarf<'_> {
        let mut dwarf = load(&self.main, |id| Some(id.name()));
        if let Some(supplement) = &self.supplement {
            dwarf.set_sup(load(supplement, |id| Some(id.name())));
        }
        dwarf
    }

    /// The first call uses rayon, so it must come with no lock held.
    pub(super) fn units(&self) -> &Units {
        self.units.get().unwrap_or_else(|| {
            // Expands compressed sections side by side.
            NEEDED
                .par_iter()
                .for_each(|id| _ = self.main.section(id.name()));
            self.units.get_or_init(|| Units::new(&self.dwarf()))
        })
    }

    /// The split half of a unit, from a package or from its own file, which `slot` then keeps.
    pub(super) fn split_unit<'a>(
        &'a self,
        store: &Store,
        key: &ObjectKey,
        wanted: &SplitDwarfLoad<Reader<'a>>,
        slot: &'a OnceLock<Option<Binary>>,
    ) -> Option<Dwarf<'a>> {
        let id = wanted.dwo_id;
        let packages = self.packages.get_or_init(|| store.packages(key));
        let packed = packages.iter().find_map(|file| {
            let section = |id: SectionId| gimli::Result::Ok(section(file, id.dwo_name()));
            let package = DwarfPackage::load(section, Reader::new(&[], file.endian())).ok()?;
            package.find_cu(id, &wanted.parent).ok()?
        });
        packed.or_else(|| {
            let file =
                slot.get_or_init(|| find_split_file(store, key, id, wanted.comp_dir, wanted.path));
            let mut dwarf = load(file.as_ref()?, SectionId::dwo_name);
            dwarf.make_dwo(&wanted.parent);
            starts_with_unit(&dwarf, id).then_some(dwarf)
        })
    }
}
