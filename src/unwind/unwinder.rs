//! The state that one worker keeps between samples.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::history::History;
use super::live::{Live, Witnessed};
use super::machine::Machine;
use super::rule::Rule;
use super::table::UnwindTable;
use super::walk::{Step, Walk};
use super::{Code, Frame, MAX_FRAMES, Snapshot, cfi};
use crate::base::{Interner, StopReason};
use crate::format::Registers;

/// The innermost frames, which change the most, are within this many cache lines.
const TOP_LINES: usize = 8;
/// About 6 MB. A full cache starts again.
const MAX_CACHED_PLACES: usize = 200_000;
const MAX_CACHED_RULES: usize = 30_000;

/// Unwinds samples. Give it all samples of a thread, in time order: it learns from earlier ones.
#[derive(Default)]
pub struct Unwinder {
    rules: Rules,
    history: History,
    live: Option<Live>,
    steps: Vec<Step>,
    /// The live memory on which `steps` rest.
    witnessed: Vec<Witnessed>,
}

impl Unwinder {
    /// An unwinder for threads that still run, which may read their memory to get past large frames.
    /// Sample times must be from `CLOCK_MONOTONIC`.
    pub fn live() -> Self {
        Self {
            live: Some(Live::default()),
            ..Self::default()
        }
    }

    /// Replaces `frames` with the user stack of `snapshot`, innermost first, and says why it ends.
    /// `code_at` says what the thread had mapped at an address.
    pub fn unwind<'t>(
        &mut self,
        snapshot: &Snapshot,
        code_at: impl FnMut(u64) -> Code<'t>,
        frames: &mut Vec<Frame>,
    ) -> StopReason {
        frames.clear();
        if snapshot.registers.is_empty() {
            // A kernel thread has no user stack to cut.
            return StopReason::Complete;
        }
        let Some(machine) =
            Machine::of(snapshot.arch).filter(|_| snapshot.abi == Registers::ABI_64)
        else {
            frames.extend(first_frame(snapshot));
            return StopReason::NoRule;
        };
        self.rules.trim();
        self.warm(machine, snapshot);
        self.steps.clear();
        self.witnessed.clear();
        let mut reason = self.walk(machine, snapshot, code_at);
        if reason == StopReason::StackExhausted && self.join(snapshot) {
            reason = StopReason::Complete;
        }
        if reason == StopReason::Complete {
            self.history
                .remember(snapshot.tid, &self.steps, &self.witnessed);
        }
        frames.extend(self.steps.iter().take(MAX_FRAMES).map(|step| step.frame));
        if self.steps.len() > MAX_FRAMES {
            return StopReason::DepthLimit;
        }
        reason
    }

    /// Brings the likely return addresses into the CPU's cache: mostly they are where the last sample
    /// had them. The walk would wait for each in turn.
    fn warm(&self, machine: &Machine, snapshot: &Snapshot) {
        let sp = machine.sampled(snapshot, machine.sp).unwrap_or(0);
        let slots = self.steps.iter().filter_map(|step| step.slot);
        let bytes =
            slots.filter_map(|slot| snapshot.stack.get(slot.get().wrapping_sub(sp) as usize));
        let top = snapshot.stack.iter().step_by(64).take(TOP_LINES);
        std::hint::black_box(top.chain(bytes).fold(0, |sum, byte| sum ^ byte));
    }

    fn walk<'t>(
        &mut self,
        machine: &'static Machine,
        snapshot: &Snapshot,
        code_at: impl FnMut(u64) -> Code<'t>,
    ) -> StopReason {
        let Some(mut walk) =
            Walk::new(machine, snapshot, code_at, &mut self.rules, &mut self.steps)
        else {
            return StopReason::NoRule;
        };
        let reason = walk.run();
        if reason != StopReason::StackExhausted {
            return reason;
        }
        let live = self.live.as_mut().filter(|_| walk.is_in_large_frame());
        let watch = live.and_then(|live| live.watch(snapshot.tid, snapshot.time));
        let promising = watch.filter(|watch| walk.run_live(watch));
        if let Some(watch) = promising
            && let Some(evidence) = watch.borrow().evidence()
        {
            self.witnessed.extend(evidence);
            return StopReason::Complete;
        }
        let (reason, promising) = (walk.follow_kernel_chain(), promising.is_some());
        if let Some(live) = self.live.as_mut().filter(|_| promising && reason.is_cut()) {
            live.probe(snapshot.tid);
        }
        reason
    }

    /// Adds the callers that the thread's earlier stack shows, if what it relied on still holds.
    fn join(&mut self, snapshot: &Snapshot) -> bool {
        let Some((callers, witnessed)) = self.history.callers(snapshot, &self.steps) else {
            return false;
        };
        let live = self.live.as_mut().filter(|_| !snapshot.stack.is_empty());
        let watch = live.and_then(|live| live.watch(snapshot.tid, snapshot.time));
        let holds = match (watch.map(RefCell::borrow_mut), self.steps.last()) {
            (Some(mut watch), Some(cut)) => {
                watch.confirms(witnessed) && !watch.refutes(cut, callers)
            }
            _ => witnessed.is_empty(),
        };
        if !holds {
            return false;
        }
        self.steps.extend(callers.iter().rev());
        self.witnessed.extend(witnessed);
        true
    }

    /// Drops what is known of a thread that exited or called exec.
    pub fn forget_thread(&mut self, tid: u32) {
        self.history.forget(tid);
        if let Some(live) = &mut self.live {
            live.forget(tid);
        }
    }

    /// Drops the cached rules, of which many may be for binaries that are long gone.
    pub fn forget_rules(&mut self) {
        self.rules.clear();
    }

    /// Drops all that earlier samples could contribute to later stacks. Cached rules stay.
    pub fn reset(&mut self) {
        self.history.clear();
    }
}

/// All that can be said of code that is not unwound.
fn first_frame(snapshot: &Snapshot) -> Option<Frame> {
    let sampled =
        Machine::of(snapshot.arch).and_then(|machine| machine.sampled(snapshot, machine.pc));
    let address = sampled.or(snapshot.kernel_chain.get(0))?;
    Some(Frame {
        address,
        exact: true,
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RuleId(u32);

/// The rules met so far. Many places share one rule, so the rules in use stay in the CPU's cache.
#[derive(Default)]
pub(super) struct Rules {
    by_place: FxHashMap<(u64, u64), RuleId>,
    distinct: Interner<Rule>,
    callees: FxHashMap<(u64, u64), Option<RangeInclusive<u64>>>,
    context: Option<cfi::Context>,
}

impl Rules {
    /// The rule for a frame whose address is at `offset`.
    #[inline]
    pub fn at(&mut self, table: &UnwindTable, offset: u64, exact: bool) -> RuleId {
        let place = (table.id() << 1 | u64::from(exact), offset);
        match self.by_place.get(&place) {
            Some(&id) => id,
            None => self.load(table, place, exact),
        }
    }

    #[cold]
    fn load(&mut self, table: &UnwindTable, place: (u64, u64), exact: bool) -> RuleId {
        let rule = table.rule(place.1, exact, self.context.get_or_insert_default());
        let id = RuleId(self.distinct.insert_full(rule).0 as u32);
        self.by_place.insert(place, id);
        id
    }

    #[inline]
    pub fn get(&self, id: RuleId) -> &Rule {
        &self.distinct[id.0 as usize]
    }

    /// [`UnwindTable::described_callee`], cached.
    pub fn described_callee(
        &mut self,
        table: &UnwindTable,
        offset: u64,
    ) -> Option<&RangeInclusive<u64>> {
        let callee = self.callees.entry((table.id(), offset));
        callee
            .or_insert_with(|| table.described_callee(offset))
            .as_ref()
    }

    fn trim(&mut self) {
        let places = self.by_place.len() + self.callees.len();
        if places > MAX_CACHED_PLACES || self.distinct.len() > MAX_CACHED_RULES {
            self.clear();
        }
    }

    fn clear(&mut self) {
        self.callees.clear();
        self.by_place.clear();
        self.distinct.clear();
    }
}
