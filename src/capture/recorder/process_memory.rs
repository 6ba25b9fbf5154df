//! The memory of sampled processes, timed by the samples' clock.

use std::io;

use crate::runtimes::Memory;
use crate::sys::{clock, process_memory};
use crate::unwind::{PAGE, ProcessMemory};

pub struct AnyProcess {
    pub clock: i32,
}

pub struct OneProcess {
    pub pid: u32,
    pub clock: i32,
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
}
