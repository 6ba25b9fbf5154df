//! What is folded, and the lines that a row's call tree therefore takes.

use std::hash::{BuildHasher, Hash};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Scene;
use crate::analysis::{CallTree, Direction, Hist, Line, Threshold, TreeBuilder};
use crate::model::{FrameId, FrameTable, FunctionKind, Weight};
use crate::views::report::{GraphMode, GraphValue};

/// In percent of the row, where `-g` gives no threshold.
const LEAST_BRANCH: f64 = 0.5;

/// Rows and branches are known by hashes of their names, which hold across events and refreshes.
#[derive(Default)]
pub struct Folds {
    all_open: bool,
    rows: FxHashMap<u64, Fold>,
}

#[derive(Clone, Default)]
pub struct Fold {
    pub is_open: bool,
    /// Branches are open unless flipped.
    pub is_deep: bool,
    pub flipped: FxHashSet<u64>,
}

/// One line of a call tree. A run of calls without a fork shares its first line's weight and fold.
#[derive(Clone, Copy, Debug)]
pub struct Branch {
    pub frame: FrameId,
    pub level: usize,
    /// Set on the first line of a run.
    pub head: Option<Head>,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub path: u64,
    /// `None` if nothing follows it.
    pub is_open: Option<bool>,
    weight: Weight,
    parent: Weight,
}

/// Makes the lines of the rows of one hist.
pub struct Grower<'a> {
    scene: Scene<'a>,
    hist: &'a Hist,
    direction: Direction,
    builder: Option<(f64, TreeBuilder<'a>)>,
}

pub fn identity(scene: Scene, line: Line) -> u64 {
    let labels = scene.keys().iter().enumerate();
    labels.fold(0, |hash, (index, key)| {
        chained(hash, key.label(scene.profile, line.value(index)))
    })
}

fn chained(hash: u64, more: impl Hash) -> u64 {
    FxBuildHasher.hash_one((hash, more))
}

impl Folds {
    pub fn set_all(&mut self, open: bool) {
        self.all_open = open;
        self.rows.clear();
    }

    pub fn of(&self, scene: Scene, line: Line) -> Fold {
        let known = (!self.rows.is_empty()).then(|| self.rows.get(&identity(scene, line)));
        known
            .flatten()
            .cloned()
            .unwrap_or_else(|| Fold::whole(self.all_open))
    }

    pub fn of_mut(&mut self, scene: Scene, line: Line) -> &mut Fold {
        self.rows
            .entry(identity(scene, line))
            .or_insert_with(|| Fold::whole(self.all_open))
    }
}

impl Fold {
    pub fn whole(open: bool) -> Self {
        Self {
            is_open: open,
            is_deep: open,
            flipped: FxHashSet::default(),
        }
    }

    pub fn flip(&mut self, path: u64) {
        if !self.flipped.remove(&path) {
            self.flipped.insert(path);
        }
    }
}

pub fn sign(is_open: Option<bool>) -> &'static str {
    match is_open {
        Some(true) => "-",
        Some(false) => "+",
        None => " ",
    }
}

impl<'a> Grower<'a> {
    pub fn new(scene: Scene<'a>, hist: &'a Hist, direction: Direction) -> Self {
        Self {
            scene,
            hist,
            direction,
            builder: None,
        }
    }

    pub fn branches(&mut self, line: Line, fold: &Fold) -> Vec<Branch> {
        let Some(row) = line
            .row(0)
            .filter(|_| fold.is_open && self.scene.has_stacks())
        else {
            return Vec::new();
        };
        let (tree, code) = (self.tree(row), self.scene.profile.code());
        let repeats_row = tree.nodes.first().is_some_and(|root| {
            let function = u64::from(code.frame(root.frame).function.0);
            let key = self.scene.function_key();
            root.weight == tree.weight && key.is_some_and(|index| line.value(index) == function)
        });
        self.unfold(&tree, usize::from(repeats_row), fold)
    }

    /// Cut in proportion to the row, so that small rows have trees too. Rounding its share down to
    /// a power of two lets neighbouring rows share a builder.
    fn tree(&mut self, row: usize) -> CallTree {
        let least = self
            .scene
            .sheets
            .layout
            .graph
            .map_or(LEAST_BRANCH, |style| style.min_percent);
        let share = self.hist.total.percent(self.hist.rows[row].children.period) / 100.0;
        let percent = least * share.log2().floor().exp2();
        self.builder.take_if(|(known, _)| *known != percent);
        let (_, builder) = self.builder.get_or_insert_with(|| {
            let code = self.scene.profile.code();
            (
                percent,
                TreeBuilder::new(self.hist, code, self.direction, Threshold::OfTotal(percent))
                    .starting_at_owners(),
            )
        });
        builder.build(row)
    }

    /// The lines of `tree` without its first `skipped` nodes, which have no siblings.
    fn unfold(&self, tree: &CallTree, skipped: usize, fold: &Fold) -> Vec<Branch> {
        let (nodes, mut branches) = (&tree.nodes[skipped..], Vec::new());
        // The runs that enclose the present node, each with the depth of its last node.
        let mut runs: Vec<(u32, Head)> = Vec::new();
        let mut closed_at = u32::MAX;
        for (index, node) in nodes.iter().enumerate() {
            if node.depth > closed_at {
                continue;
            }
            while runs.pop_if(|(depth, _)| *depth >= node.depth).is_some() {}
            let (frame, level) = (node.frame, runs.len());
            if let Some((depth, _)) = runs
                .last_mut()
                .filter(|(_, head)| head.weight == node.weight)
            {
                *depth = node.depth;
                branches.push(Branch {
                    frame,
                    level: level - 1,
                    head: None,
                });
                continue;
            }
            let (outer, parent) = runs
                .last()
                .map_or((0, tree.weight), |(_, head)| (head.path, head.weight));
            let path = chained(outer, frame_name(self.scene, frame));
            let is_lone = node.weight == tree.weight;
            let goes_on = nodes
                .get(index + 1)
                .is_some_and(|next| next.depth > node.depth);
            let is_open =
                goes_on.then(|| (fold.is_deep || is_lone) != fold.flipped.contains(&path));
            let head = Head {
                path,
                is_open,
                weight: node.weight,
                parent,
            };
            closed_at = if is_open == Some(false) {
                node.depth
            } else {
                u32::MAX
            };
            runs.push((node.depth, head));
            branches.push(Branch {
                frame,
                level,
                head: Some(head),
            });
        }
        branches
    }
}

impl Head {
    /// Its share or count, as `-g` asks.
    pub fn value(&self, scene: Scene, total: Weight) -> String {
        let style = scene.sheets.layout.graph;
        let whole = if style.is_some_and(|style| style.mode == GraphMode::Fractal) {
            self.parent
        } else {
            total
        };
        match style.map_or(GraphValue::Percent, |style| style.value) {
            GraphValue::Percent => format!("{:.2}%", whole.percent(self.weight.period)),
            GraphValue::Period => self.weight.period.to_string(),
            GraphValue::Count => self.weight.samples.to_string(),
        }
    }

    pub fn period(&self) -> u64 {
        self.weight.period
    }
}

/// Safe on a terminal.
pub fn frame_name(scene: Scene, id: FrameId) -> String {
    let code: &FrameTable = scene.profile.code();
    let frame = code.frame(id);
    let function = code.function(frame.function);
    let inlined = if function.kind == FunctionKind::Inlined {
        " (inlined)"
    } else {
        ""
    };
    match (scene.sheets.layout.hist.nodes_by_line, frame.source) {
        (true, Some(source)) => {
            format!("{} {}{inlined}", function.text(), code.line(source, false))
        }
        (true, None) if inlined.is_empty() => code.site(frame.location),
        _ => format!("{}{inlined}", function.text()),
    }
}
