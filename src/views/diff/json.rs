//! Comparisons as one JSON document.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::Layout;
use crate::analysis::diff::{Bar, Change, Comparison, Row};
use crate::model::Unit;
use crate::views::json::Object;

/// Each `costs` and `changes` has one element for each of `files`, or null where there is none.
pub fn write_json(
    out: &mut dyn Write,
    files: &[&str],
    comparisons: &[Comparison],
    notes: &[String],
    layout: &Layout,
) -> io::Result<()> {
    let event = |out: &mut _, comparison: &Comparison| {
        let (pair, rows) = (comparison.pair, layout.rows(comparison));
        let cost = |file: usize| {
            let cost = comparison.selected[file];
            json!({"period": cost.period, "samples": cost.samples})
        };
        let total = json!({
            "costs": by_file(comparison, 0, cost),
            "changes": by_file(comparison, 1, |file| change(&comparison.total_change(file))),
        });
        let unit = if pair.unit == Unit::Count {
            "events".into()
        } else {
            pair.unit.name()
        };
        (Object::<dyn Write>::begin(out).field("name", pair.name.text())?)
            .field("unit", unit)?
            .field("total", total)?
            .lines("rows", rows.iter().map(|it| row(comparison, it, layout)))?
            .end()
    };
    (Object::begin(out).field("files", files)?)
        .field("notes", notes)?
        .list_with("events", "\n", comparisons, event)?
        .end_line()
}

fn by_file(comparison: &Comparison, first: usize, value: impl Fn(usize) -> Value) -> Value {
    let events = comparison.pair.events.iter().enumerate();
    events
        .map(|(file, event)| (event.is_some() && file >= first).then(|| value(file)))
        .collect()
}

fn change(change: &Change) -> Value {
    let knows_noise = change.bar != Bar::NONE;
    json!({
        "amount": change.amount().clamp(i64::MIN.into(), i64::MAX.into()) as i64,
        "percent": change.percent(),
        "noise": knows_noise.then_some(change.noise().round() as u64),
        "exceeds_noise": knows_noise.then_some(change.exceeds_noise()),
    })
}

fn row(comparison: &Comparison, row: &Row, layout: &Layout) -> Value {
    let labels = layout.keys.iter().zip(&row.labels);
    let keys: Map<String, Value> = labels
        .map(|(key, label)| (key.name.into(), label.trim_start().into()))
        .collect();
    let cost = |file: usize| {
        let cost = row.costs[file];
        json!({"period": cost.period, "samples": cost.samples, "share": comparison.share(row, file), "rank": row.ranks[file]})
    };
    let changed = |file: usize| {
        let mut value = change(&comparison.change(row, file));
        value["displacement"] = json!(row.displacement(file));
        if let Some(compute) = layout.compute {
            value["computed"] = json!(compute.value(comparison, row, file));
        }
        value
    };
    json!({"keys": keys, "costs": by_file(comparison, 0, cost), "changes": by_file(comparison, 1, changed)})
}
