//! Reads the stacks of a thread that sleeps, without stopping or waking it.

use bstr::ByteSlice;

use super::process_memory;
use super::procfs::{self, TaskStatus, hex, read};
use crate::base::Name;

/// A stack ends at a multiple of this, whatever the machine's pages.
const STEP: u64 = 4096;

/// A thread that did not run while it was read.
pub struct Sleeper {
    pub pid: u32,
    /// Innermost first. Empty unless we are root.
    pub kernel_frames: Vec<KernelFrame>,
    /// `None` for a kernel thread, and for one that we may not trace.
    pub user: Option<UserStack>,
}

/// A return address, as the kernel prints it.
pub struct KernelFrame {
    pub function: Name,
    pub offset: u64,
}

pub struct UserStack {
    pub stack_pointer: u64,
    pub instruction: u64,
    /// From the stack pointer up.
    pub bytes: Vec<u8>,
}

/// Reads up to `limit` bytes of a thread's stack. `None` if it is not asleep, or ran meanwhile.
pub fn read_sleeper(tid: u32, limit: usize) -> Option<Sleeper> {
    let is_asleep = |status: &TaskStatus| !b"RZX".contains(&status.state);
    let before = procfs::status(tid).ok().filter(is_asleep)?;
    // The kernel gives this line only once the thread is off its CPU, and otherwise "running".
    let system_call = || read(&format!("/proc/{tid}/syscall")).ok();
    let call = system_call();
    let user = call
        .as_deref()
        .and_then(|line| user_stack(tid, line, limit));
    let kernel_frames = kernel_frames(tid).unwrap_or_default();
    // Had it run, it would either run still, or have left its CPU once more.
    let is_still_in_call = system_call() == call && call.as_deref() != Some(b"running\n");
    let after = procfs::status(tid).ok().filter(is_asleep)?;
    (is_still_in_call && after.switches == before.switches).then_some(Sleeper {
        pid: before.pid,
        kernel_frames,
        user,
    })
}

fn user_stack(tid: u32, system_call: &[u8], limit: usize) -> Option<UserStack> {
    let mut words = system_call.trim_ascii().rsplit_str(" ").map(prefixed_hex);
    let (instruction, stack_pointer) = (words.next()??, words.next()??);
    if instruction == 0 {
        return None;
    }
    let mut bytes = Vec::new();
    while bytes.len() < limit {
        let (done, address) = (bytes.len(), stack_pointer.wrapping_add(bytes.len() as u64));
        bytes.resize(done + (STEP - address % STEP) as usize, 0);
        if process_memory::read(tid, address, &mut bytes[done..]).is_err() {
            bytes.truncate(done);
            break;
        }
    }
    Some(UserStack {
        stack_pointer,
        instruction,
        bytes,
    })
}

/// From lines such as `[<0>] do_nanosleep+0x5e/0x160`.
fn kernel_frames(tid: u32) -> Option<Vec<KernelFrame>> {
    let frame = |line: &[u8]| {
        let (function, place) = line.split_once_str("] ")?.1.split_once_str("+")?;
        Some(KernelFrame {
            function: function.into(),
            offset: prefixed_hex(place.split_once_str("/")?.0)?,
        })
    };
    let text = read(&format!("/proc/{tid}/stack")).ok()?;
    text.lines().map(frame).collect()
}

fn prefixed_hex(text: &[u8]) -> Option<u64> {
    hex(text.strip_prefix(b"0x")?)
}
