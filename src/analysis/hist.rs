//! One event's cost, in rows told apart by sort keys.

use std::cmp::Ordering;
use std::sync::OnceLock;

use super::paths::{Path, Paths};
use super::sort_key::SortKey;
use crate::profile::{Entry, Profile, Query, Weight};

#[derive(Clone, Debug, Default)]
pub struct HistOptions {
    pub keys: Vec<SortKey>,
    /// Keep stacks, for call trees and for children.
    pub stacks: bool,
    /// Give callers rows too.
    pub children: bool,
    /// Call trees tell call sites apart, not only functions.
    pub nodes_by_line: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    /// The samples taken in the row's own code.
    pub own: Weight,
    /// The samples with the row anywhere in their stack, each counted once.
    /// Without [`HistOptions::children`] it equals `own`.
    pub children: Weight,
    /// The parts of `own.period` spent in each mode.
    pub kernel: u64,
    pub user: u64,
    /// The least distance from a stack's root, by which callers sort before their callees.
    pub depth: u32,
    entry_class: u32,
    pub(super) frame_class: u32,
}

/// It indexes the profile that it was built from, and is meaningless with any other.
pub struct Hist {
    pub options: HistOptions,
    /// What shares are taken of.
    pub total: Weight,
    /// In no meaningful order.
    pub rows: Vec<Row>,
    pub(super) paths: Paths,
    /// For each key, its index among the keys of its own kind of class.
    columns: Vec<usize>,
    members: OnceLock<Members>,
}

/// The paths of each row, end to end.
struct Members {
    paths: Vec<u32>,
    ends: Vec<usize>,
}

impl HistOptions {
    /// Makes a query keep what the hist needs.
    pub fn require(&self, query: &mut Query) {
        self.keys.iter().for_each(|key| key.require(query));
        query.stacks |= self.stacks;
        query.detail.lines |= self.nodes_by_line;
    }
}

impl Hist {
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
        keep: impl Fn(&Entry) -> bool,
    ) -> Self {
        let paths = Paths::build(profile, event, &options, keep);
        let mut rows: Vec<Row> = Vec::new();
        visit_rows(&paths, options.children, |index, path, step, row| {
            if row == rows.len() {
                let frame_class = paths.steps[path.steps[step] as usize].class;
                rows.push(Row {
                    entry_class: path.class,
                    frame_class,
                    depth: u32::MAX,
                    ..Row::default()
                });
            }
            let (row, weight) = (&mut rows[row], &paths.weights[index]);
            row.children += weight.all;
            row.depth = row.depth.min((path.steps.len() - step) as u32);
            if step == path.own {
                row.own += weight.all;
                row.kernel = row.kernel.saturating_add(weight.kernel);
                row.user = row.user.saturating_add(weight.user);
            }
        });
        let same_kind = |index: usize| {
            let from_frames = |key: &SortKey| key.dimension().is_none();
            options.keys[..index]
                .iter()
                .filter(|key| from_frames(key) == from_frames(&options.keys[index]))
                .count()
        };
        let columns = (0..options.keys.len()).map(same_kind).collect();
        Self {
            total: profile.events[event].total,
            rows,
            paths,
            columns,
            options,
            members: OnceLock::new(),
        }
    }

    /// A row's value for the key at `index` of the options.
    #[inline]
    pub fn value(&self, row: usize, index: usize) -> u64 {
        let (row, column) = (&self.rows[row], self.columns[index]);
        match self.options.keys[index].dimension() {
            Some(_) => self.paths.entry_classes.value(row.entry_class, column),
            None => self.paths.frame_classes.value(row.frame_class, column),
        }
    }

    /// A row's value for each key. Equal values mean the same row in any hist of the same profile.
    pub fn values(&self, row: usize) -> Vec<u64> {
        (0..self.columns.len())
            .map(|index| self.value(row, index))
            .collect()
    }

    /// Orders two rows by their keys.
    pub fn compare_keys(&self, profile: &Profile, a: usize, b: usize) -> Ordering {
        let keys = self.options.keys.iter().enumerate();
        let mut orders = keys
            .map(|(index, key)| key.compare(profile, self.value(a, index), self.value(b, index)));
        orders
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }

    /// The paths that count toward a row. The first call indexes all rows.
    pub(super) fn members(&self, row: usize) -> &[u32] {
        let Members { paths, ends } = self.members.get_or_init(|| {
            let mut ends = vec![0; self.rows.len()];
            visit_rows(&self.paths, self.options.children, |_, _, _, row| {
                ends[row] += 1
            });
            let mut start = 0;
            for end in &mut ends {
                (*end, start) = (start, start + *end);
            }
            let mut paths = vec![0; start];
            visit_rows(&self.paths, self.options.children, |index, _, _, row| {
                paths[ends[row]] = index as u32;
                ends[row] += 1;
            });
            Members { paths, ends }
        });
        &paths[row.checked_sub(1).map_or(0, |before| ends[before])..ends[row]]
    }
}

/// Visits each row of each path once, with the path's index and the step at which it is met.
/// Rows are numbered as they first appear.
#[inline]
fn visit_rows(paths: &Paths, children: bool, mut visit: impl FnMut(usize, Path, usize, usize)) {
    #[derive(Clone, Copy)]
    struct Seen {
        entry_class: u32,
        row: u32,
        /// The last path that counted toward the row, so that recursion counts once.
        path: u32,
    }
    // Taking one entry class at a time lets an array stand in for a map of pairs.
    let mut order: Vec<(u32, u32)> = (0..paths.len())
        .map(|index| (paths.get(index).class, index as u32))
        .collect();
    order.sort_unstable();
    let mut seen = vec![
        Seen {
            entry_class: u32::MAX,
            row: 0,
            path: 0
        };
        paths.frame_classes.len()
    ];
    let mut rows = 0;
    for (entry_class, index) in order {
        let path = paths.get(index as usize);
        let callers = if children { 0..path.steps.len() } else { 0..0 };
        std::iter::once(path.own)
            .chain(callers.rev())
            .for_each(|step| {
                let seen = &mut seen[paths.steps[path.steps[step] as usize].class as usize];
                if seen.entry_class != entry_class {
                    *seen = Seen {
                        entry_class,
                        row: rows,
                        path: u32::MAX,
                    };
                    rows += 1;
                }
                if std::mem::replace(&mut seen.path, index) != index {
                    visit(index as usize, path, step, seen.row as usize);
                }
            });
    }
}
