//! The open events and their rings.
//!
//! Tasks and mappings come from an event of their own, through rings of their own: a flood of
//! samples cannot crowd them out, and each can wake us while its process is still there. That
//! event is not in the recording, whose first event takes over its records. Where descriptors are
//! short, there is no such event: see [`Tracking`].

mod plan;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::param::page_size;

use super::options::Options;
use super::sample_program::{Inbox, SampleProgram};
use super::sizing::RingSizes;
use super::tracking::Tracking;
use super::{Error, attrs};
use crate::base::CpuSet;
use crate::events::{Instance, OpenEvent, Opened, Selection, Target};
use crate::format::{EventTable, Flag, Reach, Setup, event_kind, sample_bit};
use crate::sys::clock;
use crate::sys::limits::raise_open_file_limit;
use crate::sys::ring::{self, Ring};
use plan::Plan;

/// An event's index in [`Sources::layouts`], and an instance's index in that event.
type InstanceId = (usize, usize);

/// One ring, with the events that feed it.
pub struct RingReader {
    pub ring: Ring,
    pub cpu: u32,
    pub is_side_band: bool,
    /// Polling any of these events finds data. One whose tasks have exited hangs up, and is dropped.
    pub wakers: Vec<InstanceId>,
    pub inbox: Option<Inbox>,
}

pub struct Sources {
    /// The recorded events, then perhaps some that only report switches.
    pub sampled: Opened,
    pub tracking: Opened,
    /// How the kernel lays out the records of `sampled`, then of `tracking`.
    pub layouts: EventTable,
    /// The events as the recording describes them.
    pub recorded: EventTable,
    pub notices: Vec<String>,
    pub program: Option<SampleProgram>,
    pub setup: Setup,
    /// See [`Tracking::is_partial`].
    pub misses_mappings: bool,
    /// The CPUs that are recorded, if switches are seen on the others too.
    pub cpus: Option<CpuSet>,
    /// The rings of samples that some living task still feeds.
    fed_rings: AtomicUsize,
    /// A time namespace shifts our clocks, but not those of events.
    is_time_shifted: bool,
}

impl Sources {
    pub fn open(
        selection: Selection,
        target: &Target,
        options: &Options,
    ) -> Result<(Self, Vec<RingReader>), Error> {
        let mut plan = Plan::new(selection, target, options)?;
        let cpus = match &plan.tracking {
            Tracking::Apart(tracked) => tracked.cpus.len(),
            Tracking::Joined => target.cpus.len(),
        };
        let attrs = plan.selection.events.iter().map(|event| &event.attr);
        let wanted = RingSizes::wanted(attrs.take(plan.recorded), options.ring_size, cpus);
        let mut sizes = wanted.within_limits(cpus);
        loop {
            let mut sources = match plan.open(sizes) {
                Ok(sources) => sources,
                // Some PMUs time their own samples, and take no other clock.
                Err(Error::Events(refusal))
                    if options.clock.is_none() && plan.clock.take().is_some() =>
                {
                    plan.open(sizes).map_err(|_| refusal)?
                }
                Err(error) => return Err(error),
            };
            sources.check_room(sizes, options)?;
            match sources.map_rings(sizes) {
                Ok(mut readers) => {
                    sources.setup.reach = sources.attach_program(&mut readers, sizes);
                    sources.setup.is_at_locked_limit =
                        sizes.samples < wanted.samples || sizes.is_at_limit(cpus);
                    if options.ring_size.is_some_and(|asked| asked > sizes.samples) {
                        let size = sizes.samples >> 10;
                        sources.notices.push(format!("The rings hold {size} KiB, less than -m asks; 'ulimit -l' and kernel.perf_event_mlock_kb allow no more"));
                    }
                    return Ok((sources, readers));
                }
                Err(cause) if ring::is_too_large(&cause) => {
                    sizes = sizes.smaller().ok_or(Error::LockedMemory)?
                }
                Err(cause) => return Err(Error::Rings(cause)),
            }
        }
    }

    fn check_room(&self, sizes: RingSizes, options: &Options) -> Result<(), Error> {
        let sample_sizes = self.layouts.iter().map(|it| attrs::sample_size(&it.attr));
        match sample_sizes.max().unwrap_or(0) {
            size if size < sizes.samples => Ok(()),
            size if options.ring_size == Some(sizes.samples) => Err(Error::Misuse(format!(
                "a ring of {} KiB is smaller than one sample, which takes up to {size} bytes; raise -m, or use --call-graph fp",
                sizes.samples >> 10
            ))),
            _ => Err(Error::LockedMemory),
        }
    }

    fn map_rings(&mut self, sizes: RingSizes) -> io::Result<Vec<RingReader>> {
        let mut feeders = BTreeMap::<(bool, u32), Vec<InstanceId>>::new();
        for (event, open) in self.events().enumerate() {
            let is_side_band = event >= self.sampled.events.len();
            for (index, instance) in open.instances.iter().enumerate() {
                let ring = (is_side_band, instance.cpu.unwrap_or(0));
                feeders.entry(ring).or_default().push((event, index));
            }
        }
        let sample_rings = feeders.keys().filter(|(is_side_band, _)| !is_side_band);
        self.fed_rings = AtomicUsize::new(sample_rings.count());
        let reader = |((is_side_band, cpu), mut wakers): (_, Vec<InstanceId>)| {
            let owner = &self.instance(wakers[0]).fd;
            let size = if is_side_band {
                sizes.side_band
            } else {
                sizes.samples
            };
            let ring = Ring::map(owner, size / page_size())?;
            wakers[1..]
                .iter()
                .try_for_each(|&other| self.instance(other).fd.set_output(owner))?;
            // The first threads tend to live longest.
            wakers.reverse();
            Ok(RingReader {
                ring,
                cpu,
                is_side_band,
                wakers,
                inbox: None,
            })
        };
        feeders.into_iter().map(reader).collect()
    }

    /// Has what samples lack captured too, if that can be done.
    fn attach_program(&mut self, readers: &mut [RingReader], sizes: RingSizes) -> Reach {
        if self.keeps_stacks() {
            return Reach::KeptStacks;
        }
        let can_capture = |open: &&OpenEvent| {
            let attr = &open.event.attr;
            attr.samples(sample_bit::STACK_USER) && attr.kind != event_kind::TRACEPOINT
        };
        let events: Vec<_> = self.sampled.events.iter().filter(can_capture).collect();
        if events.is_empty() {
            return Reach::Tracepoints;
        }
        // It takes a descriptor for each CPU, and the last few are needed for other things.
        if self.spare_descriptors() < 2 * readers.len() + 32 {
            return Reach::NeedsDescriptors;
        }
        let mut readers: Vec<_> = readers
            .iter_mut()
            .filter(|reader| !reader.is_side_band)
            .collect();
        let ring = |reader: &&mut RingReader| {
            (
                reader.cpu,
                &self.instance(reader.wakers[0]).fd,
                sizes.samples,
            )
        };
        match SampleProgram::attach(&events, &Vec::from_iter(readers.iter().map(ring))) {
            Ok((capture, inboxes)) => {
                (readers.iter_mut().zip(inboxes))
                    .for_each(|(reader, inbox)| reader.inbox = Some(inbox));
                self.program = Some(capture);
                Reach::Pages
            }
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Reach::NeedsPrivilege,
            Err(_) => Reach::NeedsKernel,
        }
    }

    /// How many more files may be opened.
    pub fn spare_descriptors(&self) -> usize {
        let events: usize = self.events().map(|open| open.instances.len()).sum();
        (raise_open_file_limit() as usize).saturating_sub(events)
    }

    fn events(&self) -> impl Iterator<Item = &OpenEvent> {
        self.sampled.events.iter().chain(&self.tracking.events)
    }

    pub fn instance(&self, (event, index): InstanceId) -> &Instance {
        let sampled = &self.sampled.events;
        let open = sampled
            .get(event)
            .unwrap_or_else(|| &self.tracking.events[event - sampled.len()]);
        &open.instances[index]
    }

    /// Drops a reader's waker, whose tasks have exited. Returns whether no sampled task is left.
    pub fn retire_waker(&self, reader: &mut RingReader) -> bool {
        reader.wakers.pop();
        reader.wakers.is_empty()
            && !reader.is_side_band
            && self.fed_rings.fetch_sub(1, Ordering::SeqCst) == 1
    }

    /// The clock of the records' times, unless it is the kernel's own.
    pub fn clock(&self) -> Option<i32> {
        let attr = &self.layouts[0].attr;
        attr.has(Flag::UseClockid).then_some(attr.clockid)
    }

    /// The clock of the records' times, if we can read it and it never steps back.
    pub fn steady_clock(&self) -> Option<i32> {
        let steps = |clock: &i32| [libc::CLOCK_REALTIME, libc::CLOCK_TAI].contains(clock);
        self.clock()
            .filter(|clock| !steps(clock) && !self.is_time_shifted)
    }

    /// The time as a record would have it now, by [`Sources::steady_clock`].
    pub fn steady_now(&self) -> Option<u64> {
        clock::now(self.steady_clock()?)
    }

    /// The time as a record would have it now, even by a clock that may be set.
    pub fn now(&self) -> Option<u64> {
        clock::now(self.clock().filter(|_| !self.is_time_shifted)?)
    }

    pub fn records_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
    }

    pub fn samples_cgroups(&self) -> bool {
        self.recorded[0].attr.samples(sample_bit::CGROUP)
    }

    /// Whether mappings that hold no code are recorded too.
    pub fn tracks_data(&self) -> bool {
        self.recorded[0].attr.has(Flag::MmapData)
    }

    pub fn copies_stacks(&self) -> bool {
        self.layouts
            .iter()
            .any(|event| event.attr.samples(sample_bit::STACK_USER))
    }

    pub fn keeps_stacks(&self) -> bool {
        self.recorded
            .iter()
            .any(|event| event.attr.samples(sample_bit::STACK_USER))
    }

    /// The id under which the recording has a record that carried `id`, of an event of `layouts`.
    pub fn recorded_id(&self, event: usize, id: u64) -> u64 {
        match self.recorded.get(event) {
            Some(recorded) if recorded.ids.len() > 1 => id,
            recorded => recorded.unwrap_or(&self.recorded[0]).ids[0],
        }
    }

    /// What the kernel says it lost, for each sampled event and then the tracker. Zero before Linux 6.0.
    pub fn lost(&self) -> Vec<u64> {
        let lost = |open: &OpenEvent| open.read().map_or(0, |reading| reading.lost);
        let tracker = self.tracking.events.iter().map(lost).sum();
        let sampled = self.sampled.events.iter().map(lost);
        sampled.chain([tracker]).collect()
    }
}
