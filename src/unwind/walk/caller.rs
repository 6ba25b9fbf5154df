//! The step from one frame to its caller, for each kind of rule.

use std::num::NonZeroU64;

use super::{CodeKind, Cursor, Walk, add};
use crate::base::StopReason::{self, BadFrame, Complete, NoRule, StackExhausted};
use crate::unwind::Code;
use crate::unwind::expression::Inputs;
use crate::unwind::machine::Registers;
use crate::unwind::rule::{Cfa, General, Plain, Recovery, Rule};

impl<'t, F: FnMut(u64) -> Code<'t>> Walk<'_, F> {
    /// The caller of the current frame, and the reason to give if it turns out to be impossible.
    #[inline]
    pub(super) fn caller(&mut self, code: CodeKind) -> Result<(Cursor, StopReason), StopReason> {
        let unproven = match code {
            CodeKind::File(_) => NoRule,
            CodeKind::Jit(_) if self.at.frame.exact => StopReason::JitEdge,
            CodeKind::Jit(_) => StopReason::JitFrame,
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
            Some(&Rule::StackSwitch { has_record }) => {
                let fp = self.at.fp.filter(|&fp| has_record && fp != 0);
                let caller = self.by_record(fp.ok_or(StopReason::StackSwitch)?)?;
                return Ok((caller, StopReason::StackSwitch));
            }
            Some(Rule::Derived(rule)) => self.by_derived(rule.clone())?,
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
            _ => at.fp,
        };
        Ok(Cursor {
            slot: slot.and_then(NonZeroU64::new),
            ..Cursor::returning(address, cfa, fp)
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
        let address = self.stack.word(fp.wrapping_add(8)).ok_or(StackExhausted)?;
        Ok(Cursor {
            slot: NonZeroU64::new(fp.wrapping_add(8)),
            sp_is_bound: true,
            ..Cursor::returning(address, fp.wrapping_add(16), self.stack.word(fp))
        })
    }
}
