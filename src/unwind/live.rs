//! The stack of a thread that still runs, read from its memory.
//!
//! It gives the callers of a frame too large for any copy: `rustc` does nearly everything under two
//! frames of over 200 KB. A read comes later than its sample, so a word counts only if it had the
//! same value before the sample and after it, and in many reads.
//!
//! It also shows when the callers in an earlier stack have since been replaced.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::time::{ClockId, clock_gettime};

use super::walk::Step;

const PAGE: u64 = 4096;
/// How many reads must agree on a word. Each change multiplies it by [`DISTRUST`].
const AGREEING_READS: u32 = 16;
const DISTRUST: u32 = 32;
const BETWEEN_PROBES: Duration = Duration::from_micros(250);
/// Probing holds up a worker for about 5 ms, so it happens at most this often.
const BETWEEN_PROBATIONS_NS: u64 = 50_000_000;
const MAX_THREADS: usize = 32;
const MAX_PAGES: usize = 32;
const MAX_WORDS: usize = 4096;
/// How many of the outermost callers in an earlier stack are checked.
const CHECKED_CALLERS: usize = 256;

/// An address and the word that was read there.
pub(super) type Witnessed = (u64, u64);

#[derive(Default)]
pub(super) struct Live {
    threads: FxHashMap<u32, RefCell<Watch>>,
    next_probation: u64,
}

/// What has been read of one thread's stack.
pub(super) struct Watch {
    /// `None` if the thread is gone or may not be read.
    memory: Option<File>,
    pages: FxHashMap<u64, Page>,
    words: FxHashMap<u64, Word>,
    /// The address and stack pointer of each cut at which an earlier stack was found out of date.
    fickle: FxHashSet<(u64, Option<u64>)>,
    /// When the current sample was taken.
    time: u64,
    /// The words that the current sample relies on.
    used: Vec<Witnessed>,
    doubted: bool,
}

struct Page {
    bytes: Box<[u8; PAGE as usize]>,
    read_at: u64,
}

struct Word {
    value: u64,
    since: u64,
    until: u64,
    reads: u32,
    needed: u32,
}

impl Live {
    /// The thread's watch, made ready for a sample taken at `time`.
    pub fn watch(&mut self, tid: u32, time: u64) -> Option<&RefCell<Watch>> {
        if self.threads.len() >= MAX_THREADS && !self.threads.contains_key(&tid) {
            let idle = |watch: &RefCell<Watch>| watch.borrow().time + 1_000_000_000 < time;
            self.threads.retain(|_, watch| !idle(watch));
            if self.threads.len() >= MAX_THREADS {
                return None;
            }
        }
        let watch = self
            .threads
            .entry(tid)
            .or_insert_with(|| Watch::new(tid).into());
        watch.get_mut().begin(time);
        Some(watch)
    }

    /// Reads the words that were just met for the first time often enough to trust later samples.
    pub fn probe(&mut self, tid: u32) {
        let Some(watch) = self.threads.get_mut(&tid).map(RefCell::get_mut) else {
            return;
        };
        let is_new = |(address, _): &Witnessed| watch.words[address].reads < AGREEING_READS;
        if now() < self.next_probation || !watch.used.iter().any(is_new) {
            return;
        }
        let words = watch.used.clone();
        for _ in 0..AGREEING_READS {
            std::thread::sleep(BETWEEN_PROBES);
            watch.begin(now());
            if !words
                .iter()
                .all(|&(address, value)| watch.word(address) == Some(value))
            {
                break;
            }
        }
        self.next_probation = now() + BETWEEN_PROBATIONS_NS;
    }

    pub fn forget(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }
}

impl Watch {
    fn new(tid: u32) -> Self {
        Self {
            memory: File::open(format!("/proc/{tid}/mem")).ok(),
            pages: FxHashMap::default(),
            words: FxHashMap::default(),
            fickle: FxHashSet::default(),
            time: 0,
            used: Vec::new(),
            doubted: false,
        }
    }

    fn begin(&mut self, time: u64) {
        if self.words.len().max(self.fickle.len()) > MAX_WORDS {
            self.words.clear();
            self.fickle.clear();
        }
        self.time = time;
        self.used.clear();
        self.doubted = false;
    }

    /// The word as it is now. Check [`Watch::evidence`] before believing what follows from it.
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let (value, read_at) = self.read(address)?;
        let first = |needed| Word {
            value,
            since: read_at,
            until: read_at,
            reads: 1,
            needed,
        };
        let word = self.words.entry(address).or_insert(first(AGREEING_READS));
        if word.value != value {
            *word = first(word.needed.saturating_mul(DISTRUST));
        } else if word.until < read_at {
            word.until = read_at;
            word.reads = word.reads.saturating_add(1);
        }
        let trusted = word.since <= self.time && word.reads >= word.needed;
        if !trusted && word.needed > AGREEING_READS {
            return None;
        }
        self.doubted |= !trusted;
        self.used.push((address, value));
        Some(value)
    }

    /// The words read for the current sample, if all of them are trusted.
    pub fn evidence(&self) -> Option<&[Witnessed]> {
        (!self.doubted).then_some(&self.used)
    }

    /// Whether all of `words` are trusted to have held for the current sample too.
    pub fn confirms(&mut self, words: &[Witnessed]) -> bool {
        words
            .iter()
            .all(|&(address, value)| self.word(address) == Some(value))
            && !self.doubted
    }

    /// Whether `callers` (outermost first) are not to be taken for those of `cut`, because the
    /// thread is now under others, or once was after such a cut.
    pub fn refutes(&mut self, cut: &Step, callers: &[Step]) -> bool {
        let cut = (cut.frame.address, cut.sp);
        let is_replaced = |caller: &Step| {
            let now = caller.slot.and_then(|slot| self.read(slot.get()));
            // The high bits may be signed.
            now.is_some_and(|(value, _)| value as u32 != caller.frame.address as u32)
        };
        if callers.iter().take(CHECKED_CALLERS).any(is_replaced) {
            self.fickle.insert(cut);
        }
        self.fickle.contains(&cut)
    }

    /// A word as it was at some time after the sample, and that time.
    fn read(&mut self, address: u64) -> Option<(u64, u64)> {
        let (memory, start) = (self.memory.as_ref()?, address & !(PAGE - 1));
        if self.pages.len() >= MAX_PAGES && !self.pages.contains_key(&start) {
            self.pages.clear();
        }
        let page = self.pages.entry(start).or_insert_with(|| Page {
            bytes: Box::new([0; PAGE as usize]),
            read_at: 0,
        });
        if page.read_at <= self.time {
            memory.read_exact_at(&mut page.bytes[..], start).ok()?;
            page.read_at = now();
        }
        let word = page.bytes[(address - start) as usize..].first_chunk()?;
        Some((u64::from_le_bytes(*word), page.read_at))
    }
}

fn now() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
