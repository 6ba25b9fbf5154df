//! Registers and stack words in terms of what the registers held when a run began.

use super::{Effect, Instruction, Source};
use crate::unwind::machine::{Machine, REGISTERS, Register};

/// The oldest stores are a prologue's, which are the ones that matter.
const MAX_STORES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value {
    /// A register's number stands for what it held at first. Higher numbers are unknown values.
    base: u32,
    offset: i64,
    /// It is the word that was at `base + offset` at first, rather than that sum.
    is_loaded: bool,
}

impl Value {
    pub fn initial(register: Register) -> Self {
        Self {
            base: register.into(),
            offset: 0,
            is_loaded: false,
        }
    }

    /// Whether it is what some register held at first.
    pub fn is_initial(self) -> bool {
        self.base < REGISTERS as u32 && self == Self::initial(self.base as Register)
    }

    pub fn source(self) -> Option<Source> {
        (self.base < REGISTERS as u32).then_some(Source {
            register: self.base as Register,
            offset: self.offset,
            is_loaded: self.is_loaded,
        })
    }

    /// How far it is from what `register` held at first, if that is known.
    pub fn offset_from(self, register: Register) -> Option<i64> {
        (self.base == u32::from(register) && !self.is_loaded).then_some(self.offset)
    }

    /// Where it was loaded from, as a distance from what `register` held at first.
    pub fn slot_from(self, register: Register) -> Option<i64> {
        (self.base == u32::from(register) && self.is_loaded).then_some(self.offset)
    }
}

#[derive(Clone)]
pub(super) struct State {
    registers: [Value; REGISTERS],
    /// Addresses, and what was written there.
    stores: Vec<(Value, Value)>,
    unknowns: u32,
    /// The run began at a function's first instruction.
    pub entered: bool,
    pub has_called: bool,
    /// The stack pointer at the first call since it was last set from another register.
    pub call_sp: Option<Value>,
    pub has_set_sp_from_fp: bool,
    has_used_fp: bool,
    pub called_before_using_fp: bool,
}

impl State {
    pub fn new(machine: &Machine) -> Self {
        let mut state = Self {
            registers: std::array::from_fn(|register| Value::initial(register as Register)),
            stores: Vec::new(),
            unknowns: REGISTERS as u32,
            entered: false,
            has_called: false,
            call_sp: None,
            has_set_sp_from_fp: false,
            has_used_fp: false,
            called_before_using_fp: false,
        };
        state.apply(Effect::Clobber(machine.pc));
        state
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register)]
    }

    /// Where the first value of `register` was stored, from the first value of `base`.
    pub fn saved_at(&self, register: Register, base: Register) -> Option<i64> {
        let mut stores = self.stores.iter();
        let (address, _) = stores.find(|(_, value)| *value == Value::initial(register))?;
        address.offset_from(base)
    }

    pub fn run(&mut self, machine: &Machine, instruction: &Instruction) {
        self.has_used_fp |= instruction.uses_fp;
        for &effect in &instruction.effects {
            let sp_source = match effect {
                Effect::Move(to, from, _) | Effect::Load(to, from, _) if to == machine.sp => from,
                Effect::Clobber(to) if to == machine.sp && instruction.uses_fp => machine.fp,
                _ => machine.sp,
            };
            if sp_source != machine.sp {
                self.call_sp = None;
                self.has_set_sp_from_fp |= self.get(sp_source) == Value::initial(machine.fp);
            }
            self.apply(effect);
        }
    }

    /// Steps over a call, which is taken to keep only the stack and frame pointers.
    pub fn call(&mut self, machine: &Machine) {
        self.has_called = true;
        self.called_before_using_fp |= !self.has_used_fp;
        self.call_sp = self.call_sp.or(Some(self.get(machine.sp)));
        for register in 0..REGISTERS as Register {
            if register != machine.sp && register != machine.fp {
                self.apply(Effect::Clobber(register));
            }
        }
    }

    pub fn apply(&mut self, effect: Effect) {
        let (to, value) = match effect {
            Effect::Move(to, from, 0) => (to, self.get(from)),
            Effect::Move(to, from, offset) => (to, self.sum(from, offset)),
            Effect::Load(to, base, offset) => {
                let address = self.sum(base, offset);
                let stored = self.stores.iter().find(|(at, _)| *at == address);
                let original = Value {
                    is_loaded: true,
                    ..address
                };
                (to, stored.map_or(original, |&(_, value)| value))
            }
            Effect::Store(from, base, offset) => {
                let store = (self.sum(base, offset), self.get(from));
                self.stores.retain(|(at, _)| *at != store.0);
                if self.stores.len() < MAX_STORES {
                    self.stores.push(store);
                }
                return;
            }
            Effect::Clobber(to) => (to, self.unknown()),
        };
        self.registers[usize::from(to)] = value;
    }

    fn sum(&mut self, register: Register, offset: i64) -> Value {
        if self.get(register).is_loaded {
            self.apply(Effect::Clobber(register));
        }
        let value = self.get(register);
        Value {
            offset: value.offset.wrapping_add(offset),
            ..value
        }
    }

    fn unknown(&mut self) -> Value {
        self.unknowns += 1;
        Value {
            base: self.unknowns,
            offset: 0,
            is_loaded: false,
        }
    }
}
