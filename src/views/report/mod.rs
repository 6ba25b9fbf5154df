//! `report --stdio`: tables of rows with their call trees, laid out as perf does.

mod columns;
mod graph;
mod hierarchy;
mod json;

use std::io::{self, Write};

pub use columns::Columns;
pub use graph::{GraphMode, GraphStyle, GraphValue};
pub use json::write_json;

use crate::analysis::{Field, HistOptions, Row, Table, TreeBuilder};
use crate::base::{Name, parallel};
use crate::model::{Label, Profile, Weight};
use crate::views::units::samples_noun;
use graph::GraphWriter;

/// Rows without trees are cheap, so they are formatted in large pieces.
const ROWS_PER_PIECE: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub hist: HistOptions,
    pub columns: Vec<Field>,
    pub order: Vec<Field>,
    pub graph: Option<GraphStyle>,
    /// Stands between cells in place of padding.
    pub separator: Option<String>,
    pub percent_limit: f64,
    pub hierarchy: bool,
    pub colour: bool,
    /// No comment lines.
    pub quiet: bool,
}

/// Events that share a table.
#[derive(Clone, Debug)]
pub struct EventGroup {
    pub name: Name,
    pub events: Vec<usize>,
}

impl EventGroup {
    /// The events that have samples: alone, in their recorded groups, or all in one.
    pub fn all(profile: &Profile, grouped: Option<bool>) -> Vec<Self> {
        let recorded = &profile.sources[0].recording.features.groups;
        let (mut groups, mut next, count) = (Vec::new(), 0, profile.events.len());
        while next < count {
            let group = recorded
                .iter()
                .find(|group| group.leader as usize == next && grouped != Some(false));
            let size = match group {
                Some(group) => group.members.max(1) as usize,
                None if grouped == Some(true) && recorded.is_empty() => count,
                None => 1,
            };
            let members = next..count.min(next + size);
            // A leader such as `mem-loads-aux` is there only so that its group opens.
            let is_filler = |event: usize| {
                let attr = profile.events[event].attr.as_ref();
                attr.is_some_and(|it| {
                    it.is_dummy() || event == members.start && it.sample_period == 0
                })
            };
            next = members.end;
            let has_samples = |event: &usize| profile.events[*event].total.samples > 0;
            let events: Vec<usize> = (members.clone())
                .filter(|&event| profile.events[event].is_shown())
                .filter(|event| has_samples(event) || !is_filler(*event))
                .collect();
            if events.iter().any(has_samples) {
                groups.push(Self::named(
                    profile,
                    events,
                    group.and_then(|group| group.title()),
                ));
            }
        }
        groups
    }

    pub fn alone(profile: &Profile, event: usize) -> Self {
        Self::named(profile, vec![event], None)
    }

    fn named(profile: &Profile, events: Vec<usize>, title: Option<&Name>) -> Self {
        let names: Vec<String> = events
            .iter()
            .map(|&event| profile.events[event].title().to_string())
            .collect();
        let name = match (names.as_slice(), title) {
            ([name], _) => name.clone(),
            (_, Some(title)) => format!("{title} {{ {} }}", names.join(", ")),
            (_, None) => format!("anon group {{ {} }}", names.join(", ")),
        };
        Self {
            name: name.into(),
            events,
        }
    }

    pub fn total(&self, profile: &Profile) -> Weight {
        self.events
            .iter()
            .map(|&event| profile.events[event].total)
            .sum()
    }
}

pub fn write(
    out: &mut (dyn Write + Send),
    profile: &Profile,
    groups: &[EventGroup],
    layout: &Layout,
) -> io::Result<()> {
    if !layout.quiet {
        writeln!(out, "#\n# Total Lost Samples: {}\n#", profile.lost())?;
    }
    for group in groups {
        if !layout.quiet {
            let total = group.total(profile);
            let noun = if group.events.len() > 1 {
                "events"
            } else {
                "event"
            };
            let counted = samples_noun(profile, ["Samples", "Stacks"]);
            writeln!(
                out,
                "# {counted}: {} of {noun} '{}'",
                rounded(total.samples),
                group.name
            )?;
            writeln!(out, "# Event count (approx.): {}\n#", total.period)?;
        }
        let graph = layout
            .graph
            .filter(|_| profile.events[group.events[0]].has_stacks);
        if layout.hierarchy {
            hierarchy::write(out, profile, &group.events, layout, graph)?;
        } else {
            write_table(out, profile, &group.events, layout, graph)?;
        }
        writeln!(out, "\n")?;
    }
    Ok(())
}

/// perf's way with counts: `283 `, `12K`, `3M`.
pub fn rounded(mut count: u64) -> String {
    let mut unit = ' ';
    for larger in ['K', 'M', 'G'] {
        if count > 1000 {
            (count, unit) = (count / 1000, larger);
        }
    }
    format!("{count}{unit}")
}

fn write_table(
    out: &mut (dyn Write + Send),
    profile: &Profile,
    events: &[usize],
    layout: &Layout,
    graph: Option<GraphStyle>,
) -> io::Result<()> {
    let mut table = Table::build(profile, events, &layout.hist, &layout.order);
    table.limit(layout.percent_limit);
    // With `trace_fields`, each event shows only its own.
    let has_values = |field: &Field| match field {
        Field::Key(key) if key.is_named() && layout.separator.is_none() => {
            let index = layout.hist.keys.iter().position(|known| known == key);
            index.is_some_and(|at| table.lines().any(|it| it.value(at) != Label::ABSENT))
        }
        _ => true,
    };
    let fields = Vec::from_iter(layout.columns.iter().copied().filter(has_values));
    let columns = Columns::new(profile, &table, &fields, layout);
    if !layout.quiet {
        out.write_all(columns.header().as_bytes())?;
    }
    let hist = &table.hists[0];
    let may_show = |row: &Row| {
        graph.is_some_and(|graph| graph.may_show(hist.total.percent(row.children.period)))
    };
    let has_tree: Vec<bool> = hist.rows.iter().map(may_show).collect();
    let mut starts = vec![0];
    for (index, line) in (1..).zip(table.lines()) {
        if index == table.len()
            || line.row(0).is_some_and(|row| has_tree[row])
            || index - starts[starts.len() - 1] == ROWS_PER_PIECE
        {
            starts.push(index);
        }
    }
    let new_builder = || {
        graph
            .map(|graph| TreeBuilder::new(hist, profile.code(), graph.direction, graph.threshold()))
    };
    parallel::write_in_order(
        out,
        starts.len() - 1,
        new_builder,
        |builder, piece, text| {
            for index in starts[piece]..starts[piece + 1] {
                let line = table.line(index);
                columns.write_line(line, text);
                if let (Some(builder), Some(style), Some(row)) = (
                    builder.as_mut(),
                    graph,
                    line.row(0).filter(|&row| has_tree[row]),
                ) {
                    GraphWriter {
                        profile,
                        hist,
                        row,
                        style,
                        colour: layout.colour,
                    }
                    .write(&builder.build(row), text);
                }
            }
        },
    )
}
