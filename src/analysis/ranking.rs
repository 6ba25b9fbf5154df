//! Puts a table's lines in order.
//!
//! It sorts by one number at a time, and goes on only within the runs that it leaves tied. The
//! numbers are read in the order of the rows, where comparing rows would jump among them.

use rayon::prelude::*;

use super::table::{Field, LINES_PER_TASK, Metric, Table};
use crate::base::parallel;
use crate::model::Profile;

/// Later events of a group break no ties, since each costs a pass over the tied lines.
const RANKED_EVENTS: usize = 64;

/// One number by which lines are sorted.
#[derive(Clone, Copy, PartialEq)]
enum Rank {
    /// Of the event at this index.
    Metric(Metric, usize),
    Depth,
    /// The rough rank of the key at this index, and its value, which the key itself must compare.
    /// Comparing names from the start would add 4% to a report of many rows.
    Rough(usize),
    Exact(usize),
}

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
                ranks.extend(metric.is_of_children().then_some(Rank::Depth));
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
    let mut lines = Vec::from_iter((0..table.line_count() as u32).map(|line| (0, line)));
    let mut ties = vec![&mut lines[..]];
    for rank in ranks {
        let sort = |lines| sort_run(table, profile, lines, rank);
        ties = ties.into_par_iter().flat_map_iter(sort).collect();
    }
    lines.into_iter().map(|(_, line)| line).collect()
}

/// Sorts lines by one rank, and returns the runs that are still tied.
fn sort_run<'a>(
    table: &Table,
    profile: &Profile,
    lines: &'a mut [(u64, u32)],
    rank: Rank,
) -> impl Iterator<Item = &'a mut [(u64, u32)]> + use<'a> {
    let keys = &table.hists[0].options.keys;
    let read = |(number, line): &mut (u64, u32)| {
        let line = table.unordered(*line);
        *number = match rank {
            Rank::Metric(metric, event) => !line.metric(metric, event),
            Rank::Depth => line.depth().into(),
            Rank::Rough(key) => keys[key].rough_rank(profile, line.value(key)),
            Rank::Exact(key) => line.value(key),
        }
    };
    (lines.par_iter_mut().with_min_len(LINES_PER_TASK)).for_each(read);
    match rank {
        Rank::Exact(key) => lines.par_sort_by(|a, b| keys[key].compare(profile, a.0, b.0)),
        _ if lines.is_sorted_by_key(|line| line.0) => {}
        _ => {
            // Each worker sorts a part, which leaves only that many runs to be merged.
            let length = lines.len().div_ceil(parallel::width());
            if length > LINES_PER_TASK {
                (lines.par_chunks_mut(length))
                    .for_each(|part| radsort::sort_by_key(part, |it| it.0));
            }
            lines.par_sort_by_key(|line| line.0);
        }
    }
    let runs = lines.chunk_by_mut(|a, b| a.0 == b.0);
    runs.filter(|run| run.len() > 1)
}
