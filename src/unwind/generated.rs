//! Rules for the generated code of processes that still run, derived from its instructions.
//!
//! The code is read later than the sample, and a runtime may have replaced it meanwhile. So a
//! rule is used only if its instructions were read both before the sample and after it, and were
//! the same each time.

use rustc_hash::FxHashMap;

use super::derive::{self, MAX_INSTRUCTION_BYTES};
use super::machine::Machine;
use super::rule::Rule;
use super::stack::PAGE;
use super::{Frame, Snapshot};

/// Runtimes add code to pages that hold some already, so changes are noted for each of these.
const LINE: usize = 64;
/// Past either of these, all is forgotten: 32 MB of code, and about as much for rules.
const MAX_PAGES: usize = 8192;
const MAX_RULES: usize = 200_000;

/// The memory of running processes.
pub trait ProcessMemory: Send {
    /// Fills `page` from a thread's `address`. Returns the times, on the samples' clock, between
    /// which it did so.
    fn read(&self, tid: u32, address: u64, page: &mut [u8; PAGE]) -> Option<(u64, u64)>;
}

pub(super) struct GeneratedCode {
    pages: PageCache,
    rules: FxHashMap<(u32, Frame), Derivation>,
}

struct PageCache {
    memory: Box<dyn ProcessMemory>,
    /// By pid and address.
    pages: FxHashMap<(u32, u64), Page>,
}

struct Page {
    /// `None` if it could not be read.
    bytes: Option<Box<[u8; PAGE]>>,
    /// When the last read began.
    read_at: u64,
    /// For each line, when the first of the reads that gave its present bytes ended.
    since: [u64; PAGE / LINE],
}

struct Derivation {
    rule: Option<Rule>,
    /// The pages that its instructions are in, each with a bit for every line that holds one.
    lines: Vec<(u64, u64)>,
    /// The newest of those lines' times.
    since: u64,
}

impl GeneratedCode {
    pub fn new(memory: Box<dyn ProcessMemory>) -> Self {
        let pages = FxHashMap::default();
        Self {
            pages: PageCache { memory, pages },
            rules: FxHashMap::default(),
        }
    }

    /// The rule for a frame of the sampled thread, if its instructions prove one.
    pub fn rule(&mut self, machine: &Machine, sample: &Snapshot, frame: Frame) -> Option<&Rule> {
        if self.pages.pages.len() > MAX_PAGES || self.rules.len() > MAX_RULES {
            self.pages.pages.clear();
            self.rules.clear();
        }
        let key = (sample.pid, frame);
        let is_current = |known: &Derivation| self.pages.since(sample, &known.lines) == known.since;
        if !self.rules.get(&key).is_some_and(is_current) {
            let derivation = self.pages.derive(machine, sample, frame);
            self.rules.insert(key, derivation);
        }
        let known = &self.rules[&key];
        known.rule.as_ref().filter(|_| known.since < sample.time)
    }
}

impl PageCache {
    fn derive(&mut self, machine: &Machine, sample: &Snapshot, frame: Frame) -> Derivation {
        let mut lines: Vec<(u64, u64)> = Vec::new();
        let mut fetch = |address: u64| {
            let mut code = Vec::new();
            let (first, within) = split(address);
            for (start, from) in [(first, within), (first.checked_add(PAGE as u64)?, 0)] {
                let wanted = MAX_INSTRUCTION_BYTES - code.len();
                let page = (wanted > 0).then(|| self.page(sample, start).bytes.as_deref());
                let Some(page) = page.flatten() else { break };
                code.extend(page[from..].iter().take(wanted));
            }
            let instruction = (machine.idioms.decode)(&code, address);
            let len = instruction.as_ref().map_or(1, |found| found.len as u64);
            for (page, within) in [address, address + len - 1].map(split) {
                match lines.iter_mut().find(|(known, _)| *known == page) {
                    Some((_, bits)) => *bits |= 1 << (within / LINE),
                    None => lines.push((page, 1 << (within / LINE))),
                }
            }
            instruction
        };
        let rule = derive::from_exit(machine, frame.address, frame.exact, &mut fetch);
        let since = self.since(sample, &lines);
        Derivation { rule, lines, since }
    }

    /// The time since which all of `lines` have been as they are after `sample`.
    fn since(&mut self, sample: &Snapshot, lines: &[(u64, u64)]) -> u64 {
        let mut newest = 0;
        for &(address, mut bits) in lines {
            let page = self.page(sample, address);
            while bits != 0 {
                newest = newest.max(page.since[bits.trailing_zeros() as usize]);
                bits &= bits - 1;
            }
        }
        newest
    }

    /// A page as it was at some time after `sample`.
    fn page(&mut self, sample: &Snapshot, address: u64) -> &Page {
        let page = self.pages.entry((sample.pid, address)).or_insert(Page {
            bytes: None,
            read_at: 0,
            since: [0; _],
        });
        if page.read_at <= sample.time {
            let mut bytes = Box::new([0; PAGE]);
            let times = self.memory.read(sample.tid, address, &mut bytes);
            let (before, after) = times.unwrap_or((sample.time + 1, sample.time + 1));
            let old = std::mem::replace(&mut page.bytes, times.map(|_| bytes));
            for (line, since) in page.since.iter_mut().enumerate() {
                let [old, new] = [&old, &page.bytes]
                    .map(|bytes| bytes.as_ref().map(|bytes| &bytes[line * LINE..][..LINE]));
                if old != new {
                    *since = after;
                }
            }
            page.read_at = before;
        }
        page
    }
}

/// The start of an address's page, and its place in it.
fn split(address: u64) -> (u64, usize) {
    let within = address as usize % PAGE;
    (address - within as u64, within)
}
