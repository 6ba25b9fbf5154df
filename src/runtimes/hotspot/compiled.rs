//! The frames of compiled methods.
//!
//! At each call and safepoint, a *PcDesc* says which scopes are active, and the frame has its full
//! size. Elsewhere the instructions are followed to such a place.

use super::Reader;
use super::blobs::{Blob, Header};
use super::loops::Loop;
use super::structs::Place;
use crate::base::RuntimeFrame;
use crate::unwind::{Exit, Flow, Frame, Landmark, ends_in_call};

/// A PcDesc starts with its offset in the code, and that of its innermost scope.
const PC_DESC_BYTES: usize = 16;

pub(super) struct Compiled {
    pub id: u64,
    pub method: u64,
    /// Sorted by the first: an offset in the code, and that of its scope or zero.
    pub pcs: Vec<(u32, u32)>,
    pub scopes: u64,
    pub metadata: u64,
    /// A frame that is to be deoptimized returns to one of these, and keeps its true return address
    /// this far above its stack pointer.
    pub deopt_handlers: [u64; 2],
    pub original_pc: i64,
    /// Where the handlers start, which leave the method with its frame still there.
    handlers: u64,
    /// Its loops, once they have been needed, each with its frames once those have.
    pub loops: Option<Vec<(Loop, Option<Vec<RuntimeFrame>>)>>,
}

/// Whether the instruction at `offset` is `test %eax,(%REG)`.
pub(super) fn is_poll(code: &[u8], offset: u64) -> bool {
    matches!(code.get(offset as usize..), Some([0x85, modrm, ..] | [0x41, 0x85, modrm, ..]) if modrm & 0xb8 == 0)
}

impl Compiled {
    /// The scope of the PcDesc at exactly this offset.
    pub fn scope_at(&self, offset: u64) -> Option<u32> {
        let index = self
            .pcs
            .binary_search_by_key(&offset, |it| it.0.into())
            .ok()?;
        Some(self.pcs[index].1)
    }

    /// The way out of a frame that needs no instructions to be read.
    pub fn exit_at_call(&self, header: &Header, frame: Frame) -> Option<Exit> {
        self.scope_at(frame.address - header.code.start)
            .filter(|_| !frame.exact)?;
        Exit::of_landmark(Landmark::Frame(header.frame_bytes))
    }

    pub fn exit(&self, blob: &Blob, frame: Frame) -> Option<Exit> {
        let Header {
            code, frame_bytes, ..
        } = &blob.header;
        let is_described = |address: u64| self.scope_at(address - code.start).is_some();
        let landmark = |flow, next: Option<u64>| match (flow, next) {
            (Flow::Return, _) => Some(Landmark::Returned),
            (Flow::JumpByTable, _) => Some(Landmark::Frame(*frame_bytes)),
            // The adapters of method handles have no frame.
            (Flow::JumpByMemory, _) if self.pcs.is_empty() => Some(Landmark::NoFrame(None)),
            (Flow::Jump(to) | Flow::Branch(to), Some(next))
                if next == to && !code.contains(&to) =>
            {
                Some(Landmark::NoFrame(None))
            }
            (_, Some(next))
                if code.contains(&next)
                    && is_described(next)
                    && (flow == Flow::Call || is_poll(&blob.code, next - code.start)) =>
            {
                Some(Landmark::Frame(*frame_bytes))
            }
            _ => None,
        };
        let body = blob
            .code
            .get(..self.handlers.checked_sub(code.start)? as usize)?;
        let wraps_native = || {
            (!frame.exact && self.pcs.is_empty())
                .then(|| Exit::of_landmark(Landmark::Frame(*frame_bytes)))?
        };
        let to_interpreter = || {
            // Among the stubs, those that call an interpreted method are `mov $METHOD,%rbx; jmp`.
            let at = (frame.address - code.start) as usize;
            let is_it =
                |at: usize| matches!(blob.code.get(at..at + 11), Some([0x48, 0xbb, .., 0xe9]));
            (frame.exact && (is_it(at) || at.checked_sub(10).is_some_and(is_it)))
                .then(|| Exit::of_landmark(Landmark::NoFrame(None)))?
        };
        match frame.address < self.handlers {
            true => Exit::by_landmark(body, code.start, frame, landmark).or_else(wraps_native),
            false => to_interpreter(),
        }
    }

    /// Whether a frame can be at this address.
    pub fn is_possible(blob: &Blob, frame: Frame) -> bool {
        frame.exact || ends_in_call(&blob.code[..(frame.address - blob.header.code.start) as usize])
    }
}

impl Reader {
    pub(super) fn read_compiled(&mut self, header: &Header, bytes: &[u8]) -> Option<Compiled> {
        let (fields, code) = (&self.structs.blob, &header.code);
        let at = |place: Place| place.of(bytes, header.address);
        let (start, end) = (at(fields.pcs[0])?, at(fields.pcs[1])?);
        let pcs = self.memory.bytes(start, end.checked_sub(start)?)?;
        self.cached_bytes += pcs.len();
        let pcs = pcs.as_chunks::<PC_DESC_BYTES>().0.iter().map(|it| {
            let [offset, scope] = [0, 1].map(|index| u32::from_le_bytes(it.as_chunks().0[index]));
            (offset, scope)
        });
        let deopt_handlers = [at(fields.deopt_handlers[0])?, at(fields.deopt_handlers[1])?];
        let handlers = deopt_handlers
            .into_iter()
            .chain(at(fields.exception_handler));
        let stubs = at(fields.stubs)?.max(code.start + 1);
        Some(Compiled {
            id: fields.compile_id.of(bytes)?,
            method: fields.method.of(bytes)?,
            // The first and the last only mark the ends of the table.
            pcs: pcs
                .filter(|&(offset, _)| u64::from(offset) <= code.end - code.start)
                .collect(),
            scopes: at(fields.scopes)?,
            metadata: at(fields.metadata)?,
            deopt_handlers,
            loops: None,
            original_pc: (fields.original_pc.of(bytes)? as i32).into(),
            handlers: handlers.filter(|&it| it >= stubs).fold(code.end, u64::min),
        })
    }
}
