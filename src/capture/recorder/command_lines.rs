//! Reads the arguments of new programs while they still run.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::Name;
use crate::format::{Note, Record};
use crate::sys::procfs;

const MAX_LEN: usize = 4096;
/// An exec is announced before its arguments are in place.
const RETRY_FOR: Duration = Duration::from_secs(1);

struct Awaited {
    time: u64,
    comm: Name,
    since: Instant,
}

pub struct CommandLineReader {
    /// The processes whose arguments may be stored; `None` for all.
    family: Option<FxHashSet<u32>>,
    awaited: FxHashMap<u32, Awaited>,
}

impl CommandLineReader {
    /// Reads for `ancestors` and their descendants, or with `None` for every process.
    pub fn new(ancestors: Option<FxHashSet<u32>>) -> Self {
        Self {
            family: ancestors,
            awaited: FxHashMap::default(),
        }
    }

    /// A time of zero marks what ran before the recording.
    pub fn observe(&mut self, record: &Record, time: u64) {
        match *record {
            Record::Comm {
                pid,
                tid,
                comm,
                exec,
            } if pid == tid => {
                let (comm, since) = (comm.into(), Instant::now());
                if exec || time == 0 {
                    self.awaited.insert(pid, Awaited { time, comm, since });
                } else if let Some(awaited) = self.awaited.get_mut(&pid) {
                    awaited.comm = comm;
                }
            }
            Record::Fork {
                task,
                synthesized: false,
            } if task.pid == task.tid => {
                if let Some(family) = &mut self.family {
                    match family.contains(&task.ppid) {
                        true => family.insert(task.pid),
                        false => family.remove(&task.pid),
                    };
                }
            }
            Record::Exit(task) if task.pid == task.tid => {
                self.awaited.remove(&task.pid);
                self.family.as_mut().map(|family| family.remove(&task.pid));
            }
            _ => {}
        }
    }

    pub fn retain(&mut self, alive: &FxHashSet<u32>) {
        if let Some(family) = &mut self.family {
            family.retain(|pid| alive.contains(pid));
        }
    }

    /// The notes that can be made now, each with the time of its exec.
    pub fn collect(&mut self) -> Vec<(u64, Note)> {
        let mut notes = Vec::new();
        self.awaited.retain(|&pid, awaited| {
            // The fork that makes it one of the family may still be in another CPU's ring.
            let is_allowed = self.family.as_ref().is_none_or(|it| it.contains(&pid));
            let time = awaited.time;
            let Some(arguments) = is_allowed.then(|| read(pid, &awaited.comm)).flatten() else {
                return time != 0 && awaited.since.elapsed() < RETRY_FOR;
            };
            let note = Note::CommandLine {
                pid,
                time,
                arguments,
            };
            notes.push((time, note));
            false
        });
        notes
    }
}

fn read(pid: u32, comm: &Name) -> Option<Name> {
    let line = procfs::command_line(pid, MAX_LEN)
        .ok()
        .filter(|line| !line.is_empty())?;
    // Another name means another exec, of which we have not heard yet.
    let is_same_program = procfs::comm(pid).ok()? == *comm;
    is_same_program.then(|| line.strip_suffix(b"\0").unwrap_or(&line).into())
}
