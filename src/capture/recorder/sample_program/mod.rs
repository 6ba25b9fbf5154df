//! Captures, at the instant of a sample, what the sample has no room for: more pages of its stack,
//! its Python frames, or its goroutine's stack.
//!
//! BPF programs run just before the kernel writes the sample. They write each message as a record of
//! its own, into the ring that the sample goes to next. The kernel announces any gap in a ring with a
//! LOST record. So the messages that come just before a sample, with no such record between, are
//! provably that sample's.

mod builder;
mod dispatch;
mod go;
mod inbox;
mod pages;
mod plan;
mod python;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use super::attrs;
use crate::events::OpenEvent;
use crate::format::{Attr, Flag, event_kind, sample_bit};
use crate::runtimes::python::Interpreter;
use crate::sys::event_fd::{EventFd, Subject};
use crate::unwind::{Extent, Pages};
use builder::{Maps, state};
pub use dispatch::Dispatcher;
pub use inbox::{Inbox, RuntimeState};

const BPF_OUTPUT: u64 = 10;
/// Pages may fill this part of a ring, so that they never crowd out samples.
const RING_FRACTION: usize = 2;

pub struct SampleProgram {
    maps: Maps,
    /// That of the events through which messages come.
    pub attr: Attr,
    /// By the indexes of their programs.
    interpreters: Vec<OnceLock<Arc<Interpreter>>>,
    /// Why the programs for an interpreter could not be loaded.
    pub refusal: OnceLock<String>,
}

/// A ring of samples: its CPU, the event that owns it, and its size.
pub type SampleRing<'a> = (u32, &'a EventFd, usize);

impl SampleProgram {
    /// Has the programs run for each sample of `events`. Returns an inbox for each of `rings`.
    pub fn attach(events: &[&OpenEvent], rings: &[SampleRing]) -> io::Result<(Self, Vec<Inbox>)> {
        let cpus = rings.iter().map(|&(cpu, ..)| cpu as usize + 1).max();
        let (first, cpus) = events.first().zip(cpus).ok_or(io::ErrorKind::Unsupported)?;
        let capture = Self {
            maps: Maps::new(cpus)?,
            interpreters: vec![OnceLock::new(); dispatch::MAX_PROGRAMS],
            refusal: OnceLock::new(),
            attr: output_attr(&first.event.attr),
        };
        let copied = events.iter().map(|open| attrs::sure_copy(&open.event.attr));
        let program = pages::load(&capture.maps, copied.min().unwrap_or(0) as i32)?;
        let inboxes = rings.iter().map(|ring| capture.open_inbox(ring));
        let inboxes = inboxes.collect::<io::Result<_>>()?;
        for instance in events.iter().flat_map(|open| &open.instances) {
            instance.fd.set_program(&program)?;
        }
        Ok((capture, inboxes))
    }

    fn open_inbox(&self, &(cpu, owner, size): &SampleRing) -> io::Result<Inbox> {
        let event = EventFd::open(&self.attr, Subject::Everything, Some(cpu), None)?;
        event.set_output(owner)?;
        self.maps.outputs.set(cpu, &event)?;
        let allowed = size / RING_FRACTION / Pages::ENTRY_BYTES;
        self.word(cpu as usize, state::ALLOWED)
            .store(allowed as u64, Relaxed);
        Inbox::new(cpu as usize, event)
    }

    fn word(&self, cpu: usize, offset: i16) -> &AtomicU64 {
        &self.maps.state.element(cpu)[offset as usize / 8]
    }

    /// Shapes later captures by what a sample at `sp` needed. `copied` is how many bytes of its
    /// stack it had; `None` if they were not enough.
    pub fn learn(&self, sp: u64, extents: &[Extent], copied: Option<u64>) {
        plan::learn(&self.maps.plans, sp, extents, copied);
    }
}

/// Events share a ring only if they have one clock.
fn output_attr(sampled: &Attr) -> Attr {
    let mut attr = Attr {
        kind: event_kind::SOFTWARE,
        config: BPF_OUTPUT,
        sample_period: 1,
        sample_type: sample_bit::IDENTIFIER | sample_bit::TID | sample_bit::TIME | sample_bit::RAW,
        clockid: sampled.clockid,
        ..Attr::default()
    };
    for flag in [Flag::UseClockid, Flag::SampleIdAll, Flag::Watermark] {
        attr.set(flag, sampled.has(flag));
    }
    attr
}
