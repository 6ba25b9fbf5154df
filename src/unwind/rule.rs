//! How to get from a frame to its caller.

use super::machine::{Machine, Register};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rule {
    /// A thread's entry point. A trampoline is returned to without having made a call.
    Root {
        trampoline: bool,
    },
    Plain(Plain),
    General(General),
    /// The return from `clone`, where the parent has a caller and the child has none.
    Clone {
        parent: Plain,
    },
    /// Code without tables. `frameless` says that it may not have touched the stack yet, and
    /// `framed` that it may keep a frame pointer.
    Undescribed {
        frameless: bool,
        framed: bool,
    },
    /// Code that changes stacks and keeps the frame pointer, or clears it if it has no caller.
    StackSwitch,
    /// No call returns here.
    NotAReturn,
}

/// The usual rule: the canonical frame address (CFA), which is the caller's stack pointer, is a
/// constant away from the stack or frame pointer, and each slot is a constant away from the CFA.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Plain {
    pub from_fp: bool,
    pub cfa: i32,
    /// `None` while the return address is in the link register.
    pub return_slot: Option<i32>,
    pub fp_slot: Option<i32>,
    /// The frame pointer points at this function's frame record.
    pub has_record: bool,
    /// Read only if a caller's rule turns out to need them.
    pub other_slots: Box<[(Register, i32)]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct General {
    pub cfa: Cfa,
    pub recoveries: Box<[(Register, Recovery)]>,
    pub return_column: Register,
    /// The caller was interrupted, perhaps on another stack.
    pub signal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cfa {
    Register(Register, i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Recovery {
    Lost,
    Slot(i64),
    CfaPlus(i64),
    Register(Register),
    SlotExpression(Box<[u8]>),
    Expression(Box<[u8]>),
}

impl Plain {
    /// Where the frame record (the caller's frame pointer, then the return address) is.
    pub fn record_slot(&self) -> Option<i32> {
        let slot = self.fp_slot?;
        (self.return_slot? == slot.checked_add(8)?).then_some(slot)
    }
}

impl General {
    /// The kernel's signal frame: `saved` registers in a row, `offset` above the stack pointer.
    pub fn signal_frame(
        machine: &Machine,
        offset: i64,
        saved: impl IntoIterator<Item = Register>,
    ) -> Self {
        let slots = (offset..).step_by(8).map(Recovery::Slot);
        Self {
            cfa: Cfa::Register(machine.sp, 0),
            recoveries: saved.into_iter().zip(slots).collect(),
            return_column: machine.pc,
            signal: true,
        }
    }

    /// The same rule in its quick form, if it has one.
    pub fn to_plain(&self, machine: &Machine) -> Option<Plain> {
        let Cfa::Register(base, cfa) = self.cfa else {
            return None;
        };
        let usual_column = self.return_column == machine.link.unwrap_or(machine.pc);
        if self.signal || !usual_column || (base != machine.sp && base != machine.fp) {
            return None;
        }
        // Older glibc's `_dl_runtime_resolve` on AArch64 leaves the PLT's push out of its frame,
        // which puts its return address above the CFA and its caller 16 bytes too low.
        let omits_push = machine
            .link
            .is_some_and(|link| self.recoveries.contains(&(link, Recovery::Slot(8))));
        let omitted = if omits_push { 16 } else { 0 };
        let mut plain = Plain {
            from_fp: base == machine.fp,
            cfa: i32::try_from(cfa).ok()?.checked_add(omitted)?,
            ..Plain::default()
        };
        let mut others = Vec::new();
        for (register, recovery) in &self.recoveries {
            match (*register, recovery) {
                (register, Recovery::CfaPlus(0)) if register == machine.sp => {}
                (register, Recovery::Slot(slot)) if register != machine.sp => {
                    let slot = i32::try_from(*slot).ok()?.checked_sub(omitted)?;
                    if register == self.return_column {
                        plain.return_slot = Some(slot);
                    } else if register == machine.fp {
                        plain.fp_slot = Some(slot);
                    } else {
                        others.push((register, slot));
                    }
                }
                _ => return None,
            }
        }
        plain.other_slots = others.into();
        plain.has_record = plain.record_slot().is_some_and(|slot| match plain.from_fp {
            true => slot.checked_neg() == Some(plain.cfa),
            // AArch64 compilers keep a record without mentioning the frame pointer in the CFA.
            false => machine.link.is_some(),
        });
        Some(plain)
    }
}
