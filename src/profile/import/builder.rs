//! Makes a profile of stacks that already have names.

use crate::base::{CpuMode, Interner, Name, ObjectId, ObjectKey};
use crate::model::{Address, Dimension, EntryKey, EntryTable, EventProfile, FrameTable, Function};
use crate::model::{FunctionId, FunctionKind, Label, Location, LocationId, Marker, Notice, Origin};
use crate::model::{Profile, Source, Unit, Weight};
use crate::profile::query::{Measure, Query};
use crate::profile::sample_pass::thread_label;
use crate::session::{Objects, Recording};

pub struct Builder<'a> {
    pub query: &'a Query,
    pub code: FrameTable,
    pub source: Source,
    texts: Interner<Name>,
    table: EntryTable,
    total: Weight,
    key: EntryKey,
}

impl<'a> Builder<'a> {
    /// As in a recording, the first object is the unknown one and the first locations are markers.
    pub fn new(recording: Recording, query: &'a Query) -> Self {
        let mut builder = Self {
            query,
            code: FrameTable::default(),
            source: Source {
                recording,
                ..Source::default()
            },
            texts: Interner::default(),
            table: EntryTable::default(),
            total: Weight::default(),
            key: EntryKey::default(),
        };
        let unknown = builder.add_object(Objects::default().key(Objects::UNKNOWN));
        for marker in Marker::ALL {
            let function = Function::of_marker(builder.code.object(unknown).dso, marker);
            let function = builder.code.intern_function(function);
            (builder.code).add_location(Location::Marker(marker), [(function, None)]);
        }
        builder
    }

    pub fn add_object(&mut self, key: ObjectKey) -> ObjectId {
        let (id, name) = (ObjectId(self.code.objects().len() as u32), key.short_name());
        self.code.set_object(id, key, name).why_unnamed =
            Some("the file has no names for these addresses; symbolize it with pprof".into());
        id
    }

    /// The marker that our exports write under this name.
    pub fn marker(name: &[u8]) -> Option<LocationId> {
        let mut markers = Marker::ALL.into_iter();
        markers
            .find(|it| it.name().as_bytes() == name)
            .map(Into::into)
    }

    pub fn function(&mut self, at: &Address, kind: FunctionKind, name: &[u8]) -> FunctionId {
        let dso = self.code.object(at.object).dso;
        (self.code).intern_function(Function::named(dso, kind, at.mode, name.into()))
    }

    /// Adds samples. `stack` is innermost first, and `label` looks one up by its key.
    pub fn add(
        &mut self,
        stack: &[LocationId],
        weight: Weight,
        label: impl Fn(&[u8]) -> Option<Vec<u8>>,
    ) {
        let (query, filter) = (self.query, &self.query.filter);
        let number =
            |key: &[u8]| Some(str::from_utf8(&label(key)?).ok()?.parse::<i32>().ok()? as u32);
        let passes =
            |key, ids: &[u32]| ids.is_empty() || number(key).is_some_and(|id| ids.contains(&id));
        let has_comm = |comm: &Name| label(b"comm").is_some_and(|own| **comm == *own);
        self.total += weight;
        if !passes(b"pid", &filter.pids)
            || !passes(b"tid", &filter.tids)
            || !filter.comms.is_empty() && !filter.comms.iter().any(has_comm)
        {
            return;
        }
        let unknown = [Marker::UnknownStack.into()];
        let stack = if stack.is_empty() { &unknown } else { stack };
        self.key.begin(self.code.address(stack[0]).mode);
        let mut text = |text: Vec<u8>| self.texts.insert_full(text[..].into()).0 as u64;
        for wanted in &query.labels {
            let value = match wanted {
                Label::Named(key) => label(key).map(&mut text),
                Label::Dimension(Dimension::Source) => Some(0),
                Label::Dimension(Dimension::Comm) => label(b"comm").map(&mut text),
                Label::Dimension(Dimension::Pid) => number(b"pid").map(u64::from),
                Label::Dimension(Dimension::Tid) => number(b"tid").map(u64::from),
                Label::Dimension(Dimension::Thread) => number(b"tid")
                    .map(|tid| text(thread_label(tid, &label(b"comm").unwrap_or_default()))),
                Label::Dimension(_) => None,
            };
            self.key.push_label(value.unwrap_or(Label::ABSENT));
        }
        let depth = if query.stacks {
            query.max_stack
        } else {
            Some(1)
        };
        let stack = stack.iter().take(depth.unwrap_or(usize::MAX).max(1));
        self.key.0.extend(stack.map(|location| location.0));
        let (words, position) = (&self.key.0, self.table.len() as u64);
        self.table
            .add(words, EntryKey::hash(words), weight, position);
    }

    /// The profile has one event, whose period is the value that was read.
    pub fn finish(self, name: Name, unit: Unit, notices: Vec<Notice>) -> Profile {
        let value = Measure::Period.value_type(unit);
        let mut event = EventProfile::new(name, Origin::Recorded, [value]);
        (event.total, event.has_stacks) = (self.total, true);
        event.fill(vec![self.table]);
        let mut profile = Profile {
            sources: vec![self.source],
            events: vec![event],
            labels: self.query.labels.clone(),
            texts: self.texts.into_iter().collect(),
            code: self.code,
        };
        profile.apply_filter(self.query);
        profile.add_notices(None, notices);
        profile
    }
}

pub fn mode(is_kernel: bool) -> CpuMode {
    if is_kernel {
        CpuMode::Kernel
    } else {
        CpuMode::User
    }
}
