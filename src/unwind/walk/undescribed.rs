//! The step out of code that has no unwind tables, generated code included.
//!
//! Such code may not have set up its frame yet, or may keep no frame pointer at all. The frame
//! pointer is then some outer function's, and following it would skip callers. So where the
//! instructions do not show the way out, it is followed only if no word below it could be a return
//! address.

use super::{CodeKind, Cursor, Step, Walk, add};
use crate::base::StopReason::{self, StackExhausted};
use crate::unwind::Code;
use crate::unwind::rule::{Derived, Plain, Rule};

/// A frame pointer further than this above the stack pointer is taken for an ordinary number.
const MAX_FRAME_BYTES: u64 = 16 << 20;

/// `Ok(None)` says that no caller can be proved.
type Outcome = Result<Option<Cursor>, StopReason>;

impl<'t, F: FnMut(u64) -> Code<'t>> Walk<'_, F> {
    pub(super) fn by_derived(&mut self, Derived { plain, gives_sp }: Derived) -> Outcome {
        if plain.from_fp && self.frame_pointer().is_none() {
            return Ok(None);
        }
        if let Some(sp) = self.sp_kept_by_callee(&plain) {
            (self.at.sp, self.at.sp_is_bound) = (sp, false);
        }
        if plain.from_fp || !self.at.sp_is_bound {
            let caller = self.by_plain(&plain);
            let sp_is_bound = !gives_sp;
            return caller.map(|caller| {
                Some(Cursor {
                    sp_is_bound,
                    ..caller
                })
            });
        }
        let Some(slot) = plain.return_slot else {
            return Ok(None);
        };
        self.by_frame_pointer(add(add(self.at.sp, plain.cfa), slot))
    }

    /// HotSpot's interpreter moves its caller's stack pointer, and keeps the true one just below its
    /// frame record. That word is taken if the frame pointer and the frame's size give it too.
    fn sp_kept_by_callee(&self, rule: &Plain) -> Option<u64> {
        let record = rule
            .record_slot()
            .filter(|_| self.at.sp_is_bound && !rule.from_fp)?;
        let kept = self.stack.word(self.at.slot?.get().checked_sub(16)?)?;
        let agrees = add(add(kept, rule.cfa), record) == self.frame_pointer()?;
        (agrees && kept >= self.at.sp).then_some(kept)
    }

    /// Python's trampolines on x86-64 only align the stack and call.
    pub(super) fn by_jit_convention(&mut self) -> Outcome {
        let Cursor { frame, sp, fp, .. } = self.at;
        let called_a_file = || {
            matches!(
                self.steps[..],
                [
                    ..,
                    Step {
                        code: CodeKind::File(_),
                        ..
                    },
                    _
                ]
            )
        };
        let slots: &[u64] = match self.machine.link {
            None if frame.exact => &[0, 8],
            None if called_a_file() => &[8],
            _ => &[],
        };
        let mut callers = Vec::new();
        for slot in slots.iter().map(|&slot| sp.wrapping_add(slot)) {
            let address = self.stack.word(slot).ok_or(StackExhausted)?;
            if let Code::File { table, offset } = (self.code_at)(address)
                && table.is_python()
                && table.follows_call(offset)
            {
                callers.push(Cursor::returning(address, slot.wrapping_add(8), fp));
            }
        }
        match callers[..] {
            [caller] => Ok(Some(caller)),
            _ => self.by_frame_pointer(sp),
        }
    }

    /// For generated code at a call, which its runtime may promise to have a frame by then.
    pub(super) fn by_runtime(&mut self) -> Outcome {
        let Cursor { frame, .. } = self.at;
        let code = (!frame.exact).then(|| (self.code_at)(frame.address.wrapping_sub(1)));
        match (code, self.frame_pointer()) {
            (Some(Code::Jit { is_framed: true }), Some(fp)) => self.by_record(fp).map(Some),
            _ => Ok(None),
        }
    }

    /// For a file's code whose instructions show no way out.
    pub(super) fn by_evidence(&mut self, frameless: bool, framed: bool) -> Outcome {
        if frameless && let Some(caller) = self.caller_of_leaf().or_else(|| self.caller_by_link()) {
            return Ok(Some(caller));
        }
        match framed {
            true => self.by_frame_pointer(self.at.sp),
            false => Ok(None),
        }
    }

    fn frame_pointer(&self) -> Option<u64> {
        // Go on AArch64 keeps the record one word below its frame.
        let height = |fp: u64| fp.wrapping_add(8).wrapping_sub(self.at.sp);
        (self.at.fp).filter(|&fp| fp % self.machine.word == 0 && height(fp) < MAX_FRAME_BYTES)
    }

    /// Follows the frame pointer, unless the return address may be elsewhere: in the link
    /// register, or in a word from `lowest` up.
    fn by_frame_pointer(&mut self, lowest: u64) -> Outcome {
        let word = self.machine.word;
        let Some(fp) = self.frame_pointer().filter(|&fp| lowest <= fp + word) else {
            return Ok(None);
        };
        for slot in (lowest.next_multiple_of(word)..=fp).step_by(word as usize) {
            let word = self.stack.word(slot).ok_or(StackExhausted)?;
            if self.may_be_return_address(word) {
                return Ok(None);
            }
        }
        let caller = self.by_record(fp)?;
        let [link, saved] = [self.at.link, Some(caller.frame.address)]
            .map(|address| address.map(|address| self.machine.strip(address)));
        let is_elsewhere = link != saved && link.is_some_and(|at| self.may_be_return_address(at));
        Ok((!is_elsewhere).then_some(caller))
    }

    fn may_be_return_address(&mut self, word: u64) -> bool {
        match (self.code_at)(self.machine.strip(word)) {
            Code::File { table, offset } => table.may_be_returned_to(offset),
            Code::Jit { .. } | Code::Probes | Code::Missing => true,
            Code::Unmapped => false,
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
        let by_record = self.frame_pointer().and_then(|fp| self.by_record(fp).ok());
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
            None => Cursor::returning(self.stack.word(sp)?, sp.wrapping_add(self.machine.word), fp),
        };
        let Code::File { table, offset } = (self.code_at)(caller.frame.address) else {
            return None;
        };
        let leaf = offset.wrapping_add(frame.address.wrapping_sub(caller.frame.address));
        table.calls_frameless_code(offset, leaf).then_some(caller)
    }
}
