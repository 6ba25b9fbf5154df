//! The BPF programs that send a thread's Python frames.
//!
//! The first finds the thread's state, and the second walks its frames. Each does a few steps and
//! then calls itself, since the kernel's verifier takes time for every step that a loop may make.
//!
//! A frame names its code object by a key. The code's name, file and lines are sent when a CPU first
//! meets that key, so nothing is read later, when the code or the process may be gone.

mod code;
mod frames;
pub mod messages;
mod thread;

use std::io;
use std::os::fd::OwnedFd;

use super::builder::{Builder, Maps, state};
use crate::runtimes::python::{Interpreter, Layout};
use crate::sys::bpf::Operation::{Multiply, ShiftRight, Xor};
use crate::sys::bpf::{Register, SharedArray};

/// How many keys each CPU remembers having sent.
const SENT_KEYS: usize = 8192;
const REMEMBERED_THREADS: usize = 4096;

/// The variables of both programs.
mod var {
    use super::{Layout, state};

    const fn word(index: i16) -> i16 {
        state::VARIABLES + 8 * index
    }

    pub const THREAD_POINTER: i16 = word(0);
    /// A number that differs for each program that any process has run.
    pub const PROCESS: i16 = word(1);
    /// The next of each to look at.
    pub const INTERPRETER: i16 = word(2);
    pub const THREAD: i16 = word(3);
    pub const FRAME: i16 = word(4);
    pub const CFRAME: i16 = word(5);
    /// While the innermost `_PyCFrame` may be half made: the one before it, or else zero. And its frame.
    pub const OUTER_CFRAME: i16 = word(6);
    pub const OUTER_FRAME: i16 = word(7);
    /// The two ends of the room that no frame has.
    pub const FREE_FRAMES: i16 = word(8);
    /// The last frame's code object, and its key.
    pub const CODE: i16 = word(10);
    pub const KEY: i16 = word(11);
    pub const POSITION: i16 = word(12);
    pub const ANCHOR: i16 = word(13);
    /// Whether all of the code object could be copied.
    pub const IS_COPIED: i16 = word(14);
    /// The start of a thread's state, a frame or a code object.
    pub const FIELDS: i16 = word(15);
    /// The start of a string, and its last bytes.
    pub const HEADER: i16 = FIELDS + Layout::MAX_FIELDS;
    pub const TAIL: i16 = HEADER + 40;
    pub const TAIL_BYTES: i16 = 64;
    /// The message with the frames.
    pub const STACK: i16 = TAIL + TAIL_BYTES;
}

pub struct PythonMaps {
    /// For each CPU, the key that it sent last in each slot.
    sent: SharedArray,
    /// A thread's hash, and where its state was last.
    threads: SharedArray,
}

impl PythonMaps {
    pub fn new(cpus: usize) -> io::Result<Self> {
        Ok(Self {
            sent: SharedArray::new(1, SENT_KEYS * cpus)?,
            threads: SharedArray::new(2, REMEMBERED_THREADS)?,
        })
    }
}

/// The programs for `index` and the one after it.
pub fn load(
    maps: &Maps,
    own: &PythonMaps,
    interpreter: &Interpreter,
    index: i32,
) -> io::Result<[OwnedFd; 2]> {
    let (mut thread, mut frames) = (Builder::new(maps), Builder::new(maps));
    thread.find_thread(own, interpreter, index);
    frames.walk_frames(own, interpreter, index);
    Ok([thread.load()?, frames.load()?])
}

impl Builder<'_> {
    /// Adds `word` to the hash in `to`. It overwrites `word`.
    fn mix(&mut self, to: Register, word: Register) {
        let a = &mut self.a;
        a.apply(Xor, to, word)
            .set_wide(word, 0x9e37_79b9_7f4a_7c15)
            .apply(Multiply, to, word);
        a.set(word, to)
            .apply(ShiftRight, word, 32)
            .apply(Xor, to, word);
    }
}
