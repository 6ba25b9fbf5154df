//! Turns `report`'s options, and what the recording holds, into a query and a layout.

use super::Args;
use super::graph_spec::GraphSpec;
use crate::analysis::{Field, HistOptions, Metric, SortKey};
use crate::base::Name;
use crate::cli::output::wants_colour;
use crate::cli::status::Usage;
use crate::format::{Attr, branch_bit, event_kind, sample_bit};
use crate::profile::{Dimension, Profile, Query, has_stacks};
use crate::session::Recording;
use crate::views::report::Layout;

const USUAL_KEYS: &str = "comm,dso,symbol";
const BRANCH_KEYS: &str = "comm,dso_from,symbol_from,symbol_to,cycles";
const MEMORY_KEYS: &str =
    "local_weight,mem,symbol,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked,local_ins_lat";

/// The lists of a repeated option as one. A later list adds to the first, with a `+` or without.
fn joined(lists: &[String]) -> Option<String> {
    let (first, later) = lists.split_first()?;
    let append = |all, list: &String| format!("{all},{}", list.trim_start_matches('+'));
    Some(later.iter().fold(first.clone(), append))
}

impl Args {
    pub(super) fn plan(&self, recording: &Recording) -> anyhow::Result<(Query, Layout)> {
        let any =
            |test: &dyn Fn(&Attr) -> bool| recording.events.iter().any(|event| test(&event.attr));
        let has_branches = any(&|attr| {
            attr.samples(sample_bit::BRANCH_STACK)
                && attr.branch_sample_type & branch_bit::CALL_STACK == 0
        });
        anyhow::ensure!(
            has_branches || !self.branch_stack,
            "{} has no branch stacks; record with -b",
            recording.name
        );
        anyhow::ensure!(
            !self.mem_mode || any(&|attr| attr.samples(sample_bit::DATA_SRC)),
            "{} has no memory samples; record a load or store event with -d",
            recording.name
        );
        let branches = has_branches && !self.no_branch_stack && !self.mem_mode;
        let only_traces = !any(&|attr| attr.kind != event_kind::TRACEPOINT && !attr.is_dummy());
        let usual = match () {
            _ if branches => BRANCH_KEYS,
            _ if self.mem_mode => MEMORY_KEYS,
            _ if only_traces && recording.features.tracing_data.is_some() && !any(&has_stacks) => {
                "trace"
            }
            _ => USUAL_KEYS,
        };
        let stacks = any(&has_stacks) && !branches;
        let layout = self.layout(usual, stacks)?;
        let mut query = Query {
            max_stack: self.max_stack,
            filter: self.filters.filter()?,
            branches,
            by_weight: self.mem_mode,
            relative: self.percentage == "relative",
            ..Query::default()
        };
        layout.hist.require(&mut query);
        let is_latency =
            |field: &Field| matches!(field, Field::Metric(metric) if metric.is_latency());
        query.latency = layout.columns.iter().any(is_latency);
        self.weighing.require(&mut query, recording)?;
        query.detail.inline = self.symbols.inlines(&query);
        if !branches && query.dimensions.iter().any(Dimension::is_of_branch) {
            return Err(Usage("the from keys need branch stacks; record with -b".into()).into());
        }
        Ok((query, layout))
    }

    /// As in perf, a column that a filter leaves only one value in is not shown.
    pub(super) fn hide_filtered_columns(&self, layout: &mut Layout, profile: &Profile) {
        if !self.fields.is_empty() || layout.hist.children || self.hierarchy {
            return;
        }
        let (filter, code) = (&profile.query.filter, profile.code());
        // One name may stand for several overloads, or for the functions that it is inlined into.
        let is_only_symbol = |name: &Name| {
            let mut entries = profile.events.iter().flat_map(|event| event.entries());
            entries.all(|entry| *code.function_at(entry.leaf()).name() == **name)
        };
        let keys = [
            (SortKey::COMM, filter.comms.len() == 1),
            (SortKey::DSO, filter.dsos.len() == 1),
            (
                SortKey::SYMBOL,
                matches!(&filter.symbols[..], [name] if is_only_symbol(name)),
            ),
        ];
        for (key, _) in keys.into_iter().filter(|(_, is_fixed)| *is_fixed) {
            let shown = layout
                .columns
                .iter()
                .filter(|it| matches!(it, Field::Key(_)));
            if shown.count() > 1 {
                layout.columns.retain(|field| *field != Field::Key(key));
            }
        }
    }

    fn layout(&self, usual_keys: &str, has_stacks: bool) -> anyhow::Result<Layout> {
        let (sort, fields) = (joined(&self.sort), joined(&self.fields));
        let exact_fields = fields.as_deref().filter(|fields| !fields.starts_with('+'));
        let sort = match sort.as_deref() {
            Some(more) if more.starts_with('+') => {
                self.parse(&format!("{usual_keys},{}", &more[1..]))?
            }
            Some(sort) => self.parse(sort)?,
            None if exact_fields.is_some() => Vec::new(),
            None => self.parse(usual_keys)?,
        };
        let mut fields = self.parse(
            fields
                .as_deref()
                .unwrap_or_default()
                .trim_start_matches('+'),
        )?;
        let asks_children = sort.iter().chain(&fields).any(|field| {
            matches!(
                field,
                Field::Metric(Metric::Children | Metric::ChildrenLatency)
            )
        });
        let by_default = exact_fields.is_none() && !self.hierarchy || self.children;
        let children = has_stacks && !self.no_children && (by_default || asks_children);

        let by_latency = sort.contains(&Field::Metric(Metric::Latency));
        let latency = self.weighing.latency || by_latency;
        let shares = [
            (children && latency, Metric::ChildrenLatency),
            (children, Metric::Children),
            (latency, Metric::Latency),
            (true, Metric::Overhead),
        ];
        let extras = [
            (self.show_cpu_utilization, Metric::Kernel),
            (self.show_cpu_utilization, Metric::User),
            (self.show_nr_samples, Metric::Samples),
            (self.show_total_period, Metric::Period),
        ];
        let chosen = |metrics: &[(bool, Metric)]| -> Vec<Field> {
            metrics
                .iter()
                .filter(|(on, _)| *on)
                .map(|&(_, metric)| Field::Metric(metric))
                .collect()
        };
        let (columns, order) = if exact_fields.is_some() {
            fields.extend(chosen(&extras));
            fields.splice(..0, chosen(&[(self.weighing.latency, Metric::Latency)]));
            (distinct([&fields, &sort]), distinct([&sort, &fields]))
        } else {
            let first = if by_latency || sort.contains(&Field::Metric(Metric::Overhead)) {
                Vec::new()
            } else {
                chosen(&shares)
            };
            (
                distinct([&chosen(&shares), &chosen(&extras), &fields, &sort]),
                distinct([&first, &sort, &fields]),
            )
        };
        let keys = order.iter().filter_map(|field| match field {
            Field::Key(key) => Some(*key),
            Field::Metric(_) => None,
        });
        let spec = GraphSpec::of(&self.call_graph);
        let graph = spec.style(children || self.inverted).filter(|_| has_stacks);
        let hist = HistOptions {
            keys: keys.collect(),
            stacks: children || graph.is_some(),
            children,
            nodes_by_line: graph.is_some() && spec.by_line,
        };
        if self.hierarchy && hist.keys.is_empty() {
            return Err(
                Usage("--hierarchy needs a sort key, such as --sort comm,symbol".into()).into(),
            );
        }
        Ok(Layout {
            hist,
            columns,
            order,
            graph,
            separator: self
                .field_separator
                .as_ref()
                .map(|separator| separator.replace("\\t", "\t")),
            percent_limit: self.percent_limit,
            hierarchy: self.hierarchy,
            colour: self.stdio_color == "always" || self.stdio_color == "auto" && wants_colour(),
            quiet: self.quiet,
        })
    }

    fn parse(&self, list: &str) -> Result<Vec<Field>, Usage> {
        let field = |name: &str| match name.parse() {
            Ok(Field::Key(key)) => {
                let key = self
                    .time_quantum
                    .map_or(key, |quantum| key.with_time_quantum(quantum));
                Ok(Field::Key(if self.full_source_path {
                    key.with_source_paths()
                } else {
                    key
                }))
            }
            other => other.map_err(|error| Usage(error.to_string())),
        };
        list.split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(field)
            .collect()
    }
}

fn distinct<const N: usize>(lists: [&Vec<Field>; N]) -> Vec<Field> {
    let mut fields = Vec::new();
    for field in lists.into_iter().flatten() {
        if !fields.contains(field) {
            fields.push(*field);
        }
    }
    fields
}
