//! What is seen without the script, as in an `<img>` or an image viewer.

use std::io::{self, Write};

use unicode_width::UnicodeWidthChar;

use super::boxes::Cell;
use super::{Graph, STYLE, colours};
use crate::analysis::merged::Source;
use crate::base::escape;
use crate::views::text::display_width;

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
        let mut lines: Vec<String> = self.merged.losses().cloned().collect();
        if lines.len() > MOST_WARNINGS {
            let rest = lines.drain(MOST_WARNINGS - 1..).count();
            lines.push(format!("There are {rest} more such warnings."));
        }
        lines
    }

    /// The boxes that are wide enough to see, each with its left edge and width.
    fn place(&self) -> Vec<(&Cell, f64, f64)> {
        let cells = &self.boxes.cells;
        let scale = (WIDTH - 2 * MARGIN) as f64 / cells[0].cost.new.period.max(1) as f64;
        let mut edges = vec![MARGIN as f64];
        let placed = cells.iter().map(|cell| {
            let (x, width) = (edges[cell.depth], cell.cost.new.period as f64 * scale);
            edges.truncate(cell.depth);
            edges.extend([x + width, x]);
            (cell, x, width)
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
        let name = &self.boxes.labels[cell.label].name;
        let share = self.boxes.cells[0].cost.new.percent(cell.cost.new.period);
        write!(
            out,
            r#"<g><title>{} ({}, {share:.2}%)</title><rect x="{x:.1}" y="{y}" width="{:.1}" height="{}" rx="2" fill="{}"/>"#,
            xml(&shortened(name, LONGEST_TOOLTIP)),
            self.amount(cell.cost.new.period),
            width - if width > 3.0 { 0.7 } else { 0.0 },
            ROW - 1,
            colours::PALETTE.as_flattened()[self.colour(cell)]
        )?;
        if let room @ 3.. = ((width - 6.0) / CHARACTER) as usize {
            let text = xml(&shortened(unqualified(name, room), room));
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
        let (baselines, drawn) = self.merged.sources.split_at(self.options.baselines);
        let name = |sources: &[Source]| match sources {
            [only] => only.name.clone(),
            several => format!("{} recordings", several.len()),
        };
        let against = (!baselines.is_empty()).then(|| format!(" against {}", name(baselines)));
        format!(
            "{} in {}{}",
            self.merged.event,
            name(drawn),
            against.unwrap_or_default()
        )
    }

    fn summary(&self) -> String {
        let (all, total) = (self.boxes.cells[0].cost, self.merged.total);
        let mut parts = vec![format!(
            "{} in {} samples",
            self.amount(all.new.period),
            all.new.samples
        )];
        if self.options.is_differential() {
            parts.push(format!("was {}", self.amount(all.old.period)));
            if self.boxes.gone > 0 {
                let share = all.old.percent(self.boxes.gone);
                parts.push(format!("{share:.1}% of that in stacks that are gone"));
            }
        } else if all.new != total {
            parts.push(format!(
                "the {:.2}% that passes the filters",
                total.percent(all.new.period)
            ));
        }
        parts.extend(self.options.reverse.then(|| "callers below".into()));
        parts.join(", ")
    }

    fn amount(&self, period: u64) -> String {
        let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
        match units.iter().find(|(size, _)| period as f64 >= *size) {
            _ if !self.merged.counts_time => format!("{period} events"),
            Some((size, unit)) => format!("{:.2} {unit}", period as f64 / size),
            None => format!("{period} ns"),
        }
    }
}

/// `name` without as many of its leading namespaces as keep it from fitting in `room` columns.
fn unqualified(name: &str, room: usize) -> &str {
    let (mut start, mut depth) = (0, 0i32);
    for (index, byte) in name.bytes().enumerate() {
        depth += i32::from(b"<([{".contains(&byte)) - i32::from(b">)]}".contains(&byte));
        // A closure says nothing without the function that it is in.
        let divides = matches!(name.as_bytes()[index..], [b':', b':', next, ..] if next != b'{');
        if depth == 0 && divides && name.len() - start > room {
            start = index + 2;
        }
    }
    &name[start..]
}

/// `name` in at most `room` columns.
fn shortened(name: &str, room: usize) -> String {
    if display_width(name) <= room {
        return name.into();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= room
    };
    name.chars().take_while(fits).chain(['…']).collect()
}

/// Printable text as the content of an element.
fn xml(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_boxes_keep_the_end_of_a_path() {
        let label = |name, room| shortened(unqualified(name, room), room);
        assert_eq!(label("app::Table::insert", 13), "Table::insert");
        assert_eq!(label("app::Table::insert", 4), "ins…");
        assert_eq!(label("std::sort<a::b>", 8), "sort<a:…");
        assert_eq!(label("app::run::{{closure}}", 6), "run::…");
    }
}
