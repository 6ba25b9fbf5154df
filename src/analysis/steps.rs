//! What a frame is to a hist: part of a row's key, and a node of call trees.

use super::hist::HistOptions;
use super::sort_key::SortKey;
use crate::base::{Interner, SliceTable};
use crate::profile::{Code, Frame, FrameId, LocationId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    /// Numbers the values of the keys that come from frames.
    pub class: u32,
    /// Numbers what call trees tell apart: functions, or call sites.
    pub label: u32,
}

/// Numbers tuples of key values.
#[derive(Default)]
pub(super) struct Classes {
    table: SliceTable,
    words: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Steps {
    pub steps: Vec<Step>,
    pub classes: Classes,
    /// A frame that stands for each label.
    pub labels: Vec<FrameId>,
}

pub(super) struct StepBuilder<'a> {
    code: &'a Code,
    keys: Vec<SortKey>,
    by_line: bool,
    /// Whether frames of one function may differ in their keys or labels.
    by_frame: bool,
    built: Steps,
    known: Interner<Step>,
    labels: Interner<(u32, u64)>,
    /// One more than the step of each frame, function, and location's own cost; zero until needed.
    of_frame: Vec<u32>,
    of_function: Vec<u32>,
    of_leaf: Vec<u32>,
}

impl Classes {
    #[inline]
    pub fn intern(&mut self, values: impl Iterator<Item = u64>) -> u32 {
        self.words.clear();
        values.for_each(|value| self.words.extend([value as u32, (value >> 32) as u32]));
        self.table.intern(&self.words).0 as u32
    }

    #[inline]
    pub fn value(&self, class: u32, index: usize) -> u64 {
        let words = &self.table.get(class as usize)[2 * index..];
        u64::from(words[0]) | u64::from(words[1]) << 32
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }
}

impl<'a> StepBuilder<'a> {
    pub fn new(code: &'a Code, options: &HistOptions) -> Self {
        let keys: Vec<SortKey> = options
            .keys
            .iter()
            .filter(|key| key.dimension().is_none())
            .copied()
            .collect();
        Self {
            code,
            by_line: options.nodes_by_line,
            by_frame: options.nodes_by_line || !keys.iter().all(SortKey::follows_function),
            keys,
            built: Steps::default(),
            known: Interner::default(),
            labels: Interner::default(),
            of_frame: vec![0; code.frame_count()],
            of_function: vec![0; code.function_count()],
            of_leaf: vec![0; code.location_count()],
        }
    }

    #[inline]
    pub fn of_frame(&mut self, id: FrameId) -> u32 {
        if self.of_frame[id.index()] == 0 {
            self.of_frame[id.index()] = 1 + self.step(id, *self.code.frame(id));
        }
        self.of_frame[id.index()] - 1
    }

    /// The step that the cost of a sampled address goes to.
    #[inline]
    pub fn of_leaf(&mut self, id: LocationId) -> u32 {
        if self.of_leaf[id.index()] == 0 {
            self.of_leaf[id.index()] =
                1 + self.step(self.code.outer_frame(id), self.code.own_frame(id));
        }
        self.of_leaf[id.index()] - 1
    }

    pub fn finish(self) -> Steps {
        self.built
    }

    fn step(&mut self, id: FrameId, keyed: Frame) -> u32 {
        if let known @ 1.. = self.of_function[keyed.function.index()] {
            return known - 1;
        }
        let class = self
            .built
            .classes
            .intern(self.keys.iter().map(|key| key.of_frame(self.code, &keyed)));
        let next = self.built.steps.len();
        let (label, number) = if self.by_frame {
            let label = self.labels.insert_full((keyed.function.0, self.site(id))).0;
            (
                label,
                self.known
                    .insert_full(Step {
                        class,
                        label: label as u32,
                    })
                    .0,
            )
        } else {
            self.of_function[keyed.function.index()] = 1 + next as u32;
            (next, next)
        };
        if label == self.built.labels.len() {
            self.built.labels.push(id);
        }
        if number == next {
            self.built.steps.push(Step {
                class,
                label: label as u32,
            });
        }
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
