//! Where Go's runtime keeps the goroutine that a thread works for while it is on its system stack.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use crate::base::Arch;
use crate::binary::Binary;

/// The offsets in a goroutine's descriptor, `g`, which are the same from Go 1.18 to 1.26.
pub const STACK_TOP: i32 = 8;
pub const THREAD: i32 = 0x30;
pub const SAVED_SP: i32 = 0x38;
pub const SAVED_PC: i32 = 0x40;
/// In a thread's descriptor, `m`: the `g` that stands for its system stack.
pub const SYSTEM_GOROUTINE: i32 = 0;

/// The offsets that differ from build to build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Of the running `g`, from the thread pointer.
    pub running: i32,
    /// In an `m`: the user's goroutine.
    pub current: i32,
}

impl Layout {
    /// Reads them off the instructions of `runtime.systemstack`, whose address it also returns.
    pub fn of(binary: &Binary) -> Option<(Self, u64)> {
        let functions = binary
            .go_functions()
            .filter(|_| binary.arch() == Arch::X86_64)?;
        let function =
            (functions.named(b"runtime.systemstack")).find(|it| it.writes_stack_pointer())?;
        let code = binary
            .bytes_at(function.start)?
            .get(..function.size as usize)?;
        let (mut constant, mut running, mut has_thread, mut compared) =
            (None, None, false, Vec::new());
        for it in Decoder::new(64, code, DecoderOptions::NONE) {
            let (offset, is_load) = (
                it.memory_displacement64() as i32,
                it.op1_kind() == OpKind::Memory,
            );
            match it.mnemonic() {
                Mnemonic::Mov if is_load && it.memory_segment() == Register::FS => {
                    let base = if it.memory_base() == Register::None {
                        0
                    } else {
                        constant?
                    };
                    running = running.or(offset.checked_add(base));
                }
                Mnemonic::Mov if is_load => has_thread |= offset == THREAD,
                Mnemonic::Mov => constant = it.try_immediate(1).ok().map(|value| value as i32),
                Mnemonic::Cmp if is_load => compared.push(offset),
                _ => {}
            }
        }
        // It compares the running goroutine with the one for signals, and then with the user's.
        let (&[_, current], true) = (&compared[..], has_thread) else {
            return None;
        };
        Some((
            Self {
                running: running?,
                current,
            },
            function.start,
        ))
    }
}
