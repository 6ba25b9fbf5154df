//! Finds the sampled thread's `PyThreadState`, in the lists of all interpreters.

use super::messages::stack;
use super::{PythonMaps, REMEMBERED_THREADS, var};
use crate::capture::recorder::sample_program::builder::{Builder, STATE, state};
use crate::runtimes::python::{Interpreter, Layout};
use crate::sys::bpf::Condition::{AtLeast, Equal, Unequal};
use crate::sys::bpf::Operation::{Add, And, ShiftRight, Subtract};
use crate::sys::bpf::Register::{R0, R1, R2, R3, R8, R9};
use crate::sys::bpf::{Helper, Label};

const STEPS: i32 = 96;

impl Builder<'_> {
    pub(super) fn find_thread(&mut self, own: &PythonMaps, interpreter: &Interpreter, index: i32) {
        let [search, step, has_thread, more, remember, found] = self.a.labels();
        let layout = &interpreter.layout;
        self.a
            .load(R1, STATE, state::HAS_BEGUN)
            .jump_if(R1, Unequal, 0, search);
        self.a.store(STATE, state::HAS_BEGUN, 1);
        self.identify_thread();
        let [forgotten] = self.a.labels();
        self.look_up_thread(own);
        self.a
            .load(R1, R0, 0)
            .jump_if(R1, Unequal, R9, forgotten)
            .load(R8, R0, 8);
        self.check_thread(layout, forgotten);
        self.a.jump(found).place(forgotten);
        self.a
            .load(R1, STATE, state::BIAS)
            .set_wide(R2, interpreter.runtime)
            .apply(Add, R1, R2);
        self.read_user(R1, R1, layout.runtime_interpreters);
        self.a
            .store(STATE, var::INTERPRETER, R1)
            .store(STATE, var::THREAD, 0);

        self.a.place(search).set(R9, STEPS);
        self.a
            .place(step)
            .jump_if(R9, Equal, 0, more)
            .apply(Subtract, R9, 1);
        self.a
            .load(R8, STATE, var::THREAD)
            .jump_if(R8, Unequal, 0, has_thread);
        self.a
            .load(R8, STATE, var::INTERPRETER)
            .jump_if(R8, Equal, 0, self.exit);
        self.read_user(R1, R8, layout.interpreter_threads);
        self.a.store(STATE, var::THREAD, R1);
        self.read_user(R1, R8, layout.interpreter_next);
        self.a.store(STATE, var::INTERPRETER, R1).jump(step);
        self.a.place(has_thread).store(STATE, var::THREAD, 0);
        self.check_thread(layout, step);
        self.a.jump(remember);

        self.a.place(more).set(R3, index);
        self.tail_call();
        self.a.jump(self.exit).place(remember);
        self.look_up_thread(own);
        self.a.store(R0, 0, R9).store(R0, 8, R8).place(found);
        if let Some(offset) = layout.thread_free_frames {
            self.a.sum(R3, R8, offset).set(R2, 16);
            self.copy(var::FREE_FRAMES, self.exit);
        }
        self.a
            .store(STATE, var::STACK + stack::COUNT, 0)
            .store(STATE, var::CODE, 0)
            .set(R3, index + 1);
        self.tail_call();
    }

    fn identify_thread(&mut self) {
        let offsets = &self.maps.offsets;
        self.read_task(R1, offsets.thread_pointer);
        self.a.store(STATE, var::THREAD_POINTER, R1);
        self.read_task(R1, offsets.group_leader);
        self.read(Helper::ProbeReadKernel, R8, R1, offsets.start_time);
        self.a
            .call(Helper::GetCurrentPidTgid)
            .apply(ShiftRight, R0, 32);
        self.mix(R8, R0);
        self.read_task(R1, offsets.exec_count);
        self.mix(R8, R1);
        self.a.store(STATE, var::PROCESS, R8);
    }

    /// `R9` = the thread's hash, and `R0` = its place among the remembered threads.
    fn look_up_thread(&mut self, own: &PythonMaps) {
        self.a
            .load(R9, STATE, var::PROCESS)
            .load(R1, STATE, var::THREAD_POINTER);
        self.mix(R9, R1);
        self.a
            .set(R0, R9)
            .apply(And, R0, REMEMBERED_THREADS as i32 - 1);
        self.look_up(&own.threads);
    }

    /// Goes on if the state at `R8` is the sampled thread's and has frames, and starts their walk.
    fn check_thread(&mut self, layout: &Layout, other: Label) {
        let last = layout
            .thread_next
            .max(layout.thread_id)
            .max(layout.thread_frame);
        self.a.set(R3, R8).set(R2, i32::from(last) + 8);
        self.copy(var::FIELDS, other);
        let a = &mut self.a;
        a.load(R1, STATE, var::FIELDS + layout.thread_next)
            .store(STATE, var::THREAD, R1);
        a.load(R1, STATE, var::THREAD_POINTER)
            .load(R2, STATE, var::FIELDS + layout.thread_id);
        a.apply(Subtract, R1, R2)
            .jump_if(R1, AtLeast, Layout::THREAD_DESCRIPTOR_BYTES, other);
        a.load(R1, STATE, var::FIELDS + layout.thread_frame)
            .jump_if(R1, Equal, 0, other);
        let Some(frame) = layout.cframe_frame else {
            a.store(STATE, var::FRAME, R1)
                .store(STATE, var::OUTER_CFRAME, 0);
            return;
        };
        a.store(STATE, var::CFRAME, R1)
            .sum(R3, R1, frame)
            .set(R2, 16);
        self.copy(var::FIELDS, other);
        let a = &mut self.a;
        a.load(R1, STATE, var::FIELDS).store(STATE, var::FRAME, R1);
        // Only the `_PyCFrame` inside the thread's state has none before it.
        a.load(R1, STATE, var::FIELDS + 8)
            .jump_if(R1, Equal, 0, other);
        a.store(STATE, var::OUTER_CFRAME, R1)
            .sum(R3, R1, frame)
            .set(R2, 8);
        self.copy(var::OUTER_FRAME, other);
    }
}
