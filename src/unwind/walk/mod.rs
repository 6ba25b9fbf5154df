//! One sample's walk from frame to frame.

mod caller;
mod kernel_chain;
mod skid;
mod undescribed;

use std::num::NonZeroU64;

use super::machine::{Machine, Registers, low_bits};
use super::rule::{General, Rule};
use super::stack::Stack;
use super::unwinder::{RuleId, Rules};
use super::{Code, Frame, MAX_FRAMES, ManagedCode, Snapshot};
use crate::base::StopReason::{self, BadFrame, Complete, NoStack, StackExhausted};

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub frame: Frame,
    /// Unknown for frames from the kernel's chain.
    pub sp: Option<u64>,
    /// Where on the stack its address was, if that is known.
    pub slot: Option<NonZeroU64>,
    code: CodeKind,
}

/// The few registers that nearly every rule needs.
#[derive(Clone, Copy)]
struct Cursor {
    frame: Frame,
    slot: Option<NonZeroU64>,
    sp: u64,
    /// `sp` is only the lowest that it can be. On AArch64 a frame record may be anywhere in its
    /// frame, and generated code may move the stack pointer on its way out.
    sp_is_bound: bool,
    fp: Option<u64>,
    link: Option<u64>,
}

/// What is known of a frame's code.
#[derive(Clone, Copy, Debug)]
enum CodeKind {
    File(RuleId),
    Jit(Option<RuleId>),
    Managed,
    Probes,
    Missing,
}

pub(super) struct Walk<'a, F> {
    machine: &'static Machine,
    snapshot: &'a Snapshot<'a>,
    stack: Stack<'a>,
    /// The stack pointer of the innermost interrupted frame so far. What lies below it is dead.
    floor: u64,
    code_at: F,
    managed: Option<&'a mut dyn ManagedCode>,
    rules: &'a mut Rules,
    steps: &'a mut Vec<Step>,
    at: Cursor,
    code: CodeKind,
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
        Some(Self {
            machine,
            snapshot,
            stack: Stack::new(at.sp, snapshot.stack, snapshot.pages, machine.word),
            floor: at.sp,
            code_at,
            managed: None,
            rules,
            steps,
            at,
            code: CodeKind::Missing,
            all: None,
        })
    }

    pub fn with(self, managed: Option<&'a mut dyn ManagedCode>) -> Self {
        Self { managed, ..self }
    }

    /// Says why the stack ends and, if that was for lack of memory, which address was wanted.
    pub fn run(mut self) -> (StopReason, Option<u64>) {
        let mut frame = self.at.frame;
        self.code = match self.locate(&mut frame) {
            Some(code) => code,
            // In `execve`, the registers are still those of a program whose code and stack are gone.
            None if self.stack.is_empty() => return (Complete, None),
            None => CodeKind::Missing,
        };
        self.push(frame, Some(self.at.sp), None, self.code);
        if self.snapshot.has_skid && !self.is_first_step_confirmed() {
            return (StopReason::Skid, None);
        }
        let reason = self.climb();
        if reason != StackExhausted {
            return (reason, None);
        }
        let missed = self.stack.missed();
        match self.follow_kernel_chain() {
            true => (Complete, None),
            false if self.stack.is_empty() => (NoStack, None),
            false => (StackExhausted, missed),
        }
    }

    fn climb(&mut self) -> StopReason {
        // The depth of the last frame for which its tables were given up.
        let mut doubted = 0;
        while self.steps.len() <= MAX_FRAMES {
            let code = self.code;
            let (mut caller, if_impossible) = match self.caller(code) {
                Ok(found) => found,
                Err(_) if doubted == self.steps.len() => return BadFrame,
                Err(reason) => return reason,
            };
            let if_impossible = if doubted == self.steps.len() {
                BadFrame
            } else {
                if_impossible
            };
            let rises = caller.sp > self.at.sp || (caller.sp == self.at.sp && self.at.frame.exact);
            let switches = || matches!(self.rule(code), Some(Rule::StackSwitch { .. }));
            let possible = rises || caller.frame.exact || switches();
            if caller.frame.exact {
                self.floor = caller.sp;
            }
            let mut found = self.locate(&mut caller.frame);
            if matches!(found, Some(CodeKind::Probes)) && !caller.frame.exact {
                let Some(address) = self.probed_return(&caller) else {
                    return StopReason::ReturnProbe;
                };
                caller.frame.address = address;
                found = self.locate(&mut caller.frame);
            }
            self.code = match found {
                Some(code) if possible => code,
                None if if_impossible == BadFrame && self.ends_stack(caller.frame.address) => {
                    return Complete;
                }
                _ if if_impossible == BadFrame && doubted != self.steps.len() => {
                    doubted = self.steps.len();
                    match self.rule_by_instructions() {
                        Some(rule) => self.code = CodeKind::File(rule),
                        None => return BadFrame,
                    }
                    continue;
                }
                _ => return if_impossible,
            };
            self.push(caller.frame, Some(caller.sp), caller.slot, self.code);
            self.at = caller;
        }
        StopReason::DepthLimit
    }

    /// For a frame whose tables give an impossible caller, as those of assembly may.
    #[cold]
    fn rule_by_instructions(&mut self) -> Option<RuleId> {
        let Frame { address, exact } = self.at.frame;
        let back = u64::from(!exact);
        let Code::File { table, offset } = (self.code_at)(address.wrapping_sub(back)) else {
            return None;
        };
        (self.rules).derived(self.machine, table, offset.wrapping_add(back), exact)
    }

    /// Thread and fiber libraries give the first function of a stack a return address of zero, or
    /// that of a function to run afterwards. A leaf's tables are too often wrong to show that.
    fn ends_stack(&mut self, address: u64) -> bool {
        let starts_function = match (self.code_at)(address) {
            Code::File { table, offset } => {
                let rule = self.rules.at(table, offset, false);
                matches!(self.rules.get(rule), Rule::NotAReturn { starts_function } if *starts_function)
            }
            _ => false,
        };
        !self.at.frame.exact && (address == 0 || starts_function)
    }

    /// Finds the code of a frame, and removes any authentication code from its address.
    #[inline]
    fn locate(&mut self, frame: &mut Frame) -> Option<CodeKind> {
        let back = u64::from(!frame.exact);
        for &bits in self.machine.address_bits {
            let address = low_bits(frame.address, bits);
            let code = match (self.code_at)(address.checked_sub(back)?) {
                Code::File { table, offset } => {
                    let id = self.rules.at(table, offset.wrapping_add(back), frame.exact);
                    match self.rules.get(id) {
                        Rule::NotAReturn { .. } => return self.probes_at(address),
                        Rule::Root { trampoline: true }
                        | Rule::General(General { signal: true, .. }) => frame.exact = true,
                        _ => {}
                    }
                    CodeKind::File(id)
                }
                Code::Jit { .. } if self.managed.as_ref().is_some_and(|it| it.owns(address)) => {
                    CodeKind::Managed
                }
                Code::Jit { .. } => {
                    let frame = Frame { address, ..*frame };
                    CodeKind::Jit(self.rules.generated(self.machine, self.snapshot, frame))
                }
                Code::Missing => CodeKind::Missing,
                Code::Probes => CodeKind::Probes,
                Code::Unmapped => match self.probes_at(address) {
                    Some(code) => code,
                    None => continue,
                },
            };
            frame.address = address;
            return Some(code);
        }
        None
    }

    /// The trampoline of return probes is the first byte of its page, so no call precedes it.
    #[cold]
    fn probes_at(&mut self, address: u64) -> Option<CodeKind> {
        matches!((self.code_at)(address), Code::Probes).then_some(CodeKind::Probes)
    }

    #[inline]
    fn push(&mut self, frame: Frame, sp: Option<u64>, slot: Option<NonZeroU64>, code: CodeKind) {
        self.steps.push(Step {
            frame,
            sp,
            slot,
            code,
        });
    }

    fn rule(&self, code: CodeKind) -> Option<&Rule> {
        match code {
            CodeKind::File(id) | CodeKind::Jit(Some(id)) => Some(self.rules.get(id)),
            CodeKind::Jit(None) | CodeKind::Managed | CodeKind::Probes | CodeKind::Missing => None,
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
            slot: None,
            sp_is_bound: false,
            fp,
            link: None,
        }
    }
}
