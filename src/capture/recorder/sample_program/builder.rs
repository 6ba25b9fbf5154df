//! What all of our BPF programs have in common: their maps, each CPU's variables, and some steps.

use std::io;
use std::os::fd::OwnedFd;

use super::dispatch::{CANDIDATE_WORDS, MAX_CANDIDATES, MAX_PROGRAMS};
use super::plan;
use crate::base::Arch;
use crate::sys::bpf::Condition::{AtLeast, Equal, Unequal};
use crate::sys::bpf::Operation::{Add, ShiftRight};
use crate::sys::bpf::Register::{self, Frame, R0, R1, R2, R3, R4, R5, R6, R7};
use crate::sys::bpf::{
    self, Assembler, FdArray, Helper, KernelTypes, Label, RecentMap, SharedArray,
};
use crate::unwind::Pages;

/// The processes with runtimes that are remembered, besides those that each CPU may set aside.
const PROCESSES: usize = 4096;
const PROCESSES_PER_CPU: usize = 128;

/// The byte offsets of what each CPU's element of the state holds.
pub mod state {
    /// Pages sent, and the messages that the ring had no room for.
    pub const SENT: i16 = 0;
    pub const REFUSED: i16 = 8;
    /// Pages that we have taken from the ring, and how many more may be in it.
    pub const TAKEN: i16 = 16;
    pub const ALLOWED: i16 = 24;
    pub const WORD: i16 = 32;
    /// What was added to the addresses of the runtime's file.
    pub const BIAS: i16 = 40;
    /// Zero as a runtime's first program starts.
    pub const HAS_BEGUN: i16 = 48;
    /// Where each program keeps its own variables.
    pub const VARIABLES: i16 = 56;
    /// Where it puts together what it sends.
    pub const MESSAGE: i16 = 28 << 10;
    pub const WORDS: usize = (64 << 10) / 8;
}

/// The first word of a message, unless it is the address of a page.
pub mod tag {
    pub const PYTHON_CODE: i32 = 1;
    pub const PYTHON_STACK: i32 = 2;
    pub const GOROUTINE: i32 = 3;
}

pub const CONTEXT: Register = R6;
pub const STATE: Register = R7;

pub struct Maps {
    pub state: SharedArray,
    pub plans: SharedArray,
    pub outputs: FdArray,
    /// By the address of a process's vdso: the runtimes that it may have.
    pub processes: RecentMap<{ MAX_CANDIDATES * CANDIDATE_WORDS }>,
    pub programs: FdArray,
    pub cpus: usize,
    pub offsets: Offsets,
}

/// Offsets in the kernel's structures.
pub struct Offsets {
    /// In `pt_regs`.
    pub sp: i32,
    /// In `task_struct`.
    pub mm: i32,
    pub thread_pointer: i32,
    pub signal_stack: i32,
    pub signal_stack_size: i32,
    pub group_leader: i32,
    pub start_time: i32,
    pub exec_count: i32,
    /// In `mm_struct`.
    pub start_stack: i32,
    pub vdso: i32,
}

impl Maps {
    pub fn new(cpus: usize) -> io::Result<Self> {
        Ok(Self {
            state: SharedArray::new(state::WORDS, cpus)?,
            plans: SharedArray::new(plan::WORDS, plan::COUNT)?,
            outputs: FdArray::of_events(cpus)?,
            processes: RecentMap::new(PROCESSES + PROCESSES_PER_CPU * cpus)?,
            programs: FdArray::of_programs(MAX_PROGRAMS)?,
            cpus,
            offsets: Offsets::find(&mut KernelTypes::read()?).ok_or(io::ErrorKind::Unsupported)?,
        })
    }
}

impl Offsets {
    fn find(types: &mut KernelTypes) -> Option<Self> {
        let (sp, thread_pointer) = match Arch::host() {
            Arch::X86_64 => (19 * 8, "thread.fsbase"),
            Arch::Aarch64 => (31 * 8, "thread.uw.tp_value"),
            Arch::X86 | Arch::Other => return None,
        };
        let mut in_task = |path| types.offset_of("task_struct", path);
        Some(Self {
            sp,
            mm: in_task("mm")?,
            thread_pointer: in_task(thread_pointer)?,
            signal_stack: in_task("sas_ss_sp")?,
            signal_stack_size: in_task("sas_ss_size")?,
            group_leader: in_task("group_leader")?,
            start_time: in_task("start_time")?,
            exec_count: in_task("self_exec_id")?,
            start_stack: types.offset_of("mm_struct", "start_stack")?,
            vdso: types.offset_of("mm_struct", "context.vdso")?,
        })
    }
}

/// One program on its way.
pub struct Builder<'a> {
    pub a: Assembler,
    /// Where it ends.
    pub exit: Label,
    pub maps: &'a Maps,
}

impl<'a> Builder<'a> {
    /// Starts a program, which has [`CONTEXT`] and [`STATE`] throughout.
    pub fn new(maps: &'a Maps) -> Self {
        let mut a = Assembler::default();
        let [exit] = a.labels();
        a.set(CONTEXT, R1).call(Helper::GetSmpProcessorId);
        let mut builder = Self { a, exit, maps };
        builder.look_up(&maps.state);
        builder.a.set(STATE, R0);
        builder
    }

    pub fn load(mut self) -> io::Result<OwnedFd> {
        // The kernel writes the sample only if the result is not zero.
        self.a.place(self.exit).exit(1);
        bpf::load_sample_program(&self.a.finish())
    }

    /// `R0` = the element of `map` whose index is in `R0`.
    pub fn look_up(&mut self, map: &SharedArray) {
        let a = &mut self.a;
        a.store_half(Frame, -4, R0).sum(R2, Frame, -4);
        a.set_to_map(R1, map).call(Helper::MapLookupElem);
        a.jump_if(R0, Equal, 0, self.exit);
    }

    /// `to` = the word at `base + offset`, or zero.
    pub fn read(&mut self, helper: Helper, to: Register, base: Register, offset: i32) {
        let a = &mut self.a;
        a.sum(R3, base, offset).sum(R1, STATE, state::WORD);
        a.set(R2, 8).call(helper).load(to, STATE, state::WORD);
    }

    pub fn read_user(&mut self, to: Register, base: Register, offset: impl Into<i32>) {
        self.read(Helper::ProbeReadUser, to, base, offset.into());
    }

    pub fn read_task(&mut self, to: Register, offset: i32) {
        self.a.call(Helper::GetCurrentTask);
        self.read(Helper::ProbeReadKernel, to, R0, offset);
    }

    /// Copies `R2` bytes from the address in `R3` into the state.
    pub fn copy(&mut self, to: i16, failed: Label) {
        self.a.sum(R1, STATE, to).call(Helper::ProbeReadUser);
        self.a.jump_if(R0, Unequal, 0, failed);
    }

    /// Goes on in the program whose index is in `R3`, or else here.
    pub fn tail_call(&mut self) {
        self.a.set(R1, CONTEXT).set_to_map(R2, &self.maps.programs);
        self.a.call(Helper::TailCall);
    }

    pub fn increment(&mut self, variable: i16) {
        self.a
            .load(R1, STATE, variable)
            .apply(Add, R1, 1)
            .store(STATE, variable, R1);
    }

    /// Sends `R5` bytes of the state.
    pub fn send(&mut self, from: i16, failed: Label) {
        let [sent] = self.a.labels();
        let a = &mut self.a;
        a.set(R1, CONTEXT).set_to_map(R2, &self.maps.outputs);
        // BPF_F_CURRENT_CPU
        a.set(R3, -1).apply(ShiftRight, R3, 32).sum(R4, STATE, from);
        a.call(Helper::PerfEventOutput).jump_if(R0, Equal, 0, sent);
        a.jump_if(R0, Unequal, -libc::ENOSPC, failed);
        self.increment(state::REFUSED);
        self.a.jump(failed).place(sent);
    }

    /// Sends the address and the page that are in the message, unless pages have had their share.
    pub fn send_page(&mut self, failed: Label) {
        let a = &mut self.a;
        a.load(R1, STATE, state::TAKEN)
            .load(R2, STATE, state::ALLOWED);
        a.apply(Add, R1, R2).load(R2, STATE, state::SENT);
        a.jump_if(R2, AtLeast, R1, failed)
            .set(R5, Pages::ENTRY_BYTES as i32);
        self.send(state::MESSAGE, failed);
        self.increment(state::SENT);
    }
}
