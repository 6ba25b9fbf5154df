//! Gives a sample of a process that has a runtime to the BPF program for that runtime.
//!
//! A process is looked up by the address of its vdso. Unlike its pid, that is the same in every pid
//! namespace, is inherited by a fork, and changes with an exec. Without address randomization
//! processes share it, so each address has several candidates, and a word of memory tells which fits.

use std::io;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::builder::{Builder, STATE, state};
use super::python::PythonMaps;
use super::{SampleProgram, go, python};
use crate::base::BuildId;
use crate::capture::recorder::files::BuiltIn;
use crate::runtimes::go::Layout;
use crate::sys::bpf::Condition::{Equal, Unequal};
use crate::sys::bpf::Helper;
use crate::sys::bpf::Register::{Frame, R0, R1, R2, R3, R8};

/// Each interpreter takes two.
pub const MAX_PROGRAMS: usize = 256;
pub const MAX_CANDIDATES: usize = 4;
/// A candidate is an address, the word that must be there, the runtime's bias, and its program.
pub const CANDIDATE_WORDS: usize = 4;
const MAX_ADDRESSES: usize = 1024;

type Candidate = [u64; CANDIDATE_WORDS];

#[derive(PartialEq)]
enum ProgramKey {
    Python(BuildId),
    Go(Layout),
}

/// Loads the programs, and tells the kernel which processes need them.
#[derive(Default)]
pub struct Dispatcher {
    /// The program at twice each index, and whether it could be loaded.
    programs: Vec<(ProgramKey, bool)>,
    python_maps: Option<PythonMaps>,
    /// The vdso of each process, and its runtime while that waits for the vdso.
    processes: FxHashMap<u32, (Option<u64>, Option<Candidate>)>,
    /// For the latest addresses, newest first.
    candidates: IndexMap<u64, Vec<Candidate>>,
}

impl Dispatcher {
    pub fn note_fork(&mut self, parent: u32, child: u32) {
        let inherited = self.processes.get(&parent).copied();
        self.processes.insert(child, inherited.unwrap_or_default());
    }

    pub fn note_end(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    pub fn retain(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.processes.retain(|&pid, _| is_alive(pid));
    }

    pub fn note_vdso(&mut self, program: &SampleProgram, pid: u32, address: u64) {
        self.processes.entry(pid).or_default().0 = Some(address);
        self.publish(program, pid);
    }

    /// Takes in that `pid` has loaded the file with this `id`, which has a `runtime`.
    pub fn note_runtime(
        &mut self,
        program: &SampleProgram,
        pid: u32,
        id: BuildId,
        runtime: &BuiltIn,
        bias: u64,
    ) -> Option<()> {
        let (key, (address, word)) = match runtime {
            BuiltIn::Python(interpreter) => (
                ProgramKey::Python(id),
                interpreter.as_ref().ok()?.signature()?,
            ),
            &BuiltIn::Go(layout, signature) => (ProgramKey::Go(layout), signature),
        };
        let known = self.programs.iter().position(|(it, _)| *it == key);
        let index = known.unwrap_or(self.programs.len());
        if known.is_none() {
            let loaded = self.load(program, runtime, 2 * index as u32);
            if let (Err(cause), BuiltIn::Python(_)) = (&loaded, runtime) {
                let _ = program.refusal.set(cause.to_string());
            }
            self.programs
                .extend((2 * index < MAX_PROGRAMS).then_some((key, loaded.is_ok())));
        }
        self.programs
            .get(index)
            .filter(|(_, is_loaded)| *is_loaded)?;
        let candidate = [address.wrapping_add(bias), word, bias, 2 * index as u64];
        self.processes.entry(pid).or_default().1 = Some(candidate);
        self.publish(program, pid)
    }

    fn load(&mut self, program: &SampleProgram, runtime: &BuiltIn, index: u32) -> io::Result<()> {
        let maps = &program.maps;
        match runtime {
            _ if index as usize >= MAX_PROGRAMS => {
                Err(io::Error::other("there are too many builds"))
            }
            BuiltIn::Go(layout, _) => maps.programs.set(index, go::load(maps, layout)?),
            BuiltIn::Python(Err(why)) => Err(io::Error::other(why.clone())),
            BuiltIn::Python(Ok(interpreter)) => {
                let own = match &mut self.python_maps {
                    Some(own) => own,
                    none => none.insert(PythonMaps::new(maps.cpus)?),
                };
                program.interpreters[index as usize].get_or_init(|| Arc::clone(interpreter));
                let [thread, frames] = python::load(maps, own, interpreter, index as i32)?;
                maps.programs.set(index + 1, frames)?;
                maps.programs.set(index, thread)
            }
        }
    }

    fn publish(&mut self, program: &SampleProgram, pid: u32) -> Option<()> {
        let (vdso, runtime) = self.processes.get_mut(&pid)?;
        let (vdso, candidate) = ((*vdso)?, runtime.take()?);
        if self.candidates.len() == MAX_ADDRESSES {
            self.candidates.drain(..MAX_ADDRESSES / 2);
        }
        let candidates = self.candidates.entry(vdso).or_default();
        candidates.retain(|known| *known != candidate);
        candidates.insert(0, candidate);
        candidates.truncate(MAX_CANDIDATES);
        let mut words = [0; _];
        words[..candidates.len() * CANDIDATE_WORDS].copy_from_slice(candidates.as_flattened());
        program.maps.processes.set(vdso, &words).ok()
    }
}

impl Builder<'_> {
    /// Goes on in the program of the sampled process's runtime, if it has one.
    pub(super) fn dispatch(&mut self) {
        self.read_task(R1, self.maps.offsets.mm);
        self.read(Helper::ProbeReadKernel, R1, R1, self.maps.offsets.vdso);
        let a = &mut self.a;
        a.store(Frame, -16, R1).sum(R2, Frame, -16);
        a.set_to_map(R1, &self.maps.processes)
            .call(Helper::MapLookupElem);
        a.jump_if(R0, Equal, 0, self.exit).set(R8, R0);
        a.store(STATE, state::HAS_BEGUN, 0);
        for index in 0..MAX_CANDIDATES {
            let [address, word, bias, program] =
                std::array::from_fn(|at| (8 * (CANDIDATE_WORDS * index + at)) as i16);
            let [next] = self.a.labels();
            self.a
                .load(R1, R8, address)
                .jump_if(R1, Equal, 0, self.exit);
            self.read_user(R1, R1, 0);
            let a = &mut self.a;
            a.load(R2, R8, word).jump_if(R1, Unequal, R2, next);
            a.load(R1, R8, bias)
                .store(STATE, state::BIAS, R1)
                .load(R3, R8, program);
            self.tail_call();
            self.a.place(next);
        }
    }
}
