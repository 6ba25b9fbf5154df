//! Puts a table's lines in order.
//!
//! It sorts by one number at a time, and goes on only within the runs that it leaves tied. Each
//! number is read from all rows in one sweep, where comparing rows would jump among them.

use std::sync::OnceLock;

use rayon::prelude::*;

use super::table::{Field, LINES_PER_TASK, Metric, Table};
use crate::profile::Profile;

/// Later events of a group break no ties, since sorting recurses once for each.
const RANKED_EVENTS: usize = 64;

/// One number by which lines are sorted.
#[derive(Clone, Copy, PartialEq)]
enum Rank {
    /// Of the event at this index.
    Metric(Metric, usize),
    Depth,
    /// The rough rank of the key at this index, and its value, which the key itself must compare.
    Rough(usize),
    Exact(usize),
}

/// A rank, with its number for each line once a tie has needed that.
type Level = (Rank, OnceLock<Vec<u64>>);

/// The lines' numbers, by `fields` from the most significant.
pub(super) fn sorted(
    table: &Table,
    profile: &Profile,
    fields: impl Iterator<Item = Field>,
) -> Vec<u32> {
    let (keys, mut ranks) = (&table.hists[0].options.keys, Vec::new());
    let events = 0..table.hists.len().min(RANKED_EVENTS);
    for field in fields {
        match field {
            Field::Metric(metric) => {
                ranks.extend(events.clone().map(|event| Rank::Metric(metric, event)));
                let of_children = matches!(metric, Metric::Children | Metric::ChildrenLatency);
                ranks.extend(of_children.then_some(Rank::Depth));
            }
            Field::Key(key) => {
                let index = keys.iter().position(|known| *known == key);
                let index = index.filter(|&index| !ranks.contains(&Rank::Rough(index)));
                ranks.extend(
                    index
                        .into_iter()
                        .flat_map(|index| [Rank::Rough(index), Rank::Exact(index)]),
                );
            }
        }
    }
    let levels: Vec<Level> = ranks
        .into_iter()
        .map(|rank| (rank, OnceLock::new()))
        .collect();
    let mut lines: Vec<(u64, u32)> = (0..table.line_count() as u32)
        .map(|line| (0, line))
        .collect();
    sort_run(table, profile, &mut lines, &levels);
    lines.into_iter().map(|(_, line)| line).collect()
}

fn numbers(table: &Table, profile: &Profile, rank: Rank) -> Vec<u64> {
    let lines = (0..table.line_count() as u32).map(|line| table.unordered(line));
    let keys = &table.hists[0].options.keys;
    match rank {
        Rank::Metric(metric, event) => lines.map(|line| !line.metric(metric, event)).collect(),
        Rank::Depth => lines.map(|line| line.depth().into()).collect(),
        Rank::Rough(key) => lines
            .map(|line| keys[key].rough_rank(profile, line.value(key)))
            .collect(),
        Rank::Exact(key) => lines.map(|line| line.value(key)).collect(),
    }
}

fn sort_run(table: &Table, profile: &Profile, lines: &mut [(u64, u32)], levels: &[Level]) {
    let (Some(((rank, known), later)), 2..) = (levels.split_first(), lines.len()) else {
        return;
    };
    let numbers = known.get_or_init(|| numbers(table, profile, *rank));
    for (number, line) in lines.iter_mut() {
        *number = numbers[*line as usize];
    }
    let is_long = lines.len() > LINES_PER_TASK;
    match *rank {
        Rank::Exact(index) => {
            let key = table.hists[0].options.keys[index];
            lines.sort_by(|a, b| key.compare(profile, a.0, b.0));
        }
        _ if is_long && !lines.is_sorted() => radsort::sort_by_key(lines, |(number, _)| *number),
        _ => lines.sort_by_key(|(number, _)| *number),
    }
    let ties = lines
        .chunk_by_mut(|a, b| a.0 == b.0)
        .filter(|tie| tie.len() > 1);
    let sort = |tie| sort_run(table, profile, tie, later);
    match is_long {
        true => Vec::from_iter(ties).into_par_iter().for_each(sort),
        false => ties.for_each(sort),
    }
}
