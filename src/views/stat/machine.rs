//! The layouts for programs. They never depend on the locale.

use std::time::Duration;

use serde_json::Value;

use crate::base::escape;
use crate::capture::counting::Aggregation;

use super::{Row, place_column, seconds};

pub fn csv(row: &Row, time: Option<Duration>, aggregation: Aggregation, separator: &str) -> String {
    let (count, event) = (row.count, &row.count.series.event);
    let mut cells: Vec<String> = time.map(seconds).into_iter().collect();
    cells.extend(place_column(aggregation).map(|_| text_cell(&count.place)));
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

pub fn json(row: &Row, time: Option<Duration>, aggregation: Aggregation) -> String {
    let (count, event) = (row.count, &row.count.series.event);
    let string = |text: &str| Value::from(text).to_string();
    let place = match aggregation {
        Aggregation::Cpu => count.place.trim_start_matches("CPU"),
        _ => &count.place,
    };
    let value = row
        .value
        .map_or_else(str::to_owned, |value| format!("{value:.6}"));
    let members = [
        time.map(|time| ("interval", seconds(time))),
        place_column(aggregation).map(|(name, _)| (name, string(place))),
        aggregation
            .sums_cpus()
            .then(|| ("counters", count.counters.to_string())),
        Some(("counter-value", string(&value))),
        Some(("unit", string(&event.unit))),
        Some(("event", string(&event.name))),
        row.cgroup.map(|cgroup| ("cgroup", string(cgroup))),
        count
            .spread
            .map(|spread| ("variance", format!("{:.2}", 100.0 * spread))),
        Some(("event-runtime", count.reading.running.to_string())),
        Some(("pcnt-running", format!("{:.2}", row.share()))),
        row.metric
            .map(|metric| ("metric-value", string(&format!("{:.6}", metric.value)))),
        row.metric
            .map(|metric| ("metric-unit", string(metric.unit))),
    ];
    let members = members
        .into_iter()
        .flatten()
        .map(|(key, value)| format!("\"{key}\" : {value}"));
    format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
}
