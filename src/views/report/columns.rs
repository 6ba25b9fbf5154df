//! The cells of a table's header and rows.

use std::borrow::Cow;
use std::io::Write;

use rayon::prelude::*;

use super::Layout;
use crate::analysis::{Field, Line, Metric, Table};
use crate::model::{Profile, Unit};
use crate::views::text::{pad, width_of_bytes, write_percent, write_right};
use crate::views::units::{amount, samples_noun};

/// One huge name must not pad every row. A longer one pushes its own row's later cells along.
const WIDEST: usize = 1024;

pub struct Columns<'a> {
    profile: &'a Profile,
    columns: Vec<Column>,
    /// One for each event.
    units: Vec<Unit>,
    separator: Option<&'a str>,
    colour: bool,
}

struct Column {
    field: Field,
    header: Cow<'static, str>,
    width: usize,
    /// For a key, its index in the hist's options.
    index: usize,
}

impl<'a> Columns<'a> {
    pub fn new(profile: &'a Profile, table: &Table, fields: &[Field], layout: &'a Layout) -> Self {
        let options = &table.hists[0].options;
        let column = |(position, &field): (usize, &Field)| match field {
            Field::Metric(metric) => {
                let longest = || {
                    table
                        .lines()
                        .flat_map(|line| line.metrics(metric))
                        .max()
                        .unwrap_or(0)
                        .to_string()
                        .len()
                };
                let width = match metric {
                    Metric::Samples | Metric::Period => longest().max(12),
                    Metric::Cost | Metric::ChildrenCost => 10,
                    _ => 8,
                };
                Column {
                    field,
                    header: metric_header(metric, options.children, profile).into(),
                    width: width * table.hists.len(),
                    index: 0,
                }
            }
            Field::Key(key) => {
                let index = options
                    .keys
                    .iter()
                    .position(|known| *known == key)
                    .unwrap_or(0);
                let width_of = |text: &mut Vec<u8>, line: Line| {
                    text.clear();
                    key.write_label(profile, line.value(index), text);
                    width_of_bytes(text)
                };
                // Nothing follows the last column, so only its first rows need to be measured.
                let widest = match position + 1 == fields.len() && !key.is_named() {
                    true => table
                        .lines()
                        .take(100)
                        .map(|line| width_of(&mut Vec::new(), line))
                        .max(),
                    false => table
                        .lines_in_any_order()
                        .map_init(Vec::new, width_of)
                        .max(),
                };
                Column {
                    field,
                    header: key.header.into(),
                    width: widest.unwrap_or(0).max(key.header.len()).min(WIDEST),
                    index,
                }
            }
        };
        let columns = fields.iter().enumerate().map(column).collect();
        Self {
            profile,
            columns,
            units: table.hists.iter().map(|hist| hist.unit.clone()).collect(),
            separator: layout.separator.as_deref(),
            colour: layout.colour,
        }
    }

    /// The comment lines that name the columns.
    pub fn header(&self) -> String {
        let joined = |separator: &str, cell: &dyn Fn(&Column) -> String| {
            self.columns
                .iter()
                .map(cell)
                .collect::<Vec<_>>()
                .join(separator)
        };
        if let Some(separator) = self.separator {
            return format!(
                "# {}\n",
                joined(separator, &|column| column.header.trim_start().into())
            );
        }
        let names = joined("  ", &|column| {
            let padding = " ".repeat(column.width.saturating_sub(column.header.len()));
            match column.field {
                Field::Key(key) if !key.is_named() => column.header.to_string() + &padding,
                _ => padding + &column.header,
            }
        });
        format!(
            "# {}\n# {}\n#\n",
            names.trim_end(),
            joined("  ", &|column| ".".repeat(column.width))
        )
    }

    /// [`Columns::header`], with another name for the last column.
    pub(super) fn header_ending_in(&mut self, name: &str) -> String {
        if let Some(last) = self.columns.last_mut() {
            (last.header, last.width) = (name.to_owned().into(), name.len());
        }
        self.header()
    }

    pub fn write_line(&self, line: Line, out: &mut Vec<u8>) {
        for (position, column) in self.columns.iter().enumerate() {
            match self.separator {
                Some(_) if position == 0 => {}
                Some(separator) => out.extend_from_slice(separator.as_bytes()),
                None => out.extend_from_slice(b"  "),
            }
            match column.field {
                Field::Metric(metric) => self.write_metric(line, metric, column.width, out),
                Field::Key(key) => {
                    let (value, start) = (line.value(column.index), out.len());
                    if let Some(separator) = self.separator {
                        let label = key.label(self.profile, value);
                        out.extend(label.trim_start().replace(separator, ".").bytes());
                        continue;
                    }
                    if key.is_named() {
                        write_right(out, &key.label(self.profile, value), column.width);
                        continue;
                    }
                    key.write_label(self.profile, value, out);
                    if position + 1 < self.columns.len() {
                        pad(
                            out,
                            column.width.saturating_sub(width_of_bytes(&out[start..])),
                        );
                    }
                }
            }
        }
        out.push(b'\n');
    }

    fn write_metric(&self, line: Line, metric: Metric, width: usize, out: &mut Vec<u8>) {
        let width = if self.separator.is_some() {
            0
        } else {
            width / self.units.len()
        };
        for (event, (count, share)) in line.metrics(metric).zip(line.shares(metric)).enumerate() {
            if width == 0 && event > 0 {
                out.push(b' ');
            }
            if metric.is_share() {
                write_percent(out, share, width, self.colour);
            } else if matches!(metric, Metric::Cost | Metric::ChildrenCost) && width > 0 {
                write_right(out, &amount(count as f64, &self.units[event]), width);
            } else {
                let _ = write!(out, "{count:width$}");
            }
        }
    }
}

fn metric_header(metric: Metric, children: bool, profile: &Profile) -> &'static str {
    match metric {
        Metric::Overhead if children => "Self",
        Metric::Overhead => "Overhead",
        Metric::Children => "Children",
        Metric::Latency | Metric::ChildrenLatency => "Latency",
        Metric::Kernel => "sys",
        Metric::User => "usr",
        Metric::Samples => samples_noun(profile, ["Samples", "Stacks"]),
        Metric::Period => "Period",
        Metric::Cost if children => "Self cost",
        Metric::Cost => "Cost",
        Metric::ChildrenCost => "Total cost",
    }
}
