//! Empties rings into batches. Nothing here waits for a file, a lock of long standing or a reader.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::batch::{Backlog, Batch, Entry, Shed};
use super::pages::PageInbox;
use super::scout::Route;
use super::shared::Shared;
use super::sources::{Sources, Tap};
use crate::format::{Endian, RawRecord, Record, Sample, SampleId, Writer, record_kind, sample_bit};
use crate::sys::priority::favor_this_thread;

/// The longest time between passes. A record is passed on within two of them.
pub const TICK: Duration = Duration::from_millis(60);
/// The time between passes while stacks come, since generated code must be read while it lasts.
const STACK_TICK: Duration = Duration::from_millis(8);
/// How long a record may take from being timed to being in its ring. One that takes longer is
/// written late, but before the next round marker but one.
const PUBLICATION_NS: u64 = 500_000;
/// How long side-band may gather once some has come. It bounds wake-ups during a build.
const SIDE_BAND_PAUSE: Duration = Duration::from_millis(2);

/// More than a mapping with an ordinary path takes.
const USUAL_RECORD: usize = 512;

pub struct Drainer {
    pub source: usize,
    pub taps: Vec<Tap>,
    pub shared: Arc<Shared>,
    pub route: Route,
}

impl Drainer {
    pub fn run(mut self) {
        favor_this_thread();
        // A sample that is read then finds the mappings that preceded it.
        self.taps.sort_by_key(|tap| tap.is_side_band);
        let mut timeout = TICK;
        let (mut last_samples, mut last_scouted) = (None, Instant::now());
        loop {
            self.wait(timeout);
            let is_last = self.shared.closed.is_raised();
            let mut batch = self.shared.backlog.begin(self.source);
            batch.horizon = if is_last {
                u64::MAX
            } else {
                batch.horizon.max(self.settled())
            };
            let had_side_band = self.pass(&mut batch);
            let now = batch.drained_at;
            if !batch.samples.is_empty() {
                last_samples = Some(now);
            }
            // The scout also has things to try again, above all just after an exec.
            let is_for_scout =
                had_side_band || timeout == SIDE_BAND_PAUSE || now >= last_scouted + TICK;
            if is_for_scout {
                last_scouted = now;
            }
            let stacks_flow = self.shared.sources.copies_stacks()
                && last_samples.is_some_and(|at| now < at + TICK);
            timeout = match had_side_band {
                true => SIDE_BAND_PAUSE,
                false if stacks_flow => STACK_TICK,
                false => TICK,
            };
            self.shared.backlog.admit(&mut batch);
            if !self.route.send(batch, is_for_scout) || is_last {
                return;
            }
        }
    }

    /// A time before which every record is in its ring by now, as far as the clock can tell.
    fn settled(&self) -> u64 {
        let now = self.shared.sources.steady_now();
        now.unwrap_or(0).saturating_sub(PUBLICATION_NS)
    }

    fn wait(&mut self, timeout: Duration) {
        let pausing = timeout == SIDE_BAND_PAUSE;
        let wanted = |tap: &&mut Tap| !(tap.is_side_band && pausing || tap.wakers.is_empty());
        let mut taps: Vec<&mut Tap> = self.taps.iter_mut().filter(wanted).collect();
        let wakers = taps.iter().filter_map(|tap| tap.wakers.last());
        let fds = wakers.map(|&waker| self.shared.sources.instance(waker).fd.as_fd());
        let poll = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut polled: Vec<_> = fds.chain([self.shared.closed.as_fd()]).map(poll).collect();
        // Whatever ends the wait, a pass does no harm.
        let _ = rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        for (tap, fd) in taps.iter_mut().zip(&polled) {
            if fd.revents().intersects(PollFlags::HUP | PollFlags::ERR)
                && self.shared.sources.retire_waker(tap)
            {
                self.shared.deserted.raise();
            }
        }
    }

    /// Returns whether there was side-band.
    fn pass(&mut self, batch: &mut Batch) -> bool {
        let mut any_side_band = false;
        for tap in &mut self.taps {
            batch.has_overflowed |= tap.is_side_band && tap.ring.room() < USUAL_RECORD;
            let mut intake = Intake {
                sources: &self.shared.sources,
                backlog: &self.shared.backlog,
                is_side_band: tap.is_side_band,
                pages: tap.pages.as_mut(),
                batch,
            };
            tap.ring.drain(|bytes| {
                let raw = RawRecord::first(bytes, Endian::NATIVE).ok().flatten();
                any_side_band |= intake.is_side_band || raw.is_some_and(describes_task);
                raw.map(|raw| intake.take(raw));
            });
        }
        any_side_band
    }
}

struct Intake<'a> {
    sources: &'a Sources,
    backlog: &'a Backlog,
    is_side_band: bool,
    pages: Option<&'a mut PageInbox>,
    batch: &'a mut Batch,
}

impl Intake<'_> {
    fn take(&mut self, raw: RawRecord) -> Option<()> {
        // Tasks and mappings that share this ring may be among what it lost.
        self.batch.has_overflowed |=
            raw.kind == record_kind::LOST && self.sources.tracking.events.is_empty();
        let Some((inbox, capture)) = self.pages.as_mut().zip(self.sources.pages.as_ref()) else {
            return self.admit(raw);
        };
        match raw.kind {
            record_kind::SAMPLE if inbox.owns(raw) => inbox.add(capture, raw),
            record_kind::SAMPLE => {
                self.admit(raw);
                self.pages.as_mut().map(|inbox| inbox.clear())
            }
            record_kind::LOST => {
                inbox.clear();
                let layouts = &self.sources.layouts;
                let (event, attr) = match layouts.event_of(raw).filter(|_| !inbox.owns(raw)) {
                    Some(event) => (event, &layouts[event].attr),
                    None => (0, &capture.attr),
                };
                let Record::Lost { count, .. } = Record::decode(raw).ok()? else {
                    return None;
                };
                let count = Some(inbox.without_pages(capture, count)).filter(|&count| count > 0)?;
                let id = SampleId {
                    id: layouts[event].ids[0],
                    ..SampleId::decode_trailer(raw, attr).ok()?
                };
                let lost = Record::Lost { id: id.id, count };
                self.batch.add_as(&lost, event, &layouts[event].attr, &id)
            }
            _ => self.admit(raw),
        }
    }

    fn admit(&mut self, raw: RawRecord) -> Option<()> {
        let event = self.sources.layouts.event_of(raw)?;
        let shed = self.backlog.shed(self.batch);
        match raw.kind {
            record_kind::SAMPLE if shed < Shed::Samples => self.sample(raw, event, shed),
            record_kind::LOST => match Record::decode(raw).ok()? {
                Record::Lost { count, .. } if self.is_side_band => {
                    self.batch.lost_side_band += count;
                    Some(())
                }
                _ => self.side_band(raw, event),
            },
            // Switch and throttle records come as fast as samples, and names do not rest on them.
            _ if !self.is_side_band && !describes_task(raw) && shed >= Shed::Samples => {
                self.batch.dropped.resize(self.sources.layouts.len(), 0);
                self.batch.dropped[event] += u64::from(is_counted(raw.kind));
                Some(())
            }
            _ if shed == Shed::SideBand => {
                self.batch.lost_side_band += 1;
                Some(())
            }
            _ => self.side_band(raw, event),
        }
    }

    fn sample(&mut self, raw: RawRecord, event: usize, shed: Shed) -> Option<()> {
        let attr = &self.sources.layouts[event].attr;
        let start = self.batch.bytes.len();
        let mut stripped = false;
        let id = if attr.samples(sample_bit::STACK_USER) {
            let mut sample = Sample::decode(raw, attr).ok()?;
            if shed == Shed::Stacks {
                stripped = !std::mem::take(&mut sample.user_stack).is_empty();
            }
            // This leaves behind the part of the stack's room that the kernel did not fill.
            sample
                .encode(attr, &mut Writer::native(&mut self.batch.bytes))
                .ok()?;
            sample.id
        } else {
            self.batch.bytes.extend_from_slice(raw.bytes);
            SampleId::peek_sample(raw, attr).ok()?
        };
        let bytes = start..self.batch.bytes.len();
        match self.pages.as_ref().map(|inbox| inbox.pages_of(&id)) {
            Some(pages) if shed < Shed::Pages => self.batch.bytes.extend_from_slice(pages),
            pages => stripped |= pages.is_some_and(|pages| !pages.is_empty()),
        }
        self.batch.samples.push(Entry {
            time: id.time,
            pages: bytes.end..self.batch.bytes.len(),
            bytes,
            event,
            stripped,
        });
        Some(())
    }

    fn side_band(&mut self, raw: RawRecord, event: usize) -> Option<()> {
        let id = SampleId::decode_trailer(raw, &self.sources.layouts[event].attr).ok()?;
        let start = self.batch.bytes.len();
        self.batch.bytes.extend_from_slice(raw.bytes);
        self.batch.side_band.push(Entry {
            time: id.time,
            bytes: start..self.batch.bytes.len(),
            event,
            ..Entry::default()
        });
        Some(())
    }
}

fn is_counted(kind: u32) -> bool {
    !matches!(kind, record_kind::THROTTLE | record_kind::UNTHROTTLE)
}

fn describes_task(raw: RawRecord) -> bool {
    use record_kind::{COMM, EXIT, FORK, MMAP, MMAP2};
    matches!(raw.kind, MMAP | MMAP2 | COMM | FORK | EXIT)
}
