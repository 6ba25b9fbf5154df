//! Decides which events to open, and how the recording describes them.

use std::sync::atomic::AtomicUsize;

use super::Sources;
use crate::capture::recorder::options::Options;
use crate::capture::recorder::sizing::RingSizes;
use crate::capture::recorder::tracking::Tracking;
use crate::capture::recorder::{Error, attrs, off_cpu};
use crate::events::{self, Cpus, Event, OpenEvent, Opened, Purpose, Selection, Target, Tasks};
use crate::format::{Attr, EventDescription, EventTable, Flag, Reach, Setup, sample_bit};
use crate::sys::procfs;

/// A reader wakes when this part of a ring of samples is full.
const WAKE_FRACTION: usize = 4;

/// What to open, apart from the sizes of the rings.
pub(super) struct Plan<'a> {
    pub selection: Selection,
    /// How many of the selected events the recording lists.
    pub recorded: usize,
    target: &'a Target,
    /// `target`, perhaps with more CPUs.
    sampled: Target,
    pub tracking: Tracking,
    pub clock: Option<i32>,
    options: &'a Options,
    notices: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(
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

    pub fn open(&self, sizes: RingSizes) -> Result<Sources, Error> {
        let (mut selection, mut notices) = (self.selection.clone(), self.notices.clone());
        for event in &mut selection.events {
            let watermark = sizes.samples / WAKE_FRACTION;
            attrs::fit_to_ring(&mut event.attr, sizes.samples, watermark, self.clock);
            notices.extend(attrs::slow_to_ring(event, sizes.samples, self.options));
        }
        notices.dedup();
        let sampled = events::open(selection, &self.sampled, Purpose::Sampling)?;

        let mut tracker = attrs::tracker(self.options);
        attrs::fit_to_ring(&mut tracker.attr, sizes.side_band, 1, self.clock);
        let is_command = matches!(self.target.tasks, Tasks::Child(_));
        tracker.attr.set(Flag::EnableOnExec, is_command);
        let has_cgroups = sampled.events[0].event.attr.samples(sample_bit::CGROUP);
        tracker.attr.set(Flag::Cgroup, has_cgroups);
        let mut selection = Selection::default();
        selection.events.push(tracker);
        let tracking = match &self.tracking {
            Tracking::Apart(tracked) => events::open(selection, tracked, Purpose::Sampling)?,
            Tracking::Joined => Opened::default(),
        };

        let all = sampled.events.iter().chain(&tracking.events);
        let layouts: EventTable = all.map(describe).collect();
        let listed = sampled.events.len() - (self.selection.events.len() - self.recorded);
        let copies = layouts.iter().map(|event| event.attr.sample_stack_user);
        Ok(Sources {
            setup: Setup {
                stack_copy: copies.max().unwrap_or(0),
                reach: Reach::NeedsKernel,
                is_at_locked_limit: false,
            },
            cpus: (self.sampled.cpus != self.target.cpus).then(|| self.target.cpus.clone()),
            program: None,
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
        let any_samples = |bit| events.iter().any(|event| event.attr.samples(bit));
        let (has_raw, reads_values) = (any_samples(sample_bit::RAW), any_samples(sample_bit::READ));
        let by_cpu = self.target.tasks == Tasks::All || !self.target.is_on_all_cpus();
        let mut optional = self.options.sample_fields;
        if listed > 1 {
            optional |= sample_bit::IDENTIFIER;
        }
        // samply cannot read a switch record that lacks its CPU.
        let has_switches = self.options.switch_events || self.options.off_cpu;
        if by_cpu || has_raw || has_switches {
            optional |= sample_bit::CPU;
        }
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
