//! Whom to watch, and where.

use crate::base::CpuSet;
use crate::sys::procfs;
use crate::sys::sysfs::Sysfs;

use super::error::Error;

/// The tasks to watch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tasks {
    /// Whatever runs on the target's CPUs.
    All,
    /// The calling thread.
    Own,
    /// A process that waits to exec.
    Child(u32),
    /// Every thread of these processes.
    Processes(Vec<u32>),
    /// These threads, by tid.
    Threads(Vec<u32>),
    /// Every thread that runs as this uid.
    User(u32),
    /// Every thread that runs now, each on its own.
    EachThread,
}

/// One thread of a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    /// Its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

/// The CPU map and the thread map on which events are opened.
#[derive(Clone, Debug)]
pub struct Target {
    /// What `threads` was listed from.
    pub tasks: Tasks,
    /// All are online.
    pub cpus: CpuSet,
    /// Sorted. Empty for [`Tasks::All`].
    pub threads: Vec<Thread>,
    /// Whether to follow the threads and processes that these threads start.
    pub inherit: bool,
    pub(super) online: CpuSet,
}

impl Target {
    /// Lists the threads of `tasks` as they are now. `cpus` defaults to all that are online.
    pub fn new(tasks: Tasks, cpus: Option<CpuSet>) -> Result<Self, Error> {
        let online = Sysfs::system().online_cpus()?;
        let cpus = cpus.unwrap_or_else(|| online.clone());
        if let Some(cpu) = cpus.iter().find(|&cpu| !online.contains(cpu)) {
            return Err(Error::OfflineCpu { cpu, online });
        }
        if cpus.is_empty() {
            let message = format!("the list of CPUs is empty; choose from {online}");
            return Err(Error::Misuse(message));
        }
        let mut threads = tasks.threads()?;
        threads.sort();
        threads.dedup();
        Ok(Self {
            inherit: tasks != Tasks::Own,
            tasks,
            cpus,
            threads,
            online,
        })
    }

    /// Whether `cpus` is all that are online.
    pub fn is_on_all_cpus(&self) -> bool {
        self.cpus == self.online
    }
}

impl Tasks {
    fn threads(&self) -> Result<Vec<Thread>, Error> {
        match self {
            Self::All => Ok(Vec::new()),
            Self::Own => Ok(vec![Thread::own()]),
            &Self::Child(pid) => Ok(vec![Thread { pid, tid: pid }]),
            Self::Threads(tids) => tids.iter().map(|&tid| find(tid, "thread")).collect(),
            Self::Processes(pids) => {
                let leaders = pids.iter().map(|&pid| find(pid, "process"));
                let leaders: Vec<_> = leaders.collect::<Result<_, _>>()?;
                Ok(leaders.iter().flat_map(|t| threads_of(t.pid)).collect())
            }
            Self::EachThread => Ok(procfs::processes()?
                .into_iter()
                .flat_map(threads_of)
                .collect()),
            &Self::User(uid) => {
                let pids = procfs::processes_of(uid)?;
                Ok(pids.into_iter().flat_map(threads_of).collect())
            }
        }
    }

    /// The subject of "… is not running".
    pub(super) fn describe(&self) -> String {
        let list = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        match self {
            Self::Processes(pids) => format!("process {}", list(pids)),
            Self::Threads(tids) => format!("thread {}", list(tids)),
            Self::User(uid) => format!("a process of user {uid} that can be watched"),
            Self::All | Self::EachThread | Self::Own | Self::Child(_) => "the workload".to_owned(),
        }
    }
}

impl Thread {
    pub(super) fn own() -> Self {
        Self {
            pid: std::process::id(),
            tid: rustix::thread::gettid().as_raw_pid() as u32,
        }
    }
}

fn find(tid: u32, what: &str) -> Result<Thread, Error> {
    match procfs::status(tid) {
        Ok(status) => Ok(Thread {
            pid: status.pid,
            tid,
        }),
        Err(_) => Err(Error::NoSuchTask(format!("{what} {tid}"))),
    }
}

/// None if the process has just exited.
fn threads_of(pid: u32) -> impl Iterator<Item = Thread> {
    let tids = procfs::threads(pid).unwrap_or_default();
    tids.into_iter().map(move |tid| Thread { pid, tid })
}
