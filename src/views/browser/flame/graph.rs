//! An event's stacks from their roots, as the boxes of a flame graph.

use crate::analysis::{
    Direction, Field, HistOptions, Metric, SortKey, Table, Threshold, TreeBuilder,
};
use crate::model::{FrameId, Profile};
use crate::views::flame_layout::FlameLayout;

/// In percent. Zooming in on a frame of 1% still fills a wide screen with detail.
const LEAST_FRAME: f64 = 0.01;

pub type Flame = FlameLayout<Label>;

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
        let mut flame = Self::new();
        flame.push(0, Label::All, hist.rows.iter().map(|row| row.own).sum());
        let threshold = Threshold::OfTotal(LEAST_FRAME);
        let mut builder = TreeBuilder::new(hist, profile.code(), Direction::FromRoots, threshold);
        for row in table.lines().filter_map(|line| line.row(0)) {
            if let Some(key) = task {
                flame.push(1, Label::Task(key, hist.value(row, 0)), hist.rows[row].own);
            }
            for node in builder.build(row).nodes {
                let depth = 1 + usize::from(task.is_some()) + node.depth as usize;
                flame.push(depth, Label::Frame(node.frame), node.weight);
            }
        }
        flame
    }
}
