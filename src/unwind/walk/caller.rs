//! The step from one frame to its caller, for each kind of rule.

use std::num::NonZeroU64;

use super::{CodeKind, Cursor, Step, Walk, add};
use crate::base::StopReason::{self, BadFrame, Complete, NoRule, StackExhausted};
use crate::unwind::expression::Inputs;
use crate::unwind::machine::Registers;
use crate::unwind::rule::{Cfa, General, Plain, Recovery, Resumption, Rule};
use crate::unwind::{Code, Exit, FrameState, Goroutine};

impl<'t, F: FnMut(u64) -> Code<'t>> Walk<'_, F> {
    /// The caller of the current frame, and the reason to give if it turns out to be impossible.
    #[inline]
    pub(super) fn caller(&mut self, code: CodeKind) -> Result<(Cursor, StopReason), StopReason> {
        let unproven = match code {
            CodeKind::File(_) => NoRule,
            CodeKind::Jit(_) if self.at.frame.exact => StopReason::JitEdge,
            CodeKind::Jit(_) => StopReason::JitFrame,
            CodeKind::Managed => return Ok((self.by_managed()?, StopReason::JitEdge)),
            CodeKind::Probes => return Err(StopReason::ReturnProbe),
            CodeKind::Missing => return Err(StopReason::MissingBinary),
        };
        let caller = match self.rule(code) {
            Some(Rule::Plain(rule)) => return Ok((self.by_plain(rule)?, BadFrame)),
            Some(Rule::General(rule)) => {
                let (caller, registers) = self.by_general(rule)?;
                self.all = Some((self.steps.len(), registers));
                return Ok((caller, BadFrame));
            }
            Some(Rule::Root { .. }) => return Err(Complete),
            // Register 0 holds a system call's result on both machines.
            Some(Rule::Clone { .. }) if self.all_registers().get(0) == Some(0) => {
                return Err(Complete);
            }
            Some(Rule::Clone { parent }) => return Ok((self.by_plain(parent)?, BadFrame)),
            Some(Rule::NotAReturn { .. }) => return Err(BadFrame),
            Some(&Rule::StackSwitch {
                has_record,
                resumption,
            }) => {
                if let Some(caller) = resumption.and_then(|it| self.by_goroutine(it)) {
                    return Ok((caller, StopReason::StackSwitch));
                }
                let fp = self.at.fp.filter(|&fp| has_record && fp != 0);
                let caller = self.by_record(fp.ok_or(StopReason::StackSwitch)?)?;
                return Ok((caller, StopReason::StackSwitch));
            }
            Some(Rule::Derived(rule)) => self.by_derived(rule.clone())?,
            Some(&Rule::Indirect(exit)) => {
                let caller = self.with_state(|state| Cursor::by_exit(state, exit));
                Some(caller.map_err(|why| if why == StackExhausted { why } else { unproven })?)
            }
            Some(Rule::InRegister) => None,
            Some(&Rule::Undescribed { frameless, framed }) => {
                self.by_evidence(frameless, framed)?
            }
            None => self.by_jit_convention()?,
        };
        let caller = caller.map_or_else(|| self.by_runtime(), |caller| Ok(Some(caller)))?;
        Ok((caller.ok_or(unproven)?, unproven))
    }

    #[inline]
    pub(super) fn cfa(&self, rule: &Plain) -> Result<u64, StopReason> {
        let at = &self.at;
        Ok(if rule.from_fp {
            add(at.fp.ok_or(BadFrame)?, rule.cfa)
        } else if at.sp_is_bound && self.machine.link.is_some() {
            let record = rule.record_slot().ok_or(NoRule)?;
            add(at.fp.ok_or(BadFrame)?, record.wrapping_neg())
        } else {
            // What code with tables calls keeps to the ABI, so on x86-64 the bound is exact.
            add(at.sp, rule.cfa)
        })
    }

    #[inline]
    pub(super) fn by_plain(&self, rule: &Plain) -> Result<Cursor, StopReason> {
        let (at, cfa) = (&self.at, self.cfa(rule)?);
        let slot = rule
            .return_slot
            .map(|slot| add(cfa, slot))
            .filter(|&slot| slot >= at.sp);
        let address = match slot {
            Some(slot) => self.stack.word(slot).ok_or(StackExhausted)?,
            None => at.link.ok_or(BadFrame)?,
        };
        let fp = match rule.fp_slot.map(|slot| add(cfa, slot)) {
            // An epilogue's tables still name the slots that it has popped, which are not copied.
            Some(slot) if slot >= self.floor => self.stack.word(slot),
            // On AArch64, Go keeps the record of a live frame below its stack pointer.
            Some(slot) if at.fp == Some(slot) => None,
            _ => at.fp,
        };
        Ok(Cursor {
            slot: slot.and_then(NonZeroU64::new),
            ..Cursor::returning(address, cfa, fp)
        })
    }

    /// Goes on in the stack of the goroutine that a system stack works for.
    fn by_goroutine(&mut self, resumption: Resumption) -> Option<Cursor> {
        // Its descriptor says only where it left its stack last.
        let is_switch =
            |step: &Step| matches!(self.rule(step.code), Some(Rule::StackSwitch { .. }));
        let is_first = !self.steps.iter().rev().skip(1).any(is_switch);
        let Goroutine { sp, pc } = self.snapshot.goroutine.filter(|_| is_first)?;
        let caller = match resumption {
            Resumption::InCaller => Cursor::returning(pc, sp, None),
            Resumption::InFrame(size) => {
                let slot = sp.checked_add(size)?;
                Cursor::returning(self.stack.word(slot)?, slot.wrapping_add(8), None)
            }
        };
        self.floor = sp;
        Some(caller)
    }

    fn by_managed(&mut self) -> Result<Cursor, StopReason> {
        let managed = self.managed.take().ok_or(BadFrame)?;
        let caller = self.with_state(|state| {
            let exit = managed.exit(state)?;
            exit.map(|exit| Cursor::by_exit(state, exit)).transpose()
        });
        self.managed = Some(managed);
        caller?.ok_or_else(|| {
            self.steps.truncate(self.steps.len().max(2) - 1);
            StopReason::JitEdge
        })
    }

    fn with_state<T>(&self, act: impl FnOnce(&FrameState) -> T) -> T {
        act(&FrameState {
            depth: self.steps.len() - 1,
            frame: self.at.frame,
            sp: self.at.sp,
            is_sp_known: !self.at.sp_is_bound,
            fp: self.at.fp,
            machine: self.machine,
            stack: &self.stack,
            other_register: &|register| self.all_registers().get(register),
        })
    }

    fn by_general(&self, rule: &General) -> Result<(Cursor, Registers), StopReason> {
        let (machine, stack) = (self.machine, &self.stack);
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
            let read = |slot: u64| match slot < self.floor && *register != machine.pc {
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
            if let Some(Rule::Plain(rule)) = self.rule(callee.code)
                && let Some(cfa) = caller.sp
            {
                for &(register, slot) in &rule.other_slots {
                    let slot = add(cfa, slot);
                    if slot >= self.floor {
                        registers.set(register, self.stack.word(slot));
                    }
                }
            }
        }
        registers.set(machine.pc, Some(self.at.frame.address));
        registers.set(
            machine.sp,
            (!self.at.sp_is_bound || machine.link.is_none()).then_some(self.at.sp),
        );
        registers.set(machine.fp, self.at.fp);
        if let Some(link) = machine.link {
            registers.set(link, self.at.link);
        }
        registers
    }

    pub(super) fn by_record(&self, fp: u64) -> Result<Cursor, StopReason> {
        let slot = fp.wrapping_add(self.machine.word);
        let address = self.stack.word(slot).ok_or(StackExhausted)?;
        Ok(Cursor {
            slot: NonZeroU64::new(slot),
            sp_is_bound: true,
            ..Cursor::returning(
                address,
                slot.wrapping_add(self.machine.word),
                self.stack.word(fp),
            )
        })
    }
}

impl Cursor {
    fn by_exit(state: &FrameState, exit: Exit) -> Result<Self, StopReason> {
        let address = state.evaluate(exit.pc)?;
        let [sp, fp] = [exit.sp, exit.fp].map(|source| state.evaluate(source?).ok());
        Ok(Self {
            sp_is_bound: sp.is_none(),
            ..Self::returning(address, sp.unwrap_or(state.sp.wrapping_add(8)), fp)
        })
    }
}
