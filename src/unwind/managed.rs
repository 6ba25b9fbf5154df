//! Lets a runtime that knows its own frames take the steps out of them.

use super::Frame;
use super::derive::{Exit, Source};
use super::machine::{Machine, Register};
use super::stack::Stack;
use crate::base::StopReason::{self, JitEdge, StackExhausted};

/// A runtime whose description of its generated code can be read.
pub trait ManagedCode {
    fn owns(&self, address: u64) -> bool;

    /// The way out of a frame in its code. `Ok(None)` says that no such frame can exist.
    fn exit(&mut self, frame: &FrameState) -> Result<Option<Exit>, StopReason>;
}

/// What is known of the frame that a walk has reached.
pub struct FrameState<'a> {
    /// Its place in the stack, from the innermost.
    pub depth: usize,
    pub frame: Frame,
    /// The lowest that its stack pointer can be, and whether it is just that.
    pub sp: u64,
    pub(super) is_sp_known: bool,
    pub fp: Option<u64>,
    pub(super) machine: &'a Machine,
    pub(super) stack: &'a Stack<'a>,
    pub(super) other_register: &'a dyn Fn(Register) -> Option<u64>,
}

impl FrameState<'_> {
    /// A register, by its DWARF number.
    pub fn register(&self, register: Register) -> Option<u64> {
        match register {
            _ if register == self.machine.sp => self.is_sp_known.then_some(self.sp),
            _ if register == self.machine.fp => self.fp,
            _ => (self.other_register)(register),
        }
    }

    pub fn evaluate(&self, source: Source) -> Result<u64, StopReason> {
        let base = self.register(source.register).ok_or(JitEdge)?;
        let sum = base.wrapping_add_signed(source.offset);
        match source.is_loaded {
            true if sum < self.sp => Err(JitEdge),
            true => self.stack.word(sum).ok_or(StackExhausted),
            false => Ok(sum),
        }
    }
}
