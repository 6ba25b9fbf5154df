//! What `top` prints of a live profile.

use std::io::{self, Write};

use super::report::{Columns, EventGroup, Layout, rounded};
use crate::analysis::Table;
use crate::model::Profile;

/// Each event is shown from the start, before it has samples.
pub fn groups(profile: &Profile) -> Vec<EventGroup> {
    let (events, count) = (&profile.events, profile.events.len());
    let real =
        (0..count).filter(|&it| events[it].is_shown() && (count == 1 || !events[it].is_dummy()));
    real.map(|event| EventGroup::alone(profile, event))
        .collect()
}

/// `rate` is in samples a second.
pub fn status(profile: &Profile, rate: f64) -> String {
    match profile.lost() {
        0 => format!("{rate:.0} samples/s"),
        lost => format!("{rate:.0} samples/s, {lost} lost"),
    }
}

/// The first `rows` rows of each event.
pub fn write_tables(
    out: &mut dyn Write,
    profile: &Profile,
    rate: f64,
    layout: &Layout,
    rows: usize,
) -> io::Result<()> {
    let mut text = Vec::new();
    for group in groups(profile) {
        let mut table = Table::build(profile, &group.events, &layout.hist, &layout.order);
        table.limit(layout.percent_limit);
        let columns = Columns::new(profile, &table, &layout.columns, layout);
        let samples = rounded(group.total(profile).samples);
        write!(
            text,
            "# Samples: {samples} of event '{}', {}\n#\n{}",
            group.name,
            status(profile, rate),
            columns.header()
        )?;
        table
            .lines()
            .take(rows)
            .for_each(|line| columns.write_line(line, &mut text));
        text.push(b'\n');
    }
    out.write_all(&text).and_then(|()| out.flush())
}
