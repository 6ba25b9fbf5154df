//! Draws the list.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use super::Scene;
use super::filter::dso_of;
use super::list::List;
use super::outline::{Branch, frame_name, sign};
use super::paint::{FAINT, KERNEL, PLAIN, Pen, SELECTED, STRONG, heat, line_of};
use crate::analysis::{Field, Line, Metric, SortKey};
use crate::base::CpuMode;
use crate::model::{FrameTable, Function, FunctionId, Weight};
use crate::views::report::Columns;
use crate::views::text::display_width;

/// Columns are as wide as the first rows need, so that they keep still while the list scrolls.
const MEASURED_ROWS: usize = 200;
/// A screen this wide has room for bars.
const WIDE: u16 = 120;
const BAR_WIDTH: usize = 10;
const TREE_MARGIN: usize = 4;

struct Painter<'a> {
    scene: Scene<'a>,
    metrics: Columns<'a>,
    /// For each key's column, the key's index and its width.
    keys: Vec<(usize, usize)>,
    has_bars: bool,
    total: Weight,
}

impl List {
    pub fn draw(&mut self, scene: Scene, area: Rect, screen: &mut Buffer) {
        self.settle(scene, area.height.saturating_sub(1).into());
        let painter = Painter::new(scene, self, area.width);
        painter.header(&mut Pen::new(screen, line_of(area, 0)));
        if self.rows.is_empty() {
            let why = match self.filter.is_empty() {
                true => "No samples.",
                false if self.is_scanning(scene) => "Searching…",
                false => "No row matches; Esc shows more.",
            };
            Pen::new(screen, line_of(area, 2)).skip(2).put(why, FAINT);
        }
        // Deep trees slide to the left, so that the names near the cursor stay in view.
        let level = self.selected_branch(scene).map_or(0, |branch| branch.level);
        let hidden_levels = level.saturating_sub(usize::from(area.width) / 8) / 4 * 4;
        for (index, place) in self.visible.clone().into_iter().enumerate() {
            let line = line_of(area, index + 1);
            let pen = &mut Pen::new(screen, line);
            match (place.line.checked_sub(1), self.line(scene, place.row)) {
                (Some(branch), Some(row)) => painter.branch(
                    row,
                    self.branches(scene, place.row)[branch],
                    hidden_levels,
                    pen,
                ),
                (None, Some(row)) => painter.row(row, self.is_row_open(scene, row), pen),
                (_, None) => {}
            }
            if place == self.cursor {
                screen.set_style(line, SELECTED);
            }
        }
    }
}

impl<'a> Painter<'a> {
    fn new(scene: Scene<'a>, list: &List, width: u16) -> Self {
        let sheet = list.sheet(scene);
        let is_metric = |field: &Field| matches!(field, Field::Metric(_));
        let metrics: Vec<Field> = sheet.columns.iter().copied().filter(is_metric).collect();
        let index_of = |field: &Field| {
            scene
                .keys()
                .iter()
                .position(|key| Field::Key(*key) == *field)
        };
        let measure = |index: usize| {
            let key = scene.keys()[index];
            let lines = (0..MEASURED_ROWS).map_while(|row| list.line(scene, row));
            let widths =
                lines.map(|line| display_width(&key.label(scene.profile, line.value(index))));
            let most = usize::from(width) / if key.is_function() { 2 } else { 6 };
            (
                index,
                widths.max().unwrap_or(0).min(most).max(key.header.len()),
            )
        };
        Self {
            scene,
            metrics: Columns::new(scene.profile, &sheet.table, &metrics, &scene.sheets.layout),
            keys: sheet
                .columns
                .iter()
                .filter_map(index_of)
                .map(measure)
                .collect(),
            has_bars: width >= WIDE,
            total: sheet.table.hists[0].total,
        }
    }

    fn header(&self, pen: &mut Pen) {
        let metrics = self.metrics.header();
        pen.skip(1).put(
            metrics
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches('#'),
            STRONG,
        );
        pen.skip(if self.has_bars { BAR_WIDTH + 1 } else { 0 });
        for &(index, width) in &self.keys {
            pen.skip(2)
                .cell(self.scene.keys()[index].header, width, STRONG);
        }
    }

    fn row(&self, line: Line, is_open: Option<bool>, pen: &mut Pen) {
        let mut metrics = Vec::new();
        self.metrics.write_line(line, &mut metrics);
        let share = line.shares(Metric::Children).fold(0.0, f64::max);
        let metrics = String::from_utf8_lossy(&metrics);
        pen.put(sign(is_open), FAINT)
            .put(metrics.trim_end().get(1..).unwrap_or_default(), heat(share));
        if self.has_bars {
            pen.skip(1).bar(share, BAR_WIDTH, heat(share));
        }
        for (position, &(index, width)) in self.keys.iter().enumerate() {
            pen.skip(2);
            let width = if position + 1 == self.keys.len() {
                pen.room()
            } else {
                width
            };
            self.cell(self.scene.keys()[index], line.value(index), width, pen);
        }
    }

    fn cell(&self, key: SortKey, value: u64, width: usize, pen: &mut Pen) {
        let label = key.label(self.scene.profile, value);
        match label
            .split_at_checked("[.] ".len())
            .filter(|_| key.is_function())
        {
            Some((mode, name)) => {
                let function = self.scene.profile.code().function(FunctionId(value as u32));
                pen.put(mode, FAINT).cell(
                    name,
                    width.saturating_sub(mode.len()),
                    tint(self.scene.profile.code(), function),
                )
            }
            None => pen.cell(&label, width, PLAIN),
        };
    }

    fn branch(&self, row: Line, branch: Branch, hidden_levels: usize, pen: &mut Pen) {
        let code = self.scene.profile.code();
        let function = code.function(code.frame(branch.frame).function);
        let (levels, most) = (branch.level.saturating_sub(hidden_levels), pen.room() / 4);
        pen.skip(TREE_MARGIN - 2)
            .put(if hidden_levels > 0 { "« " } else { "  " }, FAINT);
        pen.put(&"│ ".repeat(levels.min(most)), FAINT);
        match branch.head {
            Some(head) => {
                let value = format!(" {:>6} ", head.value(self.scene, self.total));
                pen.put(sign(head.is_open), FAINT)
                    .put(&value, heat(self.total.percent(head.period())))
            }
            None => pen.put("│        ", FAINT),
        };
        pen.name(&frame_name(self.scene, branch.frame), tint(code, function));
        let dso = code.dso(function.dso).text();
        // The row, or a kernel function's colour, may already say where it is.
        let is_elsewhere = dso_of(self.scene, row) != Some(code.dso(function.dso))
            && function.mode != CpuMode::Kernel;
        if branch.head.is_some() && is_elsewhere && pen.room() >= display_width(&dso) + 2 {
            pen.skip(2).put(&dso, FAINT);
        }
    }
}

fn tint(code: &FrameTable, function: &Function) -> ratatui::style::Style {
    if function.mode == CpuMode::Kernel {
        KERNEL
    } else if code.runtime_of(function).is_some() {
        PLAIN.fg(ratatui::style::Color::Green)
    } else {
        PLAIN
    }
}
