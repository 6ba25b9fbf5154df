//! The way out of a frame in terms of any registers, and the search for it in the code of a runtime
//! that knows what its frames look like at certain instructions.

use super::state::{State, Value};
use super::{Effect, Flow, explore};
use crate::base::Arch;
use crate::unwind::Frame;
use crate::unwind::machine::{Machine, Register};

/// A register's value plus a constant, or the word at that address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Its DWARF number.
    pub register: Register,
    pub offset: i64,
    pub is_loaded: bool,
}

/// Where the caller's instruction, stack and frame pointers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exit {
    pub pc: Source,
    pub sp: Option<Source>,
    pub fp: Option<Source>,
}

/// What a runtime knows to hold after an instruction.
#[derive(Clone, Copy, Debug)]
pub enum Landmark {
    /// The function has returned.
    Returned,
    /// Its frame has this many bytes, and ends in a frame record.
    Frame(i64),
    /// The frame pointer points at its frame record, and the caller's stack pointer is in the word
    /// at this distance from that.
    Record(i64),
    /// Its return address is on top of the stack. The caller's stack pointer is just above, or in
    /// this register.
    NoFrame(Option<Register>),
}

impl Exit {
    /// For a state in which the function has returned.
    pub(super) fn of(machine: &Machine, state: &State) -> Option<Self> {
        let source = |register| Value::source(state.get(register));
        Some(Self {
            pc: source(machine.pc)?,
            sp: source(machine.sp),
            fp: source(machine.fp),
        })
    }

    /// Runs x86-64 `code`, which starts at `start`, from a frame's address to a landmark.
    /// `landmark` gets each instruction's flow, and the address that comes next.
    pub fn by_landmark(
        code: &[u8],
        start: u64,
        frame: Frame,
        landmark: impl Fn(Flow, Option<u64>) -> Option<Landmark>,
    ) -> Option<Self> {
        let machine = Machine::of(Arch::X86_64)?;
        let fetch = &mut |address: u64| {
            let at = usize::try_from(address.checked_sub(start)?).ok()?;
            let mut instruction = (machine.idioms.decode)(code.get(at..)?, address)?;
            // After a call that it has saved all registers for, code loads the frame pointer it has.
            if let ([Effect::Load(to, from, _)], false) = (&instruction.effects[..], frame.exact)
                && (*to, *from) == (machine.fp, machine.sp)
            {
                instruction.effects.clear();
            }
            Some(instruction)
        };
        let mut first = State::new(machine);
        if !frame.exact {
            first.call(machine);
        }
        explore(machine, frame.address, first, fetch, |next, state, flow| {
            Self::at(landmark(flow, next)?, machine, state.clone())
        })
    }

    fn at(landmark: Landmark, machine: &Machine, mut state: State) -> Option<Self> {
        use Effect::{Load, Move};
        let Machine { pc, sp, fp, .. } = *machine;
        let effects: &[Effect] = match landmark {
            Landmark::Returned => &[],
            Landmark::Frame(size) => &[
                Load(pc, sp, size - 8),
                Load(fp, sp, size - 16),
                Move(sp, sp, size),
            ],
            Landmark::Record(slot) => &[Load(pc, fp, 8), Load(sp, fp, slot), Load(fp, fp, 0)],
            Landmark::NoFrame(None) => &[Load(pc, sp, 0), Move(sp, sp, 8)],
            Landmark::NoFrame(Some(register)) => &[Load(pc, sp, 0), Move(sp, register, 0)],
        };
        effects.iter().for_each(|&effect| state.apply(effect));
        Self::of(machine, &state)
    }

    /// The way out at the landmark itself.
    pub fn of_landmark(landmark: Landmark) -> Option<Self> {
        let machine = Machine::of(Arch::X86_64)?;
        Self::at(landmark, machine, State::new(machine))
    }
}
