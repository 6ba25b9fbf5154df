//! From one selector to the events that it stands for.

use std::cell::OnceCell;

use crate::format::event_kind;
use crate::sys::sysfs::{Pmu, Sysfs};

use super::error::{Error, SelectorError, Word, suggestion};
use super::event::{Event, Source};
use super::leaders::Helper;
use super::syntax::{Selector, Term};
use super::{generic, modifiers, pmu, terms, tracepoint, vendor};

/// Looks names up, reading no more of sysfs than they need.
pub struct Resolver<'a> {
    sysfs: &'a Sysfs,
    pmus: OnceCell<Vec<Pmu>>,
    core_pmus: OnceCell<Vec<Pmu>>,
}

/// Several events where a glob matched, or where several PMUs have the event.
pub struct Resolved<'a> {
    pub events: Vec<Event>,
    pub modifiers: &'a str,
}

impl<'a> Resolver<'a> {
    pub fn new(sysfs: &'a Sysfs) -> Self {
        Self {
            sysfs,
            pmus: OnceCell::new(),
            core_pmus: OnceCell::new(),
        }
    }

    fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| self.sysfs.pmus())
    }

    fn core_pmus(&self) -> &[Pmu] {
        self.core_pmus.get_or_init(|| self.sysfs.core_pmus())
    }

    fn is_hybrid(&self) -> bool {
        self.core_pmus().len() > 1
    }

    pub fn resolve<'s>(&self, selector: &Selector<'s>) -> Result<Resolved<'s>, Error> {
        let (mut events, rest) = self.find(selector)?;
        let letters = match (rest, selector.modifiers) {
            ([], letters) => letters,
            (&[letters], None) => Some(letters),
            ([.., extra], _) => return Err(extra.error("modifiers go last, in one run"))?,
        };
        let modifiers = modifiers::check(letters)?;
        for event in &mut events {
            event.needs = Helper::of(event, || self.core_pmus());
            if event.name.is_empty() {
                event.name = self.name(selector, event, modifiers);
            }
        }
        Ok(Resolved { events, modifiers })
    }

    /// Returns the events, named only if a term names them, and the parts that were not used.
    fn find<'s, 'p>(
        &self,
        selector: &'p Selector<'s>,
    ) -> Result<(Vec<Event>, &'p [Word<'s>]), Error> {
        let terms = selector.terms.as_deref().unwrap_or_default();
        let (head, rest) = (selector.parts[0], &selector.parts[1..]);
        let (mut events, rest) = match rest {
            [address, rest @ ..] if head.text == "mem" => {
                let (event, rest) = breakpoint(*address, selector.length, rest)?;
                (vec![event], rest)
            }
            [name, rest @ ..] if self.is_tracepoint(head.text, name.text) => {
                (tracepoint::find(self.sysfs, head, *name)?, rest)
            }
            _ => match self.generic(head.text) {
                Some(events) => (events, rest),
                None => match self.in_sysfs(selector)? {
                    Some(events) => return Ok((events, rest)),
                    None => (self.vendor(selector)?, rest),
                },
            },
        };
        for event in &mut events {
            event.name.clear();
            for term in terms {
                if !terms::apply(term, event)? {
                    return Err(terms::unknown(term, Vec::new()).into());
                }
            }
        }
        Ok((events, rest))
    }

    /// Tells `system:name` from `event:modifiers`, good or mistyped.
    fn is_tracepoint(&self, head: &str, next: &str) -> bool {
        let is_event = || {
            head.contains('.')
                || generic::find(head).is_some()
                || pmu::raw_config(head).is_some()
                || self.pmus().iter().any(|pmu| pmu.alias(head).is_some())
        };
        !modifiers::are_modifiers(next) && (next.contains(['_', '*']) || !is_event())
    }

    /// A generic or raw event, once for each kind of core.
    fn generic(&self, name: &str) -> Option<Vec<Event>> {
        let raw = || Some(Event::new(name, event_kind::RAW, pmu::raw_config(name)?));
        let event = generic::find(name).or_else(raw)?;
        if event.attr.kind == event_kind::SOFTWARE || !self.is_hybrid() {
            return Some(vec![event]);
        }
        let on_core = |core| {
            let mut event = event.clone();
            pmu::bind(&mut event, core, true);
            event
        };
        Some(self.core_pmus().iter().map(on_core).collect())
    }

    /// `pmu/terms/`, or the alias of any PMU.
    fn in_sysfs(&self, selector: &Selector) -> Result<Option<Vec<Event>>, SelectorError> {
        let head = selector.parts[0];
        let mut terms = selector.terms.clone().unwrap_or_default();
        let matching = |wanted: &dyn Fn(&Pmu) -> bool| -> Vec<&Pmu> {
            self.pmus().iter().filter(|pmu| wanted(pmu)).collect()
        };
        let mut pmus = Vec::new();
        if selector.terms.is_some() {
            pmus = matching(&|pmu| pmu.name == head.text);
            if pmus.is_empty() {
                let any_core = head.text == "cpu";
                pmus = matching(&|p| pmu::is_selected(p, head.text) || any_core && p.is_core());
            }
        }
        if pmus.is_empty() {
            pmus = matching(&|pmu| pmu.alias(head.text).is_some());
            terms.push(Term {
                key: head,
                value: None,
            });
        }
        if let Some(trace) = pmus.iter().find(|pmu| pmu.is_hardware_trace()) {
            let message = format!(
                "{} writes a hardware trace, which reperf can neither record nor read; \
                 use perf for it",
                trace.name
            );
            pmus.retain(|pmu| !pmu.is_hardware_trace());
            if pmus.is_empty() {
                return Err(head.error(message));
            }
        }
        // A pattern may select PMUs that lack the event; it is enough that one has it.
        let (found, failed): (Vec<_>, Vec<_>) = (pmus.iter())
            .map(|pmu| pmu::event(pmu, &terms, self.is_hybrid()))
            .partition(Result::is_ok);
        let events = if found.is_empty() { failed } else { found };
        let events: Vec<_> = events.into_iter().collect::<Result<_, _>>()?;
        Ok(Some(events).filter(|events| !events.is_empty()))
    }

    fn vendor(&self, selector: &Selector) -> Result<Vec<Event>, SelectorError> {
        let head = selector.parts[0];
        let mut events = vendor::find(head.text);
        for event in &mut events {
            if let Some(pmu) = self.pmus().iter().find(|pmu| pmu.kind == event.attr.kind) {
                pmu::bind(event, pmu, self.is_hybrid());
            }
        }
        if events.is_empty() {
            // Only vendors put dots in names. The caller decides whether it can do without.
            if !head.text.contains('.') {
                return Err(self.unknown(head, selector.terms.is_some()));
            }
            events.push(Event::new("", event_kind::RAW, 0));
            events[0].source = Source::Absent;
        }
        Ok(events)
    }

    fn unknown(&self, name: Word, may_be_pmu: bool) -> SelectorError {
        let what = if may_be_pmu { "PMU or event" } else { "event" };
        let hint = match name.text {
            "cpu" if may_be_pmu => "; this machine has no hardware counters".to_owned(),
            name => self.hint(name, may_be_pmu),
        };
        name.error(format!("unknown {what} '{}'{hint}", name.text))
    }

    /// Near names, or where to find the names.
    pub fn hint(&self, name: &str, may_be_pmu: bool) -> String {
        let mut known: Vec<_> = generic::all_names().collect();
        for pmu in self.pmus() {
            known.extend(pmu.alias_names());
            known.extend(may_be_pmu.then(|| pmu.name.clone()));
        }
        known.extend(vendor::all().into_iter().map(|event| event.1));
        suggestion(name, known)
            .or_else(|| suggestion(name, tracepoint::all(&self.sysfs.tracefs().ok()?)))
            .unwrap_or("; `reperf list` shows this machine's events".into())
    }

    fn name(&self, selector: &Selector, event: &Event, modifiers: &str) -> String {
        let head = selector.parts[0].text;
        let source = selector.source.text;
        if let Some(tracepoint) = &event.tracepoint {
            let pattern = head.len() + 1 + selector.parts[1].text.len();
            let (system, name) = (&tracepoint.system, &tracepoint.name);
            return format!("{system}:{name}{}", &source[pattern..]);
        }
        let is_core = |name: &&String| self.core_pmus().iter().any(|pmu| pmu.name == **name);
        let Some(core) = event
            .pmu
            .as_ref()
            .filter(|p| is_core(p) && self.is_hybrid())
        else {
            return source.to_owned();
        };
        let names_pmu = head == "cpu" || head == core || head.contains('*');
        match source.split_once('/') {
            Some((_, terms)) if names_pmu => format!("{core}/{terms}"),
            Some((_, terms)) => format!("{core}/{head},{terms}"),
            None => format!("{core}/{head}/{modifiers}"),
        }
    }
}

/// `mem:address[/length][:access]`.
fn breakpoint<'s, 'p>(
    address: Word,
    length: Option<Word>,
    mut rest: &'p [Word<'s>],
) -> Result<(Event, &'p [Word<'s>]), SelectorError> {
    const READ_WRITE: u32 = 3;
    const EXECUTE: u32 = 4;
    let mut event = Event::new("", event_kind::BREAKPOINT, 0);
    let attr = &mut event.attr;
    (attr.config1, attr.bp_type, attr.sample_period) = (address.number()?, READ_WRITE, 1);
    if let [access, others @ ..] = rest
        && !modifiers::are_modifiers(access.text)
    {
        attr.bp_type = match access.text {
            "r" => 1,
            "w" => 2,
            "rw" | "wr" => READ_WRITE,
            "x" => EXECUTE,
            _ => return Err(access.error("the access is one of r, w, rw and x")),
        };
        rest = others;
    }
    attr.config2 = match length {
        Some(length) if (1..=8).contains(&length.number()?) => length.number()?,
        Some(length) => return Err(length.error("a breakpoint covers 1 to 8 bytes")),
        None if attr.bp_type == EXECUTE && cfg!(target_arch = "x86_64") => 8,
        None => 4,
    };
    Ok((event, rest))
}
