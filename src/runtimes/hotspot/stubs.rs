//! The frames of the JVM's stubs and adapters on x86-64.

use super::blobs::Blob;
use super::interpreter::R13;
use crate::unwind::{Exit, Flow, Frame, Landmark};

/// These replace their caller's frame with interpreted ones, which they fill in only later.
pub(super) fn deoptimizes(blob: &Blob) -> bool {
    matches!(&blob.name[..], b"DeoptimizationBlob" | b"UncommonTrapBlob")
}

/// A virtual thread's frame returns to one of these if its callers are still on the heap.
pub(super) fn thaws(blob: &Blob) -> bool {
    blob.name.starts_with(b"StubRoutines (continuation")
}

pub(super) fn exit(blob: &Blob, frame: Frame) -> Option<Exit> {
    let (code, size) = (&blob.header.code, blob.header.frame_bytes);
    if !frame.exact && size > 0 {
        return Exit::of_landmark(Landmark::Frame(size));
    } else if deoptimizes(blob) {
        return None;
    }
    let is_named = |part: &str| memchr::memmem::find(&blob.name, part.as_bytes()).is_some();
    let (is_adapter, is_dispatch) = (is_named("adapters"), is_named("vtable"));
    Exit::by_landmark(&blob.code, code.start, frame, |flow, next| match flow {
        Flow::Return => Some(Landmark::Returned),
        Flow::Jump(to) | Flow::Branch(to) if next == Some(to) && !code.contains(&to) => {
            Some(Landmark::NoFrame(None))
        }
        Flow::JumpByMemory if is_dispatch => Some(Landmark::NoFrame(None)),
        Flow::JumpByMemory | Flow::JumpByRegister if is_adapter => {
            Some(Landmark::NoFrame(Some(R13)))
        }
        _ => None,
    })
}
