//! The threads whose switches the kernel tells us of.

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::events;
use crate::capture::recorder::sources::Sources;
use crate::events::{Target, Tasks};
use crate::format::{Flag, Record};
use crate::sys::{cgroups, procfs};

pub enum FollowedThreads {
    /// All in these cgroups; `None` is the whole machine.
    Cgroups(Vec<Option<String>>),
    Threads {
        /// By tid.
        pids: Mutex<FxHashMap<u32, u32>>,
        inherit: bool,
    },
}

impl FollowedThreads {
    pub fn new(sources: &Sources, target: &Target) -> Self {
        let sampled = &sources.sampled.events;
        match sampled.last().filter(|_| target.tasks != Tasks::All) {
            None => Self::Cgroups(events::cgroups(sampled.iter().map(|open| &open.event))),
            Some(switches) => {
                let threads = switches.instances.iter().filter_map(|it| it.thread);
                Self::Threads {
                    pids: Mutex::new(threads.map(|thread| (thread.tid, thread.pid)).collect()),
                    inherit: switches.event.attr.has(Flag::Inherit),
                }
            }
        }
    }

    pub fn observe(&self, record: &Record) {
        let Self::Threads { pids, inherit } = self else {
            return;
        };
        match *record {
            Record::Fork {
                task,
                synthesized: false,
            } if *inherit && pids.lock().contains_key(&task.ptid) => {
                pids.lock().insert(task.tid, task.pid);
            }
            Record::Exit(task) => _ = pids.lock().remove(&task.tid),
            // A thread that execs takes the pid as its tid, and its old one never exits.
            Record::Comm {
                pid, exec: true, ..
            } if !pids.lock().contains_key(&pid) => {
                let mut pids = pids.lock();
                if pids.extract_if(|_, owner| *owner == pid).count() > 0 {
                    pids.insert(pid, pid);
                }
            }
            _ => {}
        }
    }

    pub fn threads(&self) -> Vec<u32> {
        let within = |cgroup: &Option<String>| -> Vec<u32> {
            match cgroup {
                Some(path) => (cgroups::tree(path).iter().flat_map(|it| it.threads())).collect(),
                None => (procfs::processes().into_iter().flatten())
                    .flat_map(|pid| procfs::threads(pid).unwrap_or_default())
                    .collect(),
            }
        };
        match self {
            Self::Cgroups(cgroups) => cgroups.iter().flat_map(within).collect(),
            Self::Threads { pids, .. } => pids.lock().keys().copied().collect(),
        }
    }
}
