//! Walks a thread's frames, from the innermost.

use super::messages::stack;
use super::{PythonMaps, var};
use crate::capture::recorder::sample_program::builder::{Builder, STATE, state, tag};
use crate::runtimes::python::{Calls, Interpreter, Layout};
use crate::sys::bpf::Condition::{Above, AtLeast, Below, Equal, Unequal};
use crate::sys::bpf::Label;
use crate::sys::bpf::Operation::{Add, And, Multiply, Subtract};
use crate::sys::bpf::Register::{R1, R2, R3, R5, R8, R9};

/// The kernel allows 32 calls from one program to another.
const STEPS: i32 = 36;

impl Builder<'_> {
    pub(super) fn walk_frames(&mut self, own: &PythonMaps, interpreter: &Interpreter, index: i32) {
        let [
            step,
            has_code,
            keyed,
            append,
            broken,
            ended,
            more,
            cut,
            send,
        ] = self.a.labels();
        let layout = &interpreter.layout;
        self.a
            .set(R9, STEPS)
            .place(step)
            .jump_if(R9, Equal, 0, more)
            .apply(Subtract, R9, 1);
        self.a
            .load(R8, STATE, var::FRAME)
            .jump_if(R8, Equal, 0, ended);
        self.read_frame(layout, broken);
        self.find_anchor(layout, step, has_code);
        if let Calls::EntryFrames(_) = layout.calls {
            self.a.set(R8, 0).jump(append);
        }

        let a = self.a.place(has_code);
        a.load(R8, STATE, var::FIELDS + layout.frame_code)
            .apply(And, R8, !Layout::CODE_TAG_BITS);
        a.jump_if(R8, Equal, 0, broken)
            .load(R1, STATE, var::FIELDS + layout.frame_instruction);
        if layout.calls != Calls::OneEach {
            a.apply(Subtract, R1, R8)
                .apply(Subtract, R1, i32::from(layout.code_instructions));
        }
        a.store(STATE, var::POSITION, R1);
        a.load(R1, STATE, var::CODE).jump_if(R1, Equal, R8, keyed);
        self.key_code(own, interpreter, broken);
        self.a.place(keyed).load(R8, STATE, var::KEY).place(append);
        self.append_frame(cut);

        // A `_PyCFrame` is linked before it is filled in, so the innermost may lead to stale frames.
        // They count only if they end at the frame that the one before it is running.
        let a = &mut self.a;
        a.load(R1, STATE, var::OUTER_CFRAME)
            .jump_if(R1, Equal, 0, step);
        a.load(R1, STATE, var::ANCHOR).jump_if(R1, Equal, 0, step);
        a.load(R1, STATE, var::FRAME)
            .load(R2, STATE, var::OUTER_FRAME);
        a.jump_if(R1, Unequal, R2, broken)
            .store(STATE, var::OUTER_CFRAME, 0)
            .jump(step);
        a.place(ended)
            .load(R1, STATE, var::OUTER_CFRAME)
            .set(R2, 0)
            .jump_if(R1, Equal, 0, send);
        a.place(broken)
            .load(R1, STATE, var::OUTER_CFRAME)
            .jump_if(R1, Equal, 0, self.exit);
        a.store(STATE, var::CFRAME, R1)
            .store(STATE, var::OUTER_CFRAME, 0);
        a.load(R1, STATE, var::OUTER_FRAME)
            .store(STATE, var::FRAME, R1);
        a.store(STATE, var::STACK + stack::COUNT, 0).jump(step);

        a.place(more).set(R3, index + 1);
        self.tail_call();
        let a = self.a.place(cut).set(R2, 1).place(send);
        a.store(STATE, var::STACK, tag::PYTHON_STACK)
            .store(STATE, var::STACK + stack::IS_CUT, R2);
        a.store(STATE, var::STACK + stack::PROGRAM, index);
        a.load(R1, STATE, state::BIAS)
            .store(STATE, var::STACK + stack::BIAS, R1);
        a.load(R5, STATE, var::STACK + stack::COUNT).jump_if(
            R5,
            Above,
            stack::MAX_FRAMES,
            self.exit,
        );
        a.apply(Multiply, R5, stack::FRAME_BYTES)
            .apply(Add, R5, i32::from(stack::FRAMES));
        self.send(var::STACK, self.exit);
    }

    /// Copies the frame at `R8`, and moves on to its caller.
    fn read_frame(&mut self, layout: &Layout, broken: Label) {
        let flag = match layout.calls {
            Calls::OneEach => 0,
            Calls::Flagged(offset) | Calls::EntryFrames(offset) => offset + 1,
        };
        let last = layout
            .frame_previous
            .max(layout.frame_code)
            .max(layout.frame_instruction);
        self.a.set(R3, R8).set(R2, i32::from(flag.max(last + 8)));
        self.copy(var::FIELDS, broken);
        self.a.load(R1, STATE, var::FIELDS + layout.frame_previous);
        self.a
            .store(STATE, var::FRAME, R1)
            .store(STATE, var::ANCHOR, 0);
    }

    /// Sets the anchor of the frame at `R8`. An entry frame, which has no code, goes on from here.
    fn find_anchor(&mut self, layout: &Layout, next: Label, has_code: Label) {
        let [is_live] = self.a.labels();
        let a = &mut self.a;
        match layout.calls {
            Calls::OneEach => {}
            Calls::Flagged(is_entry) => {
                // A frame that has returned stays linked for a moment.
                a.load(R1, STATE, var::FREE_FRAMES)
                    .jump_if(R8, Below, R1, is_live);
                a.load(R1, STATE, var::FREE_FRAMES + 8)
                    .jump_if(R8, Below, R1, next);
                a.place(is_live)
                    .load_byte(R1, STATE, var::FIELDS + is_entry);
                a.jump_if(R1, Equal, 0, has_code);
                a.load(R1, STATE, var::CFRAME).store(STATE, var::ANCHOR, R1);
                self.read_user(R1, R1, layout.cframe_frame.unwrap_or(0) + 8);
                self.a.store(STATE, var::CFRAME, R1);
            }
            Calls::EntryFrames(owner) => {
                a.load_byte(R1, STATE, var::FIELDS + owner);
                a.jump_if(R1, Below, Layout::ENTRY_OWNER, has_code);
                a.jump_if(R1, Above, Layout::ENTRY_OWNER, next)
                    .store(STATE, var::ANCHOR, R8);
            }
        }
    }

    /// Adds a frame with the key in `R8` to the message.
    fn append_frame(&mut self, full: Label) {
        let (a, frame) = (&mut self.a, var::STACK + stack::FRAMES);
        a.load(R1, STATE, var::STACK + stack::COUNT)
            .jump_if(R1, AtLeast, stack::MAX_FRAMES, full);
        a.sum(R2, R1, 1).store(STATE, var::STACK + stack::COUNT, R2);
        a.apply(Multiply, R1, stack::FRAME_BYTES)
            .set(R2, STATE)
            .apply(Add, R2, R1);
        a.store(R2, frame, R8);
        a.load(R1, STATE, var::POSITION).store(R2, frame + 8, R1);
        a.load(R1, STATE, var::ANCHOR).store(R2, frame + 16, R1);
    }
}
