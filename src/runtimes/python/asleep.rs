//! Reads the frames of a thread that is asleep, which no sample shows and which cannot change.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Calls, Code, Interpreter, Layout, Object, PythonFrame, PythonStack, object};
use crate::runtimes::memory::{Field, Memory};

const MAX_THREADS: usize = 100_000;
const MAX_FRAMES: usize = 1100;
const MAX_OBJECT_BYTES: u64 = 32 << 10;

struct Reader<'a> {
    memory: &'a (dyn Memory + 'static),
    layout: &'a Layout,
    code_type: u64,
}

impl Interpreter {
    /// `descriptor` is an address inside the C library's descriptor of the thread.
    pub fn stack_of_sleeper(
        self: &Arc<Self>,
        memory: &(dyn Memory + 'static),
        bias: u64,
        descriptor: u64,
    ) -> Option<PythonStack> {
        let reader = Reader {
            memory,
            layout: &self.layout,
            code_type: self.code_type.wrapping_add(bias),
        };
        let (mut cframe, mut frame) =
            reader.innermost(self.runtime.wrapping_add(bias), descriptor)?;
        let mut frames = Vec::new();
        while frame != 0 && frames.len() < MAX_FRAMES {
            frames.push(reader.frame(frame, &mut cframe)?);
            frame = reader.get(frame, self.layout.frame_previous, 8)?;
        }
        Some(PythonStack {
            interpreter: self.clone(),
            bias,
            frames,
            is_cut: frame != 0,
        })
    }
}

impl Reader<'_> {
    fn get(&self, object: u64, offset: i16, width: usize) -> Option<u64> {
        let offset = u64::try_from(offset).ok()?;
        self.memory.field(object, Field { offset, width })
    }

    /// The list that starts in a field of `owner`, and goes on through the field `next`.
    fn list(&self, owner: u64, first: i16, next: i16) -> impl Iterator<Item = u64> {
        let follow = |object, field| self.get(object, field, 8).filter(|&it| it != 0);
        std::iter::successors(follow(owner, first), move |&it| follow(it, next)).take(MAX_THREADS)
    }

    /// The thread's innermost `_PyCFrame`, if it has those, and its innermost frame.
    fn innermost(&self, runtime: u64, descriptor: u64) -> Option<(u64, u64)> {
        let layout = self.layout;
        let interpreters = self.list(
            runtime,
            layout.runtime_interpreters,
            layout.interpreter_next,
        );
        let threads = interpreters
            .flat_map(|it| self.list(it, layout.interpreter_threads, layout.thread_next));
        threads.take(MAX_THREADS).find_map(|thread| {
            let distance = descriptor.wrapping_sub(self.get(thread, layout.thread_id, 8)?);
            let first = self.get(thread, layout.thread_frame, 8)?;
            let frame = layout
                .cframe_frame
                .map_or(Some(first), |it| self.get(first, it, 8))?;
            (distance < Layout::THREAD_DESCRIPTOR_BYTES as u64 && frame != 0)
                .then_some((first, frame))
        })
    }

    fn frame(&self, frame: u64, cframe: &mut u64) -> Option<PythonFrame> {
        let layout = self.layout;
        let anchor = match layout.calls {
            Calls::Flagged(is_entry) if self.get(frame, is_entry, 1)? != 0 => {
                std::mem::replace(cframe, self.get(*cframe, layout.cframe_frame? + 8, 8)?)
            }
            Calls::EntryFrames(owner)
                if let owner @ Layout::ENTRY_OWNER.. = self.get(frame, owner, 1)? as i32 =>
            {
                let anchor = if owner == Layout::ENTRY_OWNER {
                    frame
                } else {
                    0
                };
                return Some(PythonFrame {
                    code: None,
                    position: 0,
                    anchor,
                });
            }
            _ => 0,
        };
        let code = self.get(frame, layout.frame_code, 8)? & !(Layout::CODE_TAG_BITS as u64);
        let start = match layout.calls {
            Calls::OneEach => 0,
            _ => code.wrapping_add(layout.code_instructions as u64),
        };
        Some(PythonFrame {
            code: Some(Arc::new(self.code(code)?)),
            position: self
                .get(frame, layout.frame_instruction, 8)?
                .wrapping_sub(start) as i32,
            anchor,
        })
    }

    fn code(&self, code: u64) -> Option<Code> {
        // The keys that samples give have their top bit set.
        static KEYS: AtomicU64 = AtomicU64::new(1);
        let layout = self.layout;
        self.get(code, object::TYPE, 8)
            .filter(|&it| it == self.code_type)?;
        Some(Code {
            key: KEYS.fetch_add(1, Ordering::Relaxed),
            first_line: self.get(code, layout.code_first_line, 4)? as u32,
            name: self.string(self.get(code, layout.code_name, 8)?)?,
            file: self.string(self.get(code, layout.code_file, 8)?)?,
            lines: self.object(self.get(code, layout.code_lines, 8)?, object::BYTES_DATA, 1)?,
        })
    }

    fn string(&self, address: u64) -> Option<Object> {
        let state = Some(self.get(address, object::STATE, 4)? as i32)
            .filter(|it| it & object::COMPACT != 0)?;
        let header = self.layout.string_headers[usize::from(state & object::ASCII == 0)];
        self.object(
            address,
            header,
            (state >> object::KIND_SHIFT & object::KIND_MASK) as usize,
        )
    }

    fn object(&self, address: u64, header: i16, width: usize) -> Option<Object> {
        let size = self
            .get(address, object::LENGTH, 8)?
            .checked_mul(width as u64)?;
        let data = self.memory.bytes(
            address.checked_add(header as u64)?,
            size.min(MAX_OBJECT_BYTES),
        )?;
        Some(Object::Copied {
            width,
            data: data.into(),
            is_whole: size <= MAX_OBJECT_BYTES,
        })
    }
}
