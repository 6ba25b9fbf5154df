//! The memory of sampled processes, timed by the samples' clock.

use std::cell::Cell;
use std::io;

use crate::runtimes::Memory;
use crate::sys::{clock, process_memory, procfs};
use crate::unwind::{PAGE, ProcessMemory};

pub struct AnyProcess {
    pub clock: i32,
}

pub struct OneProcess {
    pid: u32,
    clock: i32,
    named_thread: Cell<Option<u32>>,
}

impl OneProcess {
    pub fn new(pid: u32, clock: i32) -> Self {
        Self {
            pid,
            clock,
            named_thread: Cell::new(None),
        }
    }
}

impl ProcessMemory for AnyProcess {
    fn read(&self, tid: u32, address: u64, page: &mut [u8; PAGE]) -> Option<(u64, u64)> {
        let before = clock::now(self.clock)?;
        process_memory::read(tid, address, page).ok()?;
        Some((before, clock::now(self.clock)?))
    }
}

impl Memory for OneProcess {
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<()> {
        process_memory::read(self.pid, address, buffer)
    }

    fn now(&self) -> u64 {
        clock::now(self.clock).unwrap_or(0)
    }

    fn switches_of(&self, thread: &[u8]) -> Option<u64> {
        if self.named_thread.get().is_none() {
            let is_named = |&tid: &u32| procfs::comm(tid).is_ok_and(|name| *name == *thread);
            let found = procfs::threads(self.pid).ok()?.into_iter().find(is_named);
            self.named_thread.set(found);
        }
        let Some(tid) = self.named_thread.get() else {
            return Some(0);
        };
        let status = procfs::status(tid).ok()?;
        (status.state != b'R').then_some(status.switches)
    }
}
