//! The Python frames of threads that are found asleep.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::capture::recorder::files::{BuiltIn, MappedFile};
use crate::capture::recorder::process_memory::OneProcess;
use crate::capture::recorder::shared::Shared;
use crate::capture::recorder::synthesize;
use crate::runtimes::python::{Interpreter, PythonStack};
use crate::sys::{process_memory, procfs};

/// The interpreter of each process that has been looked at, with its bias.
#[derive(Default)]
pub struct Interpreters(FxHashMap<u32, Option<(Arc<Interpreter>, u64)>>);

impl Interpreters {
    pub fn stack(&mut self, pid: u32, tid: u32, shared: &Shared) -> Option<PythonStack> {
        // Only where samples have such frames too.
        (shared.sources.program.as_ref()).filter(|_| shared.reads_runtimes())?;
        let (interpreter, bias) = self
            .0
            .entry(pid)
            .or_insert_with(|| find(pid, shared))
            .as_ref()?;
        let memory = OneProcess::new(tid, shared.sources.clock()?);
        interpreter.stack_of_sleeper(&memory, *bias, process_memory::thread_descriptor(tid)?)
    }
}

fn find(pid: u32, shared: &Shared) -> Option<(Arc<Interpreter>, u64)> {
    procfs::maps(pid, false).ok()?.iter().find_map(|map| {
        let mapped = MappedFile {
            pid,
            addresses: map.start..map.end,
            path: &map.path,
            mapped_at: None,
        };
        let file = synthesize::listed_map(pid, map)
            .extended
            .filter(|_| map.inode != 0)?
            .file;
        let held = shared.files.lookup(shared.files.identify(file, &mapped)?)?;
        let BuiltIn::Python(Ok(interpreter)) = held.built_in()? else {
            return None;
        };
        let offsets = map.offset..map.offset.checked_add(map.end - map.start)?;
        Some((
            interpreter.clone(),
            held.table.binary().bias(map.start, offsets)?,
        ))
    })
}
