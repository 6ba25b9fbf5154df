//! An annotated function.

use std::cmp::Reverse;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::Scene;
use super::paint::{FAINT, PLAIN, Pen, SELECTED, STRONG, heat, line_of};
use crate::analysis::annotate::{Annotation, Annotator, Line, LineKind, Options, Subject};
use crate::model::{Entry, FunctionId, Weight};
use crate::views::annotate::text;

/// The summary above the code has at most this many lines, and a quarter of the screen.
const SUMMARY_LINES: usize = 6;

/// It owns its text, so a live profile may change beneath it.
pub struct Listing {
    pub name: String,
    pub notices: Vec<String>,
    weight: Weight,
    hottest: Vec<Line>,
    lines: Vec<Line>,
    /// The indexes of the instructions that have samples, costliest first.
    hot: Vec<usize>,
    cursor: usize,
    /// `None` to bring the cursor to the middle.
    top: Option<usize>,
    /// Where the code was last drawn.
    area: Rect,
}

impl Listing {
    /// Of `function`, or of the function that it is most often inlined into. The error says why not.
    pub fn new(scene: Scene, event: usize, function: FunctionId) -> Result<Self, String> {
        let (profile, code) = (scene.profile, scene.profile.code());
        let mut runs_it = vec![false; code.location_count()];
        let frames = code.frames().iter().filter(|it| it.function == function);
        frames.for_each(|frame| runs_it[frame.location.index()] = true);
        let entries = || profile.events[event].entries();
        let subjects = Subject::all(
            profile,
            entries().filter(|entry| runs_it[entry.leaf().index()]),
        );
        let mut subject = (subjects.into_iter().next())
            .ok_or("No sample was taken in this function itself; annotate one that it calls.")?;
        if subject.function != function {
            let is_its_own = |entry: &Entry| {
                code.frame(code.outer_frame(entry.leaf())).function == subject.function
            };
            let whole = Subject::all(profile, entries().filter(is_its_own));
            subject = whole
                .into_iter()
                .find(|whole| whole.object == subject.object)
                .unwrap_or(subject);
        }
        let annotation =
            Annotator::new(profile, &scene.sheets.binaries, Options::default()).annotate(&subject);
        let Annotation {
            mut hottest,
            lines,
            notices,
            ..
        } = annotation.map_err(|why| format!("Cannot annotate: {why}."))?;
        hottest.retain(|line| line.kind == LineKind::Source { depth: 0 });
        let mut hot: Vec<usize> = (0..lines.len())
            .filter(|&index| cost(&lines[index]) > 0)
            .collect();
        hot.sort_by_key(|&index| Reverse(cost(&lines[index])));
        Ok(Self {
            name: code.function(subject.function).text().into(),
            cursor: hot.first().copied().unwrap_or(0),
            weight: subject.weight,
            top: None,
            area: Rect::default(),
            notices: notices.iter().map(ToString::to_string).collect(),
            hottest,
            lines,
            hot,
        })
    }

    pub fn samples(&self) -> u64 {
        self.weight.samples
    }

    pub fn step(&mut self, lines: isize) {
        self.cursor = self
            .cursor
            .saturating_add_signed(lines)
            .min(self.lines.len().saturating_sub(1));
    }

    pub fn scroll(&mut self, lines: isize) {
        self.top = self.top.map(|top| top.saturating_add_signed(lines));
        self.step(lines);
    }

    /// Moves through the instructions in order of cost; zero goes to the costliest.
    pub fn cycle(&mut self, by: isize) {
        let rank = self
            .hot
            .iter()
            .position(|&index| index == self.cursor)
            .filter(|_| by != 0);
        let next = rank.map_or(0, |rank| {
            (rank as isize + by).rem_euclid(self.hot.len() as isize)
        });
        self.cursor = self.hot.get(next as usize).copied().unwrap_or(self.cursor);
        let shown = self.top.map(|top| top..top + usize::from(self.area.height));
        self.top = shown
            .filter(|shown| shown.contains(&self.cursor))
            .map(|shown| shown.start);
    }

    pub fn click(&mut self, y: u16) {
        if let (Some(top), true) = (self.top, (self.area.y..self.area.bottom()).contains(&y)) {
            self.cursor = top;
            self.step((y - self.area.y) as isize);
        }
    }

    pub fn draw(&mut self, area: Rect, screen: &mut Buffer) {
        let summary = self
            .hottest
            .len()
            .min(SUMMARY_LINES)
            .min(usize::from(area.height) / 4);
        let heading = if summary > 0 { summary + 2 } else { 1 }.min(area.height.into());
        if summary > 0 {
            Pen::new(screen, line_of(area, 0)).put(" Percent  Hottest lines", STRONG);
        }
        for (index, line) in self.hottest[..summary].iter().enumerate() {
            self.draw_line(
                line,
                line.weight.period,
                &mut Pen::new(screen, line_of(area, index + 1)),
            );
        }
        Pen::new(screen, line_of(area, heading.saturating_sub(1)))
            .put(" Percent  Source and instructions", STRONG);
        self.area = Rect {
            y: area.y + heading as u16,
            height: area.height - heading as u16,
            ..area
        };
        let height = usize::from(self.area.height);
        let top = self.top.unwrap_or(self.cursor.saturating_sub(height / 2));
        let top = top
            .max((self.cursor + 1).saturating_sub(height))
            .min(self.cursor)
            .min(self.lines.len().saturating_sub(height));
        self.top = Some(top);
        for (index, line) in self.lines.iter().enumerate().skip(top).take(height) {
            let span = line_of(self.area, index - top);
            self.draw_line(line, cost(line), &mut Pen::new(screen, span));
            if index == self.cursor {
                screen.set_style(span, SELECTED);
            }
        }
    }

    fn draw_line(&self, line: &Line, period: u64, pen: &mut Pen) {
        let share = self.weight.percent(period);
        match period {
            0 => pen.skip(8),
            _ => pen.put(&format!("{share:7.2}%"), heat(share)),
        };
        match line.kind {
            LineKind::Source { depth: 1.. } => {
                pen.skip(2).name(&text(line), PLAIN.fg(Color::Cyan).dim())
            }
            LineKind::Source { .. } | LineKind::Statement => {
                pen.skip(2).put(&text(line), PLAIN.fg(Color::Cyan))
            }
            LineKind::Instruction { address } => pen
                .put(&format!("    {address:x}:  "), FAINT)
                .put(&line.text, heat(share)),
        };
    }
}

/// Among the code, a source line's cost is shown by its instructions.
fn cost(line: &Line) -> u64 {
    match line.kind {
        LineKind::Instruction { .. } | LineKind::Statement => line.weight.period,
        LineKind::Source { .. } => 0,
    }
}
