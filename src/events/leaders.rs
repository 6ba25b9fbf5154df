//! Intel's events that open only behind another one in their group.
//!
//! A top-down metric needs `slots` as its leader, and neither may sample. From Sapphire Rapids on,
//! `mem-loads` gives a data source only with `mem-loads-aux` before it.

use crate::format::{Flag, sample_bit};
use crate::sys::sysfs::Pmu;

use super::error::Error;
use super::event::{Event, Role};
use super::modifiers;
use super::open::Purpose;

/// The bits of a config that hold the event and its unit mask.
const SELECTOR: u64 = 0xffff;
const MEM_LOADS: u64 = 0x01cd;
/// These ask for records other than samples, which a second event would double.
#[rustfmt::skip]
const SIDE_BAND: [Flag; 10] = [
    Flag::Mmap, Flag::Mmap2, Flag::MmapData, Flag::BuildId, Flag::Comm, Flag::CommExec, Flag::Task,
    Flag::Ksymbol, Flag::Cgroup, Flag::ContextSwitch,
];

/// An event that another one needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Helper {
    Slots,
    LoadsAux,
}

impl Helper {
    /// What `event` needs on this machine. `core_pmus` is called only for a likely config.
    pub fn of<'a>(event: &Event, core_pmus: impl FnOnce() -> &'a [Pmu]) -> Option<Self> {
        let helper = match event.attr.config & SELECTOR {
            MEM_LOADS => Self::LoadsAux,
            config @ 0x8000..=0x8700 if config & 0xff == 0 => Self::Slots,
            _ => return None,
        };
        let has_it = |pmu: &Pmu| pmu.kind == event.attr.kind && pmu.alias(helper.name()).is_some();
        core_pmus().iter().any(has_it).then_some(helper)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Slots => "slots",
            Self::LoadsAux => "mem-loads-aux",
        }
    }

    fn config(self) -> u64 {
        match self {
            Self::Slots => 0x0400,
            Self::LoadsAux => 0x8203,
        }
    }

    /// Whether `event` is this helper, on the PMU of `user`.
    fn is(self, event: &Event, user: &Event) -> bool {
        event.attr.kind == user.attr.kind && event.attr.config & SELECTOR == self.config()
    }

    /// This helper on the PMU of `user`, with the settings of the event whose place it takes.
    fn event(self, user: &Event, displaced: &Event) -> Event {
        let name = match &user.pmu {
            Some(pmu) if pmu != "cpu" => format!("{pmu}/{}/", self.name()),
            _ => self.name().to_owned(),
        };
        let mut event = Event::new(name, user.attr.kind, self.config());
        event.attr = displaced.attr.clone();
        let attr = &mut event.attr;
        (attr.kind, attr.config) = (user.attr.kind, self.config());
        (attr.config1, attr.config2, attr.config3, attr.bp_type) = (0, 0, 0, 0);
        SIDE_BAND.into_iter().for_each(|flag| attr.set(flag, false));
        (event.pmu, event.cpus) = (user.pmu.clone(), user.cpus.clone());
        (event.cgroup, event.terms) = (user.cgroup.clone(), displaced.terms.clone());
        (event.fixed_privilege, event.by_cpu) = (displaced.fixed_privilege, user.by_cpu);
        only_count(&mut event);
        match modifiers::of(&event.attr) {
            letters if letters.is_empty() => {}
            letters => event.append_modifiers(&letters),
        }
        event
    }
}

/// Splits `events` into their groups, and gives each event the helper that it needs.
pub fn regroup(events: &[Event], purpose: Purpose) -> Vec<Vec<Event>> {
    let need = |event: &Event| {
        let has_source = purpose == Purpose::Sampling && event.attr.samples(sample_bit::DATA_SRC);
        event.needs.filter(|&it| it == Helper::Slots || has_source)
    };
    let is_loose = |event: &&Event| event.role == Role::Alone;
    let users: Vec<_> = (events.iter().filter(is_loose))
        .filter_map(|event| Some((need(event)?, event)))
        .collect();
    let mut groups: Vec<Vec<Event>> = Vec::new();
    // The groups that are made here of loose events, and the helper of each.
    let mut gathered: Vec<(usize, Helper)> = Vec::new();
    for group in events.chunk_by(|_, next| next.role == Role::Member) {
        let event = &group[0];
        let helps = || users.iter().find(|(helper, user)| helper.is(event, user));
        let helper = need(event).or_else(|| Some(helps()?.0));
        if let Some(helper) = helper.filter(|_| is_loose(&event)) {
            let has_room = |&&(at, its): &&(usize, Helper)| {
                its == helper && groups[at].iter().all(|other| can_join(event, other))
            };
            if let Some(&(at, _)) = gathered.iter().find(has_room) {
                groups[at].push(event.clone());
                continue;
            }
            gathered.push((groups.len(), helper));
        }
        groups.push(group.to_vec());
    }
    for group in &mut groups {
        for helper in [Helper::LoadsAux, Helper::Slots] {
            if let Some(user) = group.iter().position(|event| need(event) == Some(helper)) {
                provide(group, helper, user);
            }
        }
    }
    groups
}

/// Each of these events has one counter, which a group cannot use twice.
fn can_join(event: &Event, other: &Event) -> bool {
    let setting = |e: &Event| {
        let modes = [Flag::ExcludeUser, Flag::ExcludeKernel].map(|flag| e.attr.has(flag));
        (e.attr.kind, e.cgroup.clone(), modes)
    };
    setting(event) == setting(other) && event.attr.config != other.attr.config
}

/// Puts `helper` where the event at `user` needs it.
fn provide(group: &mut Vec<Event>, helper: Helper, user: usize) {
    let place = if helper == Helper::Slots { 0 } else { user };
    let role = match group[0].role.clone() {
        Role::Alone => Role::Leader {
            name: None,
            weak: false,
        },
        role => role,
    };
    match group.iter().position(|e| helper.is(e, &group[user])) {
        Some(given) if given > place => group[place..=given].rotate_right(1),
        Some(_) => {}
        None => group.insert(place, helper.event(&group[user], &group[place])),
    }
    group.iter_mut().for_each(|event| event.role = Role::Member);
    group[0].role = role;
    let reads = group[0].attr.samples(sample_bit::READ);
    if helper == Helper::Slots || reads && group[0].attr.config & SELECTOR == helper.config() {
        only_count(&mut group[0]);
        let metrics = group.iter_mut().filter(|e| e.needs == Some(Helper::Slots));
        metrics.for_each(only_count);
        if let Some(sampler) = group.iter_mut().find(|event| event.attr.sample_period > 0) {
            sampler.samples_for_leader = true;
        }
    }
}

fn only_count(event: &mut Event) {
    event.attr.sample_period = 0;
    event.attr.set(Flag::Freq, false);
    event.attr.set_precise_ip(0);
    event.best_precision = false;
}

/// Refuses to record a top-down metric whose value no sample would carry.
pub fn check_sampled(group: &[Event]) -> Result<(), Error> {
    let is_read = |event: &Event| event.samples_for_leader && event.attr.samples(sample_bit::READ);
    match group.iter().find(|e| e.needs == Some(Helper::Slots)) {
        Some(metric) if !group.iter().any(is_read) => Err(Error::Misuse(format!(
            "{0} cannot take samples; count it with `reperf stat`, \
             or let another event's samples carry it, as in -e '{{cycles,{0}}}:S'",
            metric.name
        ))),
        _ => Ok(()),
    }
}
