//! Comparisons as text and as JSON.

mod cells;
mod json;

use std::io::{self, Write};

pub use cells::Compute;
pub use json::write_json;

use crate::analysis::SortKey;
use crate::analysis::diff::{Bar, Change, Comparison, Row};
use crate::model::Unit;
use crate::views::text::{display_width, pad, write_right};
use crate::views::units::amount;
use cells::Cell;

/// A longer label does not widen every row.
const WIDEST_COLUMN: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub keys: Vec<SortKey>,
    /// One of perf's computations, in perf's layout. `None` for costs and their changes.
    pub compute: Option<Compute>,
    /// The recording whose change orders the rows; zero orders them by the baseline's cost.
    pub order: usize,
    pub baseline_only: bool,
    /// Rows below this share of every recording are left out.
    pub percent_limit: f64,
    pub periods: bool,
    pub formula: bool,
    pub displacement: bool,
    /// Stands between cells in place of padding.
    pub separator: Option<String>,
    pub colour: bool,
    /// No comment lines.
    pub quiet: bool,
}

impl Layout {
    /// The rows to show, in order.
    fn rows<'a>(&self, comparison: &'a Comparison) -> Vec<&'a Row<'a>> {
        let is_shown = |row: &&Row| {
            (!self.baseline_only || row.is_in(0))
                && (0..row.costs.len())
                    .any(|file| comparison.share(row, file) >= self.percent_limit)
        };
        let weigh = |row: &Row| match (self.order, self.compute) {
            (0, _) => (false, 0.0),
            (file, Some(compute)) => compute.interest(comparison, row, file),
            (file, None) => {
                let change = comparison.change(row, file);
                (change.exceeds_noise(), change.amount().abs() as f64)
            }
        };
        let mut rows: Vec<_> = comparison
            .rows
            .iter()
            .filter(is_shown)
            .map(|row| (weigh(row), row))
            .collect();
        rows.sort_by(|(a, first), (b, second)| {
            let by_cost = || second.costs[0].period.cmp(&first.costs[0].period);
            b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)).then_with(by_cost)
        });
        rows.into_iter().map(|(_, row)| row).collect()
    }

    fn columns(&self, comparison: &Comparison) -> Vec<(Cell, usize)> {
        let (first, each): (&[_], &[_]) = match self.compute {
            Some(compute) => (
                &[(Cell::Baseline, true), (Cell::BasePeriod, self.periods)],
                &[
                    (Cell::Computed(compute), true),
                    (Cell::Formula(compute), self.formula),
                    (Cell::Period, self.periods),
                ],
            ),
            None => (
                &[(Cell::Before, true), (Cell::BasePeriod, self.periods)],
                &[
                    Cell::After,
                    Cell::Period,
                    Cell::Change,
                    Cell::Percent,
                    Cell::Noise,
                    Cell::Verdict,
                ]
                .map(|cell| match cell {
                    Cell::Period => (cell, self.periods),
                    Cell::Noise | Cell::Verdict => (cell, comparison.bar.is_some()),
                    _ => (cell, true),
                }),
            ),
        };
        let last = [(Cell::Displacement, self.displacement)];
        let baseline = first.iter().map(|cell| (cell, 0));
        let later = comparison
            .later_files()
            .flat_map(|file| each.iter().chain(&last).map(move |cell| (cell, file)));
        baseline
            .chain(later)
            .filter(|((_, is_on), _)| *is_on)
            .map(|(&(cell, _), file)| (cell, file))
            .collect()
    }
}

/// `files` are the names of the recordings.
pub fn write(
    out: &mut dyn Write,
    files: &[&str],
    comparisons: &[Comparison],
    layout: &Layout,
) -> io::Result<()> {
    for (index, comparison) in comparisons.iter().enumerate() {
        if !layout.quiet {
            write!(out, "{}", if index > 0 { "\n" } else { "" })?;
            write_preface(out, files, comparison, layout)?;
        }
        write_table(out, comparison, layout)?;
    }
    Ok(())
}

fn write_preface(
    out: &mut dyn Write,
    files: &[&str],
    comparison: &Comparison,
    layout: &Layout,
) -> io::Result<()> {
    writeln!(out, "# Event '{}'\n#", comparison.pair.name)?;
    if files.len() > 2 {
        writeln!(out, "# Data files:")?;
        for (index, file) in files.iter().enumerate() {
            writeln!(
                out,
                "#  [{index}] {file} {}",
                if index == 0 { "(Baseline)" } else { "" }
            )?;
        }
        writeln!(out, "#")?;
    }
    if layout.compute.is_some() {
        return Ok(());
    }
    for file in comparison.later_files() {
        let (change, unit) = (comparison.total_change(file), &comparison.pair.unit);
        write!(
            out,
            "# Total, {} to {}: {}",
            files[0],
            files[file],
            describe(&change, unit)
        )?;
        let noise = amount(change.noise(), unit);
        match comparison.bar {
            Some(_) if change.exceeds_noise() => writeln!(out, ", beyond the noise of {noise}"),
            Some(_) => writeln!(out, ", within the noise of {noise}"),
            None => writeln!(out),
        }?;
    }
    match comparison.bar {
        Some(Bar(bar)) => writeln!(
            out,
            "#\n# Noise is {bar:.1} standard errors of a row's sample counts; ~ marks a change within it.\n\
             # It does not cover how the program and the machine vary from run to run.\n#",
        ),
        None => writeln!(
            out,
            "#\n# Noise is unknown, since a file does not say how many samples were taken.\n#"
        ),
    }
}

/// As in `400.0ms -> 240.0ms (-40.0%)`.
pub fn describe(change: &Change, unit: &Unit) -> String {
    let [before, after] =
        [change.before, change.after].map(|cost| amount(cost.period as f64, unit));
    let percent = change
        .percent()
        .map_or("new".into(), |percent| format!("{percent:+.1}%"));
    format!("{before} -> {after} ({percent})")
}

fn write_table(out: &mut dyn Write, comparison: &Comparison, layout: &Layout) -> io::Result<()> {
    let (rows, columns) = (layout.rows(comparison), layout.columns(comparison));
    let header = |&(cell, file): &(Cell, usize)| match comparison.totals.len() {
        2 => cell.header().to_owned(),
        _ => format!("{}/{file}", cell.header()),
    };
    let key_headers = layout.keys.iter().map(|key| key.header.to_owned());
    let headers: Vec<String> = columns.iter().map(header).chain(key_headers).collect();
    let mut widths: Vec<usize> = headers.iter().map(String::len).collect();
    for (width, (cell, _)) in widths.iter_mut().zip(&columns) {
        *width = cell.width().max(*width);
    }
    // Nothing follows the last column, so it needs no width.
    for (index, width) in widths[columns.len()..].iter_mut().enumerate().rev().skip(1) {
        let labels = rows
            .iter()
            .map(|row| display_width(&row.labels[index]).min(WIDEST_COLUMN));
        *width = labels.fold(*width, usize::max);
    }
    let grid = Grid {
        widths,
        numbers: columns.len(),
        separator: layout.separator.as_deref(),
    };
    let mut text = Vec::new();
    if !layout.quiet {
        grid.write("# ", headers.iter().map(|header| (header, None)), &mut text);
        if grid.separator.is_none() {
            grid.write(
                "# ",
                grid.widths.iter().map(|&width| (".".repeat(width), None)),
                &mut text,
            );
            text.extend_from_slice(b"#\n");
        }
    }
    for row in rows {
        let cell = |&(cell, file): &(Cell, usize)| {
            let colour = layout
                .colour
                .then(|| cell.colour(comparison, row, file))
                .flatten();
            (
                cell.text(comparison, row, file, grid.separator.is_some())
                    .into(),
                colour,
            )
        };
        let labels = row
            .labels
            .iter()
            .map(|label| (std::borrow::Cow::from(&**label), None));
        let margin = if grid.separator.is_some() { "" } else { "  " };
        grid.write(margin, columns.iter().map(cell).chain(labels), &mut text);
        out.write_all(&text)?;
        text.clear();
    }
    out.write_all(&text)
}

/// Right-aligned numbers, then left-aligned labels.
struct Grid<'a> {
    widths: Vec<usize>,
    numbers: usize,
    separator: Option<&'a str>,
}

impl Grid<'_> {
    fn write<T: AsRef<str>>(
        &self,
        margin: &str,
        cells: impl Iterator<Item = (T, Option<&'static str>)>,
        out: &mut Vec<u8>,
    ) {
        for (index, ((text, colour), &width)) in cells.zip(&self.widths).enumerate() {
            let gap = if index == 0 {
                margin
            } else {
                self.separator.unwrap_or("  ")
            };
            let (text, is_number) = (text.as_ref(), index < self.numbers);
            out.extend_from_slice(gap.as_bytes());
            out.extend_from_slice(colour.unwrap_or_default().as_bytes());
            match self.separator {
                Some(_) if is_number => out.extend_from_slice(text.as_bytes()),
                Some(separator) => {
                    out.extend_from_slice(text.trim_start().replace(separator, ".").as_bytes())
                }
                None if is_number => write_right(out, text, width),
                None => {
                    out.extend_from_slice(text.as_bytes());
                    let is_last = index + 1 == self.widths.len();
                    pad(
                        out,
                        if is_last {
                            0
                        } else {
                            width.saturating_sub(display_width(text))
                        },
                    );
                }
            }
            out.extend_from_slice(colour.map_or(&b""[..], |_| b"\x1b[m"));
        }
        out.push(b'\n');
    }
}
