//! 32-bit x86: its registers. Its code is unwound by its tables or its frame pointers.

use super::machine::Machine;
use super::table::Idioms;
use super::x86_64;

pub(super) const MACHINE: Machine = Machine {
    sp: 4,
    fp: 5,
    pc: 8,
    link: None,
    word: 4,
    perf_numbers: &[0, 2, 3, 1, 7, 6, 4, 5, 8],
    address_bits: &[32],
    idioms: Idioms {
        trampoline: |_| None,
        stub: |_, _, _| None,
        ends_thread: |_| false,
        decode: |_, _| None,
        boundary: |_| None,
        function_alignment: 16,
        runs_straight: |_| false,
        // `push %ebp; mov %esp,%ebp`
        sets_frame_pointer: |code| memchr::memmem::rfind(code, b"\x55\x89\xe5").is_some(),
        last_call: x86_64::MACHINE.idioms.last_call,
    },
};
