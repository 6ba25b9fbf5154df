//! Opens a selection on a target, group by group.

use std::io;

use crate::format::{Attr, Flag, event_kind, read_bit, sample_bit};
use crate::sys::event_fd::EventFd;

use super::error::Error;
use super::event::{Cpus, Event, Role, Source};
use super::fallback::Attempt;
use super::generic::{attr_name, software};
use super::kernel::{Kernel, Syscall};
use super::opened::{OpenEvent, Opened};
use super::refusal::{self, Refusal};
use super::selection::Selection;
use super::target::Target;
use super::{extended_type, leaders, trial, vendor};

/// What events are opened for, which decides how [`open`] treats a missing one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Reads totals. An event that the machine lacks stays in the list, with no instances.
    Counting,
    /// Passes samples through rings, one for each CPU. An event that the machine lacks is an error.
    Sampling,
}

/// Opens every event, disabled, and falls back where the kernel or the user's rights require it.
///
/// Set what samples should hold, their rate and `EnableOnExec` in each event's attr first.
pub fn open(selection: Selection, target: &Target, purpose: Purpose) -> Result<Opened, Error> {
    open_with(selection, target, purpose, &EventFd::open)
}

/// How many file descriptors [`open`] takes.
pub fn descriptors(events: &[Event], target: &Target, purpose: Purpose) -> u64 {
    let events = leaders::regroup(events, purpose).concat();
    Kernel::new(target, purpose, &EventFd::open, &events).descriptors()
}

pub(super) fn open_with(
    selection: Selection,
    target: &Target,
    purpose: Purpose,
    syscall: Syscall,
) -> Result<Opened, Error> {
    let (mut events, mut opened) = (selection.events, Opened::default());
    if extended_type::is_refused(&events, syscall) {
        extended_type::remove(&mut events);
        let line = "this kernel lacks the extended type (Linux 6.6), so CPUs select the PMUs";
        opened.details.push(line.into());
    }
    let groups = leaders::regroup(&events, purpose);
    if purpose == Purpose::Sampling {
        groups.iter().try_for_each(|g| leaders::check_sampled(g))?;
    }
    let events = &groups.concat();
    let mut opener = Opener {
        target,
        purpose,
        kernel: Kernel::new(target, purpose, syscall, events),
        user_only: false,
        opened,
    };
    for group in &groups {
        // The chosen CPUs may include no core of this kind.
        let elsewhere =
            |event: &Event| event.cpus != Cpus::All && opener.kernel.places(event).is_empty();
        if !group.iter().any(elsewhere) || events.iter().all(elsewhere) {
            opener.open_group(group)?;
        }
    }
    opener.finish(events)
}

struct Opener<'a> {
    target: &'a Target,
    purpose: Purpose,
    kernel: Kernel<'a>,
    user_only: bool,
    opened: Opened,
}

/// The outer error ends the whole open; the inner one concerns one event.
type Outcome<T> = Result<Result<T, Box<Refusal>>, Error>;

impl Opener<'_> {
    fn open_group(&mut self, group: &[Event]) -> Result<(), Error> {
        let weak = matches!(group[0].role, Role::Leader { weak: true, .. });
        if group.len() > 1 {
            let why = match self.open_together(group, weak)? {
                Ok(open) if !weak || trial::can_schedule(&open, self.kernel.syscall) => {
                    self.opened.events.extend(open);
                    return Ok(());
                }
                Ok(_) => "cannot be scheduled".to_owned(),
                Err(refusal) => format!("cannot be opened with {}", refusal.attempt.event.name),
            };
            let (leader, size) = (&group[0].name, group.len());
            self.opened.details.push(format!(
                "weak group {leader}/{size} {why}; opening its {size} members singly"
            ));
        }
        let mut loose = group.to_vec();
        loose.iter_mut().for_each(|event| event.role = Role::Alone);
        // An event that needs another stays with it.
        for part in leaders::regroup(&loose, self.purpose) {
            match &part[..] {
                [event] => self.open_alone(event, weak)?,
                part => self.open_if_possible(part)?,
            }
        }
        Ok(())
    }

    /// Opens all of a part of a weak group, or none of it.
    fn open_if_possible(&mut self, part: &[Event]) -> Result<(), Error> {
        let reason = match leaders::check_sampled(part) {
            Err(_) if self.purpose == Purpose::Sampling => {
                "only its group's samples carry it".into()
            }
            _ => match self.open_together(part, true)? {
                Ok(open) => {
                    self.opened.events.extend(open);
                    return Ok(());
                }
                Err(refusal) => refusal.reason(self.target),
            },
        };
        for event in part {
            self.notice(format!("{} is left out: {reason}", event.name));
        }
        Ok(())
    }

    /// Returns a refusal only for a weak group.
    fn open_together(&mut self, group: &[Event], weak: bool) -> Outcome<Vec<OpenEvent>> {
        let mut open: Vec<OpenEvent> = Vec::new();
        for event in group {
            let leader = open.iter().find(|open| !open.instances.is_empty());
            let mut event = event.clone();
            if leader.is_none() {
                event.role = group[0].role.clone();
            }
            let refusal = match self.open_event(&event, leader)? {
                Ok(event) => {
                    open.push(event);
                    continue;
                }
                Err(refusal) if weak => return Ok(Err(refusal)),
                Err(refusal) => refusal,
            };
            if let Some(leader) = leader
                && self.open_event(&event, None)?.is_ok()
            {
                let (leader, member) = (leader.event.name.clone(), event.name);
                return Err(Error::GroupMisfit { leader, member });
            }
            open.extend(self.do_without(*refusal, false)?);
        }
        Ok(Ok(open))
    }

    fn open_alone(&mut self, event: &Event, weak: bool) -> Result<(), Error> {
        let is_cycles = event.generic_name().is_some_and(|name| name == "cycles");
        let open = match self.open_event(event, None)? {
            Ok(open) => Some(open),
            Err(refusal) if self.purpose == Purpose::Counting || weak || !is_cycles => {
                self.do_without(*refusal, weak)?
            }
            Err(refusal) => self.substitute_clock(event.clone(), *refusal)?,
        };
        self.opened.events.extend(open);
        Ok(())
    }

    /// Goes on without an event that the machine lacks, where that is allowed.
    fn do_without(&mut self, refusal: Refusal, weak: bool) -> Result<Option<OpenEvent>, Error> {
        let counting = self.purpose == Purpose::Counting;
        if !(weak || counting && refusal.is_unsupported()) {
            return Err(refusal.into_error(self.target));
        }
        let (reason, expected) = (refusal.reason(self.target), refusal.is_unsupported());
        let event = refusal.attempt.event;
        if event.source != Source::Absent {
            let line = format!("{} is left out: {reason}", event.name);
            match counting && expected {
                true => self.opened.details.push(line),
                false => self.notice(line),
            }
        }
        Ok(counting.then(|| OpenEvent {
            event,
            instances: Vec::new(),
        }))
    }

    fn substitute_clock(
        &mut self,
        cycles: Event,
        refusal: Refusal,
    ) -> Result<Option<OpenEvent>, Error> {
        if !refusal.is_unsupported() || cycles.attr.samples(sample_bit::BRANCH_STACK) {
            return Err(refusal.into_error(self.target));
        }
        let mut clock = Event::new("cpu-clock", event_kind::SOFTWARE, software::CPU_CLOCK);
        clock.attr = Attr {
            kind: clock.attr.kind,
            config: clock.attr.config,
            ..cycles.attr
        };
        clock.attr.set_precise_ip(0);
        (clock.terms, clock.cgroup) = (cycles.terms, cycles.cgroup);
        (clock.cpus, clock.ordinal) = (cycles.cpus, cycles.ordinal);
        clock.fixed_privilege = cycles.fixed_privilege;
        clock.name = attr_name(&clock.attr);
        let open = self.open_event(&clock, None)?;
        let open = open.map_err(|refusal| refusal.into_error(self.target))?;
        self.notice("cycles cannot be sampled on this machine; using cpu-clock".into());
        // A hybrid CPU asks for cycles once on each kind of core, and gets one clock for all.
        if let Some(twin) = self.opened.events.last_mut()
            && (twin.event.ordinal, &twin.event.attr) == (clock.ordinal, &open.event.attr)
            && twin.event.cpus != clock.cpus
        {
            twin.instances.extend(open.instances);
            twin.instances.sort_by_key(|it| (it.thread, it.cpu));
            twin.event.cpus = Cpus::All;
            return Ok(None);
        }
        Ok(Some(open))
    }

    /// Opens one event in all its places, giving things up until the kernel accepts it.
    fn open_event(&mut self, event: &Event, leader: Option<&OpenEvent>) -> Outcome<OpenEvent> {
        let mut attempt = Attempt::new(self.prepare(event, leader));
        let instances = loop {
            let cause = match event.source {
                Source::Kernel => match self.kernel.open_places(&attempt.event, leader)? {
                    Ok(instances) => break instances,
                    Err(cause) => cause,
                },
                Source::Tool(_) if self.purpose == Purpose::Counting => break Vec::new(),
                Source::Tool(_) | Source::Absent => io::Error::from_raw_os_error(libc::ENOENT),
            };
            if !attempt.retreat(&cause, |attr| self.kernel.kernel_accepts(attr)) {
                return Ok(Err(Box::new(Refusal { attempt, cause })));
            }
        };
        self.user_only |= attempt.user_only;
        for (feature, matters) in attempt.removed {
            let line = format!("this kernel lacks {feature}");
            match matters {
                true => self.notice(line),
                false => self.opened.details.push(line),
            }
        }
        let event = attempt.event;
        Ok(Ok(OpenEvent { event, instances }))
    }

    /// Sets the parts of an attr that follow from the target and from the event's role.
    fn prepare(&self, event: &Event, leader: Option<&OpenEvent>) -> Event {
        let mut event = event.clone();
        let per_cpu = self.kernel.is_per_cpu(&event);
        let attr = &mut event.attr;
        let inherit = event.terms.inherit.unwrap_or(self.target.inherit);
        attr.set(Flag::Inherit, inherit && !per_cpu);
        attr.set(Flag::Disabled, leader.is_none());
        attr.set(Flag::EnableOnExec, attr.has(Flag::EnableOnExec) && !per_cpu);
        if self.purpose == Purpose::Counting {
            (attr.sample_type, attr.sample_period) = (0, 0);
            attr.read_format = read_bit::TIME_ENABLED | read_bit::TIME_RUNNING;
        }
        if attr.samples(sample_bit::READ) {
            attr.read_format |= read_bit::ID;
            if event.role != Role::Alone {
                attr.read_format |= read_bit::GROUP;
            }
        }
        if let Some(leader) = leader {
            follow(attr, &leader.event.attr, event.samples_for_leader);
        }
        event
    }

    fn notice(&mut self, line: String) {
        if !self.opened.notices.contains(&line) {
            self.opened.notices.push(line);
        }
    }

    fn finish(mut self, selected: &[Event]) -> Result<Opened, Error> {
        fn names<'a>(events: impl Iterator<Item = &'a Event>) -> Vec<&'a str> {
            events.map(|event| event.name.as_str()).collect()
        }
        let absent = names(selected.iter().filter(|e| e.source == Source::Absent));
        if !absent.is_empty() {
            self.notice(vendor::lacking(&absent));
        }
        if self.user_only {
            self.notice(refusal::kernel_unseen());
        }
        let events = self.opened.events.iter().map(|open| &open.event);
        let blind = names(events.filter(|event| event.is_blind())).join(", ");
        if !blind.is_empty() {
            self.notice(format!(
                "{blind} cannot be seen from user space, as only the kernel causes them"
            ));
        }
        let counts = |open: &OpenEvent| open.event.generic_name().is_none_or(|n| n != "dummy");
        let wanted = selected
            .iter()
            .any(|e| e.generic_name().is_none_or(|n| n != "dummy"));
        if wanted && !self.opened.events.iter().any(counts) {
            let (event, reason) = ("any event".to_owned(), self.opened.notices.join("; "));
            return Err(Error::Refused { event, reason });
        }
        let resolutions = selected.iter().filter(|e| e.source == Source::Kernel);
        let resolutions = resolutions.map(|e| format!("{} -> {}", e.name, e.encoding()));
        self.opened.details.splice(..0, resolutions);
        Ok(self.opened)
    }
}

/// Makes a member's attr agree with its leader's.
fn follow(member: &mut Attr, leader: &Attr, is_sampler: bool) {
    for flag in [Flag::EnableOnExec, Flag::Pinned, Flag::Exclusive] {
        member.set(flag, false);
    }
    member.set(Flag::Inherit, leader.has(Flag::Inherit));
    if leader.samples(sample_bit::READ) {
        // One event's samples carry every member's value.
        if !is_sampler {
            member.sample_period = 0;
            member.set(Flag::Freq, false);
        }
        member.sample_type |= leader.sample_type;
        member.read_format = leader.read_format;
    }
}
