//! An addr2line context over some of an object's units.

use std::sync::Arc;

use addr2line::{Context, Location, LookupContinuation, LookupResult};
use rustc_hash::FxHashMap;

use super::files::{Dwarf, Files, Reader};
use super::units::is_shallow;
use super::{Chain, Detail, Link};
use crate::base::{Name, ObjectKey};
use crate::binary::Store;

pub(super) struct Query<'q> {
    pub store: &'q Store,
    pub key: &'q ObjectKey,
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
        Self {
            files,
            units,
            context: None,
            names: Names::default(),
        }
    }

    /// `None` if the unit is damaged, or refers to one that this shard cannot see.
    pub(super) fn chain(&mut self, query: &Query) -> Option<Chain> {
        let (files, names) = (self.files, &mut self.names);
        let open = || Context::from_dwarf(view(files, &self.units));
        let context = self.context.get_or_insert_with(open).as_ref().ok()?;
        if !query.detail.inline {
            let source = names.source(context.find_location(query.address).ok()?);
            return Some(vec![Link {
                function: None,
                source,
            }]);
        }
        let mut lookup = context.find_frames(query.address);
        let mut frames = loop {
            match lookup {
                LookupResult::Output(frames) => break frames.ok()?,
                LookupResult::Load { load, continuation } => {
                    let slot = &files.units().get(query.unit).split_file;
                    let split = files.split_unit(query.store, query.key, &load, slot);
                    let split = split.filter(|dwarf| {
                        matches!(dwarf.units().next(), Ok(Some(unit)) if is_shallow(dwarf, &unit))
                    });
                    lookup = continuation.resume(split.map(Arc::new));
                }
            }
        };
        let mut chain = Chain::new();
        while let Some(frame) = frames.next().ok()? {
            chain.push(Link {
                function: frame
                    .function
                    .map(|function| names.get(function.name.slice())),
                source: names.source(frame.location.filter(|_| query.detail.lines)),
            });
        }
        Some(chain)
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
        let offset = units.get(unit).abbreviations;
        tables.entry(offset.0).or_insert_with(|| {
            let table = Arc::new(whole.debug_abbrev.abbreviations(offset).ok()?);
            whole
                .abbreviations_cache
                .set::<Reader>(offset, Arc::clone(&table));
            Some(table)
        });
    }
    for unit in units.iter() {
        if tables.contains_key(&unit.abbreviations.0) && !unit.is_shallow(&whole) {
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
