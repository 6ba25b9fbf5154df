//! The open events and their rings.
//!
//! Tasks and mappings come from an event of their own, through rings of their own: a flood of
//! samples cannot crowd them out, and each can wake us while its process is still there. That
//! event is not in the recording, whose first event takes over its records.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::param::page_size;

use super::options::Options;
use super::pages::{PageCapture, PageInbox};
use super::sizing::RingSizes;
use super::{Error, attrs};
use crate::events::{self, Event, Instance, OpenEvent, Opened, Purpose, Selection, Target, Tasks};
use crate::format::{
    Attr, EventDescription, EventTable, Flag, Reach, Setup, event_kind, sample_bit,
};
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
    /// The recorded events, then perhaps one that only reports switches.
    pub sampled: Opened,
    pub tracking: Opened,
    /// How the kernel lays out the records of `sampled`, then of `tracking`.
    pub layouts: EventTable,
    /// The events as the recording describes them.
    pub recorded: Vec<EventDescription>,
    pub notices: Vec<String>,
    pub pages: Option<PageCapture>,
    pub setup: Setup,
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
        let cpus = plan.tracked.cpus.len();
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

    /// What the kernel says it lost, for each event of `layouts`. Zero before Linux 6.0.
    pub fn lost(&self) -> Vec<u64> {
        let lost = |open: &OpenEvent| open.read().map_or(0, |reading| reading.lost);
        self.events().map(lost).collect()
    }
}

/// What to open, apart from the sizes of the rings.
struct Plan<'a> {
    selection: Selection,
    /// How many of the selected events the recording lists.
    recorded: usize,
    target: &'a Target,
    tracked: Target,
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
        if options.off_cpu {
            match waiting_event(target) {
                Some(event) => selection.events.push(event),
                None => notices.push("The kernel shows an ordinary user how long each thread waits, but not where: waits have no stacks of their own. Run as root for those".to_owned()),
            }
        }
        for event in &mut selection.events {
            notices.extend(attrs::configure(event, options)?);
        }
        notices.dedup();
        let recorded = selection.events.len();
        if options.switch_events || options.off_cpu {
            // Not the tracker's: it wakes us for every record, and waking us is a switch.
            let mut switches = Event::dummy();
            switches.attr.set(Flag::ContextSwitch, true);
            switches.attr.read_format = selection.events[0].attr.read_format;
            selection.events.push(switches);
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
            tracked: tracked(target)?,
            clock: options.clock.or(Some(libc::CLOCK_MONOTONIC)),
            options,
            notices,
        })
    }

    fn open(&self, sizes: RingSizes) -> Result<Sources, Error> {
        let mut selection = self.selection.clone();
        for event in &mut selection.events {
            attrs::fit_to_ring(
                &mut event.attr,
                sizes.samples,
                sizes.samples / WAKE_FRACTION,
                self.clock,
            );
        }
        let sampled = events::open(selection, self.target, Purpose::Sampling)?;

        let mut tracker = attrs::tracker(self.options);
        attrs::fit_to_ring(&mut tracker.attr, sizes.side_band, 1, self.clock);
        tracker.attr.set(
            Flag::EnableOnExec,
            matches!(self.target.tasks, Tasks::Child(_)),
        );
        let mut selection = Selection::default();
        selection.events.push(tracker);
        let tracking = events::open(selection, &self.tracked, Purpose::Sampling)?;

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
            pages: None,
            recorded: self.recorded_events(&layouts, listed),
            notices: [&sampled.notices[..], &self.notices].concat(),
            sampled,
            tracking,
            layouts,
            fed_rings: AtomicUsize::new(0),
            is_time_shifted: procfs::is_time_shifted(),
        })
    }

    fn recorded_events(&self, layouts: &EventTable, listed: usize) -> Vec<EventDescription> {
        let mut events = layouts[..listed].to_vec();
        let has_raw = events
            .iter()
            .any(|event| event.attr.samples(sample_bit::RAW));
        let by_cpu = self.target.tasks == Tasks::All || self.target.cpus != self.tracked.cpus;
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
        }
        for unlisted in &layouts[listed..] {
            attrs::adopt_side_band(&mut events[0].attr, &unlisted.attr);
        }
        events
    }
}

fn describe(open: &OpenEvent) -> EventDescription {
    EventDescription {
        attr: open.event.attr.clone(),
        ids: open.instances.iter().map(|instance| instance.id).collect(),
        name: Some(open.event.name.as_str().into()),
    }
}

/// A sampled thread runs code that any thread of its process has mapped, on any CPU.
fn tracked(target: &Target) -> Result<Target, events::Error> {
    let tasks = match &target.tasks {
        Tasks::Threads(tids) => Tasks::Processes(tids.clone()),
        tasks => tasks.clone(),
    };
    Target::new(tasks, None)
}

/// The event that samples each thread as it leaves its CPU, if this user may see that.
fn waiting_event(target: &Target) -> Option<Event> {
    let mut selection = Selection::parse("context-switches").ok()?;
    let own = Target::new(Tasks::Own, Some(target.cpus.iter().take(1).collect())).ok()?;
    let trial = events::open(selection.clone(), &own, Purpose::Sampling).ok()?;
    let is_visible = |attr: &Attr| !attr.has(Flag::ExcludeKernel);
    let mut event = selection
        .events
        .pop()
        .filter(|_| trial.events.iter().all(|open| is_visible(&open.event.attr)))?;
    event.terms.rate = Some(events::Rate::Period(1));
    Some(event)
}
