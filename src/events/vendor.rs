//! Vendors' names, such as `l1d.replacement`, for the running CPU.

use crate::format::event_kind;
use crate::sys::pfm::Pfm;
use crate::sys::sysfs::Pmu;

use super::event::Event;

/// The event on each PMU that has it; the attr's type says which PMU.
pub fn find(name: &str) -> Vec<Event> {
    let Some(pfm) = Pfm::get() else {
        return Vec::new();
    };
    let mut events: Vec<Event> = Vec::new();
    for model in pfm.models() {
        let Some(attr) = pfm.encode(&model, name) else {
            continue;
        };
        // An uncore PMU that the kernel lacks keeps the raw type, and would count on the core.
        let misplaced = !model.is_core && attr.kind == event_kind::RAW;
        if !misplaced && events.iter().all(|event| event.attr.kind != attr.kind) {
            let mut event = Event::new(name, attr.kind, attr.config);
            (event.attr.config1, event.attr.config2) = (attr.config1, attr.config2);
            events.push(event);
        }
    }
    events
}

pub fn on_pmu(name: &str, pmu: &Pmu) -> Option<Event> {
    // Arm's core PMU has a type of its own, and also answers to the raw type.
    let is_only_core = pmu.is_core() && !pmu.name.starts_with("cpu_");
    let is_here = |kind| kind == pmu.kind || kind == event_kind::RAW && is_only_core;
    find(name).into_iter().find(|e| is_here(e.attr.kind))
}

/// Each event's model, name and description.
pub fn all() -> Vec<(String, String, String)> {
    let Some(pfm) = Pfm::get() else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for model in pfm.models() {
        let events = pfm.events(&model).into_iter();
        all.extend(events.map(|(name, description)| (model.name.clone(), name, description)));
    }
    all
}

/// What to say about vendors' names that did not resolve.
pub fn lacking(names: &[&str]) -> String {
    let list = names.join(", ");
    match Pfm::get().map(|pfm| pfm.models().is_empty()) {
        Some(false) => format!("this CPU lacks {list}"),
        Some(true) => format!("libpfm4 does not know this CPU, so it cannot resolve {list}"),
        None => format!("the package libpfm4 is needed to resolve {list}"),
    }
}
