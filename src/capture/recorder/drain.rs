//! Empties rings into batches. Nothing here waits for a file, a slow lock or a reader.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::batch::{Batch, Entry, Shed};
use super::mmap_watcher::Route;
use super::sample_program::Inbox;
use super::shared::Shared;
use super::sources::{RingReader, Sources};
use super::{Destination, Error, Options, Summary, coordinator, sequencer, threads};
use crate::events::{Selection, Target, Tasks};
use crate::format::{
    Endian, EventDescription, RawRecord, Record, Sample, SampleId, Writer, record_kind, sample_bit,
};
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
    pub readers: Vec<RingReader>,
    pub shared: Arc<Shared>,
    pub route: Route,
}

impl Drainer {
    pub fn run(mut self) {
        favor_this_thread();
        // A sample that is read then finds the mappings that preceded it.
        self.readers.sort_by_key(|reader| reader.is_side_band);
        let mut timeout = TICK;
        let (mut last_samples, mut last_watched) = (None, Instant::now());
        loop {
            self.wait(timeout);
            let is_last = self.shared.closed.is_raised();
            let mut batch = self.shared.backlog.begin(self.source);
            batch.horizon = if is_last {
                u64::MAX
            } else {
                batch.horizon.max(self.published_until())
            };
            let had_side_band = self.pass(&mut batch);
            let now = batch.drained_at;
            if !batch.samples.is_empty() {
                last_samples = Some(now);
            }
            // The mmap watcher also has things to try again, above all just after an exec.
            let is_for_watcher =
                had_side_band || timeout == SIDE_BAND_PAUSE || now >= last_watched + TICK;
            if is_for_watcher {
                last_watched = now;
            }
            let stacks_flow = self.shared.sources.copies_stacks()
                && last_samples.is_some_and(|at| now < at + TICK);
            timeout = match had_side_band {
                true => SIDE_BAND_PAUSE,
                false if stacks_flow => STACK_TICK,
                false => TICK,
            };
            self.shared.backlog.admit(&mut batch);
            if !self.route.send(batch, is_for_watcher) || is_last {
                return;
            }
        }
    }

    /// A time before which every record is in its ring by now, as far as the clock can tell.
    fn published_until(&self) -> u64 {
        let now = self.shared.sources.steady_now();
        now.unwrap_or(0).saturating_sub(PUBLICATION_NS)
    }

    fn wait(&mut self, timeout: Duration) {
        let pausing = timeout == SIDE_BAND_PAUSE;
        let wanted = |reader: &&mut RingReader| {
            !(reader.is_side_band && pausing || reader.wakers.is_empty())
        };
        let mut readers: Vec<&mut RingReader> = self.readers.iter_mut().filter(wanted).collect();
        let wakers = readers.iter().filter_map(|reader| reader.wakers.last());
        let fds = wakers.map(|&waker| self.shared.sources.instance(waker).fd.as_fd());
        let poll = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
        let mut polled: Vec<_> = fds.chain([self.shared.closed.as_fd()]).map(poll).collect();
        // Whatever ends the wait, a pass does no harm.
        let _ = rustix::event::poll(&mut polled, Timespec::try_from(timeout).ok().as_ref());
        for (reader, fd) in readers.iter_mut().zip(&polled) {
            if fd.revents().intersects(PollFlags::HUP | PollFlags::ERR)
                && self.shared.sources.retire_waker(reader)
            {
                self.shared.targets_exited.raise();
            }
        }
    }

    /// Returns whether there was side-band.
    fn pass(&mut self, batch: &mut Batch) -> bool {
        let mut any_side_band = false;
        for reader in &mut self.readers {
            batch.has_overflowed |= reader.is_side_band && reader.ring.room() < USUAL_RECORD;
            let mut intake = Intake {
                shared: &self.shared,
                is_side_band: reader.is_side_band,
                inbox: reader.inbox.as_mut(),
                batch,
            };
            reader.ring.drain(|bytes| {
                let raw = RawRecord::first(bytes, Endian::NATIVE).ok().flatten();
                any_side_band |= intake.is_side_band || raw.is_some_and(describes_task);
                raw.map(|raw| intake.take(raw));
            });
        }
        any_side_band
    }
}

/// Records made-up rings in place of the kernel's, so that a benchmark can pose as a large machine.
///
/// `pass` is called for each of `drainers` in turn. It appends records of the given event, and
/// returns the time up to which that drainer has sent them all, or `None` to end the recording.
pub fn replay(
    options: Options,
    destination: Destination,
    drainers: usize,
    mut pass: impl FnMut(&EventDescription, &mut Vec<u8>) -> Option<u64>,
) -> Result<Summary, Error> {
    let target = Target::new(Tasks::Own, None)?;
    let (sources, _) = Sources::open(Selection::parse("cpu-clock:u")?, &target, &options)?;
    let shared = Shared::new(sources, &target, None, options)?;
    let (onward, batches) = crossbeam_channel::unbounded();
    let (rounds, output) = (sequencer::start(batches, drainers)?, destination.reserve()?);
    let running = coordinator::start(shared.clone(), rounds, output, None, Arc::new(drop))?;
    for source in (0..drainers).cycle() {
        while shared.backlog.shed(0) > Shed::Nothing && !running.done.is_raised() {
            std::thread::sleep(SIDE_BAND_PAUSE);
        }
        let (mut batch, mut records) = (shared.backlog.begin(source), Vec::new());
        let Some(horizon) = pass(&shared.sources.layouts[0], &mut records) else {
            break;
        };
        let mut intake = Intake {
            shared: &shared,
            is_side_band: false,
            inbox: None,
            batch: &mut batch,
        };
        RawRecord::all(&records, Endian::NATIVE).for_each(|raw| _ = intake.take(raw));
        batch.horizon = horizon;
        shared.backlog.admit(&mut batch);
        _ = onward.send(batch);
    }
    drop(onward);
    threads::join(running.thread)
}

/// Copies the records of one ring into a batch, or counts those that must be given up.
struct Intake<'a> {
    shared: &'a Shared,
    is_side_band: bool,
    inbox: Option<&'a mut Inbox>,
    batch: &'a mut Batch,
}

impl Intake<'_> {
    fn take(&mut self, raw: RawRecord) -> Option<()> {
        // Tasks and mappings that share this ring may be among what it lost.
        self.batch.has_overflowed |=
            raw.kind == record_kind::LOST && self.shared.sources.tracking.events.is_empty();
        let Some((inbox, capture)) = self
            .inbox
            .as_mut()
            .zip(self.shared.sources.program.as_ref())
        else {
            return self.admit(raw);
        };
        match raw.kind {
            record_kind::SAMPLE if inbox.owns(raw) => inbox.add(capture, raw),
            record_kind::SAMPLE => {
                self.admit(raw);
                self.inbox.as_mut().map(|inbox| inbox.clear())
            }
            record_kind::LOST => {
                inbox.clear();
                let layouts = &self.shared.sources.layouts;
                let (event, attr) = match layouts.event_of(raw).filter(|_| !inbox.owns(raw)) {
                    Some(event) => (event, &layouts[event].attr),
                    None => (0, &capture.attr),
                };
                let Record::Lost { count, .. } = Record::decode(raw).ok()? else {
                    return None;
                };
                let count =
                    Some(inbox.without_messages(capture, count)).filter(|&count| count > 0)?;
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
        let event = self.shared.sources.layouts.event_of(raw)?;
        let shed = self.shared.backlog.shed(self.batch.size());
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
                self.batch
                    .dropped
                    .resize(self.shared.sources.layouts.len(), 0);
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
        let attr = &self.shared.sources.layouts[event].attr;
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
        let (pages, runtime) = (self.inbox.as_mut()).map_or((&[][..], None), |it| it.take(&id));
        match shed < Shed::Pages {
            true => self.batch.bytes.extend_from_slice(pages),
            false => stripped |= !pages.is_empty(),
        }
        let runtime = runtime.map(|state| self.batch.add_runtime_state(state));
        self.batch.samples.push(Entry {
            time: id.time,
            pages: bytes.end..self.batch.bytes.len(),
            bytes,
            event,
            task: Some((id.pid, id.tid)),
            is_sleeper: false,
            stripped,
            runtime,
        });
        Some(())
    }

    fn side_band(&mut self, raw: RawRecord, event: usize) -> Option<()> {
        let id = SampleId::decode_trailer(raw, &self.shared.sources.layouts[event].attr).ok()?;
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
