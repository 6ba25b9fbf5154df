//! The code that samples touched: locations, and the functions and lines that they resolve to.

use std::borrow::Cow;
use std::ops::Range;

use rayon::slice::ParallelSliceMut;
use rustc_hash::FxHashMap;

use super::functions::Functions;
use crate::base::{
    CpuMode, Interner, Name, ObjectId, ObjectKey, escape, handle, hex_digits, parallel,
    write_escaped,
};
use crate::session::Objects;
use crate::symbols::{
    Detail, MissingFile, Place, Resolved, Resolver, Signature, SourceLine, Spans, SymbolKind,
};

handle! {
    /// A [`Location`]. The numbering depends on scheduling, so it must never order any output.
    LocationId
}
handle! {
    /// A [`Function`]. The numbering must never order any output.
    FunctionId
}
handle! {
    /// A [`Frame`]. The numbering must never order any output.
    FrameId
}
handle! {
    /// A short object name. Objects that share one are one "Shared Object" in reports.
    DsoId
}

/// An address, translated to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub object: ObjectId,
    /// As sampled: a return address is not moved back.
    pub offset: u64,
    pub epoch: u32,
    pub mode: CpuMode,
    pub is_return: bool,
    /// It stands for other addresses too; see [`Grain`](super::Grain).
    pub is_span: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FunctionKind {
    Named,
    Inlined,
    /// Stripped code with known bounds.
    Nameless,
    /// A single address about which nothing is known.
    Address,
    /// Stands for the missing callers of a cut stack, or for a stack that is unknown.
    Cut,
    /// Says why a thread is not running.
    Wait,
}

/// A frame that is no code.
#[derive(Clone, Copy)]
pub(super) enum Pseudo {
    Cut,
    UnknownStack,
    Blocked,
    Preempted,
}

/// In the order of [`Pseudo`].
const PSEUDO_FUNCTIONS: [(FunctionKind, &str); 4] = [
    (FunctionKind::Cut, "[stack cut]"),
    (FunctionKind::Cut, "[stack unknown]"),
    (FunctionKind::Wait, "[blocked]"),
    (FunctionKind::Wait, "[preempted]"),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub dso: DsoId,
    pub kind: FunctionKind,
    pub mode: CpuMode,
    /// Its offset in the object; zero if inlined.
    pub start: u64,
    pub size: u64,
    pub(super) name: Option<Name>,
    /// Only for functions that may have overloads.
    pub signature: Option<Signature>,
}

/// One of the functions that are active at a location.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub location: LocationId,
    pub function: FunctionId,
    /// Its `file` indexes [`Code::file`].
    pub source: Option<SourceLine>,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    pub dso: DsoId,
    /// Why some of its addresses have no name, with the remedy.
    pub why_unnamed: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub(super) objects: Vec<Object>,
    pub(super) dsos: Interner<Name>,
    pub(super) locations: Vec<(Location, Range<u32>)>,
    pub(super) frames: Vec<Frame>,
    pub(super) functions: Functions,
    pub(super) files: Interner<Name>,
    /// The locations that may lack inlined frames for want of a file.
    pub(super) missing: FxHashMap<LocationId, MissingFile>,
}

impl LocationId {
    /// The root of every cut stack.
    pub const CUT: Self = Self(0);
}

impl Location {
    /// What [`LocationId::CUT`] stands for.
    pub(super) const CUT: Self = Self::pseudo(Pseudo::Cut);

    /// Spans are used only where addresses and offsets are equal modulo this, which is longer.
    pub(super) const SPAN_ALIGNMENT: u64 = 2 * Spans::LONGEST;

    /// A location that no address gives.
    pub(super) const fn pseudo(which: Pseudo) -> Self {
        Self {
            object: Objects::UNKNOWN,
            offset: 0,
            epoch: u32::MAX - which as u32,
            mode: CpuMode::User,
            is_return: false,
            is_span: false,
        }
    }

    /// The offset of a run-time address that was given this location.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        match (self.is_span, self.object) {
            (false, _) => self.offset,
            (true, Objects::UNKNOWN) => address,
            (true, _) => self.offset + Self::distance_in_span(self.offset, address),
        }
    }

    /// How far a run-time address is into the span at `offset`, of which 16 bits are enough.
    #[inline]
    pub(crate) fn distance_in_span(offset: u64, address: u64) -> u64 {
        address.wrapping_sub(offset) % Self::SPAN_ALIGNMENT
    }

    /// The byte whose function and line are meant: for a return address, the last of its call.
    pub fn place(&self) -> Place {
        Place {
            offset: self.offset.saturating_sub(self.is_return.into()),
            epoch: self.epoch,
        }
    }
}

/// `0x` and sixteen digits. A report may have a row for each of very many addresses.
#[inline]
fn address_bytes(address: u64) -> [u8; 18] {
    let mut bytes = *b"0x0000000000000000";
    bytes[2..].copy_from_slice(&hex_digits(address).to_be_bytes());
    bytes
}

fn address_text(address: u64) -> String {
    String::from_utf8_lossy(&address_bytes(address)).into_owned()
}

impl Function {
    /// Its name, or its address where it has none.
    pub fn name(&self) -> Cow<'_, [u8]> {
        match &self.name {
            Some(name) => Cow::Borrowed(name),
            None => Cow::Owned(address_text(self.start).into_bytes()),
        }
    }

    /// Whether a user who wrote `name` means this function. A plain name means all its overloads.
    pub fn answers_to(&self, name: &[u8]) -> bool {
        *self.name() == *name || (self.signature.as_ref()).is_some_and(|it| it.answers_to(name))
    }

    /// [`Function::name`], safe on a terminal.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.name {
            Some(name) => name.text(),
            None => Cow::Owned(address_text(self.start)),
        }
    }

    /// Appends [`Function::text`].
    #[inline]
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match &self.name {
            Some(name) => write_escaped(out, name),
            None => out.extend_from_slice(&address_bytes(self.start)),
        }
    }

    /// A number that, where it differs, orders functions as [`Code::function_order`] does.
    pub(crate) fn rough_rank(&self) -> u64 {
        match (&self.name, self.is_unnamed()) {
            (Some(name), false) => name.prefix() >> 1,
            _ => 1 << 63 | self.start >> 1,
        }
    }

    pub fn is_unnamed(&self) -> bool {
        matches!(self.kind, FunctionKind::Nameless | FunctionKind::Address)
    }
}

impl Code {
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    #[inline]
    pub fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.index()]
    }

    pub fn dso(&self, id: DsoId) -> &Name {
        &self.dsos[id.index()]
    }

    #[inline]
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()].0
    }

    pub fn location_count(&self) -> usize {
        self.locations.len()
    }

    /// A location's frames: inlined ones innermost first, then the real function. Never empty.
    #[inline]
    pub fn frames_at(
        &self,
        id: LocationId,
    ) -> impl DoubleEndedIterator<Item = FrameId> + ExactSizeIterator + Clone + use<> {
        self.locations[id.index()].1.clone().map(FrameId)
    }

    /// The frame of the real function at a location, which is the one that self cost goes to.
    #[inline]
    pub fn outer_frame(&self, id: LocationId) -> FrameId {
        FrameId(self.locations[id.index()].1.end - 1)
    }

    /// The real function at a location.
    pub fn function_at(&self, id: LocationId) -> &Function {
        self.function(self.frame(self.outer_frame(id)).function)
    }

    #[inline]
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    #[inline]
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions.all[id.index()]
    }

    pub fn function_count(&self) -> usize {
        self.functions.all.len()
    }

    pub fn file(&self, source: SourceLine) -> &Name {
        &self.files[source.file as usize]
    }

    /// The frame that self cost goes to: the real function, at the line of the instruction itself.
    pub fn own_frame(&self, id: LocationId) -> Frame {
        let source = self.frames[self.locations[id.index()].1.start as usize].source;
        Frame {
            source,
            ..*self.frame(self.outer_frame(id))
        }
    }

    /// `file:line`, safe on a terminal.
    pub fn line(&self, source: SourceLine, whole_path: bool) -> String {
        let file = self.file(source);
        format!(
            "{}:{}",
            escape(if whole_path { file } else { file.base_name() }),
            source.line
        )
    }

    /// `function+0xoffset`, or the address where there is no name. Safe on a terminal.
    pub fn site(&self, id: LocationId) -> String {
        let (function, offset) = (self.function_at(id), self.location(id).offset);
        match function.kind {
            FunctionKind::Named => format!(
                "{}+{:#x}",
                function.text(),
                offset.wrapping_sub(function.start)
            ),
            FunctionKind::Cut | FunctionKind::Wait => function.text().into_owned(),
            _ => address_text(offset),
        }
    }

    /// An order of functions that does not depend on how the profile was built.
    #[inline]
    pub fn function_order(&self, id: FunctionId) -> impl Ord + '_ {
        let Function {
            dso,
            kind,
            mode,
            start,
            size,
            name,
            ..
        } = self.function(id);
        let name = name.as_ref().filter(|_| *kind != FunctionKind::Nameless);
        (
            name.is_none(),
            name,
            start,
            self.dso(*dso),
            kind,
            mode,
            size,
        )
    }

    /// The same for locations.
    pub fn location_order(&self, id: LocationId) -> impl Ord + '_ {
        let Location {
            object,
            offset,
            epoch,
            mode,
            is_return,
            ..
        } = self.location(id);
        (
            self.function_order(self.frame(self.outer_frame(id)).function),
            offset,
            object,
            epoch,
            mode,
            is_return,
        )
    }

    /// Adds an object, or replaces what was known of it.
    pub(super) fn set_object(&mut self, id: ObjectId, key: ObjectKey) {
        let dso = DsoId(self.dsos.insert_full(key.short_name()).0 as u32);
        let object = Object {
            key,
            dso,
            why_unnamed: None,
        };
        match self.objects.get_mut(id.index()) {
            Some(known) => *known = object,
            None => self.objects.push(object),
        }
    }

    /// Replaces each function, and merges those that become equal.
    pub(super) fn map_functions(&mut self, change: impl FnMut(Function) -> Function) {
        let known = std::mem::take(&mut self.functions).all;
        let intern = |function| self.functions.intern(function);
        let functions: Vec<FunctionId> = known.into_iter().map(change).map(intern).collect();
        for frame in &mut self.frames {
            frame.function = functions[frame.function.index()];
        }
    }

    /// Takes in the locations that it does not have yet, and names them. Without a resolver each
    /// stays an address.
    pub(super) fn extend(&mut self, all: &[Location], resolver: Option<&Resolver>, detail: Detail) {
        let known = self.locations.len();
        // `top` takes locations back in order to name them again.
        self.missing.retain(|location, _| location.index() < known);
        self.locations
            .extend(all.iter().skip(known).map(|location| (*location, 0..0)));
        let new = self.locations.len() - known;
        self.frames.reserve(new);
        self.functions.all.reserve(new);
        let mut places = Vec::new();
        for id in (known..known + new).map(|index| LocationId(index as u32)) {
            match self.location(id) {
                // Walks of frame pointers give very many.
                Location {
                    object: Objects::UNKNOWN,
                    ..
                } => self.name_by_address(id),
                location => places.push((location.object, location.place(), id)),
            }
        }
        places.par_sort_unstable();
        let mut by_object: Vec<_> = places.chunk_by(|a, b| a.0 == b.0).collect();
        by_object.sort_by_key(|places| std::cmp::Reverse(places.len()));
        let answers = parallel::map(by_object.len(), |index| {
            let object = by_object[index][0].0;
            let mut distinct: Vec<Place> = by_object[index]
                .iter()
                .map(|(_, place, _)| *place)
                .collect();
            distinct.dedup();
            Some(resolver?.resolve(&self.object(object).key, &distinct, detail))
        });

        for (places, answer) in by_object.into_iter().zip(answers) {
            self.adopt(places, answer);
        }
    }

    fn adopt(&mut self, places: &[(ObjectId, Place, LocationId)], answer: Option<Resolved>) {
        let object = &mut self.objects[places[0].0.index()];
        let (dso, mode) = (
            object.dso,
            if object.key.is_kernel_side() {
                CpuMode::Kernel
            } else {
                CpuMode::User
            },
        );

        let (mut functions, mut files) = (Vec::new(), Vec::new());
        if let Some(answer) = &answer {
            object.why_unnamed = answer.why_unnamed.clone().or(object.why_unnamed.take());
            files.extend(
                answer
                    .files
                    .iter()
                    .map(|file| self.files.insert_full(file.clone()).0 as u32),
            );
            functions.extend(answer.symbols.iter().map(|symbol| {
                let kind = match symbol.kind {
                    SymbolKind::Named => FunctionKind::Named,
                    SymbolKind::Inlined => FunctionKind::Inlined,
                    SymbolKind::Nameless => FunctionKind::Nameless,
                };
                let name = Some(symbol.name.clone());
                self.functions.intern(Function {
                    dso,
                    kind,
                    mode,
                    start: symbol.start,
                    size: symbol.size,
                    signature: symbol.signature.clone(),
                    name,
                })
            }));
        }
        let mut missing = answer.iter().flat_map(|it| &it.missing).peekable();
        for (index, same_place) in places.chunk_by(|a, b| a.1 == b.1).enumerate() {
            let found = answer
                .as_ref()
                .map_or(&[][..], |answer| answer.frames_of(index));
            let missing = missing.next_if(|(place, _)| *place == index);
            for &(_, _, id) in same_place {
                self.missing
                    .extend(missing.map(|(_, file)| (id, file.clone())));
                if found.is_empty() {
                    self.name_by_address(id);
                    continue;
                }
                let start = self.frames.len() as u32;
                self.frames.extend(found.iter().map(|frame| Frame {
                    location: id,
                    function: functions[frame.symbol as usize],
                    source: frame.source.map(|at| SourceLine {
                        file: files[at.file as usize],
                        ..at
                    }),
                }));
                self.locations[id.index()].1 = start..self.frames.len() as u32;
            }
        }
    }

    /// Gives a location that no symbol covers its one frame.
    #[inline]
    fn name_by_address(&mut self, id: LocationId) {
        let (location, frames) = &mut self.locations[id.index()];
        let (kind, name) = match PSEUDO_FUNCTIONS.get(!location.epoch as usize) {
            Some(&(kind, name)) => (kind, Some(name.into())),
            None => (FunctionKind::Address, None),
        };
        let function = Function {
            dso: self.objects[location.object.index()].dso,
            kind,
            mode: location.mode,
            start: location.offset,
            size: 0,
            signature: None,
            name,
        };
        // Each unmapped address is one location, so its function is new.
        let function = match location.object {
            Objects::UNKNOWN => self.functions.add_unique(function),
            _ => self.functions.intern(function),
        };
        *frames = self.frames.len() as u32..self.frames.len() as u32 + 1;
        self.frames.push(Frame {
            location: id,
            function,
            source: None,
        });
    }
}
