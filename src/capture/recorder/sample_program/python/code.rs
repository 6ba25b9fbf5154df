//! Gives a code object its key, and sends it if this CPU has not.

use super::messages::code::{self, Part};
use super::{PythonMaps, SENT_KEYS, var};
use crate::capture::recorder::sample_program::builder::{Builder, STATE, state, tag};
use crate::runtimes::python::{Interpreter, Layout, object};
use crate::sys::bpf::Condition::{AtMost, Equal, Unequal};
use crate::sys::bpf::Operation::{Add, And, Multiply, Or, ShiftRight, Subtract};
use crate::sys::bpf::Register::{R0, R1, R2, R3, R4, R5, R8};
use crate::sys::bpf::{Helper, Label};

impl Builder<'_> {
    /// Sets `CODE` and `KEY` for the object at `R8`.
    pub(super) fn key_code(&mut self, own: &PythonMaps, interpreter: &Interpreter, broken: Label) {
        let ([done], layout) = (self.a.labels(), &interpreter.layout);
        let fields = [layout.code_name, layout.code_file, layout.code_lines];
        self.a
            .set(R3, R8)
            .set(R2, i32::from(fields.into_iter().fold(0, i16::max)) + 8);
        self.copy(var::FIELDS, broken);
        let a = &mut self.a;
        a.load(R1, STATE, state::BIAS)
            .set_wide(R2, interpreter.code_type)
            .apply(Add, R1, R2);
        a.load(R2, STATE, var::FIELDS + object::TYPE)
            .jump_if(R1, Unequal, R2, broken);
        a.store(STATE, var::CODE, R8).load(R1, STATE, var::PROCESS);
        self.mix(R8, R1);
        for field in [layout.code_first_line]
            .into_iter()
            .chain(layout.code_version)
        {
            self.a.load_half(R1, STATE, var::FIELDS + field);
            self.mix(R8, R1);
        }
        for (field, part) in fields.into_iter().zip(code::PARTS) {
            self.a.load(R1, STATE, var::FIELDS + field);
            self.mix(R8, R1);
            // New code often gets the addresses of freed code, and only a version would differ.
            if layout.code_version.is_none() {
                self.mix_contents(layout, field, part);
            }
        }
        // Zero stands for no code.
        self.a
            .set_wide(R1, 1 << 63)
            .apply(Or, R8, R1)
            .store(STATE, var::KEY, R8);
        self.look_up_sent(own);
        self.a.load(R1, R0, 0).jump_if(R1, Equal, R8, done);

        let a = &mut self.a;
        a.store(STATE, state::MESSAGE, tag::PYTHON_CODE).store(
            STATE,
            state::MESSAGE + code::KEY,
            R8,
        );
        a.load_half(R1, STATE, var::FIELDS + layout.code_first_line);
        a.store(STATE, state::MESSAGE + code::FIRST_LINE, R1)
            .store(STATE, var::IS_COPIED, 1);
        for (field, part) in fields.into_iter().zip(code::PARTS) {
            self.copy_part(layout, field, part);
        }
        let ([fits], last) = (self.a.labels(), code::PARTS[2]);
        let a = &mut self.a;
        a.load(R5, STATE, state::MESSAGE + last.header + code::SIZE);
        a.jump_if(R5, AtMost, last.room, fits).set(R5, last.room);
        a.place(fits).apply(Add, R5, i32::from(last.data));
        self.send(state::MESSAGE, self.exit);
        // What was not in memory is tried again next time.
        self.look_up_sent(own);
        self.a
            .load(R1, STATE, var::IS_COPIED)
            .apply(Multiply, R1, R8)
            .store(R0, 0, R1)
            .place(done);
    }

    /// `R0` = this CPU's slot for the key in `R8`.
    fn look_up_sent(&mut self, own: &PythonMaps) {
        let a = &mut self.a;
        a.call(Helper::GetSmpProcessorId)
            .apply(Multiply, R0, SENT_KEYS as i32);
        a.set(R1, R8)
            .apply(And, R1, SENT_KEYS as i32 - 1)
            .apply(Add, R0, R1);
        self.look_up(&own.sent);
    }

    /// For the object in a `field` of the code: `R3` = its data, `R2` = the bytes in that, and `R4` =
    /// those in each character.
    fn find_data(&mut self, layout: &Layout, field: i16, part: Part, failed: Label) {
        let len = if part.is_text {
            object::STATE + 4
        } else {
            object::LENGTH + 8
        };
        self.a
            .load(R3, STATE, var::FIELDS + field)
            .set(R2, i32::from(len));
        self.copy(var::HEADER, failed);
        let ([is_ascii], [ascii, other]) = (self.a.labels(), layout.string_headers.map(i32::from));
        let a = &mut self.a;
        a.load(R3, STATE, var::FIELDS + field)
            .load(R2, STATE, var::HEADER + object::LENGTH);
        if !part.is_text {
            a.apply(Add, R3, i32::from(object::BYTES_DATA)).set(R4, 1);
            return;
        }
        a.load_half(R4, STATE, var::HEADER + object::STATE);
        a.set(R1, R4)
            .apply(And, R1, object::COMPACT)
            .jump_if(R1, Equal, 0, failed);
        a.set(R1, R4)
            .apply(And, R1, object::ASCII)
            .apply(Add, R3, ascii);
        a.jump_if(R1, Unequal, 0, is_ascii)
            .apply(Add, R3, other - ascii)
            .place(is_ascii);
        a.apply(ShiftRight, R4, object::KIND_SHIFT)
            .apply(And, R4, object::KIND_MASK)
            .apply(Multiply, R2, R4);
    }

    /// Adds an object's size and its last bytes to the hash in `R8`.
    fn mix_contents(&mut self, layout: &Layout, field: i16, part: Part) {
        let ([is_short, done], most) = (self.a.labels(), i32::from(var::TAIL_BYTES));
        let words = (var::TAIL..var::TAIL + var::TAIL_BYTES).step_by(8);
        self.find_data(layout, field, part, done);
        let a = &mut self.a;
        words.clone().for_each(|word| _ = a.store(STATE, word, 0));
        a.apply(Add, R8, R2).jump_if(R2, AtMost, most, is_short);
        a.apply(Add, R3, R2)
            .apply(Subtract, R3, most)
            .set(R2, most)
            .place(is_short);
        self.copy(var::TAIL, done);
        for word in words {
            self.a.load(R1, STATE, word);
            self.mix(R8, R1);
        }
        self.a.place(done);
    }

    fn copy_part(&mut self, layout: &Layout, field: i16, part: Part) {
        let ([fits, failed, done], header) = (self.a.labels(), state::MESSAGE + part.header);
        self.a
            .load(R1, STATE, var::FIELDS + field)
            .store(STATE, header + code::ADDRESS, R1);
        self.find_data(layout, field, part, failed);
        let a = &mut self.a;
        a.store(STATE, header + code::SIZE, R2)
            .store(STATE, header + code::WIDTH, R4);
        a.jump_if(R2, AtMost, part.room, fits)
            .set(R2, part.room)
            .place(fits);
        self.copy(state::MESSAGE + part.data, failed);
        let a = self.a.jump(done).place(failed);
        a.store(STATE, header + code::SIZE, 0)
            .store(STATE, header + code::WIDTH, 0);
        a.store(STATE, var::IS_COPIED, 0).place(done);
    }
}
