//! `report --json`: the rows of each event, with their call trees, for scripts.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::Layout;
use crate::analysis::{CallTree, Hist, Line, Table, TreeBuilder};
use crate::base::parallel;
use crate::profile::{Code, FunctionId, FunctionKind, Profile, Weight, has_stacks};

const ROWS_PER_PIECE: usize = 64;

pub fn write_json(
    out: &mut (dyn Write + Send),
    profile: &Profile,
    events: &[usize],
    layout: &Layout,
) -> io::Result<()> {
    let recording = profile.recording();
    let (name, lost) = (json!(recording.name), recording.tally.lost());
    write!(
        out,
        r#"{{"version":1,"recording":{name},"lost":{lost},"events":["#
    )?;
    for (index, &event) in events.iter().enumerate() {
        let (name, total) = (
            json!(profile.events[event].name.text()),
            profile.events[event].total,
        );
        let unit = if profile.counts_time(event) {
            "nanoseconds"
        } else {
            "count"
        };
        write!(
            out,
            "{}\n{{\"name\":{name},\"unit\":\"{unit}\",\"samples\":{},\"period\":{},\"rows\":[",
            if index > 0 { "," } else { "" },
            total.samples,
            total.period
        )?;
        write_rows(out, profile, event, layout)?;
        write!(out, "]}}")?;
    }
    writeln!(out, "]}}")
}

fn write_rows(
    out: &mut (dyn Write + Send),
    profile: &Profile,
    event: usize,
    layout: &Layout,
) -> io::Result<()> {
    let mut table = Table::build(profile, &[event], &layout.hist, &layout.order);
    table.limit(layout.percent_limit);
    let (hist, code) = (&table.hists[0], profile.code());
    let graph = layout.graph.filter(|_| has_stacks(profile.attr(event)));
    let new_builder =
        || graph.map(|graph| TreeBuilder::new(hist, code, graph.direction, graph.threshold()));
    let pieces = table.len().div_ceil(ROWS_PER_PIECE);
    parallel::write_in_order(out, pieces, new_builder, |builder, piece, text| {
        for index in (piece * ROWS_PER_PIECE..table.len()).take(ROWS_PER_PIECE) {
            let line = table.line(index);
            let Some(row) = line.row(0) else { continue };
            let mut object = describe(profile, hist, line, row);
            if let Some(builder) = builder {
                object.insert("tree".into(), nodes(code, hist, &builder.build(row)));
            }
            text.extend_from_slice(if index > 0 { b",\n" } else { b"\n" });
            let _ = serde_json::to_writer(&mut *text, &object);
        }
    })
}

fn describe(profile: &Profile, hist: &Hist, line: Line, row: usize) -> Map<String, Value> {
    let (row, mut object) = (&hist.rows[row], Map::new());
    for (index, key) in hist.options.keys.iter().enumerate() {
        let value = line.value(index);
        if key.is_function() {
            object.extend(function(profile.code(), FunctionId(value as u32)));
        } else {
            object.insert(
                key.name.into(),
                key.label(profile, value).trim_start().into(),
            );
        }
    }
    let mut add = |name: &str, weight, latency| {
        let mut cost = cost(hist, weight);
        if profile.query.latency {
            cost["latency_percent"] = hist.latency_total.percent(latency).into();
        }
        object.insert(name.into(), cost);
    };
    add("self", row.own, row.latency);
    if hist.options.children {
        add("children", row.children, row.children_latency);
    }
    object
}

fn function(code: &Code, id: FunctionId) -> [(String, Value); 3] {
    let function = code.function(id);
    [
        ("symbol".into(), function.text().into()),
        (
            "kernel".into(),
            (function.mode == crate::base::CpuMode::Kernel).into(),
        ),
        (
            "inlined".into(),
            (function.kind == FunctionKind::Inlined).into(),
        ),
    ]
}

fn cost(hist: &Hist, weight: Weight) -> Value {
    json!({"samples": weight.samples, "period": weight.period, "percent": hist.total.percent(weight.period)})
}

/// A list and not nested objects, since stacks are deeper than JSON parsers go.
fn nodes(code: &Code, hist: &Hist, tree: &CallTree) -> Value {
    let nodes = tree.nodes.iter().map(|node| {
        let frame = code.frame(node.frame);
        let mut object = Map::from_iter(function(code, frame.function));
        let dso = code.dso(code.function(frame.function).dso);
        object.extend([
            ("depth".into(), node.depth.into()),
            ("dso".into(), dso.text().into()),
            ("total".into(), cost(hist, node.weight)),
            ("ending".into(), cost(hist, node.ending)),
        ]);
        if let Some(source) = frame.source.filter(|_| hist.options.nodes_by_line) {
            object.insert("srcline".into(), code.line(source, true).into());
        }
        Value::from(object)
    });
    nodes.collect()
}
