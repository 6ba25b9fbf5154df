//! An addr2line context over some of an object's units.

use std::sync::Arc;

use addr2line::{Context, Location, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{DwarfFileType, DwoId};
use rustc_hash::FxHashMap;

use super::entries::{Entries, File, Unit};
use super::files::{Dwarf, Files, Reader, missing_split_unit};
use super::outline::{Language, Outline};
use super::subprograms::{Subprogram, Subprograms, needs_entries};
use super::{Chain, Detail, Link, MissingFile};
use crate::base::{Name, ObjectKey};
use crate::binary::Store;

pub(super) struct Query<'q> {
    pub store: &'q Store,
    pub key: &'q ObjectKey,
    /// Its position among the addresses that were asked about.
    pub index: usize,
    pub address: u64,
    pub unit: usize,
    pub detail: Detail,
}

pub(super) struct Shard<'a> {
    files: &'a Files,
    units: Vec<usize>,
    /// Made by the thread that first needs it.
    context: Option<gimli::Result<Context<Reader<'a>>>>,
    names: Names,
    subprograms: Subprograms<'a>,
    main: Arc<File<'a>>,
    split: FxHashMap<DwoId, Result<Arc<Unit<'a>>, MissingFile>>,
}

/// Copies of the context's strings, by where the originals lie.
#[derive(Default)]
struct Names(FxHashMap<(usize, usize), Name>);

impl Names {
    fn get(&mut self, text: &[u8]) -> Name {
        let name = self.0.entry((text.as_ptr() as usize, text.len()));
        name.or_insert_with(|| text.into()).clone()
    }

    fn source(&mut self, location: Option<Location>) -> Option<(Name, u32)> {
        let location = location?;
        Some((
            self.get(location.file?.as_bytes()),
            location.line.unwrap_or(0),
        ))
    }
}

impl<'a> Shard<'a> {
    pub(super) fn new(files: &'a Files, units: Vec<usize>) -> Self {
        let dwarf = Arc::new(files.dwarf());
        Self {
            files,
            units,
            context: None,
            names: Names::default(),
            subprograms: Subprograms::new(Entries::new(&dwarf)),
            main: File::new(dwarf),
            split: FxHashMap::default(),
        }
    }

    /// `None` if the unit is damaged, or refers to one that this shard cannot see.
    pub(super) fn chain(&mut self, query: &Query) -> Option<Chain> {
        let open = || Context::from_dwarf(view(self.files, &self.units));
        let context = self.context.take().unwrap_or_else(open);
        let chain = context
            .as_ref()
            .ok()
            .and_then(|context| match query.detail.inline {
                true => self.frames(context, query),
                false => self.line(context, query),
            });
        self.context = Some(context);
        chain
    }

    fn line(&mut self, context: &Context<Reader<'a>>, query: &Query) -> Option<Chain> {
        let link = Link {
            function: None,
            subprogram: Subprogram::default(),
            source: self
                .names
                .source(context.find_location(query.address).ok()?),
        };
        Some(Chain {
            links: vec![link],
            missing: None,
        })
    }

    fn frames(&mut self, context: &Context<Reader<'a>>, query: &Query) -> Option<Chain> {
        let mut frames = self
            .complete(context.find_frames(query.address), query)
            .ok()?;
        let (mut links, mut unit) = (Vec::new(), None);
        while let Some(frame) = frames.next().ok()? {
            let mut describe = || {
                let function = frame.function.as_ref()?;
                let mut unit = || {
                    unit.get_or_insert_with(|| self.unit_at(context, query))
                        .clone()
                };
                // A skeleton does not say what language its split unit is in.
                let language = function.language.map(Language::new);
                let language = language.or_else(|| unit()?.outline().language)?;
                let unit = needs_entries(language, function.name.slice()).then(unit)??;
                Some(self.subprograms.describe(&unit, frame.dw_die_offset?))
            };
            links.push(Link {
                subprogram: describe().unwrap_or_default(),
                function: (frame.function).map(|function| self.names.get(function.name.slice())),
                source: self
                    .names
                    .source(frame.location.filter(|_| query.detail.lines)),
            });
        }
        Some(Chain {
            missing: self.missing(&links, context, query),
            links,
        })
    }

    /// The missing file, if any, that would have named these frames or added to them.
    fn missing(
        &mut self,
        links: &[Link],
        context: &Context<Reader<'a>>,
        query: &Query,
    ) -> Option<MissingFile> {
        let is_lost = |link: &Link| link.function.is_none() || link.subprogram.is_incomplete;
        if let Some(supplement) = &self.files.missing_supplement {
            return links
                .split_last()?
                .1
                .iter()
                .any(is_lost)
                .then(|| supplement.clone());
        }
        // Clang can repeat the inlined functions in the skeleton.
        (!self.split.is_empty() && links.iter().all(is_lost)).then_some(())?;
        let skeleton = self.complete(context.find_dwarf_and_unit(query.address), query)?;
        self.split.get(&skeleton.dwo_id?)?.clone().err()
    }

    /// Loads the split units that a lookup asks for.
    fn complete<L>(&mut self, mut lookup: LookupResult<L>, query: &Query) -> L::Output
    where
        L: LookupContinuation<Buf = Reader<'a>>,
    {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.load(&load, query));
                }
            }
        }
    }

    fn load(
        &mut self,
        wanted: &SplitDwarfLoad<Reader<'a>>,
        query: &Query,
    ) -> Option<Arc<Dwarf<'a>>> {
        let Query { store, key, .. } = *query;
        let skeleton =
            (self.files.units()).skeleton(&self.files.dwarf(), wanted.dwo_id, query.unit)?;
        let Some(dwarf) = self
            .files
            .split_unit(store, key, wanted, &skeleton.split_file)
        else {
            let missing = missing_split_unit(store, key, wanted);
            self.split.insert(wanted.dwo_id, Err(missing));
            return None;
        };
        let (header, dwarf) = (dwarf.units().next().ok()?, Arc::new(dwarf));
        let outline = Outline::of_unit(&dwarf, header);
        (!outline.is_too_deep).then_some(())?;
        let file = File::new(Arc::clone(&dwarf));
        let unit = (self.subprograms.entries).unit(&file, header?, || Some(outline));
        self.split.insert(wanted.dwo_id, Ok(unit?));
        Some(dwarf)
    }

    /// The unit that the frames at an address come from.
    fn unit_at(&mut self, context: &Context<Reader<'a>>, query: &Query) -> Option<Arc<Unit<'a>>> {
        let found = self.complete(context.find_dwarf_and_unit(query.address), query)?;
        if found.dwarf.file_type == DwarfFileType::Dwo {
            return self.split.get(&found.dwo_id?)?.clone().ok();
        }
        let outline = || {
            let unit = self.files.units().starting_at(found.offset().0)?;
            Some(Arc::clone(unit.outline(&self.files.dwarf())))
        };
        (self.subprograms.entries).unit(&self.main, found.header, outline)
    }
}

/// The object's DWARF with only the abbreviation tables of `wanted`.
///
/// addr2line skips a unit whose table it cannot read. What is left is the wanted units and those
/// from the same object files, which are all that they usually refer to.
fn view<'a>(files: &'a Files, wanted: &[usize]) -> Dwarf<'a> {
    let units = files.units();
    let mut whole = files.dwarf();
    let mut tables = FxHashMap::default();
    for &unit in wanted {
        let offset = units[unit].abbreviations;
        tables.entry(offset.0).or_insert_with(|| {
            let table = Arc::new(whole.debug_abbrev.abbreviations(offset).ok()?);
            whole
                .abbreviations_cache
                .set::<Reader>(offset, Arc::clone(&table));
            Some(table)
        });
    }
    for unit in units.iter() {
        if tables.contains_key(&unit.abbreviations.0) && unit.outline(&whole).is_too_deep {
            tables.remove(&unit.abbreviations.0);
        }
    }

    let mut view = files.dwarf();
    let nothing = Reader::new(&[], gimli::RunTimeEndian::default());
    (view.debug_abbrev, view.debug_aranges) = (nothing.into(), nothing.into());
    for (offset, table) in tables {
        if let Some(table) = table {
            view.abbreviations_cache
                .set::<Reader>(gimli::DebugAbbrevOffset(offset), table);
        }
    }
    view
}
