//! One sample's walk from frame to frame.

mod caller;

use std::cell::RefCell;
use std::num::NonZeroU64;

use super::live::Watch;
use super::machine::{Machine, Registers, StackCopy, low_bits};
use super::rule::{General, Rule};
use super::unwinder::{RuleId, Rules};
use super::{Code, Frame, Snapshot};
use crate::base::StopReason::{self, BadFrame, Complete, StackExhausted};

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
    /// Where on the stack its address was, if that is known.
    pub slot: Option<NonZeroU64>,
    rule: Option<RuleId>,
}

/// The registers that nearly every rule makes do with.
#[derive(Clone, Copy)]
struct Cursor {
    frame: Frame,
    slot: Option<NonZeroU64>,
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
            slot: None,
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
        self.place = match self.locate(&mut frame) {
            Some(place) => place,
            // In `execve`, the registers are still those of a program whose code and stack are gone.
            None if self.stack.bytes.is_empty() => return Complete,
            None => Place::Missing,
        };
        self.push(frame, Some(self.at.sp), None, self.place);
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
            Code::File { table, offset } => self
                .rules
                .described_callee(table, offset)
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
            self.push(caller.frame, Some(caller.sp), caller.slot, self.place);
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
    fn push(&mut self, frame: Frame, sp: Option<u64>, slot: Option<NonZeroU64>, place: Place) {
        let rule = match place {
            Place::Rule(id) => Some(id),
            Place::Jit | Place::Missing => None,
        };
        self.steps.push(Step {
            frame,
            sp,
            slot,
            rule,
        });
    }

    fn rule(&self, place: Place) -> Option<&Rule> {
        match place {
            Place::Rule(id) => Some(self.rules.get(id)),
            Place::Jit | Place::Missing => None,
        }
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
            self.push(frame, sp.take(), None, place);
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
