//! `--hierarchy`: each sort key is a level under the one before.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::graph::GraphWriter;
use super::{Columns, GraphStyle, Layout};
use crate::analysis::{Field, HistOptions, Line, Table, TreeBuilder};
use crate::model::Profile;
use crate::views::text::pad;

const INDENT: usize = 3;

pub(super) fn write(
    out: &mut dyn Write,
    profile: &Profile,
    events: &[usize],
    layout: &Layout,
    graph: Option<GraphStyle>,
) -> io::Result<()> {
    let keys = &layout.hist.keys;
    // A level is a table of its own, since children cannot be summed from the level below.
    let table = |level: usize| {
        let options = HistOptions {
            keys: keys[..=level].to_vec(),
            ..layout.hist.clone()
        };
        let mut table = Table::build(profile, events, &options, &layout.order);
        table.limit(layout.percent_limit);
        table
    };
    let tables: Vec<Table> = (0..keys.len()).map(table).collect();
    let Some(deepest) = tables.last() else {
        return Ok(());
    };
    let metrics = layout
        .columns
        .iter()
        .copied()
        .filter(|field| matches!(field, Field::Metric(_)));
    let columns = |(table, key)| {
        Columns::new(
            profile,
            table,
            &metrics.clone().chain([Field::Key(key)]).collect::<Vec<_>>(),
            layout,
        )
    };
    let mut columns: Vec<Columns> = tables
        .iter()
        .zip(keys.iter().copied())
        .map(columns)
        .collect();
    if !layout.quiet {
        let names: Vec<&str> = keys.iter().map(|key| key.header.trim_start()).collect();
        out.write_all(columns[0].header_ending_in(&names.join(" / ")).as_bytes())?;
    }

    let values = |line: Line, count: usize| -> Vec<u64> {
        (0..count).map(|index| line.value(index)).collect()
    };
    let mut below: FxHashMap<Vec<u64>, Vec<(usize, Line)>> = FxHashMap::default();
    for (level, table) in tables.iter().enumerate() {
        table.lines().for_each(|line| {
            below
                .entry(values(line, level))
                .or_default()
                .push((level, line))
        });
    }
    let hist = &deepest.hists[0];
    let mut builder = graph
        .map(|graph| TreeBuilder::new(hist, profile.code(), graph.direction, graph.threshold()));
    let mut pending: Vec<_> = below.remove(&[][..]).into_iter().flatten().rev().collect();
    let mut text = Vec::new();
    while let Some((level, line)) = pending.pop() {
        pad(&mut text, INDENT * level);
        columns[level].write_line(line, &mut text);
        if level + 1 < keys.len() {
            pending.extend(
                below
                    .remove(&values(line, level + 1))
                    .into_iter()
                    .flatten()
                    .rev(),
            );
        } else if let (Some(builder), Some(style), Some(row)) =
            (builder.as_mut(), graph, line.row(0))
        {
            GraphWriter {
                profile,
                hist,
                row,
                style,
                colour: layout.colour,
            }
            .write(&builder.build(row), &mut text);
        }
        out.write_all(&text)?;
        text.clear();
    }
    Ok(())
}
