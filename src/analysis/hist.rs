//! One event's cost, in rows told apart by sort keys.

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::sort_key::SortKey;
use super::trie::{NO_NODE, Trie};
use crate::model::{Entry, Profile, Unit, ValueType, Weight};
use crate::profile::{Granularity, Query};

const NO_ROW: u32 = u32::MAX;

/// What a hist's rows are, and what it keeps of each.
#[derive(Clone, Debug, Default)]
pub struct HistOptions {
    /// What tells rows apart.
    pub keys: Vec<SortKey>,
    /// Keep stacks, for call trees and for children.
    pub stacks: bool,
    /// Give callers rows too.
    pub children: bool,
    /// Call trees tell call sites apart, not only functions.
    pub nodes_by_line: bool,
}

/// The cost of the samples that share the value of every sort key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    /// The samples taken in the row's own code.
    pub own: Weight,
    /// The samples with the row anywhere in their stack, each counted once.
    /// Without [`HistOptions::children`] it equals `own`.
    pub children: Weight,
    /// The part of `own.period` that was spent in the kernel.
    pub kernel: u64,
    /// The part that was spent in user space.
    pub user: u64,
    /// `own.period` weighed by latency, if the profile has that value.
    pub latency: u64,
    /// The same for `children.period`.
    pub children_latency: u64,
    /// The least distance from a stack's root, by which callers sort before their callees.
    pub depth: u32,
    entry_class: u32,
    frame_class: u32,
}

/// One event's samples added up by sort keys, as in perf's hists.
///
/// A [`Table`](super::Table) puts the rows in order, and a [`TreeBuilder`](super::TreeBuilder) makes
/// the call tree of one. It indexes the profile that it was built from, and is meaningless with any
/// other.
pub struct Hist {
    /// What it was built with.
    pub options: HistOptions,
    /// That of its periods.
    pub unit: Unit,
    /// What shares are taken of.
    pub total: Weight,
    /// What shares of latency are taken of.
    pub latency_total: Weight,
    /// In no meaningful order.
    pub rows: Vec<Row>,
    pub(super) trie: Trie,
    row_of_node: Vec<u32>,
    /// One for each key.
    columns: Vec<Column>,
    /// The nodes and the endings of each row, listed when the first call tree is built.
    index: OnceLock<(ByRow, ByRow)>,
}

/// A key's index among the keys of its own kind of class.
#[derive(Clone, Copy)]
enum Column {
    OfEntry(usize),
    OfFrame(usize),
}

/// The items of each row, end to end.
struct ByRow {
    items: Vec<u32>,
    ends: Vec<u32>,
}

impl HistOptions {
    /// Makes a query keep what the hist needs.
    pub fn require(&self, query: &mut Query) {
        self.keys.iter().for_each(|key| key.require(query));
        query.stacks |= self.stacks;
        query.detail.lines |= self.nodes_by_line;
    }

    /// The coarsest that gives the same hist.
    pub fn granularity(&self) -> Granularity {
        let mut of_frames = self.keys.iter().filter(|key| key.is_of_frame());
        match !self.nodes_by_line && of_frames.all(SortKey::follows_function) {
            true => Granularity::Function,
            false => Granularity::Address,
        }
    }
}

impl Hist {
    /// The hist of the event at this index.
    ///
    /// # Panics
    /// If the profile's query lacks something that [`HistOptions::require`] adds.
    pub fn build(profile: &Profile, event: usize, options: HistOptions) -> Self {
        Self::build_where(profile, event, options, |_| true)
    }

    /// Counts only the entries that `keep` accepts. The total stays that of the whole event.
    pub fn build_where(
        profile: &Profile,
        event: usize,
        options: HistOptions,
        keep: impl Fn(&Entry) -> bool + Sync,
    ) -> Self {
        let mut hist = Self::of_value(profile, (event, 0), options, &keep);
        if let Some(latency) = profile.events[event].value_index(ValueType::LATENCY) {
            let options = hist.options.clone();
            hist.add_latency(&Self::of_value(profile, (event, latency), options, &keep));
        }
        hist
    }

    fn add_latency(&mut self, by_latency: &Self) {
        let rows: FxHashMap<_, _> = (0..self.rows.len())
            .map(|row| (self.values(row), row))
            .collect();
        for (index, weighed) in by_latency.rows.iter().enumerate() {
            if let Some(&row) = rows.get(&by_latency.values(index)) {
                self.rows[row].latency = weighed.own.period;
                self.rows[row].children_latency = weighed.children.period;
            }
        }
        self.latency_total = by_latency.total;
    }

    /// Weighs an event by the value at this index of its list.
    fn of_value(
        profile: &Profile,
        (event, value): (usize, usize),
        options: HistOptions,
        keep: impl Fn(&Entry) -> bool + Sync,
    ) -> Self {
        let trie = Trie::build(profile, (event, value), &options, keep);
        let (rows, row_of_node) = tally_rows(&trie, options.children);
        let (mut of_entries, mut of_frames) =
            ((0..).map(Column::OfEntry), (0..).map(Column::OfFrame));
        let column = |key: &SortKey| match key.is_of_frame() {
            true => of_frames.next(),
            false => of_entries.next(),
        };
        let columns = options.keys.iter().filter_map(column).collect();
        Self {
            unit: profile.events[event].values[value].unit.clone(),
            total: profile.events[event].total_by(value),
            latency_total: Weight::default(),
            rows,
            trie,
            row_of_node,
            columns,
            options,
            index: OnceLock::new(),
        }
    }

    /// A row's value for the key at `index` of the options.
    #[inline]
    pub fn value(&self, row: usize, index: usize) -> u64 {
        let row = &self.rows[row];
        match self.columns[index] {
            Column::OfEntry(column) => self.trie.entry_classes.value(row.entry_class, column),
            Column::OfFrame(column) => self.trie.steps.classes.value(row.frame_class, column),
        }
    }

    /// A row's value for each key. Equal values mean the same row in any hist of the same profile.
    pub fn values(&self, row: usize) -> Vec<u64> {
        (0..self.columns.len())
            .map(|index| self.value(row, index))
            .collect()
    }

    /// The nodes of the trie that are in a row, in depth-first order.
    pub(super) fn nodes_of(&self, row: usize) -> &[u32] {
        self.index().0.of(row)
    }

    /// The endings of the trie whose own cost goes to a row.
    pub(super) fn endings_of(&self, row: usize) -> &[u32] {
        self.index().1.of(row)
    }

    fn index(&self) -> &(ByRow, ByRow) {
        self.index.get_or_init(|| {
            let owners = self
                .trie
                .endings
                .iter()
                .map(|ending| self.row_of_node[ending.owner as usize]);
            (
                ByRow::new(self.rows.len(), self.row_of_node.iter().copied()),
                ByRow::new(self.rows.len(), owners),
            )
        })
    }
}

impl ByRow {
    /// `row_of` gives the row of each item in turn.
    fn new(rows: usize, row_of: impl Iterator<Item = u32> + Clone) -> Self {
        let placed = (0..).zip(row_of).filter(|(_, row)| *row != NO_ROW);
        let mut ends = vec![0; rows];
        placed.clone().for_each(|(_, row)| ends[row as usize] += 1);
        let mut start = 0;
        for end in &mut ends {
            (*end, start) = (start, start + *end);
        }
        let mut items = vec![0; start as usize];
        for (item, row) in placed {
            items[ends[row as usize] as usize] = item;
            ends[row as usize] += 1;
        }
        Self { items, ends }
    }

    fn of(&self, row: usize) -> &[u32] {
        &self.items[row.checked_sub(1).map_or(0, |before| self.ends[before]) as usize
            ..self.ends[row] as usize]
    }
}

/// The rows, and the row of each node.
fn tally_rows(trie: &Trie, children: bool) -> (Vec<Row>, Vec<u32>) {
    #[derive(Clone, Copy)]
    struct Seen {
        entry_class: u32,
        row: u32,
        /// The end of the last node that counted toward the row, so that recursion counts once.
        counted_until: u32,
    }
    // Taking one class of entries at a time lets an array stand in for a map of pairs.
    let mut seen = vec![
        Seen {
            entry_class: u32::MAX,
            row: 0,
            counted_until: 0
        };
        trie.steps.classes.len()
    ];
    let (mut rows, mut row_of_node) = (
        Vec::<Row>::with_capacity(seen.len()),
        vec![NO_ROW; trie.nodes.len()],
    );
    let (mut entry_class, mut ancestor_ends, mut endings) =
        (0, Vec::new(), trie.endings.as_slice());
    for index in trie
        .roots()
        .into_iter()
        .flat_map(|root| root..trie.nodes[root as usize].end)
    {
        let node = &trie.nodes[index as usize];
        if node.parent == NO_NODE {
            entry_class = node.step;
            ancestor_ends.clear();
            endings = &trie.endings[trie.endings.partition_point(|ending| ending.owner < index)..];
            continue;
        }
        while ancestor_ends.pop_if(|end| *end <= index).is_some() {}
        ancestor_ends.push(node.end);
        let owned;
        (owned, endings) = endings.split_at(
            endings
                .iter()
                .take_while(|ending| ending.owner == index)
                .count(),
        );
        if !children && owned.is_empty() {
            continue;
        }
        let frame_class = trie.steps.steps[node.step as usize].class;
        let seen = &mut seen[frame_class as usize];
        if seen.entry_class != entry_class {
            *seen = Seen {
                entry_class,
                row: rows.len() as u32,
                counted_until: 0,
            };
            rows.push(Row {
                entry_class,
                frame_class,
                depth: u32::MAX,
                ..Row::default()
            });
        }
        row_of_node[index as usize] = seen.row;
        let row = &mut rows[seen.row as usize];
        row.depth = row.depth.min(ancestor_ends.len() as u32);
        for ending in owned {
            row.own += ending.weight;
            row.kernel = row.kernel.saturating_add(ending.kernel);
            row.user = row.user.saturating_add(ending.user);
        }
        if !children {
            row.children = row.own;
        } else if index >= seen.counted_until {
            row.children += node.weight;
            seen.counted_until = node.end;
        }
    }
    (rows, row_of_node)
}
