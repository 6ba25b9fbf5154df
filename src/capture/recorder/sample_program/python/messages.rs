//! What the programs send, and the reader of one ring's share of it.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::{SENT_KEYS, var};
use crate::capture::recorder::sample_program::builder::state;
use crate::runtimes::python::{Code, Interpreter, Object, PythonFrame, PythonStack};

/// The offsets in the message with a thread's frames. Each frame is a key, a position and an anchor.
pub(super) mod stack {
    pub const PROGRAM: i16 = 8;
    pub const BIAS: i16 = 16;
    pub const IS_CUT: i16 = 24;
    pub const COUNT: i16 = 32;
    pub const FRAMES: i16 = 40;
    pub const FRAME_BYTES: i32 = 24;
    pub const MAX_FRAMES: i32 = 1100;
}

/// The offsets in the message with a code object.
pub(super) mod code {
    pub const KEY: i16 = 8;
    pub const FIRST_LINE: i16 = 16;
    /// In a part's header. The width is zero if it could not be copied.
    pub const ADDRESS: i16 = 0;
    pub const SIZE: i16 = 8;
    pub const WIDTH: i16 = 16;

    #[derive(Clone, Copy)]
    pub struct Part {
        pub header: i16,
        pub data: i16,
        pub room: i32,
        pub is_text: bool,
    }

    /// The name, the file and the table of lines.
    #[rustfmt::skip]
    pub const PARTS: [Part; 3] = [
        Part { header: 24, data: 96, room: 512, is_text: true },
        Part { header: 48, data: 608, room: 1024, is_text: true },
        Part { header: 72, data: 1632, room: 32 << 10, is_text: false },
    ];
}

const _: () = assert!(
    (var::STACK + stack::FRAMES) as i32 + stack::MAX_FRAMES * stack::FRAME_BYTES
        <= state::MESSAGE as i32
);

/// The code objects that one CPU has sent, in the slots in which it remembers them.
#[derive(Default)]
pub struct SentCode {
    slots: FxHashMap<usize, Arc<Code>>,
    /// Those that lost their slots since the last stack, which the next may still need.
    displaced: Vec<Arc<Code>>,
}

fn word(message: &[u8], offset: i16) -> Option<u64> {
    Some(u64::from_ne_bytes(
        *message.get(offset as usize..)?.first_chunk()?,
    ))
}

impl SentCode {
    pub fn add(&mut self, message: &[u8]) -> Option<()> {
        let object = |part: code::Part| {
            let field = |offset| word(message, part.header + offset);
            let (size, width) = (field(code::SIZE)?, field(code::WIDTH)? as usize);
            let len = size.min(part.room as u64);
            Some(match width {
                0 => Object::Absent(field(code::ADDRESS)?),
                _ => Object::Copied {
                    width,
                    data: message
                        .get(part.data as usize..)?
                        .get(..len as usize)?
                        .into(),
                    is_whole: len == size,
                },
            })
        };
        let [name, file, lines] = code::PARTS.map(object);
        let code = Code {
            key: word(message, code::KEY)?,
            first_line: word(message, code::FIRST_LINE)? as u32,
            name: name?,
            file: file?,
            lines: lines?,
        };
        let slot = code.key as usize % SENT_KEYS;
        self.displaced
            .extend(self.slots.insert(slot, Arc::new(code)));
        Some(())
    }

    /// `interpreters` are by the indexes of their programs.
    pub fn stack(
        &self,
        message: &[u8],
        interpreters: &[OnceLock<Arc<Interpreter>>],
    ) -> Option<PythonStack> {
        let words = message.get(stack::FRAMES as usize..)?.as_chunks().0;
        let frames = words
            .as_chunks()
            .0
            .get(..word(message, stack::COUNT)? as usize)?;
        let frame = |words: &[[u8; 8]; 3]| {
            let [key, position, anchor] = words.map(u64::from_ne_bytes);
            let mut known = self
                .slots
                .get(&(key as usize % SENT_KEYS))
                .into_iter()
                .chain(&self.displaced);
            let code = match key {
                0 => None,
                _ => Some(known.find(|code| code.key == key)?.clone()),
            };
            let position = position as i32;
            Some(PythonFrame {
                code,
                position,
                anchor,
            })
        };
        Some(PythonStack {
            interpreter: interpreters
                .get(word(message, stack::PROGRAM)? as usize)?
                .get()?
                .clone(),
            bias: word(message, stack::BIAS)?,
            frames: frames.iter().map(frame).collect::<Option<_>>()?,
            is_cut: word(message, stack::IS_CUT)? != 0,
        })
    }

    pub fn end_sample(&mut self) {
        self.displaced.clear();
    }
}
