//! The cells of a table's header and rows.

use std::borrow::Cow;
use std::io::Write;

use rayon::prelude::*;

use super::Layout;
use crate::analysis::{Field, Line, Metric, Table};
use crate::profile::Profile;
use crate::views::text::{display_width, pad, write_percent};

/// One huge name must not pad every row. A longer one pushes its own row's later cells along.
const WIDEST: usize = 1024;

pub struct Columns<'a> {
    profile: &'a Profile,
    columns: Vec<Column>,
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
                let width = if metric.is_share() {
                    8
                } else {
                    longest().max(12)
                };
                Column {
                    field,
                    header: metric_header(metric, options.children).into(),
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
                // Nothing follows the last column, so only its first rows need to be measured.
                let width_of = |line: Line| display_width(&key.label(profile, line.value(index)));
                let widest = match position + 1 == fields.len() {
                    true => table.lines().take(100).map(width_of).max(),
                    false => table.lines_in_any_order().map(width_of).max(),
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
            let padding = " ".repeat(column.width - column.header.len());
            match column.field {
                Field::Metric(_) => padding + &column.header,
                Field::Key(_) => column.header.to_string() + &padding,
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
                separator => out.extend_from_slice(separator.unwrap_or("  ").as_bytes()),
            }
            match column.field {
                Field::Metric(metric) => self.write_metric(line, metric, column.width, out),
                Field::Key(key) => {
                    let is_last = position + 1 == self.columns.len();
                    self.write_label(
                        key.label(self.profile, line.value(column.index)),
                        column.width,
                        is_last,
                        out,
                    );
                }
            }
        }
        out.push(b'\n');
    }

    fn write_metric(&self, line: Line, metric: Metric, width: usize, out: &mut Vec<u8>) {
        let events = line.metrics(metric).count();
        let width = if self.separator.is_some() {
            0
        } else {
            width / events
        };
        for (event, (count, share)) in line.metrics(metric).zip(line.shares(metric)).enumerate() {
            if width == 0 && event > 0 {
                out.push(b' ');
            }
            if metric.is_share() {
                write_percent(out, share, width, self.colour);
            } else {
                let _ = write!(out, "{count:width$}");
            }
        }
    }

    fn write_label(&self, label: Cow<str>, width: usize, is_last: bool, out: &mut Vec<u8>) {
        match self.separator {
            Some(separator) => {
                out.extend_from_slice(label.trim_start().replace(separator, ".").as_bytes())
            }
            None => {
                out.extend_from_slice(label.as_bytes());
                if !is_last {
                    pad(out, width.saturating_sub(display_width(&label)));
                }
            }
        }
    }
}

fn metric_header(metric: Metric, children: bool) -> &'static str {
    match metric {
        Metric::Overhead if children => "Self",
        Metric::Overhead => "Overhead",
        Metric::Children => "Children",
        Metric::Latency | Metric::ChildrenLatency => "Latency",
        Metric::Kernel => "sys",
        Metric::User => "usr",
        Metric::Samples => "Samples",
        Metric::Period => "Period",
    }
}
