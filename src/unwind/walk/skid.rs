//! The first step for a precise sample.
//!
//! Its function may have returned, called, or moved the stack pointer before the stack was copied.
//! The rule for its instruction would then find some other frame's return address, or a stale one.

use super::{CodeKind, Walk};
use crate::unwind::Code;

impl<'t, F: FnMut(u64) -> Code<'t>> Walk<'_, F> {
    pub(super) fn is_first_step_confirmed(&mut self) -> bool {
        let pc = self.at.frame.address;
        let (Code::File { table, offset }, CodeKind::File(rule)) = ((self.code_at)(pc), self.code)
        else {
            return false;
        };
        let Some(function) = table.function_at(offset) else {
            return false;
        };
        let in_this_file = |code| match code {
            Code::File { table: its, offset } if its.id() == table.id() => Some(offset),
            _ => None,
        };
        // The kernel's own chain starts where the interrupt came. An older kernel's repeats `pc`.
        if let Some(later) = self
            .snapshot
            .kernel_chain
            .get(0)
            .filter(|&later| later != pc)
        {
            let later = in_this_file((self.code_at)(later)).filter(|at| function.contains(at));
            return later.is_some_and(|later| self.rules.at(table, later, true) == rule);
        }
        let caller = self.caller(self.code).ok();
        let site =
            caller.and_then(|(caller, _)| in_this_file((self.code_at)(caller.frame.address)));
        site.is_some_and(|site| table.calls(site, function.start))
    }
}
