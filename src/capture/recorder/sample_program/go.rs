//! The BPF program that sends a goroutine's stack, for a thread that is on its system stack.

use std::io;
use std::os::fd::OwnedFd;

use super::builder::{Builder, Maps, STATE, state, tag};
use crate::runtimes::go::{Layout, SAVED_PC, SAVED_SP, STACK_TOP, SYSTEM_GOROUTINE, THREAD};
use crate::sys::bpf::Condition::{AtLeast, Equal, Unequal};
use crate::sys::bpf::Operation::{Add, And, Subtract};
use crate::sys::bpf::Register::{R1, R2, R3, R5, R8, R9};
use crate::unwind::PAGE;

const MAX_PAGES: i32 = 32;
const TOP: i16 = state::VARIABLES;

/// Its message is the tag, then the goroutine's stack pointer and instruction. Pages follow.
pub fn load(maps: &Maps, layout: &Layout) -> io::Result<OwnedFd> {
    let mut b = Builder::new(maps);
    let ([page], exit) = (b.a.labels(), b.exit);
    b.read_task(R8, maps.offsets.thread_pointer);
    b.read_user(R8, R8, layout.running);
    b.read_user(R9, R8, THREAD);
    b.read_user(R1, R9, SYSTEM_GOROUTINE);
    b.a.jump_if(R1, Unequal, R8, exit);
    b.read_user(R9, R9, layout.current);
    b.a.jump_if(R9, Equal, 0, exit);
    b.read_user(R1, R9, STACK_TOP);
    b.a.store(STATE, TOP, R1);
    b.read_user(R8, R9, SAVED_SP);
    b.a.jump_if(R8, Equal, 0, exit);
    b.read_user(R1, R9, SAVED_PC);
    b.a.store(STATE, state::MESSAGE, tag::GOROUTINE);
    b.a.store(STATE, state::MESSAGE + 8, R8)
        .store(STATE, state::MESSAGE + 16, R1)
        .set(R5, 24);
    b.send(state::MESSAGE, exit);

    b.a.apply(And, R8, -(PAGE as i32)).set(R9, MAX_PAGES);
    b.a.place(page)
        .jump_if(R9, Equal, 0, exit)
        .apply(Subtract, R9, 1);
    b.a.load(R1, STATE, TOP).jump_if(R8, AtLeast, R1, exit);
    b.a.store(STATE, state::MESSAGE, R8)
        .set(R3, R8)
        .set(R2, PAGE as i32);
    b.copy(state::MESSAGE + 8, exit);
    b.send_page(exit);
    b.a.apply(Add, R8, PAGE as i32).jump(page);
    b.load()
}
