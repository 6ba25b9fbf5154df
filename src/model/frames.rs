//! The code that samples touched: locations, and the functions and lines that they resolve to.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::function::address_text;
use super::{Address, Function, FunctionId, FunctionKind, Location, LocationId};
use super::{MissingFile, SourceLine};
use crate::base::{
    BuildId, Interner, Name, ObjectId, ObjectKey, ObjectKind, Runtime, escape, handle,
};

handle! {
    /// A [`Frame`]. The numbering must never order any output.
    FrameId
}
handle! {
    /// A report's "Shared Object": all objects with one short name. It indexes the first of them.
    DsoId
}

/// One of the functions that are active at a location.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    /// The location that it is part of.
    pub location: LocationId,
    /// The function, which may be an inlined one.
    pub function: FunctionId,
    /// Its `file` indexes [`FrameTable::files`].
    pub source: Option<SourceLine>,
}

/// A program, a library, the kernel, a module, or a process's generated code.
#[derive(Clone, Debug)]
pub struct Object {
    /// What the recording says of it.
    pub key: ObjectKey,
    /// Its short name.
    pub name: Name,
    /// It shares this with the other objects of that name.
    pub dso: DsoId,
    /// The index of the first of the profile's sources that has it.
    pub source: usize,
    /// Why some of its addresses have no name, with the remedy.
    pub why_unnamed: Option<String>,
}

/// Every location of a profile, with its frames, and their functions, files and objects.
///
/// A location has one frame for its real function, and one for each function inlined there.
#[derive(Clone, Debug, Default)]
pub struct FrameTable {
    pub(crate) objects: Vec<Object>,
    dsos: FxHashMap<Name, DsoId>,
    /// Each with its range in `frames`.
    pub(crate) locations: Vec<(Location, Range<u32>)>,
    pub(crate) frames: Vec<Frame>,
    pub(crate) functions: Vec<Function>,
    /// The hash and number of each function that was interned.
    function_index: HashTable<(u64, FunctionId)>,
    files: Interner<Name>,
    /// The locations that may lack inlined frames for want of a file.
    pub(crate) missing: FxHashMap<LocationId, MissingFile>,
}

impl Object {
    /// Its GNU build-id, if it has one.
    pub fn build_id(&self) -> Option<BuildId> {
        self.key.identity?.build_id()
    }
}

impl FrameTable {
    /// What an [`ObjectId`] indexes.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// One of [`FrameTable::objects`].
    #[inline]
    pub fn object(&self, id: ObjectId) -> &Object {
        &self.objects[id.index()]
    }

    /// The short name of an object.
    #[inline]
    pub fn dso(&self, id: DsoId) -> &Name {
        &self.objects[id.index()].name
    }

    /// The location that an id stands for.
    #[inline]
    pub fn location(&self, id: LocationId) -> &Location {
        &self.locations[id.index()].0
    }

    /// A location's [`Location::address`].
    #[inline]
    pub fn address(&self, id: LocationId) -> &Address {
        self.location(id).address()
    }

    /// The id of each location.
    pub fn location_ids(&self) -> impl Iterator<Item = LocationId> + use<> {
        (0..self.locations.len() as u32).map(LocationId)
    }

    /// One more than the highest [`LocationId`].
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

    /// The frames that [`FrameTable::frames_at`] stands for.
    pub fn frames_of(&self, id: LocationId) -> &[Frame] {
        let Range { start, end } = self.locations[id.index()].1;
        &self.frames[start as usize..end as usize]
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

    /// The runtime that named a function, if one did.
    pub fn runtime_of(&self, function: &Function) -> Option<Runtime> {
        match self.objects[function.dso.index()].key.kind {
            ObjectKind::Runtime(runtime) => Some(runtime),
            _ => None,
        }
    }

    /// The frame that an id stands for.
    #[inline]
    pub fn frame(&self, id: FrameId) -> &Frame {
        &self.frames[id.index()]
    }

    /// What a [`FrameId`] indexes.
    pub fn frames(&self) -> &[Frame] {
        &self.frames
    }

    /// One of [`FrameTable::functions`].
    #[inline]
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// What a [`FunctionId`] indexes.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The id of each of [`FrameTable::functions`].
    pub fn function_ids(&self) -> impl Iterator<Item = FunctionId> + use<> {
        (0..self.functions.len() as u32).map(FunctionId)
    }

    /// The path of a line's source file.
    pub fn file(&self, source: SourceLine) -> &Name {
        &self.files[source.file as usize]
    }

    /// The paths of all source files.
    pub fn files(&self) -> impl Iterator<Item = &Name> {
        self.files.iter()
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
        let (function, offset) = (self.function_at(id), self.address(id).offset);
        match function.kind {
            // Nothing says where its function starts.
            _ if matches!(self.location(id), Location::Named(_)) => function.text().into_owned(),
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
        let function = self.function_order(self.frame(self.outer_frame(id)).function);
        let (at, epoch) = (self.address(id), self.location(id).epoch());
        (function, at.offset, at.object, epoch, at.mode, at.is_return)
    }

    /// Gives each object another short name, so that views take those with one name for one.
    pub(crate) fn rename_objects(&mut self, name_of: impl Fn(&Object) -> Name) {
        self.dsos.clear();
        for index in 0..self.objects.len() {
            let name = name_of(&self.objects[index]);
            self.objects[index].dso = self.dso_named(&name, ObjectId(index as u32));
            self.objects[index].name = name;
        }
        let dsos: Vec<DsoId> = self.objects.iter().map(|object| object.dso).collect();
        self.change_functions(|function| function.dso = dsos[function.dso.index()]);
    }

    /// Changes each function, and makes one of those that become equal.
    pub(crate) fn change_functions(&mut self, mut change: impl FnMut(&mut Function)) {
        self.function_index.clear();
        let known = std::mem::take(&mut self.functions).into_iter();
        let intern = |mut function| {
            change(&mut function);
            self.intern_function(function)
        };
        let functions: Vec<FunctionId> = known.map(intern).collect();
        for frame in &mut self.frames {
            frame.function = functions[frame.function.index()];
        }
    }

    /// Adds an object under the next id, or replaces what was known of one.
    pub(crate) fn set_object(&mut self, id: ObjectId, key: ObjectKey, name: Name) -> &mut Object {
        let object = Object {
            key,
            dso: self.dso_named(&name, id),
            name,
            source: 0,
            why_unnamed: None,
        };
        match self.objects.get_mut(id.index()) {
            Some(known) if known.name == object.name => *known = object,
            Some(known) => {
                self.dsos.remove(&known.name);
                *known = object;
            }
            None => self.objects.push(object),
        }
        &mut self.objects[id.index()]
    }

    fn dso_named(&mut self, name: &Name, object: ObjectId) -> DsoId {
        *self.dsos.entry(name.clone()).or_insert(DsoId(object.0))
    }

    pub(crate) fn intern_function(&mut self, function: Function) -> FunctionId {
        let hash = FxBuildHasher.hash_one(&function);
        let next = FunctionId(self.functions.len() as u32);
        let is_it = |&(known, id): &(u64, FunctionId)| {
            known == hash && self.functions[id.index()] == function
        };
        let entry = self.function_index.entry(hash, is_it, |(hash, _)| *hash);
        let id = entry.or_insert((hash, next)).get().1;
        self.functions.extend((id == next).then_some(function));
        id
    }

    pub(crate) fn intern_file(&mut self, path: &Name) -> u32 {
        self.files.insert_full(path.clone()).0 as u32
    }

    /// Adds a location under the next id. See [`FrameTable::set_frames`].
    pub(crate) fn add_location(
        &mut self,
        location: Location,
        frames: impl IntoIterator<Item = (FunctionId, Option<SourceLine>)>,
    ) -> LocationId {
        let id = LocationId(self.locations.len() as u32);
        self.locations.push((location, 0..0));
        self.set_frames(id, frames);
        id
    }

    /// `frames` has the inlined functions, innermost first, and then the real one.
    #[inline]
    pub(crate) fn set_frames(
        &mut self,
        location: LocationId,
        frames: impl IntoIterator<Item = (FunctionId, Option<SourceLine>)>,
    ) {
        let start = self.frames.len() as u32;
        let frame = |(function, source)| Frame {
            location,
            function,
            source,
        };
        self.frames.extend(frames.into_iter().map(frame));
        self.locations[location.index()].1 = start..self.frames.len() as u32;
    }
}
