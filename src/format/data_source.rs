//! `perf_mem_data_src`: where a sampled memory access was served from, in perf's words.

/// One part of a sample's `data_src`, which describes a memory access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryFact {
    /// Whether it was a load, a store, a prefetch or an instruction fetch.
    Operation,
    /// The cache level or the memory that served it.
    Level,
    /// What the other caches answered.
    Snoop,
    /// How its address was translated.
    Tlb,
    /// Whether it was atomic.
    Locked,
    /// Why a load could not be forwarded from a store.
    Blocked,
}

const NOT_KNOWN: &str = "N/A";

fn field(source: u64, at: u32, width: u32) -> u64 {
    source >> at & ((1 << width) - 1)
}

/// The names whose bits are set, joined by "or".
fn either(bits: u64, names: &[&str]) -> String {
    let set = names
        .iter()
        .zip(0..)
        .filter(|(name, bit)| !name.is_empty() && bits >> bit & 1 != 0);
    set.map(|(name, _)| *name).collect::<Vec<_>>().join(" or ")
}

fn with_outcome(place: String, bits: u64) -> String {
    match (place.is_empty(), bits & 2 != 0, bits & 4 != 0) {
        (true, ..) => place,
        (_, true, _) => place + " hit",
        (_, _, true) => place + " miss",
        _ => place,
    }
}

impl MemoryFact {
    /// `source` without the bits that this fact does not depend on.
    pub(crate) fn isolate(self, source: u64) -> u64 {
        let mask = |at, width| field(u64::MAX, 0, width) << at;
        source
            & match self {
                Self::Operation => mask(0, 5),
                Self::Level => mask(5, 14) | mask(33, 5) | mask(43, 3),
                Self::Snoop => mask(19, 5) | mask(38, 2),
                Self::Locked => mask(24, 2),
                Self::Tlb => mask(26, 7),
                Self::Blocked => mask(40, 3),
            }
    }

    /// This part of `source`, as perf words it.
    pub fn describe(self, source: u64) -> String {
        let text = match self {
            Self::Operation => either(source, &["", "LOAD", "STORE", "PFETCH", "EXEC"]),
            Self::Level => with_outcome(level(source), field(source, 5, 14)),
            Self::Snoop => {
                let bits = field(source, 19, 5) | field(source, 38, 2) << 5;
                either(bits, &["", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"])
            }
            Self::Tlb => {
                let bits = field(source, 26, 7);
                with_outcome(
                    either(bits, &["", "", "", "L1", "L2", "Walker", "Fault"]),
                    bits,
                )
            }
            Self::Locked => ["No", "", "Yes", ""][field(source, 24, 2) as usize].into(),
            Self::Blocked => either(field(source, 40, 3), &["", "Data", "Addr"]),
        };
        if text.is_empty() {
            NOT_KNOWN.into()
        } else {
            text
        }
    }
}

/// Newer CPUs give a level's number; older ones a bit for each level.
fn level(source: u64) -> String {
    const NUMBERED: [&str; 16] = [
        "",
        "L1",
        "L2",
        "L3",
        "L4",
        "L2 MHB",
        "Memory-side Cache",
        "L0",
        "Uncached",
        "CXL",
        "I/O",
        "Any cache",
        "LFB/MAB",
        "RAM",
        "PMEM",
        "",
    ];
    const BITS: [&str; 14] = [
        "",
        "",
        "",
        "L1",
        "LFB/MAB",
        "L2",
        "L3",
        "Local RAM",
        "Remote RAM (1 hop)",
        "Remote RAM (2 hops)",
        "Remote Cache (1 hop)",
        "Remote Cache (2 hops)",
        "I/O",
        "Uncached",
    ];
    const HOPS: [&str; 5] = [
        "",
        "core, same node ",
        "node, same socket ",
        "socket, same board ",
        "board ",
    ];
    match NUMBERED[field(source, 33, 4) as usize] {
        "" => either(field(source, 5, 14), &BITS),
        level => {
            let remote = if field(source, 37, 1) != 0 {
                "Remote "
            } else {
                ""
            };
            format!(
                "{remote}{}{level}",
                HOPS.get(field(source, 43, 3) as usize).unwrap_or(&"")
            )
        }
    }
}
