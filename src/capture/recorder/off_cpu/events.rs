//! Chooses the events that see threads leave their CPUs, and where those are opened.

use std::path::Path;

use crate::base::CpuSet;
use crate::events::{Cpus, Event, Rate, Selection};

/// The cgroups that hold all that `events` watch, none inside another. `None` is the whole machine.
pub fn cgroups<'a>(events: impl Iterator<Item = &'a Event>) -> Vec<Option<String>> {
    let names: Option<Vec<&str>> = events.map(|event| event.cgroup.as_deref()).collect();
    let Some(mut names) = names else {
        return vec![None];
    };
    fn path(name: &str) -> &Path {
        Path::new(name.trim_matches('/'))
    }
    names.sort_by_key(|name| path(name));
    names.dedup_by(|inner, outer| path(inner).starts_with(path(outer)));
    names.into_iter().map(|name| Some(name.into())).collect()
}

/// The event that samples each thread as it leaves its CPU.
pub fn leaving() -> Option<Event> {
    let mut event = Selection::parse("context-switches").ok()?.events.pop()?;
    event.terms.rate = Some(Rate::Period(1));
    Some(event)
}

/// Keeps an event to `cpus`, although it is opened on a target that has others.
pub fn confine(event: &mut Event, cpus: &CpuSet) {
    event.cpus = match &event.cpus {
        Cpus::All => Cpus::Only(cpus.clone()),
        Cpus::Only(own) => Cpus::Only(own.iter().filter(|&cpu| cpus.contains(cpu)).collect()),
        Cpus::Shared(_) => return,
    };
}
