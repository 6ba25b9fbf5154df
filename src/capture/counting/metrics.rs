//! The rates and ratios beside the counts.

use rustc_hash::FxHashMap;

use super::{Count, Table};
use crate::events::Source;
use crate::format::Flag;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Metric {
    pub value: f64,
    pub decimals: usize,
    pub is_percentage: bool,
    pub unit: &'static str,
}

/// An event, the one that it is a share of, and perf's words for that.
#[rustfmt::skip]
const SHARES: &[(&str, &str, &str)] = &[
    ("branch-misses", "branches", "of all branches"),
    ("cache-misses", "cache-references", "of all cache refs"),
    ("stalled-cycles-frontend", "cycles", "frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", "backend cycles idle"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses"),
    ("LLC-load-misses", "LLC-loads", "of all LL-cache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses"),
];

/// Two counts can be compared only if they watched the same thing.
#[derive(PartialEq, Eq, Hash)]
struct Key<'a> {
    name: &'a str,
    aggregate: &'a str,
    cgroup: Option<&'a str>,
    /// The kind of core and the privilege levels; a clock serves them all.
    scope: Option<(u64, [bool; 4])>,
}

fn key<'a>(name: &'a str, count: &'a Count) -> Key<'a> {
    let event = &count.series.event;
    let levels = [
        Flag::ExcludeUser,
        Flag::ExcludeKernel,
        Flag::ExcludeHost,
        Flag::ExcludeGuest,
    ];
    let scope = (
        event.attr.config >> 32,
        levels.map(|level| event.attr.has(level)),
    );
    Key {
        name,
        aggregate: &count.aggregate,
        cgroup: event.cgroup.as_deref(),
        scope: (name != "clock").then_some(scope),
    }
}

/// One for each count; `None` wherever a divisor is missing or zero.
pub fn derive_metrics(table: &Table) -> Vec<Option<Metric>> {
    let mut values = FxHashMap::default();
    for count in &table.counts {
        if let (Some(name), Ok(value)) = (&count.series.generic_name, count.value) {
            let name = if count.series.event.is_cpu_time() {
                "clock"
            } else {
                name
            };
            values.entry(key(name, count)).or_insert(value);
        }
    }
    let metric = |count: &Count| {
        let (value, event) = (count.value.ok()?, &count.series.event);
        let per = |name| Some(value / values.get(&key(name, count))?);
        let name = count.series.generic_name.as_deref().unwrap_or("");
        let plain = |value, decimals, unit| Metric {
            value,
            decimals,
            is_percentage: false,
            unit,
        };
        let special = match SHARES.iter().find(|share| share.0 == name) {
            Some(&(_, whole, unit)) => per(whole).map(|ratio| Metric {
                is_percentage: true,
                ..plain(100.0 * ratio, 2, unit)
            }),
            None if event.is_cpu_time() => Some(plain(
                value / table.elapsed.as_nanos() as f64,
                3,
                "CPUs utilized",
            )),
            None if name == "cycles" => per("clock").map(|ratio| plain(ratio, 3, "GHz")),
            None if name == "instructions" => {
                per("cycles").map(|ratio| plain(ratio, 2, "insn per cycle"))
            }
            None => None,
        };
        let rate = || {
            let is_plain_count = event.source == Source::Kernel && event.unit.is_empty();
            let rate = 1e9 * per("clock").filter(|_| is_plain_count)?;
            let prefixes = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
            let prefix = prefixes.into_iter().find(|prefix| rate >= prefix.0);
            let (size, unit) = prefix.unwrap_or((1.0, "/sec"));
            Some(plain(rate / size, 3, unit))
        };
        special
            .or_else(rate)
            .filter(|metric| metric.value.is_finite())
    };
    table.counts.iter().map(metric).collect()
}
