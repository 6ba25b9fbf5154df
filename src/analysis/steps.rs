//! What a frame is to a hist: part of a row's key, and a node of call trees.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::hist::HistOptions;
use super::sort_key::SortKey;
use crate::base::Interner;
use crate::model::{EventProfile, Frame, FrameId, FrameTable, LocationId};
use crate::profile::Granularity;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    /// Numbers the values of the keys that come from frames.
    pub class: u32,
    /// Numbers what call trees tell apart: functions, or call sites.
    pub label: u32,
    /// It is the frame before it again, at the line of the instruction in place of that of its
    /// call to inlined code. Each has a row, but call trees show the frame once.
    pub repeats: bool,
}

/// Numbers tuples of key values, which all have one length.
#[derive(Default)]
pub(super) struct Classes {
    values: Vec<u64>,
    width: usize,
    len: u32,
    index: HashTable<u32>,
}

#[derive(Default)]
pub(super) struct Steps {
    pub steps: Vec<Step>,
    pub classes: Classes,
    /// A frame that stands for each label.
    pub labels: Vec<FrameId>,
}

/// The steps of the locations that an event uses, as indexes into [`Steps::steps`].
pub(super) struct StepMap {
    /// The step of each location's real function, and whether inlined frames follow it.
    outer: Vec<(u32, bool)>,
    /// Where that differs for a sampled address: it goes by the instruction's own line.
    own: Vec<u32>,
    /// The locations whose own step [`Step::repeats`] their outer one.
    repeating: Vec<bool>,
    inlined: Vec<u32>,
}

struct Builder<'a> {
    code: &'a FrameTable,
    keys: Vec<SortKey>,
    by_line: bool,
    /// Whether frames of one function may differ in their keys or labels.
    by_frame: bool,
    built: Steps,
    known: Interner<Step>,
    labels: Interner<(u32, u64)>,
    of_function: Vec<u32>,
}

impl Classes {
    /// Adds a tuple that is known to be new.
    #[inline]
    fn push(&mut self, values: impl ExactSizeIterator<Item = u64>) -> u32 {
        self.width = values.len();
        self.values.extend(values);
        self.len += 1;
        self.len - 1
    }

    #[inline]
    pub fn intern(&mut self, values: impl ExactSizeIterator<Item = u64>) -> u32 {
        let new = self.push(values);
        let tuple = |class: &u32| &self.values[*class as usize * self.width..][..self.width];
        let hash = |class: &u32| FxBuildHasher.hash_one(tuple(class));
        let same = |class: &u32| tuple(class).iter().eq(tuple(&new));
        let class = *self
            .index
            .entry(hash(&new), same, hash)
            .or_insert(new)
            .get();
        if class != new {
            self.len = new;
            self.values.truncate(new as usize * self.width);
        }
        class
    }

    #[inline]
    pub fn is(&self, class: u32, values: impl Iterator<Item = u64>) -> bool {
        values
            .enumerate()
            .all(|(index, value)| self.value(class, index) == value)
    }

    #[inline]
    pub fn value(&self, class: u32, index: usize) -> u64 {
        self.values[class as usize * self.width + index]
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }
}

impl StepMap {
    pub fn build(code: &FrameTable, options: &HistOptions, event: &EventProfile) -> (Self, Steps) {
        // Each of many small events must not pay for the locations of all.
        let uses_most = 2 * event.entries().len() >= code.location_count();
        let mut used = vec![uses_most; code.location_count()];
        let depth = if options.stacks { usize::MAX } else { 1 };
        for entry in event.entries().take_while(|_| !uses_most) {
            (entry.locations(code).take(depth)).for_each(|at| used[at.index()] = true);
        }
        let keys: Vec<SortKey> = options
            .keys
            .iter()
            .filter(|key| key.is_of_frame())
            .copied()
            .collect();
        let by_frame = options.granularity() == Granularity::Address;
        let mut builder = Builder {
            code,
            keys,
            by_line: options.nodes_by_line,
            by_frame,
            built: Steps::default(),
            known: Interner::default(),
            labels: Interner::default(),
            of_function: vec![NONE; code.functions().len()],
        };
        let expected = used.len().min(code.functions().len());
        builder.built.steps.reserve(expected);
        builder.built.labels.reserve(expected);
        builder
            .built
            .classes
            .values
            .reserve(expected * builder.keys.len());
        let mut map = Self {
            outer: vec![(0, false); used.len()],
            own: vec![0; if by_frame { used.len() } else { 0 }],
            repeating: vec![false; if by_frame { used.len() } else { 0 }],
            inlined: vec![0; code.frames().len()],
        };
        for location in code.location_ids().filter(|at| used[at.index()]) {
            let (outer, frames) = (code.outer_frame(location), code.frames_at(location));
            let has_inlined = options.stacks && frames.len() > 1;
            let call = builder.step(outer, code.frame(outer));
            map.outer[location.index()] = (call, has_inlined);
            if by_frame {
                let own = builder.step(outer, &code.own_frame(location));
                let repeats = has_inlined && options.children && own != call;
                map.own[location.index()] = if repeats { builder.repeated(own) } else { own };
                map.repeating[location.index()] = repeats;
            }
            for frame in frames.filter(|&frame| has_inlined && frame != outer) {
                map.inlined[frame.index()] = builder.step(frame, code.frame(frame));
            }
        }
        (map, builder.built)
    }

    /// The step of a caller's real function.
    #[inline]
    pub fn outer(&self, location: LocationId) -> u32 {
        self.outer[location.index()].0
    }

    /// The step that the cost of a sampled address goes to.
    #[inline]
    pub fn own(&self, location: LocationId) -> u32 {
        self.own
            .get(location.index())
            .copied()
            .unwrap_or_else(|| self.outer(location))
    }

    /// The step, if any, that comes before [`StepMap::own`].
    #[inline]
    pub fn before_own(&self, location: LocationId) -> Option<u32> {
        (self.repeating.get(location.index()) == Some(&true)).then(|| self.outer(location))
    }

    /// The steps of what is inlined at a location, outermost first.
    #[inline]
    pub fn inlined(&self, code: &FrameTable, location: LocationId) -> impl Iterator<Item = u32> {
        let frames = match self.outer[location.index()] {
            (_, true) => {
                code.frames_at(location).next().map_or(0, |it| it.index())
                    ..code.outer_frame(location).index()
            }
            _ => 0..0,
        };
        self.inlined[frames].iter().rev().copied()
    }
}

impl Builder<'_> {
    /// `keyed` is the frame `id`, as the sort keys should see it.
    fn step(&mut self, id: FrameId, keyed: &Frame) -> u32 {
        let known = self.of_function[keyed.function.index()];
        if known != NONE {
            return known;
        }
        let values = self.keys.iter().map(|key| key.of_frame(self.code, keyed));
        let class = match !self.by_frame && self.keys.iter().any(SortKey::is_function) {
            true => self.built.classes.push(values),
            false => self.built.classes.intern(values),
        };
        let next = self.built.steps.len();
        let (label, number) = if self.by_frame {
            let label = self.labels.insert_full((keyed.function.0, self.site(id))).0;
            (
                label,
                self.known
                    .insert_full(Step {
                        class,
                        label: label as u32,
                        repeats: false,
                    })
                    .0,
            )
        } else {
            self.of_function[keyed.function.index()] = next as u32;
            (next, next)
        };
        if label == self.built.labels.len() {
            self.built.labels.push(id);
        }
        if number == next {
            self.built.steps.push(Step {
                class,
                label: label as u32,
                repeats: false,
            });
        }
        number as u32
    }

    fn repeated(&mut self, step: u32) -> u32 {
        let step = Step {
            repeats: true,
            ..self.built.steps[step as usize]
        };
        let (number, is_new) = self.known.insert_full(step);
        self.built.steps.extend(is_new.then_some(step));
        number as u32
    }

    fn site(&self, id: FrameId) -> u64 {
        let frame = self.code.frame(id);
        match (self.by_line, frame.source) {
            (false, _) => 0,
            (true, Some(at)) => u64::from(at.file) << 32 | u64::from(at.line),
            (true, None) => 1 << 63 | u64::from(frame.location.0),
        }
    }
}
