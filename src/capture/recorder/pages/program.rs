//! The BPF program that copies more of a stack than its sample has room for.
//!
//! It runs just before the kernel writes the sample. It chooses some ranges of addresses, and sends
//! each page of them that can be read and that the sample will lack. It knows nothing of frames: a
//! poor choice gives a cut stack, never a wrong one.
//!
//! | The stack pointer is | Ranges |
//! |---|---|
//! | Near the top of its thread's stack | The plan, if its return addresses are in place; else up to the top |
//! | Anywhere else, and there is a plan | The plan |
//! | Far down its thread's stack, or on a signal stack | The sample's own, and the outermost frames |

use std::io;
use std::os::fd::OwnedFd;

use super::plan::{self, MAX_RANGES};
use crate::base::Arch;
use crate::sys::bpf::Condition::{Above, AtLeast, AtMost, Below, Equal, Unequal};
use crate::sys::bpf::Operation::{Add, And, Remainder, ShiftLeft, ShiftRight, Subtract};
use crate::sys::bpf::Register::{self, Frame, R0, R1, R2, R3, R4, R5, R6, R7, R8, R9};
use crate::sys::bpf::{self, Assembler, EventArray, Helper, KernelTypes, Label, SharedArray};
use crate::unwind::{PAGE, Pages};

/// The most that is looked at for one sample.
pub const MAX_BYTES: i32 = 1 << 20;
/// The usual limit on a stack. A stack pointer further from the top is on some other stack.
const FAR: i32 = 8 << 20;
const OUTERMOST_BYTES: i32 = 64 << 10;

/// The byte offsets of what each CPU's element of the state holds.
pub mod state {
    /// Pages sent, and those that the ring had no room for.
    pub const SENT: i16 = 0;
    pub const REFUSED: i16 = 8;
    /// Pages that we have taken from the ring, and how many more may be in it.
    pub const TAKEN: i16 = 16;
    pub const ALLOWED: i16 = 24;
    pub(super) const SP: i16 = 32;
    pub(super) const TOP: i16 = 40;
    /// Where the sample's own copy will end.
    pub(super) const COPY_END: i16 = 48;
    /// The offset of the current range, and its end.
    pub(super) const RANGE: i16 = 56;
    pub(super) const END: i16 = 64;
    pub(super) const WORD: i16 = 72;
    pub(super) const RANGES: i16 = 80;
    /// An address and its page, as they are sent.
    pub(super) const ENTRY: i16 = RANGES + super::RANGE_BYTES * super::MAX_RANGES as i16;
    pub const WORDS: usize = (ENTRY as usize + super::Pages::ENTRY_BYTES) / 8;
}

const RANGE_BYTES: i16 = 8 * plan::RANGE_WORDS as i16;
const CONTEXT: Register = R6;
const STATE: Register = R7;

pub struct Maps {
    pub state: SharedArray,
    pub plans: SharedArray,
    pub outputs: EventArray,
}

/// Offsets in the kernel's structures.
struct Offsets {
    /// In `pt_regs`.
    sp: i32,
    /// In `task_struct`.
    mm: i32,
    thread_pointer: i32,
    signal_stack: i32,
    signal_stack_size: i32,
    /// In `mm_struct`.
    start_stack: i32,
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
            start_stack: types.offset_of("mm_struct", "start_stack")?,
        })
    }
}

/// `copied` is how many bytes of stack each sample is sure to have room for.
pub fn load(maps: &Maps, copied: i32) -> io::Result<OwnedFd> {
    let offsets = Offsets::find(&mut KernelTypes::read()?).ok_or(io::ErrorKind::Unsupported)?;
    let load = |has_task_regs| {
        let mut a = Assembler::default();
        let [done] = a.labels();
        let mut program = Program {
            a,
            done,
            maps,
            offsets: &offsets,
            copied,
        };
        program.find_stack(has_task_regs);
        program.choose_ranges();
        program.send_pages();
        // The kernel writes the sample only if the result is not zero.
        program.a.place(done).exit(1);
        bpf::load_sample_program(&program.a.finish())
    };
    // Before Linux 5.15, only samples of user code show the user's stack pointer.
    load(true).or_else(|_| load(false))
}

struct Program<'a> {
    a: Assembler,
    done: Label,
    maps: &'a Maps,
    offsets: &'a Offsets,
    copied: i32,
}

impl Program<'_> {
    /// `R0` = the element of `map` whose index is in `R0`.
    fn look_up(&mut self, map: &SharedArray) {
        let a = &mut self.a;
        a.store_half(Frame, -4, R0).sum(R2, Frame, -4);
        a.set_to_map(R1, map).call(Helper::MapLookupElem);
        a.jump_if(R0, Equal, 0, self.done);
    }

    /// `to` = the word at `base + offset`, or zero.
    fn read(&mut self, helper: Helper, to: Register, base: Register, offset: i32) {
        let a = &mut self.a;
        a.sum(R3, base, offset).sum(R1, STATE, state::WORD);
        a.set(R2, 8).call(helper).load(to, STATE, state::WORD);
    }

    fn read_task(&mut self, to: Register, offset: i32) {
        self.a.call(Helper::GetCurrentTask);
        self.read(Helper::ProbeReadKernel, to, R0, offset);
    }

    /// Sets `SP` and `TOP`. The C libraries put a thread's descriptor at the top of its stack.
    fn find_stack(&mut self, has_task_regs: bool) {
        let [is_main, found] = self.a.labels();
        self.a.set(CONTEXT, R1).call(Helper::GetSmpProcessorId);
        self.look_up(&self.maps.state);
        self.a.set(STATE, R0);
        self.read_task(R8, self.offsets.mm);
        self.a.jump_if(R8, Equal, 0, self.done);
        if has_task_regs {
            let a = &mut self.a;
            a.call(Helper::GetCurrentTaskBtf).set(R1, R0);
            a.call(Helper::TaskPtRegs);
            self.read(Helper::ProbeReadKernel, R1, R0, self.offsets.sp);
        } else {
            self.a.load(R1, CONTEXT, self.offsets.sp as i16);
        }
        let a = &mut self.a;
        a.store(STATE, state::SP, R1);
        a.call(Helper::GetCurrentPidTgid).set(R1, R0);
        a.apply(ShiftRight, R1, 32).apply(Subtract, R0, R1);
        a.apply(ShiftLeft, R0, 32).jump_if(R0, Equal, 0, is_main);
        self.read_task(R1, self.offsets.thread_pointer);
        self.a.jump(found).place(is_main);
        self.read(Helper::ProbeReadKernel, R1, R8, self.offsets.start_stack);
        self.a.place(found).store(STATE, state::TOP, R1);
    }

    /// Fills `RANGES` as the table above says. One that starts at zero ends them.
    fn choose_ranges(&mut self) {
        let [no_plan, not_near, far, chosen] = self.a.labels();
        let range = |index: i16, word: usize| state::RANGES + RANGE_BYTES * index + 8 * word as i16;
        let a = &mut self.a;
        a.load(R8, STATE, state::SP).load(R9, STATE, state::TOP);
        a.apply(Subtract, R9, R8);
        a.apply(ShiftRight, R8, plan::REGION_BITS).set(R0, R8);
        a.apply(Remainder, R0, plan::COUNT as i32);
        self.look_up(&self.maps.plans);
        let a = &mut self.a;
        a.load(R1, R0, 0).jump_if(R1, Unequal, R8, no_plan);
        a.sum(R1, STATE, state::RANGES).sum(R3, R0, 8);
        a.set(R2, i32::from(RANGE_BYTES) * MAX_RANGES as i32);
        a.call(Helper::ProbeReadKernel);
        a.jump_if(R9, Above, MAX_BYTES, chosen);
        for index in 0..MAX_RANGES as i16 {
            let [next] = self.a.labels();
            self.a.load(R1, STATE, range(index, plan::SLOT));
            self.a.jump_if(R1, Equal, 0, next);
            self.read(Helper::ProbeReadUser, R1, R1, 0);
            self.a.load(R2, STATE, range(index, plan::RETURN_ADDRESS));
            self.a.jump_if(R1, Unequal, R2, no_plan).place(next);
        }
        let a = &mut self.a;
        a.jump(chosen);

        a.place(no_plan).jump_if(R9, Above, MAX_BYTES, not_near);
        a.load(R1, STATE, state::TOP);
        a.store(STATE, range(0, plan::END), R1);
        a.store(STATE, range(1, plan::START), 0).jump(chosen);

        a.place(not_near).jump_if(R9, AtMost, FAR, far);
        self.read_task(R9, self.offsets.signal_stack);
        self.read_task(R2, self.offsets.signal_stack_size);
        let a = &mut self.a;
        a.load(R1, STATE, state::SP).apply(Subtract, R1, R9);
        a.jump_if(R1, AtLeast, R2, self.done);

        a.place(far).load(R1, STATE, state::SP);
        a.apply(Add, R1, self.copied);
        a.store(STATE, range(0, plan::END), R1);
        a.load(R1, STATE, state::TOP);
        a.store(STATE, range(1, plan::END), R1);
        a.apply(Subtract, R1, OUTERMOST_BYTES);
        a.store(STATE, range(1, plan::START), R1);
        a.store(STATE, range(2, plan::START), 0);

        a.place(chosen).load(R1, STATE, state::SP);
        a.store(STATE, range(0, plan::START), R1);
    }

    /// Goes through the ranges, with the next address in `R8` and the steps left in `R9`.
    fn send_pages(&mut self) {
        let [step, has_end, page, whole_page, refused] = self.a.labels();
        let (a, done) = (&mut self.a, self.done);
        a.load(R8, STATE, state::SP).store(STATE, state::END, 0);
        a.store(STATE, state::RANGE, 0);
        a.set(R9, MAX_BYTES / PAGE as i32 + MAX_RANGES as i32);

        a.place(step)
            .jump_if(R9, Equal, 0, done)
            .apply(Subtract, R9, 1);
        a.load(R1, STATE, state::END).jump_if(R8, Below, R1, page);
        a.load(R1, STATE, state::RANGE);
        a.jump_if(
            R1,
            Above,
            i32::from(RANGE_BYTES) * (MAX_RANGES as i32 - 1),
            done,
        );
        a.sum(R2, R1, RANGE_BYTES).store(STATE, state::RANGE, R2);
        a.set(R2, STATE).apply(Add, R2, R1);
        a.load(R8, R2, state::RANGES + 8 * plan::START as i16);
        a.jump_if(R8, Equal, 0, done).apply(And, R8, -(PAGE as i32));
        a.load(R1, R2, state::RANGES + 8 * plan::END as i16);
        // Whatever lies above a thread's stack is none of our business.
        a.load(R2, STATE, state::TOP)
            .jump_if(R8, Above, R2, has_end);
        a.jump_if(R1, AtMost, R2, has_end).set(R1, R2);
        a.place(has_end).store(STATE, state::END, R1);
        // Only the first range starts in the sample's own copy.
        a.store(STATE, state::COPY_END, 0)
            .load(R1, STATE, state::RANGE);
        a.jump_if(R1, Unequal, i32::from(RANGE_BYTES), step);
        a.load(R1, STATE, state::SP).apply(Add, R1, self.copied);
        a.store(STATE, state::COPY_END, R1).jump(step);

        a.place(page).store(STATE, state::ENTRY, R8);
        a.set(R3, R8).apply(Add, R8, PAGE as i32);
        a.sum(R1, STATE, state::ENTRY + 8)
            .load(R2, STATE, state::COPY_END);
        a.jump_if(R8, Above, R2, whole_page);
        // The sample's own copy stops at the first page that was never touched.
        a.set(R2, 1)
            .call(Helper::ProbeReadUser)
            .jump_if(R0, Equal, 0, step);
        a.store(STATE, state::COPY_END, 0).jump(step);

        a.place(whole_page)
            .set(R2, PAGE as i32)
            .call(Helper::ProbeReadUser);
        a.jump_if(R0, Unequal, 0, step);
        a.load(R1, STATE, state::TAKEN)
            .load(R2, STATE, state::ALLOWED);
        a.apply(Add, R1, R2).load(R2, STATE, state::SENT);
        a.jump_if(R2, AtLeast, R1, done);
        a.set(R1, CONTEXT).set_to_map(R2, &self.maps.outputs);
        // BPF_F_CURRENT_CPU
        a.set(R3, -1).apply(ShiftRight, R3, 32);
        a.sum(R4, STATE, state::ENTRY)
            .set(R5, Pages::ENTRY_BYTES as i32);
        a.call(Helper::PerfEventOutput)
            .jump_if(R0, Unequal, 0, refused);
        a.load(R1, STATE, state::SENT).apply(Add, R1, 1);
        a.store(STATE, state::SENT, R1).jump(step);

        a.place(refused).jump_if(R0, Unequal, -libc::ENOSPC, done);
        a.load(R1, STATE, state::REFUSED).apply(Add, R1, 1);
        a.store(STATE, state::REFUSED, R1);
    }
}
