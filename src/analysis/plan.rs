//! Turns what a user asks of a report, and what the input holds, into columns and an order.

use super::{Field, HistOptions, Metric, SortKey, UnknownKey};
use crate::base::escape;
use crate::format::event_kind;
use crate::model::{Label, Profile};
use crate::profile::{Input, Measure, Query, SampleFilter};

const BRANCH_KEYS: &str = "comm,dso_from,symbol_from,symbol_to,cycles";
const MEMORY_KEYS: &str =
    "local_weight,mem,symbol,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,blocked,local_ins_lat";

/// The options of `report` that shape its table.
#[derive(Clone, Debug, Default)]
pub struct TableRequest {
    /// Lists as `--sort` and `--fields` take them. A leading `+` adds to the default.
    pub sort: Option<String>,
    pub fields: Option<String>,
    /// `None` for the default: where there are stacks.
    pub children: Option<bool>,
    /// `None` for the default: where there are branch stacks.
    pub branches: Option<bool>,
    pub hierarchy: bool,
    pub memory: bool,
    pub latency: bool,
    /// Show each cost in its unit too.
    pub costs: bool,
    /// The columns that flags add.
    pub extras: Vec<Metric>,
    pub time_quantum: Option<u64>,
    pub source_paths: bool,
}

/// What a [`TableRequest`] comes to for one input.
pub struct TablePlan {
    /// It keeps stacks only for children.
    pub hist: HistOptions,
    pub columns: Vec<Field>,
    pub order: Vec<Field>,
    /// Whether call trees can be shown.
    pub has_stacks: bool,
    /// It lacks what [`HistOptions::require`] adds.
    pub query: Query,
}

impl TableRequest {
    pub fn plan(&self, input: &Input) -> Result<TablePlan, UnknownKey> {
        let branches = self.branches.unwrap_or(input.has_branches());
        let branches = branches && !(self.memory && input.has_branches());
        let has_stacks = input.has_stacks() && !branches;
        let parse = |list: &str| self.parse(list, input);
        let usual = self.usual_keys(input, branches);
        let exact_fields = self.has_exact_fields();
        let sort = match self.sort.as_deref() {
            Some(more) if more.starts_with('+') => parse(&format!("{usual},{}", &more[1..]))?,
            Some(sort) => parse(sort)?,
            None if exact_fields => Vec::new(),
            None => parse(usual)?,
        };
        let fields = parse(
            self.fields
                .as_deref()
                .unwrap_or_default()
                .trim_start_matches('+'),
        )?;
        let asks_children = metrics(&sort)
            .chain(metrics(&fields))
            .any(Metric::is_of_children);
        let by_default = !exact_fields && !self.hierarchy || asks_children;
        let children = has_stacks && self.children.unwrap_or(by_default);
        let (columns, order) = self.columns_and_order(sort, fields, children);
        let keys = order.iter().filter_map(|field| match field {
            Field::Key(key) => Some(*key),
            Field::Metric(_) => None,
        });
        let latency = metrics(&columns).any(Metric::is_latency);
        Ok(TablePlan {
            query: Query {
                branches,
                cost: if self.memory {
                    Measure::Weight
                } else {
                    Measure::Period
                },
                further_values: Vec::from_iter(latency.then_some(Measure::Latency)),
                ..Query::default()
            },
            hist: HistOptions {
                keys: keys.collect(),
                stacks: children,
                children,
                nodes_by_line: false,
            },
            columns,
            order,
            has_stacks,
        })
    }

    fn has_exact_fields(&self) -> bool {
        self.fields.as_ref().is_some_and(|it| !it.starts_with('+'))
    }

    fn usual_keys(&self, input: &Input, branches: bool) -> &'static str {
        let only_traces =
            !input.any_event(|it| it.kind != event_kind::TRACEPOINT && !it.is_dummy());
        let has_formats = input.recording().features.tracing_data.is_some();
        let has_comms = SortKey::COMM
            .entry_label()
            .is_some_and(|it| input.has_label(&it));
        match () {
            _ if branches => BRANCH_KEYS,
            _ if self.memory => MEMORY_KEYS,
            _ if only_traces && has_formats && !input.has_stacks() => "trace",
            _ if !input.has_objects() => "symbol",
            _ if !has_comms => "dso,symbol",
            _ => "comm,dso,symbol",
        }
    }

    fn columns_and_order(
        &self,
        sort: Vec<Field>,
        mut fields: Vec<Field>,
        children: bool,
    ) -> (Vec<Field>, Vec<Field>) {
        let chosen = |metrics: &[(bool, Metric)]| -> Vec<Field> {
            let on = metrics.iter().filter(|(is_on, _)| *is_on);
            on.map(|&(_, metric)| Field::Metric(metric)).collect()
        };
        let sorts_by = |metric| sort.contains(&Field::Metric(metric));
        let latency = self.latency || sorts_by(Metric::Latency);
        let shares = chosen(&[
            (children && latency, Metric::ChildrenLatency),
            (children, Metric::Children),
            (latency, Metric::Latency),
            (true, Metric::Overhead),
        ]);
        let mut extras = chosen(&[
            (self.costs && children, Metric::ChildrenCost),
            (self.costs, Metric::Cost),
        ]);
        extras.extend(self.extras.iter().copied().map(Field::Metric));
        if self.has_exact_fields() {
            fields.extend(extras);
            fields.splice(..0, chosen(&[(self.latency, Metric::Latency)]));
            return (distinct([&fields, &sort]), distinct([&sort, &fields]));
        }
        let sorts_by_own = [Metric::Latency, Metric::Overhead, Metric::Cost]
            .into_iter()
            .any(sorts_by);
        let first = if sorts_by_own { &[][..] } else { &shares };
        (
            distinct([&shares, &extras, &fields, &sort]),
            distinct([first, &sort, &fields]),
        )
    }

    /// A name means the built-in key that has it, or else the input's field, or else the first key
    /// that starts with it.
    fn parse(&self, list: &str, input: &Input) -> Result<Vec<Field>, UnknownKey> {
        // Keys are copied freely, and a process plans one report.
        let named =
            |name: &str| Field::Key(SortKey::named(escape(name.as_bytes()).into_owned().leak()));
        let mut fields = Vec::new();
        for name in list.split([',', ' ']).filter(|name| !name.is_empty()) {
            let (all, is_field) = (
                input.labels_matching(name),
                input.has_label(&Label::Named(name.into())),
            );
            match name.parse() {
                _ if !all.is_empty() => fields.extend(all.iter().map(|name| named(name))),
                Ok(Field::Key(key)) if !is_field || key.name.eq_ignore_ascii_case(name) => {
                    let key = self
                        .time_quantum
                        .map_or(key, |it| key.with_time_quantum(it));
                    fields.push(Field::Key(if self.source_paths {
                        key.with_source_paths()
                    } else {
                        key
                    }));
                }
                Ok(metric @ Field::Metric(_)) => fields.push(metric),
                Err(unknown) if !is_field => return Err(unknown),
                _ => fields.push(named(name)),
            }
        }
        Ok(fields)
    }

    /// As in perf, a column that a filter leaves only one value in is not shown.
    pub fn hide_filtered(
        &self,
        columns: &mut Vec<Field>,
        filter: &SampleFilter,
        profile: &Profile,
    ) {
        if self.fields.is_some() || self.hierarchy || metrics(columns).any(Metric::is_of_children) {
            return;
        }
        // One name may stand for several overloads, or for the functions that it is inlined into.
        let is_only_symbol = |name: &[u8]| {
            let mut entries = profile.events.iter().flat_map(|event| event.entries());
            entries.all(|entry| *profile.code().function_at(entry.leaf()).name() == *name)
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
            if columns.len() - metrics(columns).count() > 1 {
                columns.retain(|field| *field != Field::Key(key));
            }
        }
    }
}

fn metrics(fields: &[Field]) -> impl Iterator<Item = Metric> {
    fields.iter().filter_map(|field| match field {
        Field::Metric(metric) => Some(*metric),
        Field::Key(_) => None,
    })
}

fn distinct<const N: usize>(lists: [&[Field]; N]) -> Vec<Field> {
    let mut fields = Vec::new();
    for field in lists.into_iter().flatten() {
        if !fields.contains(field) {
            fields.push(*field);
        }
    }
    fields
}
