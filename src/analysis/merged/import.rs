//! Takes one profile's stacks into the merged model.

use rustc_hash::FxHashMap;

use super::{Frame, Function, Kind, Merged, Object, Sameness, Slot, Source, Thread};
use crate::base::{CpuMode, Identity, Name, ObjectId, ObjectKind};
use crate::profile::{
    Code, Dimension, Entry, FunctionId, FunctionKind, LocationId, Profile, TIME_EVENTS, Tick,
};

struct Import<'a> {
    merged: &'a mut Merged,
    code: &'a Code,
    /// The merged number of each of the profile's own, once it has been used.
    locations: Vec<Option<u32>>,
    functions: Vec<Option<u32>>,
    objects: Vec<Option<u32>>,
}

impl Merged {
    /// Takes the name and unit of an event.
    pub fn name_after(&mut self, profile: &Profile, event: usize) {
        let [_, _, waits @ ..] = TIME_EVENTS;
        self.event = profile.events[event].name.clone();
        self.counts_time = profile.counts_time(event);
        self.counts_waits = waits.contains(&&*self.event.text());
    }

    /// Adds the samples of `events`, which count the same thing.
    pub fn add(&mut self, profile: &Profile, events: &[usize]) {
        let (code, source) = (profile.code(), self.sources.len() as u32);
        let kept =
            [Dimension::Pid, Dimension::Tid, Dimension::Comm].map(|it| profile.dimension(it));
        let mut threads = FxHashMap::default();
        let thread_of = |[pid, tid, comm]: [Option<u64>; 3]| Thread {
            source,
            pid: pid.unwrap_or(0) as u32,
            tid: tid.unwrap_or(0) as u32,
            comm: comm
                .map(|comm| profile.text(comm).clone())
                .unwrap_or_default(),
        };
        self.sources.push(Source::of(profile));
        let mut import = Import {
            merged: self,
            code,
            locations: vec![None; code.location_count()],
            functions: vec![None; code.function_count()],
            objects: vec![None; code.objects().len()],
        };
        for event in events.iter().map(|&event| &profile.events[event]) {
            let first = import.merged.stacks.len() as u32;
            for entry in event.entries() {
                let values = kept.map(|index| index.map(|index| entry.value(index)));
                let number = || import.merged.threads.insert_full(thread_of(values)).0 as u32;
                let thread = *threads.entry(values).or_insert_with(number);
                import.stack(&entry, thread);
            }
            import.merged.total += event.total;
            import
                .merged
                .ticks
                .extend(event.ticks.iter().map(|tick| Tick {
                    entry: first + tick.entry,
                    ..*tick
                }));
        }
    }
}

impl Source {
    fn of(profile: &Profile) -> Self {
        let recording = profile.recording();
        let times = recording.tally.sample_times.unwrap_or_default();
        let date = recording.features.clock.map(|clock| {
            let since = times.0.wrapping_sub(clock.clock_ns);
            clock.wall_ns.wrapping_add(since)
        });
        Self {
            name: recording.name.clone(),
            host: recording.features.hostname.clone(),
            times,
            date,
            losses: profile.losses(),
        }
    }
}

impl Import<'_> {
    fn stack(&mut self, entry: &Entry, thread: u32) {
        let mut all = std::mem::take(&mut self.merged.stack_locations);
        let ids = entry.locations(self.code).rev();
        all.extend(ids.map(|id| self.locations[id.index()].unwrap_or_else(|| self.location(id))));
        self.merged.stack_locations = all;
        self.merged.stacks.push(Slot {
            thread,
            weight: entry.weight,
            end: self.merged.stack_locations.len(),
        });
    }

    #[cold]
    fn location(&mut self, id: LocationId) -> u32 {
        let (code, location) = (self.code, self.code.location(id));
        let offset = location.place().offset;
        let mut words = vec![
            self.object(location.object),
            offset as u32,
            (offset >> 32) as u32,
        ];
        for frame in code.frames_at(id).rev().map(|frame| code.frame(frame)) {
            let function = self.function(frame.function, location.object);
            let mut file = |at| self.merged.files.insert_full(code.file(at).clone()).0 as u32;
            let source = frame.source.map(|at| (file(at), at.line));
            words.extend(Frame { function, source }.words());
        }
        let number = self.merged.locations.intern(&words).0 as u32;
        self.locations[id.index()] = Some(number);
        number
    }

    fn function(&mut self, id: FunctionId, object_id: ObjectId) -> u32 {
        let object = self.object(object_id);
        // A profile has one function for the like-named ones of two objects with one short name.
        let is_here = |&known: &u32| self.merged.functions[known as usize].object == object;
        if let Some(known) = self.functions[id.index()].filter(is_here) {
            return known;
        }
        let (function, key) = (self.code.function(id), &self.code.object(object_id).key);
        let kind = match (function.kind, &key.kind) {
            (FunctionKind::Cut, _) => Kind::Cut,
            (FunctionKind::Wait, _) => Kind::Wait,
            (FunctionKind::Inlined, _) => Kind::Inlined,
            (_, ObjectKind::Jit { .. }) => Kind::Jit,
            _ if matches!(function.mode, CpuMode::Kernel | CpuMode::GuestKernel) => Kind::Kernel,
            _ => Kind::User,
        };
        let mut name = function.text().into_owned();
        // An offset says nothing without its file, which these views do not show beside it.
        if function.is_unnamed() && matches!(key.kind, ObjectKind::File { .. } | ObjectKind::Vdso) {
            let digits = name.trim_start_matches("0x").trim_start_matches('0');
            name = format!(
                "{}+0x{digits:0>1}",
                self.merged.objects[object as usize].name
            );
        }
        let number = self
            .merged
            .functions
            .insert_full(Function { name, object, kind })
            .0 as u32;
        self.functions[id.index()] = Some(number);
        number
    }

    fn object(&mut self, id: ObjectId) -> u32 {
        *self.objects[id.index()].get_or_insert_with(|| {
            let object = self.code.object(id);
            let (path, name) = match object.key.kind {
                // Each process has its own, and their pids mean nothing on another machine.
                ObjectKind::Jit { .. } => (Name::from("[JIT]"), Name::from("[JIT]")),
                _ => (object.key.path.clone(), self.code.dso(object.dso).clone()),
            };
            let identity = object.key.identity;
            let sameness = match identity {
                _ if self.merged.by_name => Sameness::Name(name.clone()),
                Some(identity) => Sameness::Contents(identity),
                None => Sameness::Name(path.clone()),
            };
            let entry = self.merged.objects.entry(sameness);
            let number = entry.index() as u32;
            entry.or_insert(Object {
                path,
                name,
                build_id: identity.and_then(Identity::build_id),
            });
            number
        })
    }
}
