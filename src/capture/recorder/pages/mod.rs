//! Captures, at the instant of a sample, the pages of its stack that it has no room for.
//!
//! A BPF program writes each page as a record of its own, into the ring that the sample goes to
//! next. The kernel announces any gap in a ring with a LOST record. So the pages that come just
//! before a sample, with no such record between, are provably that sample's.

mod plan;
mod program;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::attrs;
use crate::events::OpenEvent;
use crate::format::{Attr, Flag, RawRecord, Sample, SampleId, event_kind, record_kind, sample_bit};
use crate::sys::bpf::{EventArray, SharedArray};
use crate::sys::event_fd::{EventFd, Subject};
use crate::unwind::{Extent, Pages};
use program::{Maps, state};

const BPF_OUTPUT: u64 = 10;
/// Pages may fill this part of a ring, so that they never crowd out samples.
const RING_FRACTION: usize = 2;

pub struct PageCapture {
    maps: Maps,
    /// That of the events through which pages come.
    pub attr: Attr,
}

/// One ring's end of a [`PageCapture`].
pub struct PageInbox {
    cpu: usize,
    id: u64,
    /// The entries of [`Pages`] that wait for their sample, and their thread.
    entries: Vec<u8>,
    tid: u32,
    refused: u64,
    _event: EventFd,
}

/// A ring of samples: its CPU, the event that owns it, and its size.
pub type SampleRing<'a> = (u32, &'a EventFd, usize);

impl PageCapture {
    /// Makes `events` capture pages. Returns an inbox for each of `rings`.
    pub fn attach(
        events: &[&OpenEvent],
        rings: &[SampleRing],
    ) -> io::Result<(Self, Vec<PageInbox>)> {
        let cpus = rings.iter().map(|&(cpu, ..)| cpu as usize + 1).max();
        let (first, cpus) = events.first().zip(cpus).ok_or(io::ErrorKind::Unsupported)?;
        let capture = Self {
            maps: Maps {
                state: SharedArray::new(state::WORDS, cpus)?,
                plans: SharedArray::new(plan::WORDS, plan::COUNT)?,
                outputs: EventArray::new(cpus)?,
            },
            attr: output_attr(&first.event.attr),
        };
        let copied = events.iter().map(|open| attrs::sure_copy(&open.event.attr));
        let program = program::load(&capture.maps, copied.min().unwrap_or(0) as i32)?;
        let inboxes = rings.iter().map(|ring| capture.open_inbox(ring));
        let inboxes = inboxes.collect::<io::Result<_>>()?;
        for instance in events.iter().flat_map(|open| &open.instances) {
            instance.fd.set_program(&program)?;
        }
        Ok((capture, inboxes))
    }

    fn open_inbox(&self, &(cpu, owner, size): &SampleRing) -> io::Result<PageInbox> {
        let event = EventFd::open(&self.attr, Subject::Everything, Some(cpu), None)?;
        event.set_output(owner)?;
        self.maps.outputs.set(cpu, &event)?;
        let allowed = size / RING_FRACTION / Pages::ENTRY_BYTES;
        self.word(cpu as usize, state::ALLOWED)
            .store(allowed as u64, Relaxed);
        Ok(PageInbox {
            cpu: cpu as usize,
            id: event.id()?,
            entries: Vec::new(),
            tid: 0,
            refused: 0,
            _event: event,
        })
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

impl PageInbox {
    /// Whether a record of the ring came through the program's own event.
    pub fn owns(&self, raw: RawRecord) -> bool {
        let id = match raw.kind {
            record_kind::SAMPLE => raw.body().rest().first_chunk(),
            _ => raw.bytes.last_chunk(),
        };
        id == Some(&self.id.to_ne_bytes())
    }

    pub fn add(&mut self, capture: &PageCapture, raw: RawRecord) -> Option<()> {
        capture.word(self.cpu, state::TAKEN).fetch_add(1, Relaxed);
        let page = Sample::decode(raw, &capture.attr).ok()?;
        if std::mem::replace(&mut self.tid, page.id.tid) != page.id.tid {
            self.entries.clear();
        }
        self.entries.extend(page.raw.get(..Pages::ENTRY_BYTES)?);
        Some(())
    }

    /// The entries of the pages of the sample that has just come.
    pub fn pages_of(&self, sample: &SampleId) -> &[u8] {
        if sample.tid == self.tid {
            &self.entries
        } else {
            &[]
        }
    }

    /// Must be called after each sample and each LOST record of the ring.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// How many of the `count` records that the ring has lost were not pages.
    pub fn without_pages(&mut self, capture: &PageCapture, count: u64) -> u64 {
        let refused = capture.word(self.cpu, state::REFUSED).load(Relaxed);
        let pages = count.min(refused - self.refused);
        self.refused += pages;
        count - pages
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
