//! What is seen without the script, as in an `<img>` or an image viewer.

use std::borrow::Cow;
use std::io::{self, Write};

use super::boxes::Cell;
use super::{Graph, STYLE, colours};
use crate::base::escape;
use crate::model::{Source, Unit};
use crate::views::notices::losses;
use crate::views::shorten::{cut, unqualified};
use crate::views::units::samples_noun;

/// In pixels.
const WIDTH: usize = 1200;
pub(super) const ROW: usize = 17;
/// The height of a header without warnings, and what each of those adds.
const HEADER: usize = 78;
const WARNING: usize = 20;
pub(super) const MARGIN: usize = 12;
pub(super) const CHARACTER: f64 = 6.7;
const NARROWEST: f64 = 1.0;
/// In columns. One name may be in thousands of boxes.
const LONGEST_TOOLTIP: usize = 500;
const MOST_WARNINGS: usize = 4;

impl Graph<'_> {
    /// Leaves the `svg` element open.
    pub(super) fn draw(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let visible = self.place();
        let rows = visible
            .iter()
            .map(|(cell, ..)| cell.depth + 1)
            .max()
            .unwrap_or(1);
        let top = self.top();
        let (height, title) = (top + rows * ROW + MARGIN, xml(&self.title()));
        write!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">
<title>{title}</title>
<style>
{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
<g id="boxes">
"##
        )?;
        for (cell, x, width) in visible {
            let row = if self.options.reverse {
                cell.depth
            } else {
                rows - 1 - cell.depth
            };
            self.draw_cell(out, cell, (x, top + row * ROW), width)?;
        }
        write!(
            out,
            r##"</g>
<g id="header">
<rect width="100%" height="{}" fill="#fff"/>
<text id="title" x="{MARGIN}" y="26">{title}</text>
<text id="summary" x="{MARGIN}" y="46">{}</text>
"##,
            top - 4,
            xml(&self.summary())
        )?;
        for (index, line) in self.warnings().iter().enumerate() {
            let (y, line) = (46 + (index + 1) * WARNING, xml(line));
            writeln!(
                out,
                r#"<text class="warning" x="{MARGIN}" y="{y}">{line}</text>"#
            )?;
        }
        self.draw_legend(out)?;
        writeln!(out, "</g>")
    }

    /// Where the header ends.
    pub(super) fn top(&self) -> usize {
        HEADER + self.warnings().len() * WARNING
    }

    fn warnings(&self) -> Vec<String> {
        let mut lines = losses(&self.profile.sources);
        if lines.len() > MOST_WARNINGS {
            let rest = lines.drain(MOST_WARNINGS - 1..).count();
            lines.push(format!("There are {rest} more such warnings."));
        }
        lines
    }

    /// The boxes that are wide enough to see, each with its left edge and width.
    fn place(&self) -> Vec<(&Cell, f64, f64)> {
        let cells = &self.boxes.layout.cells;
        let scale = (WIDTH - 2 * MARGIN) as f64 / cells[0].weight.period.max(1) as f64;
        let pixels = |period: u64| period as f64 * scale;
        let placed = cells.iter().map(|it| {
            (
                it,
                MARGIN as f64 + pixels(it.start),
                pixels(it.weight.period),
            )
        });
        placed.filter(|(_, _, width)| *width >= NARROWEST).collect()
    }

    fn draw_cell(
        &self,
        out: &mut Vec<u8>,
        cell: &Cell,
        (x, y): (f64, usize),
        width: f64,
    ) -> io::Result<()> {
        let name = &self.boxes.labels[cell.label.0].name;
        let share = self.boxes.layout.cells[0]
            .weight
            .percent(cell.weight.period);
        write!(
            out,
            r#"<g><title>{} ({}, {share:.2}%)</title><rect x="{x:.1}" y="{y}" width="{:.1}" height="{}" rx="2" fill="{}"/>"#,
            xml(&cut(name, LONGEST_TOOLTIP)),
            xml(&self.amount(cell.weight.period)),
            width - if width > 3.0 { 0.7 } else { 0.0 },
            ROW - 1,
            colours::PALETTE.as_flattened()[self.colour(cell)]
        )?;
        if let room @ 3.. = ((width - 6.0) / CHARACTER) as usize {
            let text = xml(&cut(unqualified(name, room), room));
            write!(
                out,
                r#"<text x="{:.1}" y="{}">{text}</text>"#,
                x + 3.0,
                y + 12
            )?;
        }
        writeln!(out, "</g>")
    }

    fn draw_legend(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let legend = match self.options.is_differential() {
            true => colours::CHANGE_LEGEND.to_vec(),
            false => colours::legend(self.boxes.labels.iter()),
        };
        let mut x = WIDTH - MARGIN;
        writeln!(out, r#"<g id="legend">"#)?;
        for (colour, meaning) in legend.into_iter().rev() {
            x -= 26 + 8 * meaning.len();
            writeln!(
                out,
                r#"<rect x="{}" y="36" width="11" height="11" rx="2" fill="{colour}"/><text x="{}" y="46">{meaning}</text>"#,
                x + 10,
                x + 25
            )?;
        }
        writeln!(out, "</g>")
    }

    fn title(&self) -> String {
        if let Some(title) = &self.options.title {
            return escape(title.as_bytes()).into_owned();
        }
        let (baselines, drawn) = self.profile.sources.split_at(self.options.baselines);
        let against =
            (!baselines.is_empty()).then(|| format!(" against {}", Source::name_all(baselines)));
        let (event, drawn) = (self.profile.events[0].title(), Source::name_all(drawn));
        format!("{event} in {drawn}{}", against.unwrap_or_default())
    }

    fn summary(&self) -> String {
        let (all, total) = (self.boxes.layout.cells[0], self.profile.events[0].total);
        let mut parts = vec![format!(
            "{} in {} {}",
            self.amount(all.weight.period),
            all.weight.samples,
            samples_noun(self.profile, ["samples", "stacks"])
        )];
        if self.options.is_differential() {
            parts.push(format!("was {}", self.amount(all.label.1.period)));
            if self.boxes.gone > 0 {
                let share = all.label.1.percent(self.boxes.gone);
                parts.push(format!("{share:.1}% of that in stacks that are gone"));
            }
        } else if all.weight != total {
            parts.push(format!(
                "the {:.2}% that passes the filters",
                total.percent(all.weight.period)
            ));
        }
        parts.extend(self.options.reverse.then(|| "callers below".into()));
        parts.join(", ")
    }

    /// Each is 1,000 of the one before.
    pub(super) fn units(&self) -> Vec<Cow<'_, str>> {
        let units: &[&str] = match self.profile.events[0].unit() {
            Unit::Count => &["events"],
            Unit::Nanoseconds => &["ns", "µs", "ms", "s"],
            Unit::Bytes => &["B", "kB", "MB", "GB", "TB"],
            Unit::Other(name) => return vec![name.text()],
        };
        units.iter().map(|&unit| unit.into()).collect()
    }

    fn amount(&self, period: u64) -> String {
        let units = self.units();
        match (period.max(1).ilog(1000) as usize).min(units.len() - 1) {
            0 => format!("{period} {}", units[0]),
            step => format!(
                "{:.2} {}",
                period as f64 / 1000f64.powi(step as i32),
                units[step]
            ),
        }
    }
}

/// Printable text as the content of an element.
fn xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
