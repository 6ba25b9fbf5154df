//! The calls that open one event on each of a target's CPUs and threads.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use crate::base::CpuSet;
use crate::format::{Attr, Flag, event_kind};
use crate::sys::event_fd::{EventFd, Subject};
use crate::sys::limits::raise_open_file_limit;
use crate::sys::sysfs::{Sysfs, cgroup_root};

use super::error::Error;
use super::event::{Cpus, Event};
use super::generic::software;
use super::open::Purpose;
use super::opened::{Instance, OpenEvent};
use super::target::{Target, Tasks, Thread};

/// Descriptors that a command needs beside its events.
const OTHER_FDS: u64 = 32;

/// [`EventFd::open`], or a test's imitation of another kernel.
pub type Syscall<'a> =
    &'a dyn Fn(&Attr, Subject, Option<u32>, Option<&EventFd>) -> io::Result<EventFd>;

type ThreadAndCpu = (Option<Thread>, Option<u32>);

pub struct Kernel<'a> {
    target: &'a Target,
    purpose: Purpose,
    pub syscall: Syscall<'a>,
    /// [`Sysfs::neighbours`] of each of the target's CPUs.
    neighbours: OnceCell<Vec<Vec<CpuSet>>>,
    /// All that will be opened.
    selected: &'a [Event],
    fd_limit: u64,
}

impl<'a> Kernel<'a> {
    pub fn new(
        target: &'a Target,
        purpose: Purpose,
        syscall: Syscall<'a>,
        selected: &'a [Event],
    ) -> Self {
        Self {
            target,
            purpose,
            syscall,
            neighbours: OnceCell::new(),
            selected,
            fd_limit: raise_open_file_limit(),
        }
    }

    pub fn is_per_cpu(&self, event: &Event) -> bool {
        self.target.tasks == Tasks::All || matches!(event.cpus, Cpus::Shared(_))
    }

    /// Sorted, so that a member finds its leader's instance by search.
    pub fn places(&self, event: &Event) -> Vec<ThreadAndCpu> {
        let Target {
            cpus,
            online,
            threads,
            ..
        } = self.target;
        let everywhere = cpus == online;
        let mut cpus: Vec<_> = match &event.cpus {
            Cpus::All => cpus.iter().map(Some).collect(),
            Cpus::Only(own) => cpus.iter().filter(|&c| own.contains(c)).map(Some).collect(),
            Cpus::Shared(own) if everywhere => own.iter().map(Some).collect(),
            Cpus::Shared(own) => self.readers(event, own).iter().map(Some).collect(),
        };
        if self.is_per_cpu(event) {
            return cpus.into_iter().map(|cpu| (None, cpu)).collect();
        }
        if self.purpose == Purpose::Counting && everywhere && !event.by_cpu {
            cpus = vec![None];
        }
        let of_thread = |&thread| cpus.iter().map(move |&cpu| (Some(thread), cpu));
        threads.iter().flat_map(of_thread).collect()
    }

    /// One for each place of each selected event.
    pub fn descriptors(&self) -> u64 {
        let each = self.selected.iter().map(|e| self.places(e).len() as u64);
        each.sum()
    }

    /// The CPUs of an uncore PMU's cpumask that stand for the target's. The mask has one for each
    /// core, cache, die or socket, and does not say which; so each CPU takes the nearest.
    fn readers(&self, event: &Event, cpumask: &CpuSet) -> CpuSet {
        let (cpus, sysfs) = (&self.target.cpus, Sysfs::system());
        if let Some(served) = &event.associated_cpus {
            let is_wanted = cpus.iter().any(|cpu| served.contains(cpu));
            return cpumask.iter().filter(|_| is_wanted).collect();
        }
        let read = || cpus.iter().map(|cpu| sysfs.neighbours(cpu)).collect();
        let has_reader = |set: &&CpuSet| cpumask.iter().any(|cpu| set.contains(cpu));
        let nearest = self.neighbours.get_or_init(read).iter();
        let nearest = nearest.filter_map(|sets| sets.iter().find(has_reader));
        let near = nearest.flat_map(CpuSet::iter);
        near.filter(|&cpu| cpumask.contains(cpu)).collect()
    }

    pub fn open_places(
        &self,
        event: &Event,
        leader: Option<&OpenEvent>,
    ) -> Result<io::Result<Vec<Instance>>, Error> {
        let cgroup = self.open_cgroup(event)?;
        let places = self.places(event);
        let mut instances = Vec::with_capacity(places.len());
        let mut skipped_for = None;
        for &(thread, cpu) in &places {
            let leader = match leader.map(|leader| instance_at(leader, (thread, cpu))) {
                Some(None) => continue,
                found => found.flatten(),
            };
            let subject = match (thread, &cgroup) {
                (Some(thread), _) => Subject::Thread(thread.tid),
                (None, Some(dir)) => Subject::Cgroup(dir.as_fd()),
                (None, None) => Subject::Everything,
            };
            match self.open_fd(event, subject, cpu, leader)? {
                Ok(fd) => instances.push(Instance {
                    cpu,
                    thread,
                    id: fd.id()?,
                    fd,
                }),
                Err(cause) if self.can_skip(&cause, event, cpu) => skipped_for = Some(cause),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        if !instances.is_empty() {
            return Ok(Ok(instances));
        }
        let no_threads = self.target.threads.is_empty() && !self.is_per_cpu(event);
        match skipped_for {
            Some(cause) if cause.raw_os_error() != Some(libc::ESRCH) => Ok(Err(cause)),
            None if !no_threads => Ok(Err(io::Error::from_raw_os_error(libc::ENODEV))),
            _ => Err(Error::NoSuchTask(self.target.tasks.describe())),
        }
    }

    fn open_fd(
        &self,
        event: &Event,
        subject: Subject,
        cpu: Option<u32>,
        leader: Option<&EventFd>,
    ) -> Result<io::Result<EventFd>, Error> {
        let result = (self.syscall)(&event.attr, subject, cpu, leader);
        match (&result, &event.filter) {
            (Err(cause), _) if cause.raw_os_error() == Some(libc::EMFILE) => {
                let (needed, limit) = (OTHER_FDS + self.descriptors(), self.fd_limit);
                return Err(Error::TooManyFds { needed, limit });
            }
            (Ok(fd), Some(filter)) => fd.set_filter(filter).map_err(|cause| Error::Filter {
                event: event.name.clone(),
                filter: filter.clone(),
                cause,
            })?,
            _ => {}
        }
        Ok(result)
    }

    /// Threads exit and CPUs go offline while we open; and a user's setuid processes are closed to us.
    fn can_skip(&self, cause: &io::Error, event: &Event, cpu: Option<u32>) -> bool {
        match (cause.raw_os_error(), cpu) {
            (Some(libc::ESRCH), _) => true,
            (Some(libc::ENODEV), Some(cpu)) => Sysfs::system()
                .online_cpus()
                .is_ok_and(|online| !online.contains(cpu)),
            (Some(libc::EACCES), _) => {
                matches!(self.target.tasks, Tasks::User(_) | Tasks::EachThread)
                    && event.attr.has(Flag::ExcludeKernel)
            }
            _ => false,
        }
    }

    fn open_cgroup(&self, event: &Event) -> Result<Option<File>, Error> {
        let Some(name) = &event.cgroup else {
            return Ok(None);
        };
        if self.target.tasks != Tasks::All {
            let message = "cgroups are watched on whole CPUs; add -a or -C";
            return Err(Error::Misuse(message.into()));
        }
        let root = cgroup_root().ok_or(io::Error::other("no cgroup filesystem is mounted"));
        let dir = root.and_then(|root| File::open(root.join(name.trim_start_matches('/'))));
        let name = name.clone();
        dir.map(Some).map_err(|cause| Error::Cgroup { name, cause })
    }

    /// Tries an attr's settings on the dummy event, to tell an old kernel from a lacking PMU.
    pub fn kernel_accepts(&self, attr: &Attr) -> bool {
        let mut probe = Attr {
            kind: event_kind::SOFTWARE,
            config: software::DUMMY,
            ..attr.clone()
        };
        probe.set(Flag::Disabled, true);
        let result = (self.syscall)(&probe, Subject::Thread(0), None, None);
        let errno = result.err().and_then(|cause| cause.raw_os_error());
        !matches!(errno, Some(libc::EINVAL | libc::E2BIG))
    }
}

fn instance_at(event: &OpenEvent, place: ThreadAndCpu) -> Option<&EventFd> {
    let instances = &event.instances;
    let found = instances.binary_search_by_key(&place, |instance| (instance.thread, instance.cpu));
    Some(&instances[found.ok()?].fd)
}
