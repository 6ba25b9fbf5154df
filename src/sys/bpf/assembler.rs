//! Builds BPF programs at run time, so that installing needs no compiler for them.
//! The encoding is that of RFC 9669. All arithmetic is 64 bits wide.

use std::os::fd::{AsFd, AsRawFd};

/// `R0` is a call's result, `R1` to `R5` are its arguments, and `R6` to `R9` outlast it.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
    R9,
    /// The top of the program's stack.
    Frame,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Constant(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Self {
        Self::Constant(constant)
    }
}

#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x00,
    Subtract = 0x10,
    Multiply = 0x20,
    Or = 0x40,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
    Remainder = 0x90,
    Xor = 0xa0,
    Move = 0xb0,
}

/// Comparisons are unsigned.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x10,
    Above = 0x20,
    AtLeast = 0x30,
    Unequal = 0x50,
    Below = 0xa0,
    AtMost = 0xb0,
}

/// The kernel's functions, as in bpf-helpers(7).
#[derive(Clone, Copy)]
pub enum Helper {
    MapLookupElem = 1,
    GetSmpProcessorId = 8,
    TailCall = 12,
    GetCurrentPidTgid = 14,
    PerfEventOutput = 25,
    GetCurrentTask = 35,
    ProbeReadUser = 112,
    ProbeReadKernel = 113,
    GetCurrentTaskBtf = 158,
    TaskPtRegs = 175,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    instructions: Vec<[u8; 8]>,
    /// The instruction that each label stands before.
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
}

const CLASS_JUMP: u8 = 0x05;
const CLASS_ARITHMETIC: u8 = 0x07;
const FROM_REGISTER: u8 = 0x08;

impl Assembler {
    fn emit(&mut self, opcode: u8, to: u8, from: u8, offset: i16, constant: i32) -> &mut Self {
        let registers = match cfg!(target_endian = "little") {
            true => from << 4 | to,
            false => to << 4 | from,
        };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), constant.to_ne_bytes());
        self.instructions
            .push([opcode, registers, a, b, c, d, e, f]);
        self
    }

    fn emit_with(&mut self, opcode: u8, to: Register, operand: Operand) -> &mut Self {
        match operand {
            Operand::Register(from) => {
                self.emit(opcode | FROM_REGISTER, to as u8, from as u8, 0, 0)
            }
            Operand::Constant(constant) => self.emit(opcode, to as u8, 0, 0, constant),
        }
    }

    pub fn apply(&mut self, what: Operation, to: Register, with: impl Into<Operand>) -> &mut Self {
        self.emit_with(CLASS_ARITHMETIC | what as u8, to, with.into())
    }

    pub fn set(&mut self, to: Register, value: impl Into<Operand>) -> &mut Self {
        self.apply(Operation::Move, to, value)
    }

    /// `to = base + offset`
    pub fn sum(&mut self, to: Register, base: Register, offset: impl Into<i32>) -> &mut Self {
        self.set(to, base).apply(Operation::Add, to, offset.into())
    }

    pub fn set_to_map(&mut self, to: Register, map: impl AsFd) -> &mut Self {
        const PSEUDO_MAP_FD: u8 = 1;
        let fd = map.as_fd().as_raw_fd();
        self.emit(0x18, to as u8, PSEUDO_MAP_FD, 0, fd)
            .emit(0, 0, 0, 0, 0)
    }

    /// `to = the word at base + offset`
    pub fn load(&mut self, to: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(0x79, to as u8, base as u8, offset, 0)
    }

    /// Like [`Assembler::load`], for four bytes.
    pub fn load_half(&mut self, to: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(0x61, to as u8, base as u8, offset, 0)
    }

    pub fn load_byte(&mut self, to: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(0x71, to as u8, base as u8, offset, 0)
    }

    pub fn set_wide(&mut self, to: Register, value: u64) -> &mut Self {
        self.emit(0x18, to as u8, 0, 0, value as i32)
            .emit(0, 0, 0, 0, (value >> 32) as i32)
    }

    /// `the word at base + offset = value`
    pub fn store(&mut self, base: Register, offset: i16, value: impl Into<Operand>) -> &mut Self {
        match value.into() {
            Operand::Register(from) => self.emit(0x7b, base as u8, from as u8, offset, 0),
            Operand::Constant(constant) => self.emit(0x7a, base as u8, 0, offset, constant),
        }
    }

    /// Like [`Assembler::store`], for the low half of a register.
    pub fn store_half(&mut self, base: Register, offset: i16, from: Register) -> &mut Self {
        self.emit(0x63, base as u8, from as u8, offset, 0)
    }

    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.emit(0x85, 0, 0, 0, helper as i32)
    }

    pub fn exit(&mut self, result: i32) -> &mut Self {
        self.set(Register::R0, result).emit(0x95, 0, 0, 0, 0)
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| {
            self.labels.push(0);
            Label(self.labels.len() - 1)
        })
    }

    /// Makes `label` stand for the next instruction.
    pub fn place(&mut self, label: Label) -> &mut Self {
        self.labels[label.0] = self.instructions.len();
        self
    }

    pub fn jump(&mut self, label: Label) -> &mut Self {
        self.jumps.push((self.instructions.len(), label));
        self.emit(CLASS_JUMP, 0, 0, 0, 0)
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        condition: Condition,
        right: impl Into<Operand>,
        label: Label,
    ) -> &mut Self {
        self.jumps.push((self.instructions.len(), label));
        self.emit_with(CLASS_JUMP | condition as u8, left, right.into())
    }

    pub fn finish(mut self) -> Vec<[u8; 8]> {
        for (at, label) in self.jumps {
            let distance = self.labels[label.0] as i16 - at as i16 - 1;
            self.instructions[at][2..4].copy_from_slice(&distance.to_ne_bytes());
        }
        self.instructions
    }
}
