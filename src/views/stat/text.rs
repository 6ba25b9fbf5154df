//! The layout for people.

use std::time::Duration;

use crate::base::escape;
use crate::capture::counting::{Aggregation, Table};
use crate::events::Cpus;

use super::{Row, Totals, aggregate_column, seconds};

pub fn title(totals: &Totals) -> String {
    let runs = match totals.runs {
        0 | 1 => String::new(),
        runs => format!(" ({runs} runs)"),
    };
    format!(
        "\n Performance counter stats for {}{runs}:\n\n",
        totals.subject
    )
}

pub fn interval_header(aggregation: Aggregation) -> String {
    let aggregate = aggregate_column(aggregation).map(|(name, width)| format!("{name:<width$} "));
    let counters = if aggregation.sums_cpus() { "ctrs " } else { "" };
    format!(
        "#{:>15} {}{counters}{:>18} unit events\n",
        "time",
        aggregate.unwrap_or_default(),
        "counts"
    )
}

pub fn row(row: &Row, time: Option<Duration>, aggregation: Aggregation, grouped: bool) -> String {
    let (count, event) = (row.count, &row.count.series.event);
    let mut line = time.map_or(String::new(), |time| format!("{:>16} ", seconds(time)));
    if let Some((_, width)) = aggregate_column(aggregation) {
        line += &format!("{:<width$} ", count.aggregate);
    }
    if aggregation.sums_cpus() {
        line += &format!("{:>4} ", count.counters);
    }
    let value = match row.value.map(|value| format!("{value:.*}", row.decimals())) {
        Ok(digits) if grouped => group_thousands(&digits),
        Ok(digits) => digits,
        Err(missing) => missing.to_owned(),
    };
    let (unit, name) = (escape(event.unit.as_bytes()), escape(event.name.as_bytes()));
    line += &format!("{value:>18} {unit:<4} {name:<32}");
    if let Some(cgroup) = row.cgroup {
        line += &format!(" {:<16}", escape(cgroup.as_bytes()));
    }
    let metric = row.metric.map(|m| match m.is_percentage {
        true => format!(" # {:7.*}% {}", m.decimals, m.value, m.unit),
        false => format!(" # {:8.*} {}", m.decimals, m.value, m.unit),
    });
    line += &format!("{:<38}", metric.unwrap_or_default());
    if let Some(spread) = count.spread.filter(|&spread| spread > 0.0) {
        line += &format!("  ( +-{:6.2}% )", 100.0 * spread);
    }
    if row.share() < 100.0 {
        line += &format!("  ({:.2}%)", row.share());
    }
    line.truncate(line.trim_end().len());
    line
}

fn group_thousands(number: &str) -> String {
    let mut text = number.to_owned();
    let whole = number.find('.').unwrap_or(number.len());
    for at in (1..whole).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub fn footer(table: &Table, totals: &Totals) -> String {
    let mut out = String::from(if table.counts.is_empty() { "" } else { "\n" });
    let elapsed = table.elapsed.as_secs_f64();
    if let Some(spread) = totals.elapsed_spread {
        let (error, percent) = (elapsed * spread, 100.0 * spread);
        out +=
            &format!("{elapsed:18.9} +- {error:.9} seconds time elapsed  ( +-{percent:6.2}% )\n");
    } else {
        out += &format!("{elapsed:18.9} seconds time elapsed\n");
        if let Some(exit) = totals.exit {
            out += &format!("\n{:>18} seconds user\n", seconds(exit.user_time));
            out += &format!("{:>18} seconds sys\n", seconds(exit.system_time));
        }
    }
    let starved = table.counts.iter().any(|count| {
        // On a hybrid CPU, a task may just never have run on this kind of core.
        let everywhere = count.series.event.cpus == Cpus::All;
        everywhere && count.reading.running == 0 && count.reading.enabled > 0
    });
    if starved {
        out += "\nSome events never got a counter. Count fewer at once, make their group weak with :W,\n\
                or free a counter with `sysctl kernel.nmi_watchdog=0`.\n";
    }
    out + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_before_the_point() {
        let grouped = ["0", "999", "1000", "123456", "1234567.8901"].map(group_thousands);
        assert_eq!(grouped, ["0", "999", "1,000", "123,456", "1,234,567.8901"]);
    }
}
