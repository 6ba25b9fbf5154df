use std::io;

use crate::format::Flag;
use crate::sys::event_fd::{EventFd, Reading};
use crate::sys::sysfs::Sysfs;

use super::error::Error;
use super::event::{Event, Role};
use super::name::EventName;
use super::target::Thread;
use super::tracepoint;

/// Events that are open, and disabled until [`Opened::start`] or the workload's exec.
#[derive(Debug, Default)]
pub struct Opened {
    /// In the selection's order.
    pub events: Vec<OpenEvent>,
    /// What the user must be told of the fallbacks that were taken, a line each.
    pub notices: Vec<String>,
    /// What `-v` adds.
    pub details: Vec<String>,
}

/// One event of [`Opened`], with its file descriptors.
#[derive(Debug)]
pub struct OpenEvent {
    /// With the attr, name and role that it was opened with.
    pub event: Event,
    /// Ordered by thread, then by CPU. Empty, when counting, for an event that is not supported.
    pub instances: Vec<Instance>,
}

/// An event on one CPU, one thread, or one thread while on one CPU.
#[derive(Debug)]
pub struct Instance {
    /// `None` if it follows its thread to every CPU.
    pub cpu: Option<u32>,
    /// `None` if it counts all that runs on its CPU.
    pub thread: Option<Thread>,
    #[doc(hidden)]
    pub fd: EventFd,
    /// What its records carry.
    pub id: u64,
}

impl Instance {
    /// Its count so far.
    pub fn read(&self) -> io::Result<Reading> {
        self.fd.read()
    }
}

impl Opened {
    /// Enables the events that do not wait for an exec.
    pub fn start(&self) -> io::Result<()> {
        let waits = |open: &OpenEvent| open.event.attr.has(Flag::EnableOnExec);
        let mut ready = self.events.iter().filter(|open| !waits(open));
        ready.try_for_each(OpenEvent::enable)
    }

    /// Starts or resumes all events.
    pub fn enable(&self) -> io::Result<()> {
        self.events.iter().try_for_each(OpenEvent::enable)
    }

    /// Pauses all events.
    pub fn disable(&self) -> io::Result<()> {
        self.events.iter().try_for_each(OpenEvent::disable)
    }

    /// The events of this name or, failing that, those that add a core PMU, modifiers or terms to
    /// it. Without a name, all.
    pub fn named(&self, name: Option<&str>) -> Vec<&OpenEvent> {
        let Some(wanted) = name.map(EventName::new) else {
            return self.events.iter().collect();
        };
        let like = |is_like: fn(&EventName, &EventName) -> bool| -> Vec<_> {
            let is_meant = |open: &&OpenEvent| is_like(&EventName::new(&open.event.name), &wanted);
            self.events.iter().filter(is_meant).collect()
        };
        match like(EventName::eq) {
            exact if exact.is_empty() => like(EventName::answers_to),
            exact => exact,
        }
    }

    /// What a recording needs to decode these events' fields; `None` if none is a tracepoint.
    pub fn tracing_data(&self) -> Result<Option<Vec<u8>>, Error> {
        let events = self.events.iter().map(|open| &open.event);
        let mut tracepoints: Vec<_> = events.filter_map(|e| e.tracepoint.as_ref()).collect();
        if tracepoints.is_empty() {
            return Ok(None);
        }
        tracepoints.sort();
        tracepoints.dedup();
        tracepoint::tracing_data(&Sysfs::system(), &tracepoints).map(Some)
    }
}

impl OpenEvent {
    /// Does nothing for a group's member, which follows its leader.
    pub fn enable(&self) -> io::Result<()> {
        self.switches().try_for_each(EventFd::enable)
    }

    /// Does nothing for a group's member, which follows its leader.
    pub fn disable(&self) -> io::Result<()> {
        self.switches().try_for_each(EventFd::disable)
    }

    fn switches(&self) -> impl Iterator<Item = &EventFd> {
        let leads = self.event.role != Role::Member;
        let fds = self.instances.iter().map(|instance| &instance.fd);
        fds.filter(move |_| leads)
    }

    /// The sum over all instances.
    pub fn read(&self) -> io::Result<Reading> {
        let mut total = Reading::default();
        let is_same_thread =
            |a: &Instance, b: &Instance| a.thread.is_some() && a.thread == b.thread;
        for instances in self.instances.chunk_by(is_same_thread) {
            let readings = instances.iter().map(Instance::read);
            total += Reading::across_cpus(readings.collect::<io::Result<Vec<_>>>()?);
        }
        Ok(total)
    }
}
