//! `report --json`: the rows of each event, with their call trees, for scripts.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::Layout;
use crate::analysis::{CallTree, Hist, Table, TreeBuilder};
use crate::model::{FrameTable, FunctionId, FunctionKind, Profile, ValueType, Weight};
use crate::views::json::{Object, write_value};

const ROWS_PER_PIECE: usize = 64;

pub fn write_json(
    out: &mut (dyn Write + Send),
    profile: &Profile,
    events: &[usize],
    layout: &Layout,
) -> io::Result<()> {
    let write_event = |out: &mut _, &index: &usize| {
        let (event, mut object) = (&profile.events[index], Object::begin(out));
        (object.field("name", event.title().text())?)
            .field("unit", event.unit().name())?
            .field("samples", event.total.samples)?
            .field("period", event.total.period)?;
        write_rows(&mut object, profile, index, layout)?;
        object.end()
    };
    let mut file = Object::begin(out);
    file.field("version", 1)?;
    if profile.lacks_sample_counts() {
        file.field("samples_are_stacks", true)?;
    }
    file.field("recording", profile.name())?
        .field("lost", profile.lost())?
        .list_with("events", "\n", events, write_event)?
        .end_line()
}

fn write_rows(
    out: &mut Object<dyn Write + Send + '_>,
    profile: &Profile,
    event: usize,
    layout: &Layout,
) -> io::Result<()> {
    let mut table = Table::build(profile, &[event], &layout.hist, &layout.order);
    table.limit(layout.percent_limit);
    let (hist, code) = (&table.hists[0], profile.code());
    let graph = layout.graph.filter(|_| profile.events[event].has_stacks);
    let new_builder =
        || graph.map(|graph| TreeBuilder::new(hist, code, graph.direction, graph.threshold()));
    let has_latency = profile.events[event]
        .value_index(ValueType::LATENCY)
        .is_some();
    let size = (table.len(), ROWS_PER_PIECE);
    out.parallel_list("rows", "\n", size, new_builder, |builder, index, text| {
        let row = table
            .line(index)
            .row(0)
            .expect("each line of one event has a row");
        let mut object = describe(profile, hist, row, has_latency);
        if let Some(builder) = builder {
            object.insert("tree".into(), nodes(code, hist, &builder.build(row)));
        }
        write_value(text, object)
    })?;
    Ok(())
}

fn describe(
    profile: &Profile,
    hist: &Hist,
    number: usize,
    has_latency: bool,
) -> Map<String, Value> {
    let (row, mut object) = (&hist.rows[number], Map::new());
    for (index, key) in hist.options.keys.iter().enumerate() {
        let value = hist.value(number, index);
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
        if has_latency {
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

fn function(code: &FrameTable, id: FunctionId) -> [(String, Value); 3] {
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
fn nodes(code: &FrameTable, hist: &Hist, tree: &CallTree) -> Value {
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
