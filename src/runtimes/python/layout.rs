//! Where each version keeps the fields that lead from the runtime to a frame's code.

use super::Unsupported;
use crate::binary::Binary;

/// Offsets that are the same in all versions.
pub mod object {
    pub const TYPE: i16 = 8;
    /// The characters of a string, or the bytes of a `bytes`.
    pub const LENGTH: i16 = 16;
    pub const BYTES_DATA: i16 = 32;
    pub const TYPE_BASIC_SIZE: u64 = 32;
    /// A string's flags. The kind is the bytes in each character.
    pub const STATE: i16 = 32;
    pub const KIND_SHIFT: i32 = 2;
    pub const KIND_MASK: i32 = 7;
    /// The characters follow the header.
    pub const COMPACT: i32 = 0x20;
    pub const ASCII: i32 = 0x40;
}

/// How Python's frames relate to the native frames of the function that runs them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    /// Up to 3.10, each has one.
    OneEach,
    /// In 3.11, a native frame runs many. It has a `_PyCFrame` among its variables, and the first
    /// frame that it ran has a flag at this offset.
    Flagged(i16),
    /// From 3.12, it has a frame without code among its variables. This is the offset of a frame's
    /// owner, which tells those apart.
    EntryFrames(i16),
}

/// The offsets of fields, by the structures that they are in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub minor: u8,
    pub calls: Calls,
    pub runtime_interpreters: i16,
    pub interpreter_next: i16,
    pub interpreter_threads: i16,
    pub thread_next: i16,
    pub thread_id: i16,
    /// The innermost frame, or the `_PyCFrame` that has it.
    pub thread_frame: i16,
    /// In a `_PyCFrame`, in 3.11 and 3.12. The outer `_PyCFrame` is in the next word.
    pub cframe_frame: Option<i16>,
    /// In 3.11: the start of the free room for frames. Its end is in the next word.
    pub thread_free_frames: Option<i16>,
    pub frame_previous: i16,
    pub frame_code: i16,
    /// A 32-bit index up to 3.10, and then a pointer.
    pub frame_instruction: i16,
    pub code_name: i16,
    pub code_file: i16,
    pub code_lines: i16,
    pub code_first_line: i16,
    /// Where the instructions start, from 3.11.
    pub code_instructions: i16,
    /// From 3.12: a number that no other code object of the interpreter has had.
    pub code_version: Option<i16>,
    /// The size of a string's header, if it is ASCII and if not.
    pub string_headers: [i16; 2],
}

const V3_8: Layout = Layout {
    minor: 8,
    calls: Calls::OneEach,
    runtime_interpreters: 32,
    interpreter_next: 0,
    interpreter_threads: 8,
    thread_next: 8,
    thread_id: 176,
    thread_frame: 24,
    cframe_frame: None,
    thread_free_frames: None,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    code_name: 112,
    code_file: 104,
    code_lines: 120,
    code_first_line: 40,
    code_instructions: 0,
    code_version: None,
    string_headers: [48, 72],
};

const V3_11: Layout = Layout {
    minor: 11,
    calls: Calls::Flagged(68),
    runtime_interpreters: 40,
    interpreter_threads: 16,
    thread_id: 152,
    thread_frame: 56,
    cframe_frame: Some(8),
    thread_free_frames: Some(304),
    frame_previous: 48,
    frame_instruction: 56,
    code_name: 128,
    code_file: 112,
    code_lines: 136,
    code_first_line: 72,
    code_instructions: 184,
    ..V3_8
};

const V3_12: Layout = Layout {
    minor: 12,
    calls: Calls::EntryFrames(70),
    interpreter_threads: 72,
    thread_id: 136,
    cframe_frame: Some(0),
    thread_free_frames: None,
    frame_previous: 8,
    frame_code: 0,
    code_first_line: 68,
    code_instructions: 192,
    code_version: Some(92),
    string_headers: [40, 56],
    ..V3_11
};

impl Layout {
    /// The owner of a frame that marks a call from native code.
    pub const ENTRY_OWNER: i32 = 3;
    /// From 3.14, the low bits of a frame's pointer to its code are flags.
    pub const CODE_TAG_BITS: i32 = 3;
    /// A thread's id is the address of the C library's descriptor, which is no larger. The thread
    /// pointer is at its start on x86-64, and at its end on AArch64.
    pub const THREAD_DESCRIPTOR_BYTES: i32 = 4096;
    /// The fields that are read lie within this many bytes of their structure's start.
    pub const MAX_FIELDS: i16 = 256;

    pub(super) fn of(binary: &Binary) -> Result<Self, Unsupported> {
        let has = |symbol| binary.exported(symbol).is_some();
        // The version is exported only from 3.11. Each earlier one added a function.
        let version = match binary
            .exported("Py_Version")
            .and_then(|it| binary.word_at(it))
        {
            _ if binary.address_size() != 8 || has("PyModule_Create2TraceRefs") => {
                return Err(Unsupported::Build);
            }
            Some(version) => version >> 16,
            None if has("Py_NewRef") => 0x30a,
            None if has("PyCode_NewWithPosOnlyArgs") => 0x308,
            None => 0,
        };
        match version {
            0x308 => Ok(V3_8),
            0x30a => Ok(Self {
                minor: 10,
                frame_instruction: 96,
                ..V3_8
            }),
            0x30b => Ok(V3_11),
            0x30c => Ok(V3_12),
            0x30d | 0x30e => Self::described(binary, version as u8),
            _ => Err(Unsupported::Version),
        }
    }

    /// From `_Py_DebugOffsets`, with which `_PyRuntime` starts.
    fn described(binary: &Binary, minor: u8) -> Result<Self, Unsupported> {
        let start = binary.exported("_PyRuntime").ok_or(Unsupported::Build)?;
        let word = |at: u64| {
            binary
                .word_at(start.wrapping_add(at))
                .ok_or(Unsupported::Build)
        };
        if word(0)?.to_le_bytes() != *b"xdebugpy" {
            return Err(Unsupported::Build);
        } else if word(16)? != 0 {
            return Err(Unsupported::FreeThreaded);
        }
        let (thread, frame, code) = if minor == 13 {
            (168, 232, 280)
        } else {
            (192, 256, 320)
        };
        let far = |at| i16::try_from(word(at)?).map_err(|_| Unsupported::Build);
        let near = |at| {
            Some(far(at)?)
                .filter(|&it| it <= Self::MAX_FIELDS - 8)
                .ok_or(Unsupported::Build)
        };
        let layout = Self {
            minor,
            calls: Calls::EntryFrames(near(frame + 32)?),
            runtime_interpreters: far(40)?,
            interpreter_next: far(64)?,
            interpreter_threads: far(72)?,
            thread_next: near(thread)?,
            thread_frame: near(thread + 16)?,
            thread_id: near(thread + 24)?,
            cframe_frame: None,
            frame_previous: near(frame)?,
            frame_code: near(frame + 8)?,
            frame_instruction: near(frame + 16)?,
            code_file: near(code)?,
            code_name: near(code + 16)?,
            code_lines: near(code + 24)?,
            code_first_line: near(code + 32)?,
            code_instructions: far(code + 64)?,
            ..V3_12
        };
        // The fields that are not described are where they were, if those around them are.
        let around = |it: Self| (it.code_first_line, it.code_file);
        Some(layout)
            .filter(|&it| around(it) == around(V3_12))
            .ok_or(Unsupported::Build)
    }
}
