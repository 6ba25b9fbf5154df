use crate::format::event_kind;
use crate::sys::sysfs::Sysfs;

use super::error::{Error, Word};
use super::event::{Event, Role, Source};
use super::resolve::Resolver;
use super::syntax::{self, Item};
use super::{modifiers, vendor};

/// A list of events, each group's members after its leader.
///
/// ```
/// let selection = reperf::events::Selection::parse("{task-clock,faults}:u,cs")?;
/// assert_eq!(selection.events[1].name, "faults:u");
/// # Ok::<(), reperf::events::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// In the order in which they were written.
    pub events: Vec<Event>,
    /// Where the events of the latest [`Selection::add`] begin.
    latest: usize,
    /// How many events the user wrote: see `Event::ordinal`.
    written: usize,
}

/// Ten times the tracepoints of a large kernel.
const EVENT_LIMIT: usize = 1 << 16;

impl Selection {
    /// Resolves a list in perf's grammar for this machine.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut selection = Self::default();
        selection.add(text, &Sysfs::system())?;
        Ok(selection)
    }

    /// Cycles, as precisely as they can be sampled. Opening falls back to `cpu-clock`.
    #[doc(hidden)]
    pub fn default_sampling(sysfs: &Sysfs) -> Self {
        Self::of_generic(&["cycles:P"], sysfs)
    }

    /// Like [`Selection::default_sampling`], for stacks that are unwound. A precise sample's stack is
    /// from a later instant than its instruction.
    #[doc(hidden)]
    pub fn default_for_unwinding(sysfs: &Sysfs) -> Self {
        Self::of_generic(&["cycles"], sysfs)
    }

    /// What is sampled beside waits, whose periods must be time as theirs are.
    #[doc(hidden)]
    pub fn default_timing(sysfs: &Sysfs) -> Self {
        Self::of_generic(&["cpu-clock"], sysfs)
    }

    /// Events whose names need no tables, and so always resolve.
    pub(crate) fn of_generic(names: &[&str], sysfs: &Sysfs) -> Self {
        let mut selection = Self::default();
        let outcome = selection.add(&names.join(","), sysfs);
        debug_assert!(outcome.is_ok(), "{names:?}");
        selection
    }

    /// Appends the events of one `-e` option.
    #[doc(hidden)]
    pub fn add(&mut self, text: &str, sysfs: &Sysfs) -> Result<(), Error> {
        let resolver = Resolver::new(sysfs);
        let (mut events, mut absent) = (Vec::new(), Vec::new());
        let mut written = self.written;
        for item in syntax::items(text)? {
            events.extend(expand(&item, &resolver, &mut absent, &mut written)?);
            if self.events.len() + events.len() > EVENT_LIMIT {
                return Err(too_many(item.selectors[0].source));
            }
        }
        if let Some(first) = absent.first() {
            let names: Vec<_> = absent.iter().map(|name| name.text).collect();
            let message = vendor::lacking(&names) + &resolver.hint(first.text, false);
            return Err(first.error(message).into());
        }
        (self.latest, self.written) = (self.events.len(), written);
        self.events.extend(events);
        Ok(())
    }

    /// Makes the tracepoints that were added last fire only where `filter` holds.
    pub fn filter_latest(&mut self, filter: &str) -> Result<(), Error> {
        let latest = self.events.iter_mut().skip(self.latest);
        let mut tracepoints = latest
            .filter(|event| event.attr.kind == event_kind::TRACEPOINT)
            .peekable();
        if tracepoints.peek().is_none() {
            let message = "--filter must follow an -e option that selects a tracepoint";
            return Err(Error::Misuse(message.into()));
        }
        for event in tracepoints {
            event.filter = Some(match event.filter.take() {
                Some(earlier) => format!("({earlier}) && ({filter})"),
                None => filter.to_owned(),
            });
        }
        Ok(())
    }

    /// Confines the events that choose no privilege level themselves to `u` or `k`.
    pub(crate) fn restrict(&mut self, level: char) {
        for event in self
            .events
            .iter_mut()
            .filter(|event| !event.fixed_privilege)
        {
            modifiers::restrict(level, event);
        }
    }

    /// Gives each event in turn a cgroup, or none for an empty name. One name serves all. An event
    /// that is opened on several PMUs counts as one.
    pub fn assign_cgroups(&mut self, names: &[&str]) -> Result<(), Error> {
        if names.len() > self.written {
            let message = "-G names more cgroups than there are events; give one for each";
            return Err(Error::Misuse(message.into()));
        }
        for event in &mut self.events {
            let name = names.get(if names.len() == 1 { 0 } else { event.ordinal });
            event.cgroup = name
                .filter(|name| !name.is_empty())
                .map(|&name| name.into());
        }
        Ok(())
    }
}

fn too_many(at: Word) -> Error {
    let message = format!("more than {EVENT_LIMIT} events are selected");
    at.error(message).into()
}

/// Notes in `absent` the names that this CPU lacks, unless a weak group can do without them.
fn expand<'a>(
    item: &Item<'a>,
    resolver: &Resolver,
    absent: &mut Vec<Word<'a>>,
    written: &mut usize,
) -> Result<Vec<Event>, Error> {
    let shared = modifiers::check(item.modifiers)?;
    let (mut events, mut lacking) = (Vec::new(), Vec::new());
    let (mut weak, mut spread_over) = (shared.contains('W'), Vec::new());
    for selector in &item.selectors {
        let resolved = resolver.resolve(selector)?;
        weak |= resolved.modifiers.contains('W');
        let letters = format!("{}{shared}", resolved.modifiers);
        let is_added = |c: &char| "ukhGHpP".contains(*c) && !resolved.modifiers.contains(*c);
        let added: String = shared.chars().filter(is_added).collect();
        let is_spread = resolved.events.len() > 1;
        for (index, mut event) in resolved.events.into_iter().enumerate() {
            // Each tracepoint that a glob matches is an event of its own.
            *written += usize::from(index == 0 || event.tracepoint.is_some());
            event.ordinal = *written - 1;
            modifiers::apply(&letters, &mut event);
            let has_own_name = selector
                .terms
                .iter()
                .flatten()
                .any(|t| t.key.text == "name");
            if !added.is_empty() && !has_own_name {
                event.append_modifiers(&added);
            }
            lacking.extend((event.source == Source::Absent).then_some(selector.parts[0]));
            if is_spread && event.pmu.is_some() && !spread_over.contains(&event.pmu) {
                spread_over.push(event.pmu.clone());
            }
            events.push(event);
        }
        if events.len() > EVENT_LIMIT {
            return Err(too_many(selector.source));
        }
    }
    if !weak {
        absent.extend(lacking);
    }
    if !item.braced && !weak {
        return Ok(events);
    }
    if !item.braced {
        // Each is a weak group of one, which may be left out.
        let alone = |event| form_group(vec![event], None, true);
        return Ok(events.into_iter().flat_map(alone).collect());
    }
    // A group cannot span PMUs, so each PMU gets its own. The first takes the other events.
    let mut groups = vec![Vec::new(); spread_over.len().max(1)];
    for event in events {
        let place = spread_over.iter().position(|pmu| *pmu == event.pmu);
        groups[place.unwrap_or(0)].push(event);
    }
    let form = |events| form_group(events, item.name, weak);
    Ok(groups.into_iter().flat_map(form).collect())
}

fn form_group(mut events: Vec<Event>, name: Option<&str>, weak: bool) -> Vec<Event> {
    for (index, event) in events.iter_mut().enumerate() {
        let name = name.map(str::to_owned);
        event.role = match index {
            0 => Role::Leader { name, weak },
            _ => Role::Member,
        };
    }
    events
}
