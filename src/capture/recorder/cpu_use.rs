//! Measures, apart from any sampling, the CPU time that the targets and their relatives use.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::events::{Target, Tasks, Thread};
use crate::sys::child::Workload;
use crate::sys::procfs::{self, Stat};

/// What happened between the start of a recording and its end.
#[derive(Clone, Debug)]
pub struct CpuUse {
    pub tasks: Tasks,
    pub inherit: bool,
    pub elapsed: Duration,
    pub was_ever_on: bool,
    pub was_always_on: bool,
    /// `None` where it is not measured: for whole CPUs, a user, or tasks that are gone.
    pub times: Option<Times>,
}

#[derive(Clone, Debug, Default)]
pub struct Times {
    /// Of the targets. For a command that has ended, with the children that it waited for.
    pub user: Duration,
    pub system: Duration,
    /// Of the other threads of their processes.
    pub siblings: Duration,
    /// Of their processes' descendants.
    pub descendants: Duration,
    /// The descendants that ran before the recording and have used the CPU since, busiest first.
    pub earlier_children: Vec<u32>,
}

pub struct CpuMeter {
    so_far: CpuUse,
    threads: Vec<Thread>,
    started: Instant,
    at_start: Reading,
}

#[derive(Default)]
struct Reading {
    targets: FxHashMap<u32, Stat>,
    processes: FxHashMap<u32, Stat>,
    descendants: FxHashMap<u32, Stat>,
}

impl CpuMeter {
    pub fn start(target: &Target) -> Self {
        let mut meter = Self {
            so_far: CpuUse {
                tasks: target.tasks.clone(),
                inherit: target.inherit,
                elapsed: Duration::ZERO,
                was_ever_on: false,
                was_always_on: true,
                times: None,
            },
            threads: target.threads.clone(),
            started: Instant::now(),
            at_start: Reading::default(),
        };
        if matches!(target.tasks, Tasks::Processes(_) | Tasks::Threads(_)) {
            meter.at_start = meter.read_procfs();
        }
        meter
    }

    /// Says that some or all events are now on, or off.
    pub fn turn(&mut self, on: bool) {
        self.so_far.was_ever_on |= on;
        self.so_far.was_always_on &= on;
    }

    pub fn read(&self, workload: Option<&mut Workload>) -> CpuUse {
        let times = match (&self.so_far.tasks, workload.filter(|it| it.has_exited())) {
            (Tasks::Child(_), Some(workload)) => workload.wait().ok().map(|exit| Times {
                user: exit.user_time,
                system: exit.system_time,
                ..Times::default()
            }),
            (Tasks::Child(_) | Tasks::Processes(_) | Tasks::Threads(_), _) => {
                self.read_procfs().since(&self.at_start)
            }
            _ => None,
        };
        CpuUse {
            elapsed: self.started.elapsed(),
            times,
            ..self.so_far.clone()
        }
    }

    fn read_procfs(&self) -> Reading {
        let all = procfs::processes().unwrap_or_default().into_iter();
        let mut others: FxHashMap<_, _> =
            (all.filter_map(|pid| Some((pid, procfs::process_stat(pid)?)))).collect();
        // We may be a descendant ourselves, and so may the command that only sets the duration.
        others.remove(&std::process::id());
        let pids = self.threads.iter().map(|thread| thread.pid);
        let processes: FxHashMap<_, _> = pids.filter_map(|pid| others.remove_entry(&pid)).collect();
        let (mut descendants, mut parents) = (FxHashMap::default(), processes.clone());
        while !parents.is_empty() {
            parents = (others.extract_if(|_, stat| parents.contains_key(&stat.parent))).collect();
            descendants.extend(&parents);
        }
        let targets = match &self.so_far.tasks {
            Tasks::Threads(tids) => (tids.iter())
                .filter_map(|&tid| Some((tid, procfs::thread_stat(tid)?)))
                .collect(),
            _ => processes.clone(),
        };
        Reading {
            targets,
            processes,
            descendants,
        }
    }
}

impl Reading {
    fn since(&self, start: &Self) -> Option<Times> {
        if self.targets.is_empty() || self.targets.len() < start.targets.len() {
            return None;
        }
        let growth = |of: &dyn Fn(&Self) -> Duration| of(self).saturating_sub(of(start));
        let user = growth(&|at| at.targets.values().map(|it| it.user_time).sum());
        let system = growth(&|at| at.targets.values().map(|it| it.system_time).sum());
        let processes = growth(&|at| at.processes.values().map(own_time).sum());
        // The time of a process that ends goes to its parent.
        let descendants = growth(&|at| {
            let family = at.processes.values().chain(at.descendants.values());
            let ended: Duration = family.map(|it| it.children_time).sum();
            ended + at.descendants.values().map(own_time).sum()
        });
        let used = |(&pid, before): (&u32, &Stat)| {
            let time = own_time(self.descendants.get(&pid)?).checked_sub(own_time(before))?;
            (!time.is_zero()).then_some((time, pid))
        };
        let mut busy: Vec<_> = start.descendants.iter().filter_map(used).collect();
        busy.sort_unstable();
        Some(Times {
            user,
            system,
            siblings: processes.saturating_sub(user + system),
            descendants,
            earlier_children: busy.into_iter().rev().map(|(_, pid)| pid).collect(),
        })
    }
}

fn own_time(stat: &Stat) -> Duration {
    stat.user_time + stat.system_time
}
