//! Registers and stack bytes to return addresses, with a stop reason.
//!
//! An [`UnwindTable`] turns a place in a binary into a rule. An [`Unwinder`] caches those rules,
//! applies them to a sample's stack copy, and continues past the copy's end where it has evidence.

mod aarch64;
mod cfi;
mod expression;
mod go;
mod history;
mod live;
mod machine;
mod rule;
mod table;
mod unwinder;
mod walk;
mod x86_64;

use crate::base::{Arch, CpuMode};
use crate::format::{Attr, Callchain, Sample, Words};

pub use machine::sample_mask;
pub use table::UnwindTable;
pub use unwinder::Unwinder;

/// The most frames that one stack holds. Deeper stacks are cut and keep their innermost frames.
pub const MAX_FRAMES: usize = 2048;

/// The user-space state of a thread when it was sampled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Snapshot<'a> {
    pub arch: Arch,
    pub tid: u32,
    pub time: u64,
    /// `PERF_SAMPLE_REGS_ABI_*`. Only 64-bit code is unwound.
    pub abi: u64,
    /// The attr's `sample_regs_user`.
    pub mask: u64,
    /// One word for each bit of `mask`.
    pub registers: Words<'a>,
    /// The valid part of the copy, which begins at the stack pointer.
    pub stack: &'a [u8],
    /// What follows the user marker in the kernel's own callchain. May be empty.
    pub kernel_chain: Words<'a>,
}

impl<'a> Snapshot<'a> {
    pub fn of(arch: Arch, attr: &Attr, sample: &Sample<'a>) -> Self {
        let mut runs = Callchain::new(sample.callchain).runs(CpuMode::Unknown);
        let user = runs.find(|run| run.mode == CpuMode::User);
        Self {
            arch,
            tid: sample.id.tid,
            time: sample.id.time,
            abi: sample.user_registers.abi,
            mask: attr.sample_regs_user,
            registers: sample.user_registers.values,
            stack: sample.user_stack,
            kernel_chain: user.map(|run| run.addresses).unwrap_or_default(),
        }
    }
}

/// What is mapped at an address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    File {
        table: &'a UnwindTable,
        offset: u64,
    },
    /// A file that could not be found.
    Missing,
    /// Executable memory without a file.
    Jit,
    Unmapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub address: u64,
    /// The address is that of the instruction to run next, in a frame that was interrupted or is a
    /// trampoline. Otherwise it is a return address, and the byte before it names the caller.
    pub exact: bool,
}
