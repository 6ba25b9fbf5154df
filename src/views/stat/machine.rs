//! The layouts for programs. They never depend on the locale.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serializer as _;
use serde_json::Serializer;
use serde_json::ser::Formatter;
use serde_json::value::{RawValue, to_raw_value};

use crate::base::escape;
use crate::capture::counting::Aggregation;

use super::{Row, aggregate_column, seconds};

pub fn csv(row: &Row, time: Option<Duration>, aggregation: Aggregation, separator: &str) -> String {
    let (count, event) = (row.count, &row.count.series.event);
    let mut cells: Vec<String> = time.map(seconds).into_iter().collect();
    cells.extend(aggregate_column(aggregation).map(|_| text_cell(&count.aggregate)));
    cells.extend(aggregation.sums_cpus().then(|| count.counters.to_string()));
    cells.push(
        row.value
            .map_or_else(str::to_owned, |value| format!("{value:.*}", row.decimals())),
    );
    cells.extend([&event.unit, &event.name].map(|text| text_cell(text)));
    cells.extend(row.cgroup.map(text_cell));
    cells.extend(count.spread.map(|spread| format!("{:.2}%", 100.0 * spread)));
    cells.extend([
        count.reading.running.to_string(),
        format!("{:.2}", row.share()),
    ]);
    let metric = row
        .metric
        .map(|m| [format!("{:.*}", m.decimals, m.value), m.unit.to_owned()]);
    cells.extend(metric.unwrap_or_default());
    // By hand, since the separator may be longer than the one byte that CSV writers take.
    let quote = |cell: String| match cell.contains(separator) || cell.contains('"') {
        true => format!("\"{}\"", cell.replace('"', "\"\"")),
        false => cell,
    };
    cells
        .into_iter()
        .map(quote)
        .collect::<Vec<_>>()
        .join(separator)
}

/// A thread can name itself like a spreadsheet's formula.
fn text_cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    format!("{guard}{}", escape(text.as_bytes()))
}

/// perf's spacing, which scripts match with patterns.
struct Spaced;

impl Formatter for Spaced {
    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        out.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(b" : ")
    }
}

pub fn json(row: &Row, time: Option<Duration>, aggregation: Aggregation) -> String {
    let (count, event, metric) = (row.count, &row.count.series.event, row.metric);
    let string = |text: &str| to_raw_value(text).ok();
    // Raw, so that a number keeps its trailing zeros.
    let number = |digits: String| RawValue::from_string(digits).ok();
    let percent = |value: f64| number(format!("{value:.2}"));
    let decimal = |value: f64| string(&format!("{value:.6}"));
    let aggregate = match aggregation {
        Aggregation::Cpu => count.aggregate.trim_start_matches("CPU"),
        _ => &count.aggregate,
    };
    let column = aggregate_column(aggregation).map(|(name, _)| name);
    let counters = aggregation.sums_cpus().then(|| count.counters.to_string());
    let members = [
        ("interval", time.map(seconds).and_then(number)),
        (column.unwrap_or_default(), column.and(string(aggregate))),
        ("counters", counters.and_then(number)),
        ("counter-value", row.value.map_or_else(string, decimal)),
        ("unit", string(&event.unit)),
        ("event", string(&event.name)),
        ("cgroup", row.cgroup.and_then(string)),
        ("variance", count.spread.and_then(|it| percent(100.0 * it))),
        ("event-runtime", number(count.reading.running.to_string())),
        ("pcnt-running", percent(row.share())),
        ("metric-value", metric.and_then(|it| decimal(it.value))),
        ("metric-unit", metric.and_then(|it| string(it.unit))),
    ];
    let mut line = Vec::new();
    let present = members.iter().filter(|(_, value)| value.is_some());
    // Writing to memory cannot fail.
    _ = Serializer::with_formatter(&mut line, Spaced).collect_map(present.cloned());
    String::from_utf8_lossy(&line).into_owned()
}
