//! The flame graph, drawn downward from the roots.

mod graph;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::style::{Color, Style};

pub use graph::Flame;

use super::Scene;
use super::filter::Pattern;
use super::outline::frame_name;
use super::paint::{Pen, line_of};
use crate::base::CpuMode;
use crate::model::FunctionId;
use graph::Label;

/// Indexes of the 256-colour palette, all light enough for black text.
const USER_COLOURS: [u8; 6] = [209, 215, 214, 221, 216, 222];
const RUNTIME_COLOURS: [u8; 3] = [114, 150, 151];
const KERNEL_COLOURS: [u8; 3] = [110, 116, 152];
const TASK_COLOUR: u8 = 250;
const FOUND_COLOUR: u8 = 213;
/// How many levels stay in view around the selection.
const MARGIN: usize = 3;

pub struct FlameView {
    group: usize,
    /// The cell that fills the width.
    focus: usize,
    selected: usize,
    top_depth: usize,
    /// The cells that were wide enough at the last drawing, with their columns and depths.
    placed: Vec<(usize, u16, u16)>,
    area: Rect,
}

pub struct Bookmark {
    /// The names from the root to the focus, and to the selection.
    paths: [Vec<String>; 2],
    top_depth: usize,
}

impl FlameView {
    /// Starts on the widest frame of `function`.
    pub fn new(scene: Scene, group: usize, function: Option<FunctionId>) -> Self {
        let mut view = Self {
            group,
            focus: 0,
            selected: 0,
            top_depth: 0,
            placed: Vec::new(),
            area: Rect::default(),
        };
        let cells = &scene.flame(group).cells;
        let its_own = (0..cells.len())
            .filter(|&cell| function.is_some() && view.function(scene, cell) == function);
        view.selected = its_own
            .min_by_key(|&cell| Reverse(cells[cell].weight.period))
            .unwrap_or(0);
        view
    }

    pub fn bookmark(&self, scene: Scene) -> Bookmark {
        let path = |cell| {
            scene
                .flame(self.group)
                .lineage(cell)
                .map(|cell| self.name(scene, cell))
                .collect()
        };
        Bookmark {
            paths: [path(self.focus), path(self.selected)],
            top_depth: self.top_depth,
        }
    }

    pub fn restore(scene: Scene, group: usize, bookmark: Bookmark) -> Self {
        let (view, flame) = (Self::new(scene, group, None), scene.flame(group));
        let [focus, selected] = bookmark.paths.map(|path| {
            let step = |cell, name: &String| {
                flame
                    .children(cell)
                    .find(|&child| view.name(scene, child) == *name)
                    .ok_or(cell)
            };
            let (Ok(cell) | Err(cell)) = path.iter().rev().skip(1).try_fold(0, step);
            cell
        });
        Self {
            focus,
            selected,
            top_depth: bookmark.top_depth,
            ..view
        }
    }

    fn function(&self, scene: Scene, cell: usize) -> Option<FunctionId> {
        match scene.flame(self.group).cells[cell].label {
            Label::Frame(frame) => Some(scene.profile.code().frame(frame).function),
            _ => None,
        }
    }

    fn name(&self, scene: Scene, cell: usize) -> String {
        match scene.flame(self.group).cells[cell].label {
            Label::All => "all".into(),
            Label::Task(key, value) => key.label(scene.profile, value).trim_start().into(),
            Label::Frame(frame) => frame_name(scene, frame),
        }
    }

    pub fn selected_function(&self, scene: Scene) -> Option<FunctionId> {
        self.function(scene, self.selected)
    }

    pub fn up(&mut self, scene: Scene) {
        let parent = scene.flame(self.group).cells[self.selected].parent;
        if self.selected == self.focus {
            self.focus = parent;
        }
        self.selected = parent;
    }

    pub fn down(&mut self, scene: Scene) {
        self.selected = scene
            .flame(self.group)
            .children(self.selected)
            .next()
            .unwrap_or(self.selected);
    }

    /// To the next frame on the same level that is wide enough to be seen.
    pub fn sideways(&mut self, scene: Scene, to_right: bool) {
        let cells = &scene.flame(self.group).cells;
        let mut level = self
            .placed
            .iter()
            .map(|(cell, ..)| *cell)
            .filter(|&cell| cells[cell].depth == cells[self.selected].depth);
        let found = match to_right {
            true => level.find(|&cell| cell > self.selected),
            false => level.rfind(|&cell| cell < self.selected),
        };
        self.selected = found.unwrap_or(self.selected);
    }

    pub fn zoom_in(&mut self) {
        self.focus = self.selected;
    }

    /// Returns whether it was zoomed in.
    pub fn zoom_out(&mut self) -> bool {
        std::mem::take(&mut self.focus) != 0
    }

    pub fn go_to_root(&mut self) {
        (self.focus, self.selected) = (0, 0);
    }

    /// The first click on a frame selects it, and the second zooms.
    pub fn click(&mut self, scene: Scene, at: Position) {
        let cells = &scene.flame(self.group).cells;
        let depth =
            at.y.checked_sub(self.area.y)
                .map(|line| self.top_depth + usize::from(line));
        let is_hit = |&&(cell, left, right): &&(usize, u16, u16)| {
            Some(cells[cell].depth) == depth && (left..right).contains(&at.x)
        };
        if let Some(&(cell, ..)) = self.placed.iter().find(is_hit) {
            if cell == self.selected || cell < self.focus {
                self.focus = cell;
            }
            self.selected = cell;
        }
    }

    /// The last line of `area` describes the selection.
    pub fn draw(
        &mut self,
        scene: Scene,
        pattern: Option<&Pattern>,
        area: Rect,
        screen: &mut Buffer,
    ) {
        let (flame, height) = (
            scene.flame(self.group),
            usize::from(area.height.saturating_sub(1)),
        );
        self.area = area;
        self.place(flame);
        // A selection too narrow to be seen is zoomed in on, as little as will show it.
        for ancestor in flame
            .lineage(self.selected)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            if ancestor > self.focus && self.placed.iter().all(|(cell, ..)| *cell != self.selected)
            {
                self.focus = ancestor;
                self.place(flame);
            }
        }
        let (selected, margin) = (flame.cells[self.selected], MARGIN.min(height / 3));
        let deepest = self
            .placed
            .iter()
            .map(|&(cell, ..)| flame.cells[cell].depth)
            .max()
            .unwrap_or(0);
        self.top_depth = self
            .top_depth
            .max((selected.depth + margin + 1).saturating_sub(height));
        self.top_depth = self
            .top_depth
            .min(selected.depth.saturating_sub(margin))
            .min((deepest + 1).saturating_sub(height));
        for &(cell, left, right) in &self.placed {
            let Some(line) = flame.cells[cell]
                .depth
                .checked_sub(self.top_depth)
                .filter(|line| *line < height)
            else {
                continue;
            };
            let (span, name) = (
                Rect {
                    x: left,
                    width: right - left,
                    ..line_of(area, line)
                },
                self.name(scene, cell),
            );
            let style = self.style(scene, cell, &name, pattern);
            screen.set_style(span, style);
            let pen = &mut Pen::new(screen, span);
            if pen.put("▏", style).room() > 3 {
                pen.name(&name, style);
            }
        }
        let event = scene.sheets.groups[self.group].events[0];
        let share = scene.profile.events[event]
            .total
            .percent(selected.weight.period);
        let pen = &mut Pen::new(screen, line_of(area, height));
        pen.put(&format!(" {share:.2}%  "), super::paint::heat(share).bold());
        pen.name(&self.name(scene, self.selected), super::paint::STRONG);
        if let Some(function) = self.selected_function(scene) {
            let code = scene.profile.code();
            pen.right(
                &format!("{} ", code.dso(code.function(function).dso)),
                super::paint::FAINT,
            );
        }
    }

    fn style(&self, scene: Scene, cell: usize, name: &str, pattern: Option<&Pattern>) -> Style {
        let pick = |colours: &[u8]| {
            colours[rustc_hash::FxBuildHasher.hash_one(name) as usize % colours.len()]
        };
        let code = scene.profile.code();
        let function = self.function(scene, cell).map(|id| code.function(id));
        let colour = match function.map(|it| (it.mode, code.runtime_of(it))) {
            _ if pattern.is_some_and(|pattern| pattern.matches(name)) => FOUND_COLOUR,
            Some((CpuMode::Kernel, _)) if cell >= self.focus => pick(&KERNEL_COLOURS),
            Some((_, Some(_))) if cell >= self.focus => pick(&RUNTIME_COLOURS),
            Some(_) if cell >= self.focus => pick(&USER_COLOURS),
            _ => TASK_COLOUR,
        };
        match cell == self.selected {
            true => Style::new()
                .fg(Color::Blue)
                .bg(Color::White)
                .bold()
                .reversed(),
            false => Style::new()
                .fg(Color::Indexed(16))
                .bg(Color::Indexed(colour)),
        }
    }

    fn place(&mut self, flame: &Flame) {
        let (focus, area) = (flame.cells[self.focus], self.area);
        let column = |at: u64| {
            let part = at.saturating_sub(focus.start) as f64 / focus.weight.period.max(1) as f64;
            area.x + (part.min(1.0) * f64::from(area.width)).round() as u16
        };
        self.placed = flame
            .lineage(self.focus)
            .map(|cell| (cell, area.x, area.right()))
            .collect();
        let mut next = self.focus + 1;
        while let Some(cell) = flame.cells[..flame.end(self.focus)].get(next) {
            let (left, right) = (
                column(cell.start),
                column(cell.start.saturating_add(cell.weight.period)),
            );
            self.placed
                .extend((left < right).then_some((next, left, right)));
            next = if left < right {
                next + 1
            } else {
                flame.end(next)
            };
        }
    }
}
