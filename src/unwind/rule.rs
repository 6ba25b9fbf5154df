//! How to get from a frame to its caller.

use super::derive::Exit;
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
    /// Code without tables, whose instructions show where its caller is.
    Derived(Derived),
    /// Such code, at a place where another register than the stack or frame pointer leads there.
    Indirect(Exit),
    /// Such code, at a place where it holds its return address in a scratch register.
    InRegister,
    /// Other code without tables. `frameless` says that it may not have touched the stack yet, and
    /// `framed` that it may keep a frame pointer.
    Undescribed {
        frameless: bool,
        framed: bool,
    },
    /// Code that changes stacks. With `has_record`, its frame pointer leads back to the old one.
    StackSwitch {
        has_record: bool,
        resumption: Option<Resumption>,
    },
    /// No call returns here. With `starts_function`, a function's address stands for a caller.
    NotAReturn {
        starts_function: bool,
    },
}

/// Where the saved state of a [`Goroutine`](super::Goroutine) is, once it has changed stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Resumption {
    /// In the caller of the function that changed them.
    InCaller,
    /// In that function, whose frame has this many bytes below its return address.
    InFrame(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Derived {
    pub plain: Plain,
    /// Otherwise the CFA is only the lowest that the caller's stack pointer can be.
    pub gives_sp: bool,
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
    /// `None` if an offset is beyond any real frame.
    pub fn new(
        from_fp: bool,
        cfa: i64,
        return_slot: Option<i64>,
        fp_slot: Option<i64>,
    ) -> Option<Self> {
        let narrow = |slot: Option<i64>| slot.map(i32::try_from).transpose().ok();
        let mut plain = Self {
            from_fp,
            cfa: cfa.try_into().ok()?,
            return_slot: narrow(return_slot)?,
            fp_slot: narrow(fp_slot)?,
            ..Self::default()
        };
        plain.has_record = from_fp && plain.record_slot().map(i64::from) == Some(-cfa);
        Some(plain)
    }

    /// The frame pointer points at the caller's frame pointer, and the return address follows it.
    pub fn frame_record() -> Self {
        Self {
            from_fp: true,
            cfa: 16,
            return_slot: Some(-8),
            fp_slot: Some(-16),
            has_record: true,
            ..Self::default()
        }
    }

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
