//! The step from one frame to its caller, for each kind of rule.

use std::num::NonZeroU64;

use super::{Cursor, MAX_FRAME_BYTES, Place, Step, Walk, add};
use crate::base::StopReason::{self, BadFrame, Complete, MissingBinary, NoRule, StackExhausted};
use crate::unwind::expression::Inputs;
use crate::unwind::machine::Registers;
use crate::unwind::rule::{Cfa, General, Plain, Recovery, Rule};
use crate::unwind::{Code, Frame};

impl<'t, F: FnMut(u64) -> Code<'t>> Walk<'_, F> {
    /// The caller of the current frame, and the reason to give if it turns out to be impossible.
    #[inline]
    pub(super) fn caller(&mut self, place: Place) -> Result<(Cursor, StopReason), StopReason> {
        let id = match place {
            Place::Rule(id) => id,
            Place::Jit => return Ok((self.by_jit_convention()?, NoRule)),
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
    pub(super) fn cfa(&self, rule: &Plain) -> Result<u64, StopReason> {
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
            Some(slot) if slot >= self.stack.start => self.stack.word(slot),
            _ => at.fp,
        };
        Ok(Cursor {
            slot: slot.and_then(NonZeroU64::new),
            ..Cursor::returning(address, cfa, fp)
        })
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

    /// Python's trampolines on x86-64 only align the stack and call; other JIT code keeps a frame pointer.
    fn by_jit_convention(&mut self) -> Result<Cursor, StopReason> {
        let Cursor { frame, sp, fp, .. } = self.at;
        let called_a_file = || matches!(self.steps[..], [.., Step { rule: Some(_), .. }, _]);
        let slots: &[u64] = match self.machine.link {
            None if frame.exact => &[8, 0],
            None if called_a_file() => &[8],
            _ => &[],
        };
        for slot in slots.iter().map(|&slot| sp.wrapping_add(slot)) {
            let address = self.stack.word(slot).ok_or(StackExhausted)?;
            if let Code::File { table, offset } = (self.code_at)(address)
                && table.is_python()
                && table.follows_call(offset)
            {
                return Ok(Cursor::returning(address, slot.wrapping_add(8), fp));
            }
        }
        self.by_frame_pointer()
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
        caller.slot = NonZeroU64::new(fp.wrapping_add(8));
        caller.sp_is_bound = self.machine.link.is_some();
        Ok(caller)
    }

    /// For a file's code without tables: takes a caller only if the call there fits.
    fn by_evidence(&mut self, frameless: bool, framed: bool) -> Result<Cursor, StopReason> {
        if frameless && let Some(caller) = self.caller_of_leaf().or_else(|| self.caller_by_link()) {
            return Ok(caller);
        }
        if !framed {
            return Err(NoRule);
        }
        let caller = self.by_frame_pointer()?;
        match (self.code_at)(self.machine.strip(caller.frame.address)) {
            // The frame pointer is some outer function's, and following it would skip callers.
            Code::File { table, offset }
                if self.rules.described_callee(table, offset).is_some() =>
            {
                Err(NoRule)
            }
            _ => Ok(caller),
        }
    }

    /// A function's own calls leave the link register pointing into itself. So if it points into code
    /// with tables, it still holds the caller. This is how the AArch64 vdso is left.
    fn caller_by_link(&mut self) -> Option<Cursor> {
        let Cursor { sp, fp, link, .. } = self.at;
        let address = self.machine.strip(link?);
        let Code::File { table, offset } = (self.code_at)(address) else {
            return None;
        };
        let rule = self.rules.at(table, offset, false);
        if !matches!(self.rules.get(rule), Rule::Plain(_)) {
            return None;
        }
        // The function may have made its frame record already.
        let by_record = self.by_frame_pointer().ok();
        let by_record =
            by_record.filter(|caller| self.machine.strip(caller.frame.address) == address);
        Some(by_record.unwrap_or(Cursor {
            sp_is_bound: true,
            ..Cursor::returning(address, sp, fp)
        }))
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
