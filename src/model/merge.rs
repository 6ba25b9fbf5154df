//! Copies profiles into one. Only what their entries use is copied, so this also compacts.
//!
//! Everything is numbered in order of first use, so the numbers do not depend on scheduling.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::{Address, Dimension, DsoId, EntryKey, EntryTable, EventProfile, FrameTable};
use super::{Function, FunctionId, FunctionKind, Label, Location, LocationId, Origin};
use super::{Profile, SourceLine, TimedSample};
use crate::base::{CpuMode, Identity, Interner, Name, ObjectId, ObjectKey, ObjectKind};
use crate::session::Objects;

/// What makes code of two profiles the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// The same offset in the same file. Nothing is lost, so the result can be annotated.
    Address,
    /// The same name in objects with the same contents. Each object is a [`DsoId`] of its own, all
    /// generated code is one object, and equal entries stay apart.
    Symbol,
    /// As [`Matching::Symbol`], but objects of one name are one, as rebuilt binaries are.
    Name,
}

/// Adds up profiles one at a time, so that only one of them need be in memory.
pub struct Merger {
    matching: Matching,
    merged: Profile,
    objects: Interner<ObjectMatch>,
    /// Each with the hash of its address and frames.
    locations: HashTable<(u64, LocationId)>,
    texts: Interner<Name>,
    /// One for each event.
    tables: Vec<EntryTable>,
}

/// Objects with equal ones are one object.
#[derive(PartialEq, Eq, Hash)]
enum ObjectMatch {
    Contents(Identity, Option<Name>),
    Name(Name),
    /// A process's generated code in one source, by its pid and start.
    Process(usize, u32, u64),
    /// A file of unknown contents in one source.
    Key(usize, ObjectKey),
}

/// Copies one profile.
struct Copier<'a> {
    merger: &'a mut Merger,
    code: &'a FrameTable,
    first_source: usize,
    /// The merged id of each of the profile's own, once it has been used.
    objects: Vec<Option<ObjectId>>,
    functions: Vec<Option<(ObjectId, FunctionId)>>,
    locations: Vec<Option<LocationId>>,
}

impl Profile {
    /// Adds the samples of `other`, as [`Merger::add`] does with [`Matching::Address`].
    pub fn merge(&mut self, other: &Self) {
        let mut merger = Merger::new(Matching::Address);
        merger.add(self);
        merger.add(other);
        *self = merger.finish();
    }

    /// Frees the entries that were dropped, and the code and texts that no other entry uses.
    pub fn compact(&mut self) {
        self.merge(&Self::default());
    }
}

impl Merger {
    /// A merger of no profile yet.
    pub fn new(matching: Matching) -> Self {
        Self {
            matching,
            merged: Profile::default(),
            objects: Interner::default(),
            locations: HashTable::new(),
            texts: Interner::default(),
            tables: Vec::new(),
        }
    }

    /// Adds each event to the one with the same name and values, or else as a new one. The first
    /// profile that has events decides which labels are kept.
    pub fn add(&mut self, profile: &Profile) {
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        let mut is_taken = vec![false; self.merged.events.len()];
        let mut new = self.merged.events.len()..;
        for (index, event) in profile.events.iter().enumerate() {
            let is_like = |(known, is_taken): (&EventProfile, &bool)| {
                !is_taken && known.name == event.name && known.values == event.values
            };
            let known = self.merged.events.iter().zip(&is_taken).position(is_like);
            known.inspect(|&known| is_taken[known] = true);
            pairs.extend(known.or_else(|| new.next()).map(|into| (index, into)));
        }
        self.add_pairs(profile, &pairs);
    }

    /// Adds `events`, which measure the same, to the first event.
    pub fn add_as_one(&mut self, profile: &Profile, events: &[usize]) {
        self.add_pairs(profile, &Vec::from_iter(events.iter().map(|&at| (at, 0))));
    }

    /// The sum.
    pub fn finish(mut self) -> Profile {
        for (event, table) in self.merged.events.iter_mut().zip(self.tables) {
            event.fill(vec![table]);
        }
        self.merged.texts = self.texts.into_iter().collect();
        // Each profile may have a different overload of a function, and so think it the only one.
        self.merged.code.tell_overloads_apart();
        self.merged
    }

    /// Each pair is an event of `profile`, and the merged event that it is added to.
    fn add_pairs(&mut self, profile: &Profile, pairs: &[(usize, usize)]) {
        if self.merged.events.is_empty() {
            self.merged.labels.clone_from(&profile.labels);
        }
        let (code, first_source) = (profile.code(), self.merged.sources.len());
        self.merged.sources.extend_from_slice(&profile.sources);
        let mut copy = Copier {
            merger: self,
            code,
            first_source,
            objects: vec![None; code.objects().len()],
            functions: vec![None; code.functions().len()],
            locations: vec![None; code.location_count()],
        };
        // These two have fixed ids.
        if copy.merger.matching == Matching::Address && code.location_count() > 0 {
            copy.object(Objects::UNKNOWN);
            copy.location(LocationId::CUT);
        }
        for &(from, into) in pairs {
            copy.totals(&profile.events[from], into);
            copy.entries(profile, &profile.events[from], into);
        }
    }
}

impl Copier<'_> {
    fn totals(&mut self, event: &EventProfile, into: usize) {
        let Merger { merged, tables, .. } = self.merger;
        if into == merged.events.len() {
            let mut new = EventProfile::new(event.name.clone(), event.origin, event.values.clone());
            new.attr.clone_from(&event.attr);
            merged.events.push(new);
            tables.push(EntryTable::default());
        }
        let sum = &mut merged.events[into];
        sum.total += event.total;
        for (sum, total) in sum.further_totals.iter_mut().zip(&event.further_totals) {
            *sum = sum.saturating_add(*total);
        }
        sum.has_stacks |= event.has_stacks;
        if event.origin == Origin::Recorded {
            sum.origin = Origin::Recorded;
        }
    }

    fn entries(&mut self, profile: &Profile, event: &EventProfile, into: usize) {
        let found = |label: &Label| (label.clone(), profile.label_index(label.clone()));
        let labels: Vec<_> = self.merger.merged.labels.iter().map(found).collect();
        let mut texts = vec![None; profile.texts.len()];
        let (mut key, mut moved) = (EntryKey::default(), Vec::new());
        for entry in event.entries() {
            key.begin(entry.mode());
            for (label, index) in &labels {
                key.push_label(match index.map_or(Label::ABSENT, |at| entry.label(at)) {
                    Label::ABSENT => Label::ABSENT,
                    text if label.is_text() => *texts[text as usize].get_or_insert_with(|| {
                        self.merger.texts.insert_full(profile.text(text).clone()).0 as u64
                    }),
                    id if label.is_location() => self.location(LocationId(id as u32)).0.into(),
                    source if *label == Dimension::Source.into() => {
                        source + self.first_source as u64
                    }
                    number => number,
                });
            }
            // Roots are numbered first, as a reader of an export meets them.
            let leaf = key.0.len();
            (key.0).extend(
                entry
                    .locations(self.code)
                    .rev()
                    .map(|id| self.location(id).0),
            );
            key.0[leaf..].reverse();
            key.set_stop(entry.stop(), false);
            (1..event.values.len()).for_each(|value| key.push_value(entry.weight_by(value).period));
            let table = &mut self.merger.tables[into];
            let position = table.len() as u64;
            moved.push(match self.merger.matching {
                Matching::Address => {
                    table.add(&key.0, EntryKey::hash(&key.0), entry.weight, position)
                }
                _ => table.push(&key.0, entry.weight, position),
            });
        }
        let timed = event.timed.iter().map(|sample| TimedSample {
            entry: moved[sample.entry as usize],
            ..*sample
        });
        self.merger.tables[into].timed.extend(timed);
    }

    #[inline]
    fn location(&mut self, id: LocationId) -> LocationId {
        self.locations[id.index()].unwrap_or_else(|| self.add_location(id))
    }

    #[cold]
    fn add_location(&mut self, id: LocationId) -> LocationId {
        let (code, location) = (self.code, *self.code.location(id));
        let own = location.address();
        let (object, shift) = (self.object(own.object), self.shift(own.object));
        let address = Address {
            object,
            offset: own.offset.wrapping_add(shift),
            ..*own
        };
        let location = match (self.merger.matching, location) {
            (Matching::Address, Location::Native(_)) => Location::Native(address),
            (Matching::Address, Location::Jit(_, epoch)) => Location::Jit(address, epoch),
            (Matching::Address, Location::Named(_)) => Location::Named(address),
            (Matching::Address, marker) => marker,
            _ => Location::Named(Address::new(object, location.place().offset, CpuMode::User)),
        };
        // Callers are numbered before what is inlined into them.
        let mut frames = Vec::new();
        for frame in code.frames_of(id).iter().rev() {
            let function = self.function(frame.function, own.object);
            let source = frame.source.map(|at| SourceLine {
                file: self.merger.merged.code.intern_file(code.file(at)),
                ..at
            });
            frames.push((function, source));
        }
        let (merged, hash) = (
            &mut self.merger.merged.code,
            FxBuildHasher.hash_one((location, &frames)),
        );
        let is_it = |&(known, id): &(u64, LocationId)| {
            let own = || {
                merged
                    .frames_of(id)
                    .iter()
                    .rev()
                    .map(|it| (it.function, it.source))
            };
            known == hash && *merged.location(id) == location && own().eq(frames.iter().copied())
        };
        let entry = self.merger.locations.entry(hash, is_it, |(hash, _)| *hash);
        let entry = entry.or_insert_with(|| {
            (
                hash,
                merged.add_location(location, frames.into_iter().rev()),
            )
        });
        *self.locations[id.index()].insert(entry.get().1)
    }

    /// What to add to an object's offsets. Those of the kernel differ from boot to boot.
    fn shift(&mut self, id: ObjectId) -> u64 {
        let base = |key: &ObjectKey| match key.kind {
            ObjectKind::Kernel {
                anchor: Some((_, start)),
            }
            | ObjectKind::Module { start } => Some(start),
            _ => None,
        };
        let merged = self.object(id);
        let merged = base(&self.merger.merged.code.object(merged).key);
        let both = merged.zip(base(&self.code.object(id).key));
        let both = both.filter(|_| self.merger.matching == Matching::Address);
        both.map_or(0, |(merged, own)| merged.wrapping_sub(own))
    }

    fn function(&mut self, id: FunctionId, own_object: ObjectId) -> FunctionId {
        // A profile has one function for the like-named ones of two objects with one short name.
        if let Some((object, known)) = self.functions[id.index()]
            && object == own_object
        {
            return known;
        }
        let (object, shift) = (self.object(own_object), self.shift(own_object));
        let (code, own) = (&mut self.merger.merged.code, self.code.function(id));
        let dso = code.object(object).dso;
        let function = match self.merger.matching {
            Matching::Address if own.kind == FunctionKind::Inlined => {
                Function { dso, ..own.clone() }
            }
            Matching::Address => Function {
                dso,
                start: own.start.wrapping_add(shift),
                ..own.clone()
            },
            _ => by_name(own, dso, code.dso(dso), &self.code.object(own_object).key),
        };
        let function = code.intern_function(function);
        self.functions[id.index()] = Some((own_object, function));
        function
    }

    fn object(&mut self, id: ObjectId) -> ObjectId {
        *self.objects[id.index()].get_or_insert_with(|| {
            let (own, matching) = (self.code.object(id), self.merger.matching);
            let (mut key, mut name) = (own.key.clone(), own.name.clone());
            // Each process has its own, and their pids mean nothing on another machine.
            if let (ObjectKind::Jit(image), false) = (&mut key.kind, matching == Matching::Address)
            {
                (**image, key.path, name) = (Default::default(), "[JIT]".into(), "[JIT]".into());
            }
            let source = self.first_source + own.source;
            let (number, is_new) =
                self.merger
                    .objects
                    .insert_full(match (matching, key.identity, &key.kind) {
                        (Matching::Name, ..) => ObjectMatch::Name(name.clone()),
                        (Matching::Symbol, Some(identity), _) => {
                            ObjectMatch::Contents(identity, None)
                        }
                        (Matching::Symbol, ..)
                        | (_, _, ObjectKind::Unknown | ObjectKind::Runtime(_)) => {
                            ObjectMatch::Name(key.path.clone())
                        }
                        (_, Some(identity), _) => {
                            ObjectMatch::Contents(identity, Some(name.clone()))
                        }
                        (.., ObjectKind::Jit(it)) => {
                            ObjectMatch::Process(source, it.pid, it.started)
                        }
                        _ => ObjectMatch::Key(source, key.clone()),
                    });
            let (id, code) = (ObjectId(number as u32), &mut self.merger.merged.code);
            // A later description of a process's generated code knows more of it.
            if is_new || matches!(key.kind, ObjectKind::Jit(_)) {
                let object = code.set_object(id, key, name);
                (object.source, object.why_unnamed) = (source, own.why_unnamed.clone());
                if matching != Matching::Address {
                    object.dso = DsoId(id.0);
                }
            }
            id
        })
    }
}

/// A function that only its name and kind tell from the others in its object.
fn by_name(function: &Function, dso: DsoId, dso_name: &Name, key: &ObjectKey) -> Function {
    let mode = match function.mode {
        CpuMode::Kernel | CpuMode::GuestKernel => CpuMode::Kernel,
        _ => CpuMode::User,
    };
    if let (Some(name), false) = (&function.name, function.is_unnamed()) {
        return Function::named(dso, function.kind, mode, name.clone());
    }
    let mut name = function.text().into_owned();
    // An offset says nothing without its file, which these views do not show beside it.
    if matches!(key.kind, ObjectKind::File { .. } | ObjectKind::Vdso) {
        let digits = name.trim_start_matches("0x").trim_start_matches('0');
        name = format!("{dso_name}+0x{digits:0>1}");
    }
    Function::named(dso, FunctionKind::Named, mode, name.into())
}
