//! Names in an ELF file: a program, a library, the vdso, a module or vmlinux.

use std::sync::{Arc, OnceLock};

use super::answers::{Answers, Function, Source};
use super::dwarf::{Chain, DebugInfo};
use super::frame_bounds::FrameBounds;
use super::plt::Plt;
use super::spans::{Cuts, Spans};
use super::table::{Found, SymbolTable};
use super::{Detail, Place, Signature, SymbolKind};
use crate::base::{ObjectKey, ObjectKind};
use crate::binary::{Binary, GoFunction, Store};

/// How the offsets of places become the file's addresses.
#[derive(Clone, Copy, Debug)]
pub(super) enum Layout {
    /// They are file offsets.
    Segments,
    /// They are addresses, moved by this much.
    Slid(u64),
}

pub(super) struct ElfNames {
    binary: Arc<Binary>,
    pub symbols: SymbolTable,
    stripped: bool,
    plt: Plt,
    bounds: OnceLock<FrameBounds>,
    debug_info: OnceLock<Option<DebugInfo>>,
    cuts: OnceLock<Option<Arc<Cuts>>>,
}

impl ElfNames {
    pub(super) fn new(store: &Store, key: &ObjectKey, binary: Arc<Binary>) -> Self {
        let stripped = !binary.has_section(".symtab");
        let debug_file = stripped.then(|| store.debug_file(key)).flatten();
        let debug_file = debug_file.filter(|file| file.has_section(".symtab"));
        let stripped = stripped && debug_file.is_none();
        let mini = || stripped.then(|| binary.mini_debug_info()).flatten();
        let companion = debug_file.or_else(|| mini().map(Arc::new));
        Self {
            symbols: SymbolTable::new(&binary, companion, stripped),
            stripped,
            plt: Plt::new(&binary),
            binary,
            bounds: OnceLock::new(),
            debug_info: OnceLock::new(),
            cuts: OnceLock::new(),
        }
    }

    pub(super) fn has_overload(&self, function: &Signature) -> bool {
        match function.plain().ends_with(b"@plt") {
            true => self.plt.has_overload(function, &self.binary),
            false => self.symbols.has_overload(function),
        }
    }

    pub(super) fn shrank(&self) -> bool {
        let debug_info = self.debug_info.get().and_then(Option::as_ref);
        self.symbols.shrank() || debug_info.is_some_and(DebugInfo::shrank)
    }

    pub(super) fn addresses(&self, places: &[Place], layout: Layout) -> Vec<Option<u64>> {
        let address = |place: &Place| match layout {
            Layout::Segments => self.binary.address_of(place.offset),
            Layout::Slid(slide) => Some(place.offset.wrapping_sub(slide)),
        };
        places.iter().map(address).collect()
    }

    /// What DWARF says about each address. Empty if there is none, or none is wanted.
    pub(super) fn chains(
        &self,
        store: &Store,
        key: &ObjectKey,
        addresses: &[Option<u64>],
        detail: Detail,
    ) -> Vec<Chain> {
        let debug_info = self.debug_info(store, key, detail);
        debug_info.map_or_else(Vec::new, |info| info.chains(store, key, addresses, detail))
    }

    pub(super) fn debug_info(
        &self,
        store: &Store,
        key: &ObjectKey,
        detail: Detail,
    ) -> Option<&DebugInfo> {
        // A module's DWARF is not usable until it is relocated.
        if detail == Detail::default() || self.binary.is_relocatable() {
            return None;
        }
        let open = || {
            let file = match self.binary.has_section(".debug_info") {
                true => Arc::clone(&self.binary),
                false => store.debug_file(key)?,
            };
            DebugInfo::new(store, key, file)
        };
        self.debug_info.get_or_init(open).as_ref()
    }

    fn bounds(&self) -> &FrameBounds {
        self.bounds.get_or_init(|| FrameBounds::new(&self.binary))
    }

    /// `None` if `detail` tells the addresses of a function apart.
    pub(super) fn spans(
        self: Arc<Self>,
        store: &Store,
        key: &ObjectKey,
        detail: Detail,
    ) -> Option<Spans> {
        let needs_go_table = self.stripped || detail != Detail::default();
        if self.debug_info(store, key, detail).is_some()
            || needs_go_table && self.binary.go_functions().is_some()
        {
            return None;
        }
        let cut = || {
            let (offsets, address) = self.binary.code_segment()?;
            let frames = self.stripped.then(|| self.bounds().edges());
            let edges = self.symbols.edges().chain(self.plt.edges());
            Cuts::new(offsets, address, edges.chain(frames.into_iter().flatten())).map(Arc::new)
        };
        let cuts = self.cuts.get_or_init(cut).clone()?;
        Some(Spans { names: self, cuts })
    }

    /// Whether the offset lies in a function whose start and end are both edges of spans.
    pub(super) fn has_whole_span_at(&self, offset: u64) -> bool {
        self.binary.address_of(offset).is_some_and(|address| {
            let in_frame = || self.stripped && self.bounds().find(address).is_some();
            let in_symbol = || self.symbols.find(address).is_some_and(|found| found.sized);
            self.plt.section_at(address).is_none() && (in_frame() || in_symbol())
        })
    }

    pub(super) fn answer<'a>(
        &'a self,
        places: &[Place],
        addresses: &[Option<u64>],
        chains: &'a [Chain],
        detail: Detail,
    ) -> Answers<'a> {
        let (mut answers, go) = (Answers::default(), self.binary.go_functions());
        let mut last = None;
        for (index, (place, &address)) in places.iter().zip(addresses).enumerate() {
            let in_go = || go?.find(address?);
            let function = address.and_then(|address| {
                let mut function = match self.stripped.then(in_go).flatten() {
                    Some(it) => Function::named(it.name, it.start, it.size),
                    None => self.function_at(address, &mut last)?,
                };
                function.start = place.offset.wrapping_sub(address - function.start);
                Some(function)
            });
            let chain = chains.get(index).and_then(|chain| chain.links.split_last());
            let (Some(mut function), Some((outer, inlined))) = (function.clone(), chain) else {
                let in_go = function.as_ref().and_then(|_| in_go()).zip(address);
                let source = in_go.and_then(|(it, at)| add_go_frames(it, at, detail, &mut answers));
                answers.end_place(function, source);
                continue;
            };
            for link in inlined {
                if let Some(name) = &link.function {
                    answers.add_frame(link.describe(Function::inlined(name)), link.source());
                }
            }
            if let (SymbolKind::Nameless, Some(name)) = (function.kind, &outer.function) {
                function = Function::named(name.as_bytes(), function.start, function.size);
                function = outer.describe(function);
            } else if function.name.starts_with(b"_Z") {
                // A symbol says more than entries without a linkage name do.
                let has_symbol =
                    (outer.function.as_ref()).is_some_and(|it| function.name.starts_with(it));
                function = outer.describe(function);
                function.signature.take_if(|_| !has_symbol);
            }
            answers.end_place(Some(function), outer.source());
        }
        answers
    }

    /// `last` remembers the previous search and its address, as neighbours share a function.
    fn function_at<'a>(
        &'a self,
        address: u64,
        last: &mut Option<(u64, Found<'a>)>,
    ) -> Option<Function<'a>> {
        if let Some(stub) = self.plt.find(address, &self.binary, &self.symbols) {
            return Some(stub);
        }
        if !matches!(last, Some((from, found)) if (*from..found.holds_until).contains(&address)) {
            *last = self.symbols.find(address).map(|found| (address, found));
        }
        let found = last.as_ref().map(|(_, found)| found);
        if let Some(found) = found.filter(|found| found.sized) {
            return Some(found.function.clone());
        }
        let bounds = self.bounds().find(address);
        // A sizeless symbol does not reach into another function, nor past code that was stripped.
        let label = found
            .map(|found| &found.function)
            .filter(|label| match bounds {
                Some(bounds) => bounds.start <= label.start,
                None => !self.stripped,
            });
        label.cloned().or_else(|| {
            let (start, end) = (bounds?.start, bounds?.end);
            let function =
                Function::named(format!("{start:#018x}").into_bytes(), start, end - start);
            Some(Function {
                kind: SymbolKind::Nameless,
                ..function
            })
        })
    }

    pub(super) fn why_unnamed(&self, key: &ObjectKey) -> String {
        let why = match (self.stripped, &key.kind) {
            (true, ObjectKind::Vdso) => "the kernel strips its vdso of all but the entry points",
            (true, _) => {
                "it is stripped; install its debug symbols (a -dbgsym, -dbg or -debuginfo \
                 package), or set DEBUGINFOD_URLS"
            }
            (false, ObjectKind::Module { .. }) => {
                "its file does not place these addresses; pass --kallsyms with the table of that boot"
            }
            (false, _) => "no symbol covers these addresses; link without discarding local symbols",
        };
        why.to_owned()
    }
}

/// Adds the frames that Go inlined at `address`, and returns the line of the real function.
fn add_go_frames<'a>(
    function: GoFunction<'a>,
    mut address: u64,
    detail: Detail,
    answers: &mut Answers<'a>,
) -> Source<'a> {
    let line = |address| detail.lines.then(|| function.line(address))?;
    let inlined = detail.inline.then(|| function.inlined(address));
    for (name, call) in inlined.flatten().unwrap_or_default() {
        answers.add_frame(Function::inlined(name), line(address));
        address = call;
    }
    line(address)
}
