//! Registers and stack bytes to return addresses, with a stop reason.
//!
//! An [`UnwindTable`] turns a place in a binary into a rule. An [`Unwinder`] caches those rules,
//! and applies them to what was captured of a sample's stack. Nothing else about a stack is used: no
//! earlier sample, and no later read. Where a caller does not follow, the stack is cut.

mod aarch64;
mod cfi;
mod derive;
mod expression;
mod extent;
mod generated;
mod go;
mod machine;
mod managed;
mod rule;
mod stack;
mod table;
mod unwinder;
mod walk;
mod x86;
mod x86_64;

use crate::base::{Arch, CpuMode, JitImage, ObjectKey, ObjectKind};
use crate::format::{Attr, Callchain, Sample, Words, event_kind};

pub use derive::{Exit, Flow, Landmark, Source};
pub use extent::Extent;
pub use generated::ProcessMemory;
pub use machine::{pointers_mask, sample_mask};
pub use managed::{FrameState, ManagedCode};
pub use stack::{PAGE, Pages};
pub use table::UnwindTable;
pub use unwinder::Unwinder;
pub use x86_64::{ends_in_call, flow_of};

/// The most frames that one stack holds. Deeper stacks are cut and keep their innermost frames.
pub const MAX_FRAMES: usize = 2048;

/// The user-space state of a thread when it was sampled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Snapshot<'a> {
    pub arch: Arch,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// `PERF_SAMPLE_REGS_ABI_*`.
    pub abi: u64,
    /// The attr's `sample_regs_user`.
    pub mask: u64,
    /// One word for each bit of `mask`.
    pub registers: Words<'a>,
    /// The valid part of the copy, which begins at the stack pointer.
    pub stack: &'a [u8],
    /// More of the stack, captured at the same instant.
    pub pages: Pages<'a>,
    /// In a Go program that runs on a system stack, the goroutine that it works for.
    pub goroutine: Option<Goroutine>,
    /// What follows the user marker in the kernel's own callchain. May be empty.
    pub kernel_chain: Words<'a>,
    /// The instruction pointer is from some time before the stack, and perhaps the other registers.
    pub has_skid: bool,
}

/// Where a goroutine left its own stack, as its descriptor says.
#[derive(Clone, Copy, Debug, Default)]
pub struct Goroutine {
    pub sp: u64,
    pub pc: u64,
}

impl<'a> Snapshot<'a> {
    pub fn of(arch: Arch, attr: &Attr, sample: &Sample<'a>) -> Self {
        let mut runs = Callchain::new(sample.callchain).runs(CpuMode::Unknown);
        let user = runs.find(|run| run.mode == CpuMode::User);
        Self {
            arch,
            pid: sample.id.pid,
            tid: sample.id.tid,
            time: sample.id.time,
            abi: sample.user_registers.abi,
            mask: attr.sample_regs_user,
            registers: sample.user_registers.values,
            stack: sample.user_stack,
            pages: Pages::default(),
            goroutine: None,
            kernel_chain: user.map(|run| run.addresses).unwrap_or_default(),
            has_skid: arch == Arch::X86_64 && is_precise(attr, sample),
        }
    }

    pub fn stack_pointer(&self) -> Option<u64> {
        let machine = machine::Machine::of(self.arch)?;
        machine.sampled(self, machine.sp)
    }
}

/// Whether PEBS or IBS noted a user instruction, and the kernel took the rest at a later interrupt.
/// Other events ignore a request for precision.
fn is_precise(attr: &Attr, sample: &Sample) -> bool {
    const PERF_RECORD_MISC_EXACT_IP: u16 = 1 << 14;
    use event_kind::{BREAKPOINT, SOFTWARE, TRACEPOINT};
    (attr.precise_ip() > 0 || sample.misc & PERF_RECORD_MISC_EXACT_IP != 0)
        && ![SOFTWARE, TRACEPOINT, BREAKPOINT].contains(&attr.kind)
        && sample.mode() == CpuMode::User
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
    Jit {
        /// See [`keeps_frame_pointers`].
        is_framed: bool,
    },
    /// The page in which the kernel runs probed instructions, and catches probed returns.
    Probes,
    Unmapped,
}

/// Whether all code that a runtime generates sets up a frame pointer before it calls.
/// `arguments` are separated by NULs.
pub fn keeps_frame_pointers(program: &[u8], arguments: &[u8]) -> bool {
    let mut settings = arguments.rsplit(|&byte| byte == 0).filter_map(|argument| {
        (argument.strip_prefix(b"-XX:")?).strip_suffix(b"PreserveFramePointer")
    });
    match program {
        b"node" | b"nodejs" | b"deno" | b"dotnet" => true,
        b"java" => settings.next() == Some(b"+"),
        _ => false,
    }
}

impl Code<'_> {
    /// What an object holds that is neither a file nor the vdso.
    pub fn without_file(key: &ObjectKey, is_framed: impl FnOnce(&JitImage) -> bool) -> Self {
        match &key.kind {
            ObjectKind::Jit(image) => Self::Jit {
                is_framed: is_framed(image),
            },
            _ if *key.path == *b"[uprobes]" => Self::Probes,
            _ => Self::Unmapped,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub address: u64,
    /// The address is that of the instruction to run next, in a frame that was interrupted or is a
    /// trampoline. Otherwise it is a return address, and the byte before it names the caller.
    pub exact: bool,
}
