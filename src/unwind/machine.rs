//! What differs between instruction sets, and the registers of one sample.

use super::table::Idioms;
use super::{Snapshot, aarch64, x86, x86_64};
use crate::base::Arch;
use crate::format;

/// A DWARF register number.
pub(super) type Register = u8;

pub(super) const REGISTERS: usize = 33;

pub(super) struct Machine {
    pub sp: Register,
    pub fp: Register,
    pub pc: Register,
    /// Where a call leaves its return address, if not on the stack.
    pub link: Option<Register>,
    /// The bytes in an address.
    pub word: u64,
    /// perf's number for each DWARF register.
    pub perf_numbers: &'static [u8],
    /// The widths that an address may have below its authentication code, likeliest first.
    pub address_bits: &'static [u32],
    pub idioms: Idioms,
}

impl Machine {
    pub fn of(arch: Arch) -> Option<&'static Self> {
        match arch {
            Arch::X86_64 => Some(&x86_64::MACHINE),
            Arch::X86 => Some(&x86::MACHINE),
            Arch::Aarch64 => Some(&aarch64::MACHINE),
            Arch::Other => None,
        }
    }

    /// That of the sampled thread, which may be narrower than the kernel's.
    pub fn of_thread(snapshot: &Snapshot) -> Option<&'static Self> {
        match (snapshot.arch, snapshot.abi) {
            (arch, format::Registers::ABI_64) => Self::of(arch),
            (Arch::X86_64, format::Registers::ABI_32) => Self::of(Arch::X86),
            _ => None,
        }
    }

    /// `None` for the vector and flag registers, on which no caller's place depends.
    pub fn register(&self, register: gimli::Register) -> Option<Register> {
        (usize::from(register.0) < self.perf_numbers.len()).then_some(register.0 as Register)
    }

    pub fn sampled(&self, snapshot: &Snapshot, register: Register) -> Option<u64> {
        let bit = 1u64 << self.perf_numbers[usize::from(register)];
        let index = (snapshot.mask & (bit - 1)).count_ones() as usize;
        let value = snapshot.registers.get(index);
        value.filter(|_| snapshot.mask & bit != 0)
    }

    /// Clears the bits that may hold an authentication code.
    pub fn strip(&self, address: u64) -> u64 {
        low_bits(address, self.address_bits[0])
    }
}

pub(super) fn low_bits(address: u64, bits: u32) -> u64 {
    address & (u64::MAX >> (64 - bits))
}

/// The `sample_regs_user` that unwinding needs, or `None` where there is no unwinder.
pub fn sample_mask(arch: Arch) -> Option<u64> {
    let numbers = Machine::of(arch)?.perf_numbers;
    Some(numbers.iter().fold(0, |mask, number| mask | 1 << number))
}

/// The mask of just the stack pointer and the instruction pointer, which come in that order.
pub fn pointers_mask(arch: Arch) -> Option<u64> {
    let machine = Machine::of(arch)?;
    let bit = |register: Register| 1 << machine.perf_numbers[usize::from(register)];
    Some(bit(machine.sp) | bit(machine.pc))
}

/// The general registers of one frame, as far as they are known.
#[derive(Clone, Copy)]
pub(super) struct Registers([Option<u64>; REGISTERS]);

impl Registers {
    pub fn sampled(machine: &Machine, snapshot: &Snapshot) -> Self {
        let mut registers = Self([None; REGISTERS]);
        for register in 0..machine.perf_numbers.len() as Register {
            registers.set(register, machine.sampled(snapshot, register));
        }
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        self.0[usize::from(register)]
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        self.0[usize::from(register)] = value;
    }
}
