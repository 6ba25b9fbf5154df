//! What `--header` and `--stats` say about a recording.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use super::attr::attr_fields;
use crate::base::Name;
use crate::format::{Features, feature, record_kind};
use crate::session::Recording;

fn event_name(recording: &Recording, event: usize) -> Name {
    recording.events[event].name.clone().unwrap_or_default()
}

/// `recording` is that of a [`Source`](crate::model::Source), whose events all have names. `full` adds the topology, as perf's `-I` does.
pub fn write_header(out: &mut dyn Write, recording: &Recording, full: bool) -> io::Result<()> {
    let features = &recording.features;
    writeln!(out, "# ========")?;
    if let Some(since_epoch) = recording
        .modified
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
    {
        writeln!(
            out,
            "# captured on    : {}",
            crate::sys::clock::local_time(since_epoch.as_secs(), c"%a %b %e %T %Y")
        )?;
    }
    if let Some(header) = &recording.file_header {
        writeln!(out, "# header version : 1")?;
        writeln!(out, "# data offset    : {}", header.data.offset)?;
        writeln!(out, "# data size      : {}", header.data.size)?;
        writeln!(out, "# feat offset    : {}", header.data.end())?;
    }
    write_machine(out, features)?;
    for (index, event) in recording.events.iter().enumerate() {
        let fields = attr_fields(&event.attr)
            .into_iter()
            .map(|(name, value)| format!(", {name} = {value}"));
        let (name, ids) = (event_name(recording, index), joined(&event.ids, ", "));
        writeln!(
            out,
            "# event : name = {name}, , id = {{ {ids} }}{}",
            fields.collect::<String>()
        )?;
    }
    write_topology(out, features, full)?;
    if features.branch_stack {
        writeln!(out, "# contains samples with branch stack")?;
    }
    if !features.pmus.is_empty() {
        let pmus = features
            .pmus
            .iter()
            .map(|(kind, name)| format!("{name} = {kind}"));
        writeln!(out, "# pmu mappings: {}", joined(pmus, ", "))?;
    }
    for group in &features.groups {
        let members = (group.leader as usize..recording.events.len()).take(group.members as usize);
        let name = group.title().cloned().unwrap_or_default();
        writeln!(
            out,
            "# group: {name}{{{}}}",
            joined(members.map(|event| event_name(recording, event)), ",")
        )?;
    }
    write_times(out, recording)?;
    if let Some(header) = &recording.file_header {
        let missing = feature::NAMED
            .iter()
            .filter(|(number, _)| !header.features.contains(number));
        writeln!(
            out,
            "# missing features: {} ",
            joined(missing.map(|(_, name)| name), " ")
        )?;
    }
    writeln!(out, "# ========\n#")
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

fn write_machine(out: &mut dyn Write, features: &Features) -> io::Result<()> {
    let text = |name: &Option<Name>| name.as_ref().map(Name::to_string);
    let facts = [
        ("hostname", text(&features.hostname)),
        ("os release", text(&features.os_release)),
        ("perf version", text(&features.version)),
        ("arch", text(&features.arch)),
        (
            "nrcpus online",
            features.cpu_counts.map(|counts| counts.online.to_string()),
        ),
        (
            "nrcpus avail",
            features
                .cpu_counts
                .map(|counts| counts.available.to_string()),
        ),
        ("cpudesc", text(&features.cpu_description)),
        ("cpuid", text(&features.cpu_id)),
        (
            "total memory",
            features.total_memory_kb.map(|size| format!("{size} kB")),
        ),
        (
            "cmdline",
            features
                .command_line
                .first()
                .map(|_| joined(&features.command_line, " ") + " "),
        ),
    ];
    let mut known = facts
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    known.try_for_each(|(name, value)| writeln!(out, "# {name} : {value}"))
}

fn write_topology(out: &mut dyn Write, features: &Features, full: bool) -> io::Result<()> {
    match &features.topology {
        Some(topology) if full => {
            topology
                .sockets
                .iter()
                .try_for_each(|cpus| writeln!(out, "# sibling sockets : {cpus}"))?;
            topology
                .cores
                .iter()
                .try_for_each(|cpus| writeln!(out, "# sibling threads : {cpus}"))?;
            for (cpu, &(core, socket)) in topology.cpus.iter().enumerate() {
                writeln!(
                    out,
                    "# CPU {cpu}: Core ID {}, Socket ID {}",
                    core as i32, socket as i32
                )?;
            }
        }
        Some(_) => writeln!(out, "# CPU_TOPOLOGY info available, use -I to display")?,
        None => {}
    }
    if !full && !features.numa_nodes.is_empty() {
        return writeln!(out, "# NUMA_TOPOLOGY info available, use -I to display");
    }
    for node in &features.numa_nodes {
        writeln!(
            out,
            "# node{} meminfo  : total = {} kB, free = {} kB",
            node.number, node.total_kb, node.free_kb
        )?;
        writeln!(out, "# node{} cpu list : {}", node.number, node.cpus)?;
    }
    Ok(())
}

fn write_times(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    let seconds = |time: u64| {
        format!(
            "{}.{:06}",
            time / 1_000_000_000,
            time % 1_000_000_000 / 1000
        )
    };
    let features = &recording.features;
    if let Some((first, last)) = features.sample_times {
        writeln!(out, "# time of first sample : {}", seconds(first))?;
        writeln!(out, "# time of last sample : {}", seconds(last))?;
        writeln!(
            out,
            "# sample duration : {:10.3} ms",
            last.saturating_sub(first) as f64 / 1e6
        )?;
    }
    if let Some(compression) = features.compression {
        writeln!(
            out,
            "# compressed : Zstd, level = {}, ratio = {}",
            compression.level, compression.ratio
        )?;
    }
    if let Some(clock) = features.clock {
        writeln!(out, "# clockid: {}", clock.clockid)?;
        writeln!(
            out,
            "# reference time: {} (TOD) = {}",
            seconds(clock.wall_ns),
            seconds(clock.clock_ns)
        )?;
    }
    Ok(())
}

/// The number of records of each type, and of samples of each event.
pub fn write_stats(out: &mut dyn Write, recording: &Recording) -> io::Result<()> {
    let tally = &recording.tally;
    let mut counts = tally.records.clone();
    counts.insert(record_kind::SAMPLE, tally.sample_count() + tally.strays);
    let total: u64 = counts.values().sum();
    writeln!(
        out,
        "\nAggregated stats:\n{:>20} events: {total:>10}",
        "TOTAL"
    )?;
    for (&kind, &count) in counts.iter().filter(|(_, count)| **count > 0) {
        let name = record_kind::name(kind).map_or_else(|| format!("UNKNOWN({kind})"), String::from);
        writeln!(
            out,
            "{name:>20} events: {count:>10}  ({:4.1}%)",
            100.0 * count as f64 / total as f64
        )?;
    }
    for (event, count) in tally
        .samples
        .iter()
        .enumerate()
        .filter(|(_, count)| **count > 0)
    {
        writeln!(
            out,
            "{} stats:\n{:>20} events: {count:>10}",
            event_name(recording, event),
            "SAMPLE"
        )?;
    }
    Ok(())
}
