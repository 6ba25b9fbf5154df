//! What the kernel's own walk of frame pointers, made as it took the sample, adds to ours.

use super::{CodeKind, Cursor, Walk, add};
use crate::unwind::rule::{Derived, Rule};
use crate::unwind::{Code, Frame};

impl<'t, F: FnMut(u64) -> Code<'t>> Walk<'_, F> {
    /// Goes on past the end of the copy, for as long as each function keeps a frame record.
    /// Returns whether that reached the thread's entry point.
    pub(super) fn follow_kernel_chain(&mut self) -> bool {
        let mut code = self.code;
        let Some((fp, joint)) = self.at.fp.and_then(|fp| Some((fp, self.chain_index(fp)?))) else {
            return false;
        };
        if let Some(Rule::Plain(rule)) = self.rule(code) {
            let record = self.cfa(rule).ok().zip(rule.record_slot());
            if record.is_none_or(|(cfa, slot)| add(cfa, slot) != fp) {
                return false;
            }
        }
        for address in self.snapshot.kernel_chain.iter().skip(joint) {
            let mut frame = Frame::returning(address);
            let caller = self.keeps_record(code).then(|| self.locate(&mut frame));
            let Some(caller) = caller.flatten() else {
                break;
            };
            code = caller;
            self.push(frame, None, None, code);
        }
        matches!(self.rule(code), Some(Rule::Root { .. }))
    }

    /// The address that a return probe has replaced with that of its trampoline. From Linux 6.11
    /// the kernel puts it back in its chain, if it is in a frame record.
    pub(super) fn probed_return(&self, caller: &Cursor) -> Option<u64> {
        let index = self.chain_index(caller.slot?.get().checked_sub(8)?)?;
        let address = self.snapshot.kernel_chain.get(index);
        address.filter(|&address| address != caller.frame.address)
    }

    /// The index in the kernel's chain of the return address in the frame record at `record`, if
    /// repeating the kernel's walk in the copy gives our frames or the kernel's, and arrives there.
    fn chain_index(&self, record: u64) -> Option<usize> {
        let mut fp = self.machine.sampled(self.snapshot, self.machine.fp)?;
        for (index, address) in self.snapshot.kernel_chain.iter().enumerate().skip(1) {
            if fp == record {
                return Some(index);
            }
            let (slot, address) = (fp.wrapping_add(8), self.machine.strip(address));
            let was_probed = || {
                let mut steps = self.steps.iter();
                steps.any(|step| step.slot == slot.try_into().ok() && step.frame.address == address)
            };
            if self.machine.strip(self.stack.word(slot)?) != address && !was_probed() {
                return None;
            }
            fp = self.stack.word(fp)?;
        }
        None
    }

    fn keeps_record(&self, code: CodeKind) -> bool {
        match self.rule(code) {
            Some(Rule::Plain(plain) | Rule::Derived(Derived { plain, .. })) => plain.has_record,
            Some(Rule::StackSwitch { has_record, .. }) => *has_record,
            _ => false,
        }
    }
}
