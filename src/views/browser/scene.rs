//! What a browser looks at: a profile, and the tables built from it so far.

use std::sync::OnceLock;

use super::flame::Flame;
use crate::analysis::{
    Binaries, Direction, Field, HistOptions, Metric, SortKey, Table, Threshold, TreeBuilder,
};
use crate::model::Profile;
use crate::views::notices;
use crate::views::report::{EventGroup, Layout};

/// Preparing more would cost memory for events that few users reach.
const PREPARED_GROUPS: usize = 8;

/// The tables of one profile.
pub struct Sheets {
    pub(super) groups: Vec<EventGroup>,
    pub(super) layout: Layout,
    pub(super) binaries: Binaries,
    built: Vec<Built>,
    notices: OnceLock<Vec<String>>,
}

#[derive(Default)]
struct Built {
    /// By self cost, and with children.
    sheets: [OnceLock<Sheet>; 2],
    flame: OnceLock<Flame>,
}

pub(super) struct Sheet {
    pub table: Table,
    pub columns: Vec<Field>,
}

#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub profile: &'a Profile,
    pub sheets: &'a Sheets,
}

impl Sheets {
    /// `groups` is not empty.
    pub fn new(groups: Vec<EventGroup>, layout: &Layout, binaries: Binaries) -> Self {
        Self {
            built: groups.iter().map(|_| Built::default()).collect(),
            layout: Layout {
                separator: None,
                colour: false,
                ..layout.clone()
            },
            groups,
            binaries,
            notices: OnceLock::new(),
        }
    }
}

impl<'a> Scene<'a> {
    pub(super) fn keys(self) -> &'a [SortKey] {
        &self.sheets.layout.hist.keys
    }

    /// The index of the key whose values are functions.
    pub(super) fn function_key(self) -> Option<usize> {
        self.keys().iter().position(SortKey::is_function)
    }

    /// The index of the key that tells tasks apart most finely.
    pub(super) fn task_key(self) -> Option<usize> {
        let position = |name| self.keys().iter().position(|key| key.name == name);
        ["pid", "tid", "tgid", "comm"]
            .into_iter()
            .find_map(position)
    }

    pub(super) fn busiest_group(self) -> usize {
        let busiest = self.profile.busiest_event();
        let has_it =
            |group: &EventGroup| busiest.is_some_and(|event| group.events.contains(&event));
        self.sheets.groups.iter().position(has_it).unwrap_or(0)
    }

    pub(super) fn has_stacks(self) -> bool {
        self.sheets.layout.hist.stacks
    }

    pub(super) fn sheet(self, group: usize, children: bool) -> &'a Sheet {
        self.sheets.built[group].sheets[usize::from(children)].get_or_init(|| {
            let layout = &self.sheets.layout;
            let options = HistOptions {
                children,
                ..layout.hist.clone()
            };
            let order = with_children(&layout.order, children);
            let mut table = Table::build(
                self.profile,
                &self.sheets.groups[group].events,
                &options,
                &order,
            );
            if layout.percent_limit > 0.0 {
                table.limit(layout.percent_limit);
            }
            Sheet {
                table,
                columns: with_children(&layout.columns, children),
            }
        })
    }

    pub(super) fn flame(self, group: usize) -> &'a Flame {
        self.sheets.built[group].flame.get_or_init(|| {
            let task = self.task_key().map(|index| self.keys()[index]);
            Flame::build(self.profile, self.sheets.groups[group].events[0], task)
        })
    }

    pub(super) fn notices(self) -> &'a [String] {
        let sources = &self.profile.sources;
        (self.sheets.notices).get_or_init(|| notices::of_sources(sources, sources.len() > 1))
    }

    /// Builds what the next keys may ask for, the likeliest first.
    pub(super) fn prepare(self, first: usize, has_ended: impl Fn() -> bool) {
        let count = self.sheets.groups.len();
        let groups = (first..first + count.min(PREPARED_GROUPS)).map(|group| group % count);
        let modes = [false, true]
            .into_iter()
            .filter(|children| self.has_stacks() || !children);
        for group in groups {
            for children in modes.clone().take_while(|_| !has_ended()) {
                let hist = &self.sheet(group, children).table.hists[0];
                // A hist indexes its rows when its first tree is built.
                if let Some(last) = hist.rows.len().checked_sub(1).filter(|_| self.has_stacks()) {
                    let threshold = Threshold::OfParent(100.0);
                    TreeBuilder::new(hist, self.profile.code(), Direction::Callers, threshold)
                        .build(last);
                }
            }
            if self.has_stacks() && !has_ended() {
                self.flame(group);
            }
            self.notices();
        }
    }
}

/// The fields with or without those that count children.
fn with_children(fields: &[Field], children: bool) -> Vec<Field> {
    let mut fields = fields.to_vec();
    for (whole, own) in
        Metric::WITH_CHILDREN.map(|(whole, own)| (Field::Metric(whole), Field::Metric(own)))
    {
        match (children, fields.iter().position(|field| *field == whole)) {
            (true, None) if let Some(at) = fields.iter().position(|it| *it == own) => {
                // Shares with children lead, since they decide the order.
                fields.insert(
                    if own == Field::Metric(Metric::Cost) {
                        at
                    } else {
                        0
                    },
                    whole,
                );
            }
            (false, Some(at)) if fields.contains(&own) => _ = fields.remove(at),
            (false, Some(at)) => fields[at] = own,
            _ => {}
        }
    }
    fields
}
