//! The one event of a merged profile, as flame graphs and exports see it.

use crate::base::{CpuMode, Interner, Name, ObjectKind, Runtime};
use crate::model::{
    Entry, EventProfile, FrameTable, FunctionId, FunctionKind, Label, Object, Profile,
};

/// Of a profile that was merged by [`Matching::Symbol`](crate::model::Matching::Symbol) or by name,
/// in which everything is numbered in order of first use, and each object is a DSO of its own.
pub struct Stacks<'a> {
    pub profile: &'a Profile,
    pub code: &'a FrameTable,
    pub event: &'a EventProfile,
    pub threads: Vec<Thread<'a>>,
    /// For each entry, an index into `threads`.
    pub thread_of: Vec<u32>,
}

/// `None` stands for what the file or the query lacks.
pub struct Thread<'a> {
    pub source: usize,
    pub pid: Option<i32>,
    pub tid: Option<i32>,
    pub comm: Option<&'a Name>,
}

/// What a function is coloured by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    User,
    Inlined,
    Kernel,
    Jit,
    Python,
    Java,
    /// Says why a thread is not running.
    Wait,
    /// Stands for frames that are missing.
    Cut,
}

impl<'a> Stacks<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (event, indexes) = (
            &profile.events[0],
            Label::OF_THREAD.map(|it| profile.label_index(it)),
        );
        let mut known = Interner::default();
        let number = |entry: Entry| {
            let values = indexes.map(|at| Some(entry.label(at?)).filter(|&it| it != Label::ABSENT));
            known.insert_full(values).0 as u32
        };
        let thread_of = event.entries().map(number).collect();
        let thread = |[source, pid, tid, comm]: [Option<u64>; 4]| Thread {
            source: source.unwrap_or(0) as usize,
            pid: pid.map(|id| id as i32),
            tid: tid.map(|id| id as i32),
            comm: comm.map(|text| profile.text(text)),
        };
        let threads = known.into_iter().map(thread).collect();
        Self {
            profile,
            code: profile.code(),
            event,
            threads,
            thread_of,
        }
    }

    /// Each entry with the index of its thread.
    pub fn entries(&self) -> impl Iterator<Item = (Entry<'a>, usize)> {
        (self.event.entries()).zip(self.thread_of.iter().map(|&thread| thread as usize))
    }

    /// The functions of a stack from its root, inlined ones included.
    #[inline]
    pub fn functions_of(&self, entry: Entry<'a>) -> impl DoubleEndedIterator<Item = FunctionId> {
        let frames = entry
            .locations(self.code)
            .flat_map(|at| self.code.frames_of(at));
        frames.rev().map(|frame| frame.function)
    }

    pub fn object_of(&self, function: FunctionId) -> &'a Object {
        &self.code.objects()[self.code.function(function).dso.index()]
    }

    pub fn kind(&self, id: FunctionId) -> Kind {
        let function = self.code.function(id);
        match (function.kind, &self.object_of(id).key.kind) {
            (FunctionKind::Cut, _) => Kind::Cut,
            (FunctionKind::Wait, _) => Kind::Wait,
            (FunctionKind::Inlined, _) => Kind::Inlined,
            (_, ObjectKind::Jit(_)) => Kind::Jit,
            (_, ObjectKind::Runtime(Runtime::Python)) => Kind::Python,
            (_, ObjectKind::Runtime(Runtime::Java)) => Kind::Java,
            _ if function.mode == CpuMode::Kernel => Kind::Kernel,
            _ => Kind::User,
        }
    }
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::User,
        Self::Inlined,
        Self::Kernel,
        Self::Jit,
        Self::Python,
        Self::Java,
        Self::Wait,
        Self::Cut,
    ];

    pub fn name(self) -> &'static str {
        [
            "user", "inlined", "kernel", "JIT", "Python", "Java", "waiting", "unknown",
        ][self as usize]
    }
}
