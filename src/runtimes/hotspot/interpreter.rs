//! The frames of the template interpreter on x86-64.
//!
//! A whole frame hangs from the frame pointer. While one is being made or taken down, that may be the
//! caller's, or anything at all. So the instructions are followed to the next dispatch or return.

use super::Reader;
use super::blobs::{Blob, Way};
use crate::unwind::{Exit, Flow, Frame, Landmark, Source};

/// Distances from the frame pointer.
const CALLER_SP: i64 = -8;
const METHOD: i64 = -24;
pub(super) const BYTECODE: i64 = -64;
/// DWARF's numbers.
const RBP: u8 = 6;
/// It has the address of the current bytecode, and during a call the caller's stack pointer.
pub(super) const R13: u8 = 13;
const MAX_CODELETS: usize = 2048;

/// A piece of the interpreter.
pub(super) struct Codelet {
    end: u64,
    is_bytecode: bool,
    invokes: bool,
}

impl Reader {
    pub(super) fn read_codelets(&self) -> Option<Vec<Codelet>> {
        let (memory, fields) = (&self.memory, &self.structs.codelets);
        let queue = memory.word(fields.queue)?;
        let mut at = memory.field(queue, fields.buffer)?;
        let (end, mut codelets) = (
            at.checked_add(memory.field(queue, fields.end)?)?,
            Vec::new(),
        );
        while at < end && codelets.len() < MAX_CODELETS {
            let is_bytecode = memory.field(at, fields.bytecode)? as i32 >= 0;
            let description = memory
                .name(memory.field(at, fields.description)?)
                .unwrap_or_default();
            let invokes = is_bytecode && memchr::memmem::find(&description, b"invoke").is_some();
            at = at.checked_add(memory.field(at, fields.size)?)?;
            codelets.push(Codelet {
                end: at,
                is_bytecode,
                invokes,
            });
        }
        Some(codelets)
    }
}

pub(super) fn way_out(codelets: &[Codelet], blob: &Blob, frame: Frame) -> Option<Way> {
    let codelet = codelets.get(codelets.partition_point(|it| it.end <= frame.address))?;
    // The search gives the word at any distance from the frame pointer as its stack pointer.
    let find = |slot| {
        let whole = Landmark::Record(slot);
        if codelet.is_bytecode && !frame.exact {
            return Exit::of_landmark(whole);
        }
        Exit::by_landmark(
            &blob.code,
            blob.header.code.start,
            frame,
            |flow, _| match flow {
                Flow::JumpByTable => Some(whole),
                Flow::JumpByMemory if codelet.invokes => Some(whole),
                Flow::Return | Flow::JumpByRegister => Some(Landmark::Returned),
                _ => None,
            },
        )
    };
    let (exit, other) = (find(CALLER_SP)?, find(METHOD)?);
    let method = match exit == other {
        false => other.sp,
        // It is on its way out, and has its method only until it gives up its frame pointer.
        true => (exit.pc == slot(8)).then_some(slot(METHOD)),
    };
    let method = method.map(|it| (it, !frame.exact || codelet.invokes));
    Some(Way { exit, method })
}

/// The word at a distance from the frame pointer.
pub(super) fn slot(offset: i64) -> Source {
    Source {
        register: RBP,
        offset,
        is_loaded: true,
    }
}

/// Whether a frame that has its method here has been made as far as its bytecode.
pub(super) fn is_made(method: Source) -> bool {
    method == slot(METHOD)
}
