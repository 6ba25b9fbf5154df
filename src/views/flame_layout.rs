//! Where each box of a flame graph lies. The browser and the SVG file both draw from this.

use crate::model::Weight;

/// Boxes in depth-first order, from one that stands for everything. Children start at their
/// parent's left edge.
pub struct FlameLayout<L> {
    pub cells: Vec<Cell<L>>,
    /// The cells that enclose the next one, each with where its next child starts.
    open: Vec<(usize, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell<L> {
    pub label: L,
    pub depth: usize,
    /// The sum of the periods to its left.
    pub start: u64,
    pub weight: Weight,
    pub parent: usize,
    /// The index after its last descendant, or `usize::MAX` if no cell follows that.
    end: usize,
}

impl<L> FlameLayout<L> {
    pub fn new() -> Self {
        Self {
            cells: Vec::new(),
            open: Vec::new(),
        }
    }

    /// Adds the next box. Its depth is at most one more than that of the last.
    pub fn push(&mut self, depth: usize, label: L, weight: Weight) {
        let index = self.cells.len();
        self.open
            .drain(depth..)
            .for_each(|(cell, _)| self.cells[cell].end = index);
        let (parent, start) = self.open.last().copied().unwrap_or_default();
        if let Some((_, next)) = self.open.last_mut() {
            *next = start.saturating_add(weight.period);
        }
        self.open.push((index, start));
        self.cells.push(Cell {
            label,
            depth,
            start,
            weight,
            parent,
            end: usize::MAX,
        });
    }

    /// The index after a cell's last descendant.
    pub fn end(&self, cell: usize) -> usize {
        self.cells[cell].end.min(self.cells.len())
    }

    pub fn children(&self, cell: usize) -> impl Iterator<Item = usize> {
        let is_inside = move |child: &usize| *child < self.end(cell);
        let first = Some(cell + 1).filter(is_inside);
        std::iter::successors(first, move |&child| Some(self.end(child)).filter(is_inside))
    }

    /// A cell, then its ancestors.
    pub fn lineage(&self, cell: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(cell), |&cell| {
            (cell > 0).then(|| self.cells[cell].parent)
        })
    }
}
