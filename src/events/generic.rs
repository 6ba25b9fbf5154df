//! The events that the kernel names for every machine.

use crate::format::{Attr, event_kind};

use super::event::{Clock, Event, Source};

pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const DUMMY: u64 = 9;
    /// Context switches, migrations and cgroup switches.
    pub const KERNEL_ONLY: [u64; 3] = [3, 4, 11];
}

/// An event's names, the usual one first, and what it counts. Its position is its config.
pub type Entry = (&'static [&'static str], &'static str);

#[rustfmt::skip]
pub const HARDWARE: &[Entry] = &[
    (&["cycles", "cpu-cycles"], "Core clock cycles, which follow frequency scaling"),
    (&["instructions"], "Instructions retired"),
    (&["cache-references"], "Cache accesses, usually to the last level"),
    (&["cache-misses"], "Cache misses, usually in the last level"),
    (&["branches", "branch-instructions"], "Branch instructions retired"),
    (&["branch-misses"], "Branches that were mispredicted"),
    (&["bus-cycles"], "Bus clock cycles"),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], "Cycles in which no instruction was issued"),
    (&["stalled-cycles-backend", "idle-cycles-backend"], "Cycles in which no instruction could retire"),
    (&["ref-cycles"], "Cycles of a clock that ignores frequency scaling"),
];

#[rustfmt::skip]
pub const SOFTWARE: &[Entry] = &[
    (&["cpu-clock"], "Nanoseconds on each CPU's timer"),
    (&["task-clock"], "Nanoseconds for which a task ran"),
    (&["page-faults", "faults"], "Page faults of any kind"),
    (&["context-switches", "cs"], "Switches from one task to another"),
    (&["cpu-migrations", "migrations"], "Moves of a task to another CPU"),
    (&["minor-faults"], "Page faults served from memory"),
    (&["major-faults"], "Page faults that waited for I/O"),
    (&["alignment-faults"], "Unaligned accesses that the kernel fixed up"),
    (&["emulation-faults"], "Instructions that the kernel emulated"),
    (&["dummy"], "Counts nothing; carries mmap and task records"),
    (&["bpf-output"], "Data that a BPF program emits"),
    (&["cgroup-switches"], "Context switches to a task of another cgroup"),
];

#[rustfmt::skip]
pub const TOOL: &[(&str, Clock, &str)] = &[
    ("duration_time", Clock::Elapsed, "Nanoseconds elapsed (stat only)"),
    ("user_time", Clock::User, "Nanoseconds that the command ran in user mode (stat only)"),
    ("system_time", Clock::System, "Nanoseconds that the command ran in the kernel (stat only)"),
];

/// Each cache's names, what it is, and one bit for each of [`OPERATIONS`] that it has.
#[rustfmt::skip]
const CACHES: &[(&[&str], &str, u8)] = &[
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], "the level 1 data cache", 0b111),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], "the level 1 instruction cache", 0b101),
    (&["LLC", "L2"], "the last level cache", 0b111),
    (&["dTLB", "d-tlb", "Data-TLB"], "the data TLB", 0b111),
    (&["iTLB", "i-tlb", "Instruction-TLB"], "the instruction TLB", 0b001),
    (&["branch", "bpu", "btb", "bpc"], "the branch predictor", 0b001),
    (&["node"], "the local NUMA node's memory", 0b111),
];
const OPERATIONS: &[&[&str]] = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &[
        "prefetch",
        "prefetches",
        "speculative-read",
        "speculative-load",
    ],
];
const RESULTS: &[&[&str]] = &[&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// A hardware, software, cache or tool event, in any case.
pub fn find(name: &str) -> Option<Event> {
    let config_in = |table: &[Entry]| {
        let is_named = |(names, _): &Entry| names.iter().any(|n| n.eq_ignore_ascii_case(name));
        table.iter().position(is_named).map(|config| config as u64)
    };
    if let Some(&(_, clock, _)) = TOOL.iter().find(|tool| tool.0 == name) {
        let mut event = Event::new(name, event_kind::SOFTWARE, software::DUMMY);
        (event.source, event.unit) = (Source::Tool(clock), "ns".into());
        return Some(event);
    }
    let (kind, config) = (config_in(HARDWARE).map(|config| (event_kind::HARDWARE, config)))
        .or_else(|| Some((event_kind::SOFTWARE, config_in(SOFTWARE)?)))
        .or_else(|| Some((event_kind::HW_CACHE, cache_config(name)?)))?;
    Some(Event::new(name, kind, config))
}

/// Reads `cache[-operation][-result]`, the last two in either order.
fn cache_config(name: &str) -> Option<u64> {
    let mut rest = name;
    let cache = take_part(&mut rest, CACHES.iter().map(|cache| cache.0))?;
    let result = take_part(&mut rest, RESULTS.iter().copied());
    let operation = take_part(&mut rest, OPERATIONS.iter().copied()).unwrap_or(0);
    let result = result.or_else(|| take_part(&mut rest, RESULTS.iter().copied()));
    let exists = rest.is_empty() && CACHES[cache].2 >> operation & 1 != 0;
    exists.then(|| (cache | operation << 8 | result.unwrap_or(0) << 16) as u64)
}

fn take_part<'a>(
    rest: &mut &str,
    mut choices: impl Iterator<Item = &'a [&'a str]>,
) -> Option<usize> {
    let mut take = |word: &&str| {
        let (head, tail) = rest.split_at_checked(word.len())?;
        let tail = tail.strip_prefix('-').or(tail.is_empty().then_some(""))?;
        head.eq_ignore_ascii_case(word).then(|| *rest = tail)
    };
    choices.position(|words| words.iter().find_map(&mut take).is_some())
}

/// Every cache event's name and description.
pub fn cache_events() -> Vec<(String, String)> {
    let mut events = Vec::new();
    for (names, what, valid) in CACHES {
        for (bit, operation) in OPERATIONS.iter().enumerate() {
            if valid >> bit & 1 != 0 {
                let (cache, one, many) = (names[0], operation[0], operation[1]);
                events.push((format!("{cache}-{many}"), format!("All {many} in {what}")));
                let description = format!("The {many} that missed {what}");
                events.push((format!("{cache}-{one}-misses"), description));
            }
        }
    }
    events
}

pub fn name_of(attr: &Attr) -> Option<String> {
    // The upper half picks a PMU of a hybrid CPU.
    let config = attr.config as u32;
    let first_name = |table: &[Entry]| Some(table.get(config as usize)?.0[0].to_owned());
    match attr.kind {
        event_kind::HARDWARE => first_name(HARDWARE),
        event_kind::SOFTWARE => first_name(SOFTWARE),
        event_kind::HW_CACHE => {
            let mut names = cache_events().into_iter().map(|event| event.0);
            names.find(|name| cache_config(name) == Some(config.into()))
        }
        _ => None,
    }
}

pub fn all_names() -> impl Iterator<Item = String> {
    let named = HARDWARE.iter().chain(SOFTWARE).flat_map(|entry| entry.0);
    let named = named.copied().chain(TOOL.iter().map(|tool| tool.0));
    let caches = cache_events().into_iter().map(|event| event.0);
    named.map(str::to_owned).chain(caches)
}

/// Names an event from its attr alone, as perf does for recordings that hold no names.
pub fn attr_name(attr: &Attr) -> String {
    let config = attr.config;
    let name = name_of(attr).unwrap_or_else(|| match attr.kind {
        event_kind::RAW => format!("raw {config:#x}"),
        event_kind::TRACEPOINT => format!("unknown tracepoint {config}"),
        event_kind::BREAKPOINT => {
            let access = [(1, "r"), (2, "w"), (4, "x")].into_iter();
            let access = access.filter(|(bit, _)| attr.bp_type & bit != 0);
            format!(
                "mem:{:#x}:{}",
                attr.config1,
                access.map(|a| a.1).collect::<String>()
            )
        }
        kind => format!("type {kind} config {config:#x}"),
    });
    match super::modifiers::of(attr) {
        letters if letters.is_empty() => name,
        letters => format!("{name}:{letters}"),
    }
}
