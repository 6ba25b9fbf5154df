//! An event's stacks from their roots, with each frame's place along the whole.

use crate::analysis::{
    Direction, Field, HistOptions, Metric, SortKey, Table, Threshold, TreeBuilder,
};
use crate::profile::{FrameId, Profile, Weight};

/// In percent. Zooming in on a frame of 1% still fills a wide screen with detail.
const LEAST_FRAME: f64 = 0.01;

pub struct Flame {
    /// In depth-first order, from one that stands for everything.
    pub cells: Vec<Cell>,
    /// What shares are taken of.
    pub total: Weight,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub label: Label,
    pub depth: usize,
    /// The sum of the periods to its left.
    pub start: u64,
    pub weight: Weight,
    pub parent: usize,
    /// The index after its last descendant.
    pub end: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Label {
    All,
    Task(SortKey, u64),
    Frame(FrameId),
}

impl Flame {
    /// `task` is the key, if any, that the first level tells apart.
    pub fn build(profile: &Profile, event: usize, task: Option<SortKey>) -> Self {
        let options = HistOptions {
            keys: task.into_iter().collect(),
            stacks: true,
            ..HistOptions::default()
        };
        let table = Table::build(
            profile,
            &[event],
            &options,
            &[Field::Metric(Metric::Overhead)],
        );
        let hist = &table.hists[0];
        let mut flame = Self {
            cells: Vec::new(),
            total: hist.total,
        };
        // The cells that enclose the next one, each with where its next child starts.
        let mut trail = Vec::new();
        flame.push(
            &mut trail,
            0,
            Label::All,
            hist.rows.iter().map(|row| row.own).sum(),
        );
        let threshold = Threshold::OfTotal(LEAST_FRAME);
        let mut builder = TreeBuilder::new(hist, profile.code(), Direction::FromRoots, threshold);
        for row in table.lines().filter_map(|line| line.row(0)) {
            if let Some(key) = task {
                flame.push(
                    &mut trail,
                    1,
                    Label::Task(key, hist.value(row, 0)),
                    hist.rows[row].own,
                );
            }
            for node in builder.build(row).nodes {
                let depth = 1 + usize::from(task.is_some()) + node.depth as usize;
                flame.push(&mut trail, depth, Label::Frame(node.frame), node.weight);
            }
        }
        for index in (1..flame.cells.len()).rev() {
            let Cell { parent, end, .. } = flame.cells[index];
            flame.cells[parent].end = end.max(flame.cells[parent].end);
        }
        flame
    }

    fn push(&mut self, trail: &mut Vec<(usize, u64)>, depth: usize, label: Label, weight: Weight) {
        trail.truncate(depth);
        let (parent, start) = trail.last().copied().unwrap_or_default();
        if let Some((_, next)) = trail.last_mut() {
            *next = start.saturating_add(weight.period);
        }
        trail.push((self.cells.len(), start));
        self.cells.push(Cell {
            label,
            depth,
            start,
            weight,
            parent,
            end: self.cells.len() + 1,
        });
    }

    pub fn children(&self, cell: usize) -> impl Iterator<Item = usize> {
        let is_inside = move |child: &usize| *child < self.cells[cell].end;
        let first = Some(cell + 1).filter(is_inside);
        std::iter::successors(first, move |&child| {
            Some(self.cells[child].end).filter(is_inside)
        })
    }

    /// A cell, then its ancestors.
    pub fn lineage(&self, cell: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(cell), |&cell| {
            (cell > 0).then(|| self.cells[cell].parent)
        })
    }
}
