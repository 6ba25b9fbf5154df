//! One sample's walk from frame to frame.

use std::cell::RefCell;

use super::expression::Inputs;
use super::live::Watch;
use super::machine::{Machine, Registers, StackCopy, low_bits};
use super::rule::{Cfa, General, Plain, Recovery, Rule};
use super::unwinder::{RuleId, Rules};
use super::{Code, Frame, Snapshot};
use crate::base::StopReason::{self, BadFrame, Complete, MissingBinary, NoRule, StackExhausted};

/// The largest stack copy holds no more return addresses than this.
const MAX_STEPS: usize = 8192;
/// A frame pointer further than this above the stack pointer is taken for an ordinary number.
const MAX_FRAME_BYTES: u64 = 16 << 20;

/// A frame of this size is often more than what is left of the copy.
const LARGE_FRAME_BYTES: u64 = 8 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub frame: Frame,
    /// Unknown for frames from the kernel's chain.
    pub sp: Option<u64>,
    rule: Option<RuleId>,
}

/// The registers that nearly every rule makes do with.
#[derive(Clone, Copy)]
struct Cursor {
    frame: Frame,
    sp: u64,
    /// On AArch64 a frame record may be anywhere in its frame, so it only bounds the caller's sp.
    sp_is_bound: bool,
    fp: Option<u64>,
    link: Option<u64>,
}

#[derive(Clone, Copy)]
enum Place {
    Rule(RuleId),
    Jit,
    Missing,
}

pub(super) struct Walk<'a, F> {
    machine: &'static Machine,
    snapshot: &'a Snapshot<'a>,
    stack: StackCopy<'a>,
    code_at: F,
    rules: &'a mut Rules,
    steps: &'a mut Vec<Step>,
    at: Cursor,
    place: Place,
    /// All registers as they were in the step with this index. Brought up to date only on demand.
    all: Option<(usize, Registers)>,
}

impl<'a, 't, F: FnMut(u64) -> Code<'t>> Walk<'a, F> {
    /// `None` if the sample lacks the instruction or stack pointer.
    pub fn new(
        machine: &'static Machine,
        snapshot: &'a Snapshot<'a>,
        code_at: F,
        rules: &'a mut Rules,
        steps: &'a mut Vec<Step>,
    ) -> Option<Self> {
        let sampled = |register| machine.sampled(snapshot, register);
        let at = Cursor {
            frame: Frame {
                address: sampled(machine.pc)?,
                exact: true,
            },
            sp: sampled(machine.sp)?,
            sp_is_bound: false,
            fp: sampled(machine.fp),
            link: machine.link.and_then(sampled),
        };
        let stack = StackCopy {
            start: at.sp,
            bytes: snapshot.stack,
            beyond: None,
        };
        Some(Self {
            machine,
            snapshot,
            stack,
            code_at,
            rules,
            steps,
            at,
            place: Place::Missing,
            all: None,
        })
    }

    /// Walks as far as the copy allows.
    pub fn run(&mut self) -> StopReason {
        let mut frame = self.at.frame;
        self.place = self.locate(&mut frame).unwrap_or(Place::Missing);
        self.push(frame, Some(self.at.sp), self.place);
        self.climb()
    }

    /// Whether the walk stopped in a frame that is large.
    pub fn is_in_large_frame(&self) -> bool {
        let Some(Rule::Plain(rule)) = self.rule(self.place) else {
            return false;
        };
        let size = self.cfa(rule).map(|cfa| cfa.wrapping_sub(self.at.sp));
        size.is_ok_and(|size| (LARGE_FRAME_BYTES..MAX_FRAME_BYTES).contains(&size))
    }

    /// Walks on in the thread's own memory, and says whether that reached its entry point.
    /// The frames found are kept only if every word read is trusted.
    pub fn run_live(&mut self, watch: &'a RefCell<Watch>) -> bool {
        let (walked, before) = (self.steps.len(), (self.at, self.place, self.all));
        self.stack.beyond = Some(watch);
        let whole = self.climb() == Complete && self.is_called_by_next(walked - 1);
        self.stack.beyond = None;
        if !whole || watch.borrow().evidence().is_none() {
            self.steps.truncate(walked);
            (self.at, self.place, self.all) = before;
        }
        whole
    }

    /// False if the call in the step after `index` is known to go to some other function.
    fn is_called_by_next(&mut self, index: usize) -> bool {
        let Some([callee, caller]) = self.steps[index..].first_chunk() else {
            return false;
        };
        let distance = callee.frame.address.wrapping_sub(caller.frame.address);
        match (self.code_at)(caller.frame.address) {
            Code::File { table, offset } => table
                .described_callee(offset)
                .is_none_or(|function| function.contains(&offset.wrapping_add(distance))),
            _ => true,
        }
    }

    fn climb(&mut self) -> StopReason {
        while self.steps.len() < MAX_STEPS {
            let place = self.place;
            let (mut caller, if_impossible) = match self.caller(place) {
                Ok(found) => found,

                Err(reason) => return reason,
            };
            let rises = caller.sp > self.at.sp || (caller.sp == self.at.sp && self.at.frame.exact);
            let possible =
                rises || caller.frame.exact || self.rule(place) == Some(&Rule::StackSwitch);
            self.place = match self.locate(&mut caller.frame) {
                Some(place) if possible => place,
                // Thread and coroutine libraries end their stacks with a return address of zero.
                None if caller.frame.address == 0
                    && if_impossible == BadFrame
                    && !self.at.frame.exact =>
                {
                    return Complete;
                }
                _ => return if_impossible,
            };
            self.push(caller.frame, Some(caller.sp), self.place);
            self.at = caller;
        }
        StopReason::DepthLimit
    }

    /// Finds the code of a frame, and removes any authentication code from its address.
    #[inline]
    fn locate(&mut self, frame: &mut Frame) -> Option<Place> {
        let back = u64::from(!frame.exact);
        for &bits in self.machine.address_bits {
            let address = low_bits(frame.address, bits);
            let place = match (self.code_at)(address.checked_sub(back)?) {
                Code::File { table, offset } => {
                    let id = self.rules.at(table, offset.wrapping_add(back), frame.exact);
                    match self.rules.get(id) {
                        Rule::NotAReturn => return None,
                        Rule::Root { trampoline: true }
                        | Rule::General(General { signal: true, .. }) => frame.exact = true,
                        _ => {}
                    }
                    Place::Rule(id)
                }
                Code::Jit => Place::Jit,
                Code::Missing => Place::Missing,
                Code::Unmapped => continue,
            };
            frame.address = address;
            return Some(place);
        }
        None
    }

    #[inline]
    fn push(&mut self, frame: Frame, sp: Option<u64>, place: Place) {
        let rule = match place {
            Place::Rule(id) => Some(id),
            Place::Jit | Place::Missing => None,
        };
        self.steps.push(Step { frame, sp, rule });
    }

    fn rule(&self, place: Place) -> Option<&Rule> {
        match place {
            Place::Rule(id) => Some(self.rules.get(id)),
            Place::Jit | Place::Missing => None,
        }
    }

    /// The caller of the current frame, and the reason to give if it turns out to be impossible.
    #[inline]
    fn caller(&mut self, place: Place) -> Result<(Cursor, StopReason), StopReason> {
        let id = match place {
            Place::Rule(id) => id,
            Place::Jit => return Ok((self.by_frame_pointer()?, NoRule)),
            Place::Missing => return Err(MissingBinary),
        };
        Ok(match self.rules.get(id) {
            Rule::Plain(rule) => (self.by_plain(rule)?, BadFrame),
            Rule::General(rule) => {
                let (caller, registers) = self.by_general(rule)?;
                self.all = Some((self.steps.len(), registers));
                (caller, BadFrame)
            }
            Rule::Root { .. } => return Err(Complete),
            // Register 0 holds a system call's result on both machines.
            Rule::Clone { .. } if self.all_registers().get(0) == Some(0) => return Err(Complete),
            Rule::Clone { parent } => (self.by_plain(parent)?, BadFrame),
            Rule::StackSwitch => match self.at.fp.ok_or(NoRule)? {
                0 => return Err(Complete),
                fp => (self.by_record(fp)?, NoRule),
            },
            &Rule::Undescribed { frameless, framed } => {
                (self.by_evidence(frameless, framed)?, NoRule)
            }
            Rule::NotAReturn => return Err(BadFrame),
        })
    }

    #[inline]
    fn cfa(&self, rule: &Plain) -> Result<u64, StopReason> {
        let at = &self.at;
        Ok(if rule.from_fp {
            add(at.fp.ok_or(BadFrame)?, rule.cfa)
        } else if at.sp_is_bound {
            let record = rule.record_slot().ok_or(NoRule)?;
            add(at.fp.ok_or(BadFrame)?, record.wrapping_neg())
        } else {
            add(at.sp, rule.cfa)
        })
    }

    #[inline]
    fn by_plain(&self, rule: &Plain) -> Result<Cursor, StopReason> {
        let (at, cfa) = (&self.at, self.cfa(rule)?);
        let address = match rule.return_slot.map(|slot| add(cfa, slot)) {
            Some(slot) if slot >= at.sp => self.stack.word(slot).ok_or(StackExhausted)?,
            _ => at.link.ok_or(BadFrame)?,
        };
        let fp = match rule.fp_slot.map(|slot| add(cfa, slot)) {
            // An epilogue's tables still name the slots that it has popped, which are not copied.
            Some(slot) if slot >= self.stack.start => self.stack.word(slot),
            _ => at.fp,
        };
        Ok(Cursor::returning(address, cfa, fp))
    }

    fn by_general(&self, rule: &General) -> Result<(Cursor, Registers), StopReason> {
        let (machine, stack) = (self.machine, self.stack);
        let registers = &self.all_registers();
        let inputs = Inputs {
            machine,
            registers,
            stack,
        };
        let cfa = match &rule.cfa {
            Cfa::Register(base, offset) => {
                (registers.get(*base).ok_or(BadFrame)?).wrapping_add_signed(*offset)
            }
            Cfa::Expression(code) => inputs.evaluate(code, None)?,
        };
        let mut caller = *registers;
        caller.set(machine.sp, Some(cfa));
        caller.set(machine.pc, None);
        for (register, recovery) in &rule.recoveries {
            let read = |slot: u64| match slot < stack.start && *register != machine.pc {
                true => registers.get(*register).ok_or(BadFrame),
                false => stack.word(slot).ok_or(StackExhausted),
            };
            let value = match recovery {
                Recovery::Lost => Err(BadFrame),
                Recovery::Slot(offset) => read(cfa.wrapping_add_signed(*offset)),
                Recovery::CfaPlus(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Recovery::Register(other) => registers.get(*other).ok_or(BadFrame),
                Recovery::SlotExpression(code) => inputs.evaluate(code, Some(cfa)).and_then(read),
                Recovery::Expression(code) => inputs.evaluate(code, Some(cfa)),
            };
            if *register == rule.return_column || *register == machine.sp {
                value?;
            }
            caller.set(*register, value.ok());
        }
        let address = caller.get(rule.return_column).ok_or(BadFrame)?;
        let sp = caller.get(machine.sp).ok_or(BadFrame)?;
        let mut cursor = Cursor::returning(address, sp, caller.get(machine.fp));
        if rule.signal {
            cursor.frame.exact = true;
            cursor.link = machine.link.and_then(|link| caller.get(link));
        }
        Ok((cursor, caller))
    }

    /// Replays the saves of the frames walked since all registers were last needed.
    fn all_registers(&self) -> Registers {
        let machine = self.machine;
        let sampled = || (0, Registers::sampled(machine, self.snapshot));
        let (from, mut registers) = self.all.unwrap_or_else(sampled);
        for [callee, caller] in self.steps[from..].array_windows() {
            if let Some(Rule::Plain(rule)) = callee.rule.map(|id| self.rules.get(id))
                && let Some(cfa) = caller.sp
            {
                for &(register, slot) in &rule.other_slots {
                    let slot = add(cfa, slot);
                    if slot >= self.stack.start {
                        registers.set(register, self.stack.word(slot));
                    }
                }
            }
        }
        registers.set(machine.pc, Some(self.at.frame.address));
        registers.set(
            machine.sp,
            Some(self.at.sp).filter(|_| !self.at.sp_is_bound),
        );
        registers.set(machine.fp, self.at.fp);
        if let Some(link) = machine.link {
            registers.set(link, self.at.link);
        }
        registers
    }

    fn by_frame_pointer(&self) -> Result<Cursor, StopReason> {
        let fp = self.at.fp.ok_or(NoRule)?;
        // Go on AArch64 keeps the record one word below its frame.
        let plausible =
            fp % 8 == 0 && fp.wrapping_add(8).wrapping_sub(self.at.sp) < MAX_FRAME_BYTES;
        if plausible {
            self.by_record(fp)
        } else {
            Err(NoRule)
        }
    }

    fn by_record(&self, fp: u64) -> Result<Cursor, StopReason> {
        let address = self.stack.word(fp.wrapping_add(8)).ok_or(StackExhausted)?;
        let mut caller = Cursor::returning(address, fp.wrapping_add(16), self.stack.word(fp));
        caller.sp_is_bound = self.machine.link.is_some();
        Ok(caller)
    }

    /// For a file's code without tables: takes a caller only if the call there fits.
    fn by_evidence(&mut self, frameless: bool, framed: bool) -> Result<Cursor, StopReason> {
        if frameless && let Some(caller) = self.caller_of_leaf() {
            return Ok(caller);
        }
        if !framed {
            return Err(NoRule);
        }
        let caller = self.by_frame_pointer()?;
        match (self.code_at)(self.machine.strip(caller.frame.address)) {
            // The frame pointer is some outer function's, and following it would skip callers.
            Code::File { table, offset } if table.described_callee(offset).is_some() => Err(NoRule),
            _ => Ok(caller),
        }
    }

    fn caller_of_leaf(&mut self) -> Option<Cursor> {
        let Cursor { frame, sp, fp, .. } = self.at;
        let caller = match self.machine.link {
            Some(_) => Cursor::returning(self.machine.strip(self.at.link?), sp, fp),
            None => Cursor::returning(self.stack.word(sp)?, sp.wrapping_add(8), fp),
        };
        let Code::File { table, offset } = (self.code_at)(caller.frame.address) else {
            return None;
        };
        let leaf = offset.wrapping_add(frame.address.wrapping_sub(caller.frame.address));
        table.calls_frameless_code(offset, leaf).then_some(caller)
    }

    /// Goes on with the kernel's frame-pointer walk, for as long as each function keeps a frame record.
    pub fn follow_kernel_chain(mut self) -> StopReason {
        let mut place = self.place;
        let Some((fp, joint)) = self.chain_joint() else {
            return StackExhausted;
        };
        // The first caller is the only one whose stack pointer follows from what is known.
        let mut sp = Some(fp.wrapping_add(16));
        if let Some(Rule::Plain(rule)) = self.rule(place) {
            sp = self.cfa(rule).ok();
            if sp
                .zip(rule.record_slot())
                .is_none_or(|(cfa, slot)| add(cfa, slot) != fp)
            {
                return StackExhausted;
            }
        }
        for address in self.snapshot.kernel_chain.iter().skip(joint) {
            let mut frame = Frame::returning(address);
            if !self.keeps_record(place) {
                break;
            }
            let Some(caller) = self.locate(&mut frame) else {
                break;
            };
            place = caller;
            self.push(frame, sp.take(), place);
        }
        match self.rule(place) {
            Some(Rule::Root { .. }) => Complete,
            _ => StackExhausted,
        }
    }

    /// The current frame pointer and the index in the kernel's chain of the return address beside it,
    /// if repeating the kernel's walk in the copy gives the kernel's frames and arrives there.
    fn chain_joint(&self) -> Option<(u64, usize)> {
        let (target, chain) = (self.at.fp?, self.snapshot.kernel_chain);
        let mut fp = self.machine.sampled(self.snapshot, self.machine.fp)?;
        for (index, address) in chain.iter().enumerate().skip(1) {
            if fp == target {
                return Some((fp, index));
            }
            let copied = self.stack.word(fp.wrapping_add(8))?;
            if self.machine.strip(copied) != self.machine.strip(address) {
                return None;
            }
            fp = self.stack.word(fp)?;
        }
        None
    }

    fn keeps_record(&self, place: Place) -> bool {
        match self.rule(place) {
            Some(Rule::Plain(rule)) => rule.has_record,
            Some(Rule::Undescribed { framed, .. }) => *framed,
            Some(rule) => *rule == Rule::StackSwitch,
            None => matches!(place, Place::Jit),
        }
    }
}

fn add(base: u64, offset: i32) -> u64 {
    base.wrapping_add_signed(offset.into())
}

impl Frame {
    fn returning(address: u64) -> Self {
        Self {
            address,
            exact: false,
        }
    }
}

impl Cursor {
    fn returning(address: u64, sp: u64, fp: Option<u64>) -> Self {
        Self {
            frame: Frame::returning(address),
            sp,
            sp_is_bound: false,
            fp,
            link: None,
        }
    }
}
