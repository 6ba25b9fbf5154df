//! An event's entries, merged again once only the sort keys and tree nodes tell them apart.

use crate::base::{Interner, SliceTable};
use crate::profile::{Code, Entry, Frame, FrameId, LocationId, Profile, Weight};

use super::hist::HistOptions;
use super::sort_key::SortKey;

/// What one frame is to a hist: a row's code, and a node of call trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Step {
    /// Numbers the values of the keys that come from frames.
    pub class: u32,
    /// An index into [`Paths::nodes`].
    pub node: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PathWeight {
    pub all: Weight,
    pub kernel: u64,
    pub user: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Path<'a> {
    /// Numbers the values of the keys that come from entries.
    pub class: u32,
    /// The index of the step that the path's own cost goes to; inlined frames come before it.
    pub own: usize,
    /// Indexes into [`Paths::steps`], innermost first.
    pub steps: &'a [u32],
}

#[derive(Default)]
pub(super) struct Paths {
    table: SliceTable,
    pub weights: Vec<PathWeight>,
    pub steps: Vec<Step>,
    /// A frame that stands for each node.
    pub nodes: Vec<FrameId>,
    pub entry_classes: Classes,
    pub frame_classes: Classes,
}

/// Numbers tuples of key values.
#[derive(Default)]
pub(super) struct Classes {
    table: SliceTable,
    words: Vec<u32>,
}

impl Classes {
    #[inline]
    fn intern(&mut self, values: impl Iterator<Item = u64>) -> u32 {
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

struct Builder<'a> {
    code: &'a Code,
    options: &'a HistOptions,
    frame_keys: Vec<SortKey>,
    paths: Paths,
    steps: Interner<Step>,
    nodes: Interner<(u32, u64)>,
    /// One more than the step of each frame, and of each location's own cost; zero until needed.
    step_of_frame: Vec<u32>,
    step_of_leaf: Vec<u32>,
}

impl Paths {
    /// `keep` says which entries count.
    pub fn build(
        profile: &Profile,
        event: usize,
        options: &HistOptions,
        keep: impl Fn(&Entry) -> bool,
    ) -> Self {
        let code = profile.code();
        let in_query = |key: &SortKey| {
            let dimension = key.dimension()?;
            Some((
                *key,
                profile
                    .dimension(dimension)
                    .expect("the query was made with SortKey::require"),
            ))
        };
        let entry_keys: Vec<(SortKey, usize)> = options.keys.iter().filter_map(in_query).collect();
        let mut builder = Builder {
            code,
            options,
            frame_keys: options
                .keys
                .iter()
                .filter(|key| key.dimension().is_none())
                .copied()
                .collect(),
            paths: Self::default(),
            steps: Interner::default(),
            nodes: Interner::default(),
            step_of_frame: vec![0; code.frame_count()],
            step_of_leaf: vec![0; code.location_count()],
        };
        let mut words = Vec::new();
        for entry in profile.events[event].entries().filter(keep) {
            let values = entry_keys
                .iter()
                .map(|(key, index)| key.of_entry(code, &entry, *index));
            words.clear();
            words.extend([builder.paths.entry_classes.intern(values), 0]);
            builder.push_steps(&entry, &mut words);
            builder.paths.add(&words, &entry);
        }
        builder.paths.table.freeze();
        Self {
            steps: builder.steps.into_iter().collect(),
            ..builder.paths
        }
    }

    #[inline]
    fn add(&mut self, words: &[u32], entry: &Entry) {
        let (index, new) = self.table.intern(words);
        if new {
            self.weights.push(PathWeight::default());
        }
        let (sum, period) = (&mut self.weights[index], entry.weight.period);
        sum.all += entry.weight;
        sum.kernel = sum
            .kernel
            .saturating_add(if entry.in_kernel() { period } else { 0 });
        sum.user = sum
            .user
            .saturating_add(if entry.in_user() { period } else { 0 });
    }

    #[inline]
    pub fn get(&self, index: usize) -> Path<'_> {
        let words = self.table.get(index);
        Path {
            class: words[0],
            own: words[1] as usize,
            steps: &words[2..],
        }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }
}

impl Builder<'_> {
    #[inline]
    fn push_steps(&mut self, entry: &Entry, words: &mut Vec<u32>) {
        let own = self.leaf_step(entry.leaf());
        if !self.options.stacks {
            return words.push(own);
        }
        entry
            .frames(self.code)
            .for_each(|frame| words.push(self.frame_step(frame)));
        let inlined = self.code.frames_at(entry.leaf()).len() - 1;
        words[1] = inlined as u32;
        words[2 + inlined] = own;
    }

    #[inline]
    fn frame_step(&mut self, id: FrameId) -> u32 {
        if self.step_of_frame[id.index()] == 0 {
            self.step_of_frame[id.index()] = 1 + self.step(id, *self.code.frame(id));
        }
        self.step_of_frame[id.index()] - 1
    }

    #[inline]
    fn leaf_step(&mut self, id: LocationId) -> u32 {
        if self.step_of_leaf[id.index()] == 0 {
            self.step_of_leaf[id.index()] =
                1 + self.step(self.code.outer_frame(id), self.code.own_frame(id));
        }
        self.step_of_leaf[id.index()] - 1
    }

    fn step(&mut self, id: FrameId, keyed: Frame) -> u32 {
        let class = self.paths.frame_classes.intern(
            self.frame_keys
                .iter()
                .map(|key| key.of_frame(self.code, &keyed)),
        );
        let frame = self.code.frame(id);
        let site = match (self.options.nodes_by_line, frame.source) {
            (false, _) => 0,
            (true, Some(at)) => u64::from(at.file) << 32 | u64::from(at.line),
            (true, None) => 1 << 63 | u64::from(frame.location.0),
        };
        let (node, new) = self.nodes.insert_full((frame.function.0, site));
        if new {
            self.paths.nodes.push(id);
        }
        self.steps
            .insert_full(Step {
                class,
                node: node as u32,
            })
            .0 as u32
    }
}
