//! The open events and their rings.
//!
//! Tasks and mappings come from an event of their own, through rings of their own: a flood of
//! samples cannot crowd them out, and each can wake us while its process is still there. That
//! event is not in the recording, whose first event takes over its records. Where descriptors are
//! short, there is no such event: see [`Tracking`].

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::param::page_size;

use super::options::Options;
use super::pages::{PageCapture, PageInbox};
use super::sizing::RingSizes;
use super::tracking::Tracking;
use super::{Error, attrs, off_cpu};
use crate::base::CpuSet;
use crate::events::{
    self, Cpus, Event, Instance, OpenEvent, Opened, Purpose, Selection, Target, Tasks,
};
use crate::format::{
    Attr, EventDescription, EventTable, Flag, Reach, Setup, event_kind, sample_bit,
};
use crate::sys::child::raise_open_file_limit;
use crate::sys::ring::{self, Ring};
use crate::sys::{clock, procfs};

/// A reader wakes when this part of a ring of samples is full.
const WAKE_FRACTION: usize = 4;

/// An event's place in [`Sources::layouts`], and an instance's place in that event.
type InstanceId = (usize, usize);

/// One ring, with the events that feed it.
pub struct Tap {
    pub ring: Ring,
    pub cpu: u32,
    pub is_side_band: bool,
    /// Any of them signals data. One whose tasks have exited signals that forever, and is dropped.
    pub wakers: Vec<InstanceId>,
    pub pages: Option<PageInbox>,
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
    pub pages: Option<PageCapture>,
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
    ) -> Result<(Self, Vec<Tap>), Error> {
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
                Ok(mut taps) => {
                    sources.setup.reach = sources.capture_pages(&mut taps, sizes);
                    sources.setup.is_at_locked_limit =
                        sizes.samples < wanted.samples || sizes.is_at_limit(cpus);
                    if options.ring_size.is_some_and(|asked| asked > sizes.samples) {
                        let size = sizes.samples >> 10;
                        sources.notices.push(format!("The rings hold {size} KiB, less than -m asks; 'ulimit -l' and kernel.perf_event_mlock_kb allow no more"));
                    }
                    return Ok((sources, taps));
                }
                Err(cause) if ring::is_too_large(&cause) => {
                    sizes = sizes.smaller().ok_or(Error::LockedMemory)?
                }
                Err(cause) => return Err(Error::Rings(cause)),
            }
        }
    }

    fn check_room(&self, sizes: RingSizes, options: &Options) -> Result<(), Error> {
        let largest = self
            .layouts
            .iter()
            .map(|event| attrs::sample_size(&event.attr))
            .max();
        match largest.unwrap_or(0) {
            size if size < sizes.samples => Ok(()),
            size if options.ring_size == Some(sizes.samples) => Err(Error::Misuse(format!(
                "a ring of {} KiB is smaller than one sample, which takes up to {size} bytes; raise -m, or use --call-graph fp",
                sizes.samples >> 10
            ))),
            _ => Err(Error::LockedMemory),
        }
    }

    fn map_rings(&mut self, sizes: RingSizes) -> io::Result<Vec<Tap>> {
        let mut feeders = BTreeMap::<(bool, u32), Vec<InstanceId>>::new();
        for (event, open) in self.events().enumerate() {
            let is_side_band = event >= self.sampled.events.len();
            for (index, instance) in open.instances.iter().enumerate() {
                feeders
                    .entry((is_side_band, instance.cpu.unwrap_or(0)))
                    .or_default()
                    .push((event, index));
            }
        }
        self.fed_rings = AtomicUsize::new(
            feeders
                .keys()
                .filter(|(is_side_band, _)| !is_side_band)
                .count(),
        );
        let tap = |((is_side_band, cpu), mut wakers): (_, Vec<InstanceId>)| {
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
            Ok(Tap {
                ring,
                cpu,
                is_side_band,
                wakers,
                pages: None,
            })
        };
        feeders.into_iter().map(tap).collect()
    }

    /// Has the pages of stacks that their samples lack captured too, if that can be done.
    fn capture_pages(&mut self, taps: &mut [Tap], sizes: RingSizes) -> Reach {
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
        if self.spare_descriptors() < 2 * taps.len() + 32 {
            return Reach::NeedsDescriptors;
        }
        let mut taps: Vec<_> = taps.iter_mut().filter(|tap| !tap.is_side_band).collect();
        let ring = |tap: &&mut Tap| (tap.cpu, &self.instance(tap.wakers[0]).fd, sizes.samples);
        match PageCapture::attach(&events, &Vec::from_iter(taps.iter().map(ring))) {
            Ok((capture, inboxes)) => {
                (taps.iter_mut().zip(inboxes)).for_each(|(tap, inbox)| tap.pages = Some(inbox));
                self.pages = Some(capture);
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

    /// Drops a tap's waker, whose tasks have exited. Returns whether no sampled task is left.
    pub fn retire_waker(&self, tap: &mut Tap) -> bool {
        tap.wakers.pop();
        tap.wakers.is_empty()
            && !tap.is_side_band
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
        self.sampled
            .events
            .iter()
            .map(lost)
            .chain([tracker])
            .collect()
    }
}

/// What to open, apart from the sizes of the rings.
struct Plan<'a> {
    selection: Selection,
    /// How many of the selected events the recording lists.
    recorded: usize,
    target: &'a Target,
    /// `target`, perhaps with more CPUs.
    sampled: Target,
    tracking: Tracking,
    clock: Option<i32>,
    options: &'a Options,
    notices: Vec<String>,
}

impl<'a> Plan<'a> {
    fn new(
        mut selection: Selection,
        target: &'a Target,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let mut notices = Vec::new();
        let cgroups = off_cpu::events::cgroups(selection.events.iter());
        let in_each_cgroup = |event: Event| {
            cgroups.iter().map(move |cgroup| {
                let mut copy = event.clone();
                copy.cgroup = cgroup.clone();
                copy
            })
        };
        if options.off_cpu {
            let sees_kernel = |attr: &Attr| !attr.has(Flag::ExcludeKernel);
            match off_cpu::events::leaving().filter(|event| opens(event, target, sees_kernel)) {
                Some(event) => selection.events.extend(in_each_cgroup(event)),
                None => notices.push("The kernel shows an ordinary user how long each thread waits, but not where: waits have no stacks of their own. Run as root for those".to_owned()),
            }
        }
        let has_cgroups =
            options.all_cgroups || target.tasks == Tasks::All && knows_cgroups(target);
        let mut sampled = target.clone();
        if options.off_cpu {
            // A wait ends wherever its thread runs next.
            sampled.cpus = Target::new(Tasks::All, None)?.cpus;
        }
        for event in &mut selection.events {
            notices.extend(attrs::configure(event, options)?);
            event.attr.sample_type |= if has_cgroups { sample_bit::CGROUP } else { 0 };
            if sampled.cpus != target.cpus {
                off_cpu::events::confine(event, &target.cpus);
            }
        }
        notices.dedup();
        let recorded = selection.events.len();
        if options.switch_events || options.off_cpu {
            // Not the tracker's: it wakes us for every record, and waking us is a switch.
            let mut switches = Event::dummy();
            switches.attr.set(Flag::ContextSwitch, true);
            switches.attr.read_format = selection.events[0].attr.read_format;
            selection.events.extend(in_each_cgroup(switches));
        }
        let (listed, extra) = selection.events.split_at(recorded);
        let always_on =
            options.windows.0.iter().all(|at| at.is_zero()) && !options.windows.0.is_empty();
        // The listed events alone would not see the switches on the other CPUs.
        let can_join = always_on && sampled.cpus == target.cpus;
        let tracking = Tracking::choose(listed, extra, &sampled, can_join)?;
        if let Tracking::Joined = tracking {
            let has_switches = selection.events.drain(recorded..).count() > 0;
            let mut covered = Vec::new();
            for event in &mut selection.events {
                // Each kind of core has events of its own.
                if !covered.contains(&Cpus::All) && !covered.contains(&event.cpus) {
                    attrs::track(&mut event.attr, options);
                    event.attr.set(Flag::ContextSwitch, has_switches);
                    covered.push(event.cpus.clone());
                }
            }
        }
        let starts_at_exec = matches!(target.tasks, Tasks::Child(_))
            && options.windows.0.first().is_some_and(|at| at.is_zero());
        for event in &mut selection.events {
            event.attr.set(Flag::EnableOnExec, starts_at_exec);
        }
        Ok(Self {
            selection,
            recorded,
            target,
            sampled,
            tracking,
            clock: options.clock.or(Some(libc::CLOCK_MONOTONIC)),
            options,
            notices,
        })
    }

    fn open(&self, sizes: RingSizes) -> Result<Sources, Error> {
        let (mut selection, mut notices) = (self.selection.clone(), self.notices.clone());
        for event in &mut selection.events {
            attrs::fit_to_ring(
                &mut event.attr,
                sizes.samples,
                sizes.samples / WAKE_FRACTION,
                self.clock,
            );
            notices.extend(attrs::slow_to_ring(event, sizes.samples, self.options));
        }
        notices.dedup();
        let sampled = events::open(selection, &self.sampled, Purpose::Sampling)?;

        let mut tracker = attrs::tracker(self.options);
        attrs::fit_to_ring(&mut tracker.attr, sizes.side_band, 1, self.clock);
        tracker.attr.set(
            Flag::EnableOnExec,
            matches!(self.target.tasks, Tasks::Child(_)),
        );
        let has_cgroups = sampled.events[0].event.attr.samples(sample_bit::CGROUP);
        tracker.attr.set(Flag::Cgroup, has_cgroups);
        let mut selection = Selection::default();
        selection.events.push(tracker);
        let tracking = match &self.tracking {
            Tracking::Apart(tracked) => events::open(selection, tracked, Purpose::Sampling)?,
            Tracking::Joined => Opened::default(),
        };

        let layouts: EventTable = sampled
            .events
            .iter()
            .chain(&tracking.events)
            .map(describe)
            .collect();
        let listed = sampled.events.len() - (self.selection.events.len() - self.recorded);
        let copies = layouts.iter().map(|event| event.attr.sample_stack_user);
        Ok(Sources {
            setup: Setup {
                stack_copy: copies.max().unwrap_or(0),
                reach: Reach::NeedsKernel,
                is_at_locked_limit: false,
            },
            cpus: (self.sampled.cpus != self.target.cpus).then(|| self.target.cpus.clone()),
            pages: None,
            recorded: self.recorded_events(&layouts, listed),
            notices: [&sampled.notices[..], &notices].concat(),
            misses_mappings: self.tracking.is_partial(),
            sampled,
            tracking,
            layouts,
            fed_rings: AtomicUsize::new(0),
            is_time_shifted: procfs::is_time_shifted(),
        })
    }

    fn recorded_events(&self, layouts: &EventTable, listed: usize) -> EventTable {
        let mut events = layouts[..listed].to_vec();
        let has_raw = events
            .iter()
            .any(|event| event.attr.samples(sample_bit::RAW));
        let by_cpu = self.target.tasks == Tasks::All || !self.target.is_on_all_cpus();
        let reads_values = events
            .iter()
            .any(|event| event.attr.samples(sample_bit::READ));
        let mut optional = self.options.sample_fields;
        optional |= if listed > 1 {
            sample_bit::IDENTIFIER
        } else {
            0
        };
        // samply cannot read a switch record that lacks its CPU.
        let has_switches = self.options.switch_events || self.options.off_cpu;
        optional |= if by_cpu || has_raw || has_switches {
            sample_bit::CPU
        } else {
            0
        };
        for event in &mut events {
            event.attr = attrs::recorded(&event.attr, optional, self.options);
            // A pipe has room for few ids. Only the values that samples read need each one's own.
            if !reads_values {
                event.ids.truncate(1);
            }
        }
        for unlisted in &layouts[listed..] {
            attrs::adopt_side_band(&mut events[0].attr, &unlisted.attr);
        }
        events.into_iter().collect()
    }
}

fn describe(open: &OpenEvent) -> EventDescription {
    EventDescription {
        attr: open.event.attr.clone(),
        ids: open.instances.iter().map(|instance| instance.id).collect(),
        name: Some(open.event.name.as_str().into()),
    }
}

/// Whether an event opens on this thread, with an attr that passes `test` after any fallbacks.
fn opens(event: &Event, target: &Target, test: impl Fn(&Attr) -> bool) -> bool {
    let mut selection = Selection::default();
    selection.events.push(event.clone());
    Target::new(Tasks::Own, Some(target.cpus.iter().take(1).collect()))
        .and_then(|own| events::open(selection, &own, Purpose::Sampling))
        .is_ok_and(|trial| trial.events.iter().all(|open| test(&open.event.attr)))
}

fn knows_cgroups(target: &Target) -> bool {
    let mut event = Event::dummy();
    event.attr.sample_type |= sample_bit::CGROUP;
    opens(&event, target, |attr| attr.samples(sample_bit::CGROUP))
}
