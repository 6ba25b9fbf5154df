//! Works out the rule for code that has no unwind tables, from its instructions.
//!
//! The instructions are run on symbols rather than numbers: every value is "what a register held
//! at the start, plus a constant", or the word at such an address. A run from a frame's address to
//! a `ret` then shows where the return address was at the start. So does a run from the function's
//! first instruction to the frame's address, which serves functions that never return.

pub(super) mod aarch64;
mod exit;
mod state;
pub(super) mod x86_64;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::machine::{Machine, Register};
use super::rule::{Derived, Plain, Rule};
pub use exit::{Exit, Landmark, Source};
use state::{State, Value};

/// How many instructions one run may take, over all of its paths.
const MAX_INSTRUCTIONS: usize = 4000;
/// In how many instructions a function's prologue is looked for.
const MAX_PROLOGUE: usize = 16;
/// How far back, and in how many places, a function's first instruction is looked for.
const MAX_FUNCTION_BYTES: u64 = 16 << 10;
const MAX_ENTRIES_TRIED: usize = 12;
/// Both ABIs align the stack pointer to this at a call.
const STACK_ALIGNMENT: i64 = 16;
/// No instruction is longer.
pub(super) const MAX_INSTRUCTION_BYTES: usize = 15;

/// What an instruction does to the general registers and the stack.
#[derive(Clone, Copy, Debug)]
pub(super) enum Effect {
    /// The first register becomes the second plus a constant.
    Move(Register, Register, i64),
    /// The first register becomes the word at the second plus a constant.
    Load(Register, Register, i64),
    /// The first register is written to the word at the second plus a constant.
    Store(Register, Register, i64),
    Clobber(Register),
}

/// Where an instruction goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// To this address, or to the next instruction.
    Branch(u64),
    Jump(u64),
    Call,
    /// To the address that the effects put in the program counter.
    Return,
    /// The same, by a jump through a register.
    JumpByRegister,
    /// To an address in an array.
    JumpByTable,
    /// To one elsewhere in memory.
    JumpByMemory,
    /// A trap, or any other jump.
    Unknown,
}

pub(super) struct Instruction {
    pub len: usize,
    pub effects: Vec<Effect>,
    pub flow: Flow,
    /// It addresses memory through the frame pointer.
    pub uses_fp: bool,
}

/// How the bytes before an address end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Boundary {
    /// In a jump, a call, a return or no-ops, so a function may start here.
    Possible,
    /// In traps, with which linkers fill only the room between functions.
    Certain,
}

/// Gives the instruction at an address.
pub(super) type Fetch<'a> = &'a mut dyn FnMut(u64) -> Option<Instruction>;

/// The rule found by running from `address` to a return.
pub(super) fn from_exit(
    machine: &Machine,
    address: u64,
    exact: bool,
    fetch: Fetch,
) -> Option<Rule> {
    let mut start = State::new(machine);
    if !exact {
        start.call(machine);
    }
    let mut without_return = None;
    let by_return = explore(machine, address, start, fetch, |_, state, flow| {
        // A call may be what sets up the frame, as in V8's baseline code.
        let has_frame = !(exact && state.called_before_using_fp);
        if without_return.is_none() {
            without_return = at_frame_record(machine, state, has_frame);
        }
        (flow == Flow::Return).then(|| at_return(machine, state, has_frame))?
    });
    by_return.or(without_return)
}

/// The rule found by running from the start of the function to `address`.
pub(super) fn from_entry(
    machine: &Machine,
    address: u64,
    fetch: Fetch,
    boundary_at: impl Fn(u64) -> Option<Boundary>,
) -> Option<Rule> {
    let step = machine.idioms.function_alignment;
    let starts = (address.saturating_sub(MAX_FUNCTION_BYTES) / step..=address / step).rev();
    let entries = starts.filter_map(|index| Some((index * step, boundary_at(index * step)?)));
    entries
        .take(MAX_ENTRIES_TRIED)
        .find_map(|(entry, boundary)| {
            let mut start = State::new(machine);
            start.entered = true;
            let state = match entry == address {
                true => start,
                false => explore(machine, entry, start, fetch, |next, state, _| {
                    (next == Some(address)).then(|| state.clone())
                })?,
            };
            let plain = since_entry(machine, &state)?;
            // From the middle of a function, a run finds no prologue and no aligned call.
            let has_prologue = match machine.link {
                Some(_) => plain.return_slot.is_some(),
                None => plain.has_record || state.call_sp.is_some(),
            };
            (has_prologue || boundary == Boundary::Certain).then(|| derived(plain, true))
        })
}

/// Whether the first instructions from `address` move the stack pointer, other than to return.
pub(super) fn makes_frame(machine: &Machine, mut address: u64, fetch: Fetch) -> bool {
    let mut state = State::new(machine);
    for _ in 0..MAX_PROLOGUE {
        let Some(instruction) = fetch(address) else {
            break;
        };
        if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
            break;
        }
        state.run(machine, &instruction);
        if state.get(machine.sp) != Value::initial(machine.sp) {
            return true;
        }
        address += instruction.len as u64;
    }
    false
}

/// Whether a function that begins at `entry` is still on its caller's stack at `address`.
pub(super) fn keeps_stack(
    machine: &Machine,
    entry: u64,
    address: u64,
    fetch: Fetch,
) -> Option<bool> {
    let is_kept = |next, state: &State, _| {
        (next == Some(address)).then(|| state.get(machine.sp).offset_from(machine.sp).is_some())
    };
    (entry == address)
        .then_some(true)
        .or_else(|| explore(machine, entry, State::new(machine), fetch, is_kept))
}

/// Runs the paths from `address` until `judge` gives an answer. It is called after each instruction,
/// with the address that comes next, if there is one.
fn explore<T>(
    machine: &Machine,
    address: u64,
    start: State,
    fetch: Fetch,
    mut judge: impl FnMut(Option<u64>, &State, Flow) -> Option<T>,
) -> Option<T> {
    // Paths with fewer calls go first, since what follows a call may never run. Then those that
    // are further on, since that is where functions end.
    let mut paths = BTreeMap::from([((0u32, Reverse(address)), start)]);
    let mut seen = FxHashSet::default();
    while let Some(((mut calls, Reverse(at)), mut state)) = paths.pop_first() {
        if seen.len() == MAX_INSTRUCTIONS {
            break;
        }
        let Some(instruction) = seen.insert(at).then(|| fetch(at)).flatten() else {
            continue;
        };
        state.run(machine, &instruction);
        let following = at.checked_add(instruction.len as u64);
        let (next, other) = match instruction.flow {
            Flow::Next => (following, None),
            Flow::Branch(target) => (following, Some(target)),
            Flow::Jump(target) => (Some(target), None),
            Flow::Call if state.entered && !is_aligned_for_call(machine, &state) => continue,
            Flow::Call => {
                state.call(machine);
                calls += 1;
                (following, None)
            }
            _ => (None, None),
        };
        for next in [next].into_iter().chain(other.map(Some)) {
            if let Some(answer) = judge(next, &state, instruction.flow) {
                return Some(answer);
            }
        }
        if let Some(other) = other {
            paths.insert((calls, Reverse(other)), state.clone());
        }
        if let Some(next) = next {
            paths.insert((calls, Reverse(next)), state);
        }
    }
    None
}

/// The bytes that a call pushes.
fn pushed_by_call(machine: &Machine) -> i64 {
    if machine.link.is_some() { 0 } else { 8 }
}

fn is_aligned_for_call(machine: &Machine, since_entry: &State) -> bool {
    let offset = since_entry.get(machine.sp).offset_from(machine.sp);
    offset.is_none_or(|offset| (offset - pushed_by_call(machine)) % STACK_ALIGNMENT == 0)
}

fn at_return(machine: &Machine, state: &State, has_frame: bool) -> Option<Rule> {
    let (address, sp) = (state.get(machine.pc), state.get(machine.sp));
    if machine.link.map(Value::initial) == Some(address) {
        let plain = plain(
            machine,
            machine.sp,
            sp.offset_from(machine.sp)?,
            None,
            state,
        )?;
        return Some(derived(plain, true));
    }
    if address.is_initial() {
        return Some(Rule::InRegister);
    }
    let bases = [(machine.sp, true), (machine.fp, has_frame)];
    let found = bases
        .into_iter()
        .find_map(|(base, allowed)| Some((base, address.slot_from(base).filter(|_| allowed)?)));
    let Some((base, slot)) = found else {
        // Assembly that aligns its stack keeps the old stack pointer in any register.
        let exit = Exit::of(machine, state).filter(|_| !state.has_called)?;
        let is_on_stack = exit
            .sp
            .is_some_and(|sp| sp.register == exit.pc.register && !sp.is_loaded);
        return (is_on_stack && exit.pc.is_loaded).then_some(Rule::Indirect(exit));
    };
    // After a call that never returns, a path runs on into the next function, whose `ret` takes a
    // word that is not where a return address can be.
    let call_sp = state.call_sp.and_then(|sp| sp.offset_from(base));
    let is_misplaced = |call_sp| {
        slot < call_sp || (slot + 8 - call_sp) % STACK_ALIGNMENT != 0 && machine.link.is_none()
    };
    if call_sp.is_some_and(is_misplaced) {
        return None;
    }
    let cfa = sp.offset_from(base).filter(|&cfa| cfa > slot);
    let plain = plain(machine, base, cfa.unwrap_or(slot + 8), Some(slot), state)?;
    Some(derived(plain, cfa.is_some()))
}

/// What the frame pointer shows in code that leaves by an indirect jump, as interpreters do: it has
/// just been pointed at a new frame record, or the stack pointer has been set from it.
fn at_frame_record(machine: &Machine, state: &State, has_frame: bool) -> Option<Rule> {
    if state.has_set_sp_from_fp {
        return has_frame.then(|| derived(Plain::frame_record(), false));
    }
    if state.get(machine.fp) != state.get(machine.sp) || state.has_called {
        return None;
    }
    let mut caller = state.clone();
    for (register, offset) in [(machine.pc, 8), (machine.fp, 0)] {
        caller.apply(Effect::Load(register, machine.sp, offset));
    }
    caller.apply(Effect::Move(machine.sp, machine.sp, 16));
    match at_return(machine, &caller, false)? {
        Rule::Derived(Derived { plain, .. }) => Some(derived(plain, machine.link.is_none())),
        rule => Some(rule),
    }
}

/// The rule with these offsets from `base`, given the state in which the function returns.
fn plain(
    machine: &Machine,
    base: Register,
    cfa: i64,
    return_slot: Option<i64>,
    state: &State,
) -> Option<Plain> {
    let fp = state.get(machine.fp);
    let fp_slot = match fp == Value::initial(machine.fp) {
        true => None,
        false => Some(fp.slot_from(base)?),
    };
    let offsets = [Some(cfa), return_slot, fp_slot];
    if offsets.into_iter().flatten().any(|offset| offset < 0) {
        return None;
    }
    let from_cfa = |slot: Option<i64>| slot.map(|slot| slot - cfa);
    Plain::new(
        base == machine.fp,
        cfa,
        from_cfa(return_slot),
        from_cfa(fp_slot),
    )
}

/// The rule in a state that was reached from a function's first instruction.
fn since_entry(machine: &Machine, state: &State) -> Option<Plain> {
    let cfa = pushed_by_call(machine);
    let slot_of = |register| match state.get(register) == Value::initial(register) {
        true => Some(None),
        false => Some(Some(state.saved_at(register, machine.sp)?)),
    };
    let return_slot = machine.link.map_or(Some(Some(0)), slot_of)?;
    let fp_slot = slot_of(machine.fp)?;
    let from_fp = fp_slot.is_some() && state.get(machine.fp).offset_from(machine.sp) == fp_slot;
    let base = if from_fp { machine.fp } else { machine.sp };
    let size = cfa - state.get(base).offset_from(machine.sp)?;
    let from_cfa = |slot: Option<i64>| slot.map(|slot| slot - cfa);
    Plain::new(from_fp, size, from_cfa(return_slot), from_cfa(fp_slot)).filter(|_| size >= cfa)
}

fn derived(plain: Plain, gives_sp: bool) -> Rule {
    Rule::Derived(Derived { plain, gives_sp })
}

#[cfg(test)]
mod tests;
