//! The output of `stat`, in perf's layouts.

mod machine;
mod text;

use std::time::Duration;

use crate::capture::counting::{Aggregation, Count, Metric, Missing, Table, derive_metrics};
use crate::sys::child::Exit;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Style {
    /// Says whether digits are grouped in thousands.
    Text { grouped: bool },
    /// With its separator.
    Csv(String),
    /// One object a line.
    Json,
}

pub struct Printer {
    pub style: Style,
    pub aggregation: Aggregation,
    /// Leave out the rows that counted nothing, as among all of a machine's threads.
    pub hide_idle: bool,
}

/// What is known of the whole run, or of all the runs.
pub struct Totals<'a> {
    /// As in `'sleep 1'` or `process id '42'`.
    pub subject: &'a str,
    pub runs: u64,
    pub elapsed_spread: Option<f64>,
    pub exit: Option<Exit>,
}

/// What every style prints of a count.
struct Row<'a> {
    count: &'a Count,
    /// In the event's unit, or the text that says why there is none.
    value: Result<f64, &'static str>,
    /// Set on every row if any event has a cgroup, so that the columns agree.
    cgroup: Option<&'a str>,
    metric: Option<Metric>,
}

impl Row<'_> {
    fn decimals(&self) -> usize {
        if self.count.series.event.scale.fract() == 0.0 {
            0
        } else {
            2
        }
    }

    /// The percentage of the enabled time for which the event counted.
    fn share(&self) -> f64 {
        let reading = self.count.reading;
        match reading.running < reading.enabled {
            true => 100.0 * reading.running as f64 / reading.enabled as f64,
            false => 100.0,
        }
    }
}

impl Printer {
    /// `number` counts the run's intervals from zero.
    pub fn interval(&self, table: &Table, time: Duration, number: u64) -> String {
        let mut out = String::new();
        if matches!(self.style, Style::Text { .. }) && number.is_multiple_of(25) {
            out += &text::interval_header(self.aggregation);
        }
        out + &self.rows(table, Some(time))
    }

    pub fn totals(&self, table: &Table, totals: &Totals) -> String {
        let rows = self.rows(table, None);
        match self.style {
            Style::Text { .. } => text::title(totals) + &rows + &text::footer(table, totals),
            Style::Csv(_) | Style::Json => rows,
        }
    }

    fn rows(&self, table: &Table, time: Option<Duration>) -> String {
        let has_cgroups = table
            .counts
            .iter()
            .any(|count| count.series.event.cgroup.is_some());
        let mut out = String::new();
        for (count, metric) in table.counts.iter().zip(derive_metrics(table)) {
            if self.hide_idle && !count.value.is_ok_and(|value| value > 0.0) {
                continue;
            }
            let event = &count.series.event;
            let row = Row {
                count,
                value: match count.value {
                    Ok(value) => Ok(value * event.scale),
                    Err(Missing::NotSupported) => Err("<not supported>"),
                    Err(Missing::NotCounted) => Err("<not counted>"),
                },
                cgroup: has_cgroups.then(|| event.cgroup.as_deref().unwrap_or("")),
                metric,
            };
            out += &match &self.style {
                Style::Text { grouped } => text::row(&row, time, self.aggregation, *grouped),
                Style::Csv(separator) => machine::csv(&row, time, self.aggregation, separator),
                Style::Json => machine::json(&row, time, self.aggregation),
            };
            out.push('\n');
        }
        out
    }
}

fn seconds(time: Duration) -> String {
    format!("{}.{:09}", time.as_secs(), time.subsec_nanos())
}

/// The column's name, and its width in text.
fn aggregate_column(aggregation: Aggregation) -> Option<(&'static str, usize)> {
    match aggregation {
        Aggregation::Global => None,
        Aggregation::Cpu => Some(("cpu", 7)),
        Aggregation::Core => Some(("core", 18)),
        Aggregation::Die => Some(("die", 12)),
        Aggregation::Socket => Some(("socket", 6)),
        Aggregation::Node => Some(("node", 6)),
        Aggregation::Thread => Some(("thread", 28)),
    }
}
