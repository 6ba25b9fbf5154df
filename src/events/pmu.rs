//! Events that a PMU defines in sysfs: `pmu/alias,term=value/`.

use crate::base::CpuSet;
use crate::format::{Attr, event_kind};
use crate::sys::sysfs::{Alias, Pmu};

use super::error::{SelectorError, Word};
use super::event::{Cpus, Event};
use super::syntax::{self, Term};
use super::{generic, terms, vendor};

/// Whether `pattern` selects a PMU: `imc`, `uncore_imc` and `uncore_i*` all select `uncore_imc_0`.
pub fn is_selected(pmu: &Pmu, pattern: &str) -> bool {
    let glob = glob::Pattern::new(pattern).ok();
    let short = pmu.name.strip_prefix("uncore_").unwrap_or(&pmu.name);
    [&pmu.name, short].into_iter().any(|name| {
        let number = name
            .strip_prefix(pattern)
            .map(|n| n.trim_start_matches('_'));
        number.is_some_and(|number| number.bytes().all(|b| b.is_ascii_digit()))
            || glob.as_ref().is_some_and(|glob| glob.matches(name))
    })
}

/// Ties an event to a PMU, and so to that PMU's CPUs.
pub fn bind(event: &mut Event, pmu: &Pmu, hybrid: bool) {
    event.pmu = Some(pmu.name.clone());
    event.associated_cpus = pmu.associated_cpus();
    event.cpus = match (pmu.cpus(), pmu.cpumask()) {
        (Some(cpus), _) => Cpus::Only(cpus),
        (_, Some(cpus)) if !pmu.is_core() => Cpus::Shared(cpus),
        _ => Cpus::All,
    };
    match event.attr.kind {
        event_kind::HARDWARE | event_kind::HW_CACHE if hybrid => {
            event.attr.config |= u64::from(pmu.kind) << 32;
        }
        event_kind::HARDWARE | event_kind::HW_CACHE => {}
        _ => event.attr.kind = pmu.kind,
    }
}

/// The config of `rNNN`.
pub fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()
}

pub fn event(pmu: &Pmu, terms: &[Term], hybrid: bool) -> Result<Event, SelectorError> {
    let mut event = Event::new("", event_kind::RAW, 0);
    // What the user wrote overrides an alias, wherever the alias stands in the list.
    let mut settings = Vec::new();
    for term in terms {
        if !select_named(pmu, term, terms, &mut event)? {
            settings.push(term);
        }
    }
    for term in settings {
        apply(pmu, term, &mut event)?;
    }
    bind(&mut event, pmu, hybrid);
    Ok(event)
}

/// Takes a term that names a whole event, as `name` or `event=name`.
fn select_named(
    pmu: &Pmu,
    term: &Term,
    given: &[Term],
    event: &mut Event,
) -> Result<bool, SelectorError> {
    let name = match term.value {
        None => term.key,
        Some(value) if term.key.text == "event" && value.number().is_err() => value,
        Some(_) => return Ok(false),
    };
    if terms::COMMON.contains(&name.text) || pmu.format(name.text).is_some() {
        return Ok(false);
    }
    if let Some(alias) = pmu.alias(name.text) {
        apply_alias(pmu, name, &alias, given, event)?;
    } else if let Some(config) = raw_config(name.text) {
        event.attr.config = config;
    } else {
        let is_software = |event: &Event| event.attr.kind == event_kind::SOFTWARE;
        let fits = |event: &Event| match is_software(event) {
            true => pmu.kind == event_kind::SOFTWARE,
            false => pmu.is_core(),
        };
        let generic = generic::find(name.text).filter(fits);
        let Some(found) = generic.or_else(|| vendor::on_pmu(name.text, pmu)) else {
            return Ok(false);
        };
        *event = found;
        event.name.clear();
    }
    Ok(true)
}

fn apply_alias(
    pmu: &Pmu,
    name: Word,
    alias: &Alias,
    given: &[Term],
    event: &mut Event,
) -> Result<(), SelectorError> {
    let blame = |cause: SelectorError| {
        let (terms, message) = (&alias.terms, cause.message);
        name.error(format!("sysfs defines this as '{terms}': {message}"))
    };
    for term in syntax::terms(&alias.terms).map_err(blame)? {
        let key = term.key.text;
        if term.value.is_none_or(|value| value.text != "?") {
            apply(pmu, &term, event).map_err(blame)?;
        } else if !given.iter().any(|term| term.key.text == key) {
            return Err(name.error(format!("this event needs the term {key}=VALUE")));
        }
    }
    event.scale = alias.scale.unwrap_or(1.0);
    event.unit = alias.unit.clone().unwrap_or_default();
    event.snapshot = alias.snapshot;
    Ok(())
}

fn apply(pmu: &Pmu, term: &Term, event: &mut Event) -> Result<(), SelectorError> {
    if terms::apply(term, event)? {
        return Ok(());
    }
    let Some(format) = pmu.format(term.key.text) else {
        let known = [pmu.format_names(), pmu.alias_names()].concat();
        return Err(terms::unknown(term, known));
    };
    let Some((field, bits)) = field_bits(&format, &mut event.attr) else {
        let message = format!("sysfs gives this term the unknown format '{format}'");
        return Err(term.key.error(message));
    };
    let value = term.number()?;
    let largest = u64::MAX >> (64 - bits.len());
    if value > largest {
        let message = format!("the largest {} is {largest:#x}", term.key.text);
        return Err(term.value.unwrap_or(term.key).error(message));
    }
    for (index, bit) in bits.iter().enumerate() {
        *field = *field & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
}

/// Reads `config1:0-7,32`, whose list has the syntax of a CPU list.
fn field_bits<'a>(format: &str, attr: &'a mut Attr) -> Option<(&'a mut u64, CpuSet)> {
    let (field, bits) = format.split_once(':')?;
    let field = match field {
        "config" => &mut attr.config,
        "config1" => &mut attr.config1,
        "config2" => &mut attr.config2,
        "config3" => &mut attr.config3,
        _ => return None,
    };
    let bits: CpuSet = bits.parse().ok()?;
    (bits.iter().last()? < 64).then_some((field, bits))
}
