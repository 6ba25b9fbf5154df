//! The BPF program that copies more of a stack than its sample has room for.
//!
//! It chooses some ranges of addresses, and sends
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

use super::builder::{Builder, CONTEXT, Maps, STATE, state};
use super::plan::{self, MAX_RANGES};
use crate::sys::bpf::Condition::{Above, AtLeast, AtMost, Below, Equal, Unequal};
use crate::sys::bpf::Operation::{Add, And, Remainder, ShiftLeft, ShiftRight, Subtract};
use crate::sys::bpf::Register::{R0, R1, R2, R3, R8, R9};
use crate::sys::bpf::{Helper, Label};
use crate::unwind::PAGE;

/// The most that is looked at for one sample.
pub const MAX_BYTES: i32 = 1 << 20;
/// The usual limit on a stack. A stack pointer further from the top is on some other stack.
const FAR: i32 = 8 << 20;
const OUTERMOST_BYTES: i32 = 64 << 10;

/// The program's variables.
const SP: i16 = state::VARIABLES;
const TOP: i16 = SP + 8;
/// Where the sample's own copy will end.
const COPY_END: i16 = SP + 16;
/// The offset of the current range, and its end.
const RANGE: i16 = SP + 24;
const END: i16 = SP + 32;
const RANGES: i16 = SP + 40;

const RANGE_BYTES: i16 = 8 * plan::RANGE_WORDS as i16;

/// `copied` is how many bytes of stack each sample is sure to have room for.
pub fn load(maps: &Maps, copied: i32) -> io::Result<OwnedFd> {
    let load = |has_task_regs| {
        let mut program = Builder::new(maps);
        let [done] = program.a.labels();
        program.find_stack(has_task_regs);
        program.choose_ranges(copied, done);
        program.send_pages(copied, done);
        program.a.place(done);
        program.dispatch();
        program.load()
    };
    // Before Linux 5.15, only samples of user code show the user's stack pointer.
    load(true).or_else(|_| load(false))
}

impl Builder<'_> {
    /// Sets `SP` and `TOP`. The C libraries put a thread's descriptor at the top of its stack.
    fn find_stack(&mut self, has_task_regs: bool) {
        let [is_main, found] = self.a.labels();
        self.read_task(R8, self.maps.offsets.mm);
        self.a.jump_if(R8, Equal, 0, self.exit);
        if has_task_regs {
            let a = &mut self.a;
            a.call(Helper::GetCurrentTaskBtf).set(R1, R0);
            a.call(Helper::TaskPtRegs);
            self.read(Helper::ProbeReadKernel, R1, R0, self.maps.offsets.sp);
        } else {
            self.a.load(R1, CONTEXT, self.maps.offsets.sp as i16);
        }
        let a = &mut self.a;
        a.store(STATE, SP, R1);
        a.call(Helper::GetCurrentPidTgid).set(R1, R0);
        a.apply(ShiftRight, R1, 32).apply(Subtract, R0, R1);
        a.apply(ShiftLeft, R0, 32).jump_if(R0, Equal, 0, is_main);
        self.read_task(R1, self.maps.offsets.thread_pointer);
        self.a.jump(found).place(is_main);
        self.read(
            Helper::ProbeReadKernel,
            R1,
            R8,
            self.maps.offsets.start_stack,
        );
        self.a.place(found).store(STATE, TOP, R1);
    }

    /// Fills `RANGES` as the table above says. One that starts at zero ends them.
    fn choose_ranges(&mut self, copied: i32, done: Label) {
        let [no_plan, not_near, far, chosen] = self.a.labels();
        let range = |index: i16, word: usize| RANGES + RANGE_BYTES * index + 8 * word as i16;
        let a = &mut self.a;
        a.load(R8, STATE, SP).load(R9, STATE, TOP);
        a.apply(Subtract, R9, R8);
        a.apply(ShiftRight, R8, plan::REGION_BITS).set(R0, R8);
        a.apply(Remainder, R0, plan::COUNT as i32);
        self.look_up(&self.maps.plans);
        let a = &mut self.a;
        a.load(R1, R0, 0).jump_if(R1, Unequal, R8, no_plan);
        a.sum(R1, STATE, RANGES).sum(R3, R0, 8);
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
        a.load(R1, STATE, TOP);
        a.store(STATE, range(0, plan::END), R1);
        a.store(STATE, range(1, plan::START), 0).jump(chosen);

        a.place(not_near).jump_if(R9, AtMost, FAR, far);
        self.read_task(R9, self.maps.offsets.signal_stack);
        self.read_task(R2, self.maps.offsets.signal_stack_size);
        let a = &mut self.a;
        a.load(R1, STATE, SP).apply(Subtract, R1, R9);
        a.jump_if(R1, AtLeast, R2, done);

        a.place(far).load(R1, STATE, SP);
        a.apply(Add, R1, copied);
        a.store(STATE, range(0, plan::END), R1);
        a.load(R1, STATE, TOP);
        a.store(STATE, range(1, plan::END), R1);
        a.apply(Subtract, R1, OUTERMOST_BYTES);
        a.store(STATE, range(1, plan::START), R1);
        a.store(STATE, range(2, plan::START), 0);

        a.place(chosen).load(R1, STATE, SP);
        a.store(STATE, range(0, plan::START), R1);
    }

    /// Goes through the ranges, with the next address in `R8` and the steps left in `R9`.
    fn send_pages(&mut self, copied: i32, done: Label) {
        let [step, has_end, page, whole_page] = self.a.labels();
        let a = &mut self.a;
        a.load(R8, STATE, SP).store(STATE, END, 0);
        a.store(STATE, RANGE, 0);
        a.set(R9, MAX_BYTES / PAGE as i32 + MAX_RANGES as i32);

        a.place(step)
            .jump_if(R9, Equal, 0, done)
            .apply(Subtract, R9, 1);
        a.load(R1, STATE, END).jump_if(R8, Below, R1, page);
        a.load(R1, STATE, RANGE);
        a.jump_if(
            R1,
            Above,
            i32::from(RANGE_BYTES) * (MAX_RANGES as i32 - 1),
            done,
        );
        a.sum(R2, R1, RANGE_BYTES).store(STATE, RANGE, R2);
        a.set(R2, STATE).apply(Add, R2, R1);
        a.load(R8, R2, RANGES + 8 * plan::START as i16);
        a.jump_if(R8, Equal, 0, done).apply(And, R8, -(PAGE as i32));
        a.load(R1, R2, RANGES + 8 * plan::END as i16);
        // Whatever lies above a thread's stack is none of our business.
        a.load(R2, STATE, TOP).jump_if(R8, Above, R2, has_end);
        a.jump_if(R1, AtMost, R2, has_end).set(R1, R2);
        a.place(has_end).store(STATE, END, R1);
        // Only the first range starts in the sample's own copy.
        a.store(STATE, COPY_END, 0).load(R1, STATE, RANGE);
        a.jump_if(R1, Unequal, i32::from(RANGE_BYTES), step);
        a.load(R1, STATE, SP).apply(Add, R1, copied);
        a.store(STATE, COPY_END, R1).jump(step);

        a.place(page).store(STATE, state::MESSAGE, R8);
        a.set(R3, R8).apply(Add, R8, PAGE as i32);
        a.sum(R1, STATE, state::MESSAGE + 8)
            .load(R2, STATE, COPY_END);
        a.jump_if(R8, Above, R2, whole_page);
        // The sample's own copy stops at the first page that was never touched.
        a.set(R2, 1)
            .call(Helper::ProbeReadUser)
            .jump_if(R0, Equal, 0, step);
        a.store(STATE, COPY_END, 0).jump(step);

        a.place(whole_page)
            .set(R2, PAGE as i32)
            .call(Helper::ProbeReadUser);
        a.jump_if(R0, Unequal, 0, step);
        self.send_page(done);
        self.a.jump(step);
    }
}
