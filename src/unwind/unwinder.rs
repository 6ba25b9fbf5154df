//! The state that one worker keeps between samples.

use rustc_hash::FxHashMap;

use super::extent::{self, Extent};
use super::generated::{GeneratedCode, ProcessMemory};
use super::machine::Machine;
use super::rule::Rule;
use super::table::UnwindTable;
use super::walk::{Step, Walk};
use super::{Code, Frame, MAX_FRAMES, ManagedCode, Snapshot, cfi};
use crate::base::{Interner, StopReason};

/// The innermost frames, which change the most, are within this many cache lines.
const TOP_LINES: usize = 8;
/// About 6 MB. A full cache starts again.
const MAX_CACHED_ADDRESSES: usize = 200_000;
const MAX_CACHED_RULES: usize = 30_000;

/// Unwinds samples. It caches rules, but one sample never decides another's stack.
#[derive(Default)]
pub struct Unwinder {
    rules: Rules,
    steps: Vec<Step>,
    /// The address for lack of which the last stack was cut.
    missed: Option<u64>,
}

impl Unwinder {
    /// An unwinder for processes that still run, whose generated code it reads from `memory`.
    pub fn with_memory(memory: Box<dyn ProcessMemory>) -> Self {
        let mut unwinder = Self::default();
        unwinder.rules.generated = Some(GeneratedCode::new(memory));
        unwinder
    }

    /// Replaces `frames` with the user stack of `snapshot`, innermost first, and says why it ends.
    /// `code_at` says what the thread had mapped at an address.
    pub fn unwind<'t>(
        &mut self,
        snapshot: &Snapshot,
        code_at: impl FnMut(u64) -> Code<'t>,
        frames: &mut Vec<Frame>,
    ) -> StopReason {
        self.unwind_with(snapshot, code_at, None, frames)
    }

    /// The same for a process whose runtime may know the frames of its own code.
    #[inline]
    pub fn unwind_with<'t>(
        &mut self,
        snapshot: &Snapshot,
        code_at: impl FnMut(u64) -> Code<'t>,
        managed: Option<&mut dyn ManagedCode>,
        frames: &mut Vec<Frame>,
    ) -> StopReason {
        frames.clear();
        self.missed = None;
        if snapshot.registers.is_empty() {
            // A kernel thread has no user stack to cut.
            return StopReason::Complete;
        }
        let Some(machine) = Machine::of_thread(snapshot) else {
            frames.extend(first_frame(snapshot));
            return StopReason::Unsupported;
        };
        self.rules.trim();
        self.warm(machine, snapshot);
        self.steps.clear();
        let Some(walk) = Walk::new(machine, snapshot, code_at, &mut self.rules, &mut self.steps)
        else {
            return StopReason::Unsupported;
        };
        let reason;
        (reason, self.missed) = walk.with(managed.map(|it| it as _)).run();
        frames.extend(self.steps.iter().take(MAX_FRAMES).map(|step| step.frame));
        if self.steps.len() > MAX_FRAMES {
            return StopReason::DepthLimit;
        }
        reason
    }

    /// Brings the likely return addresses into the CPU's cache: mostly they are where the last sample
    /// had them. The walk would wait for each in turn, which adds 6% to a report of deep stack copies.
    fn warm(&self, machine: &Machine, snapshot: &Snapshot) {
        let sp = machine.sampled(snapshot, machine.sp).unwrap_or(0);
        let slots = self.steps.iter().filter_map(|step| step.slot);
        let bytes =
            slots.filter_map(|slot| snapshot.stack.get(slot.get().wrapping_sub(sp) as usize));
        let top = snapshot.stack.iter().step_by(64).take(TOP_LINES);
        std::hint::black_box(top.chain(bytes).fold(0, |sum, byte| sum ^ byte));
    }

    /// The parts of the stack that the last sample needed, in the order in which it did. If it was
    /// cut for lack of memory, the last part is a guess at where to look next time.
    pub fn extents(&self) -> Vec<Extent> {
        extent::of(&self.steps, self.missed)
    }

    /// The stack pointer in each frame of the last sample, where it is known.
    pub fn stack_pointers(&self) -> impl Iterator<Item = Option<u64>> {
        self.steps.iter().map(|step| step.sp)
    }

    /// Drops the cached rules, of which many may be for binaries that are long gone.
    pub fn forget_rules(&mut self) {
        self.rules.clear();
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

/// The rules met so far. Many addresses share one rule, so the rules in use stay in the CPU's cache.
#[derive(Default)]
pub(super) struct Rules {
    by_address: FxHashMap<(u64, u64), RuleId>,
    /// For where the tables have given an impossible caller.
    derived: FxHashMap<(u64, u64, bool), Option<RuleId>>,
    distinct: Interner<Rule>,
    generated: Option<GeneratedCode>,
    context: Option<cfi::Context>,
}

impl Rules {
    /// The rule for a frame whose address is at `offset`.
    #[inline]
    pub fn at(&mut self, table: &UnwindTable, offset: u64, exact: bool) -> RuleId {
        let key = (table.id() << 1 | u64::from(exact), offset);
        match self.by_address.get(&key) {
            Some(&id) => id,
            None => self.load(table, key, exact),
        }
    }

    #[cold]
    fn load(&mut self, table: &UnwindTable, key: (u64, u64), exact: bool) -> RuleId {
        let rule = table.rule(key.1, exact, self.context.get_or_insert_default());
        let id = RuleId(self.distinct.insert_full(rule).0 as u32);
        self.by_address.insert(key, id);
        id
    }

    /// The rule that the instructions at `offset` prove, if there is one.
    #[cold]
    pub fn derived(
        &mut self,
        machine: &Machine,
        table: &UnwindTable,
        offset: u64,
        exact: bool,
    ) -> Option<RuleId> {
        let derive = || {
            let rule = table.derived_rule(machine, offset, exact)?;
            Some(RuleId(self.distinct.insert_full(rule).0 as u32))
        };
        *self
            .derived
            .entry((table.id(), offset, exact))
            .or_insert_with(derive)
    }

    #[inline]
    pub fn get(&self, id: RuleId) -> &Rule {
        &self.distinct[id.0 as usize]
    }

    /// The rule for a frame in generated code, if one can be proved.
    pub fn generated(
        &mut self,
        machine: &Machine,
        sample: &Snapshot,
        frame: Frame,
    ) -> Option<RuleId> {
        let rule = self.generated.as_mut()?.rule(machine, sample, frame)?;
        Some(RuleId(self.distinct.insert_full(rule.clone()).0 as u32))
    }

    fn trim(&mut self) {
        if self.by_address.len() > MAX_CACHED_ADDRESSES || self.distinct.len() > MAX_CACHED_RULES {
            self.clear();
        }
    }

    fn clear(&mut self) {
        self.by_address.clear();
        self.derived.clear();
        self.distinct.clear();
    }
}
