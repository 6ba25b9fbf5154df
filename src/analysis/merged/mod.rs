//! One event of any number of recordings, merged by build-id and symbol. Flame graphs and exports
//! are drawn from it.
//!
//! Everything is numbered in order of first use, so the numbers do not depend on scheduling.

mod import;
mod tree;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

pub use tree::PrefixTree;

use crate::base::{BuildId, Identity, Interner, Name, SliceTable};
use crate::profile::{Tick, Weight};

#[derive(Default)]
pub struct Merged {
    pub event: Name,
    /// Whether periods are nanoseconds.
    pub counts_time: bool,
    /// Whether every sample is a wait.
    pub counts_waits: bool,
    /// Includes the samples that filters left out, as a report's total does.
    pub total: Weight,
    pub sources: Vec<Source>,
    pub objects: IndexMap<Sameness, Object, FxBuildHasher>,
    pub functions: Interner<Function>,
    pub files: Interner<Name>,
    pub threads: Interner<Thread>,
    /// Recording by recording, if the query asked for them. Each `entry` indexes the stacks.
    pub ticks: Vec<Tick>,
    /// Objects are told apart by name alone, as when rebuilt binaries are compared.
    by_name: bool,
    /// Each is an object, two words of offset, and the words of its frames.
    locations: SliceTable,
    stacks: Vec<Slot>,
    stack_locations: Vec<u32>,
}

/// One recording.
pub struct Source {
    pub name: String,
    pub host: Option<Name>,
    /// The times of its first and last samples.
    pub times: (u64, u64),
    /// The first of those as nanoseconds since 1970, if it says.
    pub date: Option<u64>,
    /// See [`Profile::losses`](crate::profile::Profile::losses).
    pub losses: Vec<String>,
}

/// What makes two objects one.
#[derive(PartialEq, Eq, Hash)]
pub enum Sameness {
    Contents(Identity),
    Name(Name),
}

pub struct Object {
    pub path: Name,
    pub name: Name,
    pub build_id: Option<BuildId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Function {
    /// One line of printable text.
    pub name: String,
    pub object: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    User,
    Inlined,
    Kernel,
    Jit,
    /// Says why a thread is not running.
    Wait,
    /// Stands for frames that are missing.
    Cut,
}

/// `pid` and `tid` are zero if the query did not keep them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Thread {
    pub source: u32,
    pub pid: u32,
    pub tid: u32,
    pub comm: Name,
}

struct Slot {
    thread: u32,
    weight: Weight,
    end: usize,
}

#[derive(Clone, Copy)]
pub struct Stack<'a> {
    pub thread: u32,
    pub weight: Weight,
    /// From the root.
    pub locations: &'a [u32],
}

#[derive(Clone, Copy)]
pub struct Location<'a> {
    pub object: u32,
    /// Of the instruction, or of the last byte of a call.
    pub offset: u64,
    frames: &'a [[u32; 3]],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub function: u32,
    /// An index into the files, and a line.
    pub source: Option<(u32, u32)>,
}

impl Merged {
    /// A model in which objects of one name are one object, whatever their contents.
    pub fn by_name() -> Self {
        Self {
            by_name: true,
            ..Self::default()
        }
    }

    pub fn stacks(&self) -> impl ExactSizeIterator<Item = Stack<'_>> {
        (0..self.stacks.len()).map(|index| self.stack(index))
    }

    #[inline]
    pub fn stack(&self, index: usize) -> Stack<'_> {
        let start = index
            .checked_sub(1)
            .map_or(0, |before| self.stacks[before].end);
        let Slot {
            thread,
            weight,
            end,
        } = self.stacks[index];
        Stack {
            thread,
            weight,
            locations: &self.stack_locations[start..end],
        }
    }

    pub fn locations(&self) -> impl ExactSizeIterator<Item = Location<'_>> {
        (0..self.locations.len() as u32).map(|index| self.location(index))
    }

    #[inline]
    pub fn location(&self, index: u32) -> Location<'_> {
        let words = self.locations.get(index as usize);
        Location {
            object: words[0],
            offset: u64::from(words[1]) | u64::from(words[2]) << 32,
            frames: words[3..].as_chunks().0,
        }
    }

    /// The functions of a stack from its root, inlined ones included.
    #[inline]
    pub fn functions_of<'a>(
        &'a self,
        stack: Stack<'a>,
    ) -> impl DoubleEndedIterator<Item = u32> + 'a {
        let frames = stack
            .locations
            .iter()
            .flat_map(|&at| self.location(at).frames);
        frames.map(|[function, ..]| *function)
    }

    pub fn object_of(&self, function: &Function) -> &Object {
        &self.objects[function.object as usize]
    }

    /// The sentences on what the recordings lack.
    pub fn losses(&self) -> impl Iterator<Item = &String> {
        self.sources.iter().flat_map(|source| &source.losses)
    }

    /// The word for what periods count.
    pub fn unit(&self) -> &'static str {
        if self.counts_time {
            "nanoseconds"
        } else {
            "count"
        }
    }
}

impl<'a> Location<'a> {
    /// The real function, then those inlined into it.
    #[inline]
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame> + use<'a> {
        self.frames.iter().map(|&[function, file, line]| Frame {
            function,
            source: file.checked_sub(1).map(|file| (file, line)),
        })
    }
}

impl Frame {
    fn words(self) -> [u32; 3] {
        let (file, line) = self.source.map_or((0, 0), |(file, line)| (file + 1, line));
        [self.function, file, line]
    }
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::User,
        Self::Inlined,
        Self::Kernel,
        Self::Jit,
        Self::Wait,
        Self::Cut,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Inlined => "inlined",
            Self::Kernel => "kernel",
            Self::Jit => "JIT",
            Self::Wait => "waiting",
            Self::Cut => "unknown",
        }
    }
}
