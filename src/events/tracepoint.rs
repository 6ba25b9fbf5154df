//! `system:name`, with globs.

use std::io::{self, ErrorKind};

use glob::Pattern;

use crate::format::tracing::TracingFiles;
use crate::format::{Endian, event_kind, sample_bit};
use crate::sys::sysfs::{Sysfs, Tracefs};

use super::error::{Error, Word, suggestion};
use super::event::{Event, Tracepoint};

pub fn tracefs(sysfs: &Sysfs) -> Result<Tracefs, Error> {
    sysfs.tracefs().map_err(explain)
}

fn explain(cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::NotFound => Error::TracefsUnmounted,
        ErrorKind::PermissionDenied => Error::TracefsDenied,
        _ => cause.into(),
    }
}

pub fn all(tracefs: &Tracefs) -> Vec<String> {
    let in_system = |system: String| {
        let names = tracefs.tracepoints(&system).into_iter();
        names.map(move |name| format!("{system}:{name}"))
    };
    tracefs.systems().into_iter().flat_map(in_system).collect()
}

pub fn find(sysfs: &Sysfs, system: Word, name: Word) -> Result<Vec<Event>, Error> {
    let tracefs = tracefs(sysfs)?;
    let mut events = Vec::new();
    for system in expand(system, || tracefs.systems())? {
        for name in expand(name, || tracefs.tracepoints(&system))? {
            match tracefs.id(&system, &name) {
                Ok(id) => events.push(event(system.clone(), name, id)),
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(cause) => return Err(explain(cause)),
            }
        }
    }
    if events.is_empty() {
        let wanted = format!("{}:{}", system.text, name.text);
        let hint = suggestion(&wanted, all(&tracefs))
            .unwrap_or("; `reperf list tracepoint` shows them all".into());
        let system_exists = tracefs.systems().iter().any(|s| s == system.text);
        let culprit = if system_exists { name } else { system };
        return Err(culprit
            .error(format!("unknown tracepoint '{wanted}'{hint}"))
            .into());
    }
    Ok(events)
}

fn expand(word: Word, all: impl Fn() -> Vec<String>) -> Result<Vec<String>, Error> {
    if !word.text.contains(['*', '?', '[']) {
        return Ok(vec![word.text.to_owned()]);
    }
    let pattern = Pattern::new(word.text).map_err(|cause| word.error(cause.msg))?;
    Ok(all().into_iter().filter(|n| pattern.matches(n)).collect())
}

fn event(system: String, name: String, id: u64) -> Event {
    let mut event = Event::new(format!("{system}:{name}"), event_kind::TRACEPOINT, id);
    event.attr.sample_period = 1;
    event.attr.sample_type =
        sample_bit::RAW | sample_bit::TIME | sample_bit::CPU | sample_bit::PERIOD;
    event.tracepoint = Some(Tracepoint { system, name });
    event
}

/// The blob that describes `tracepoints`, which must be sorted.
pub fn tracing_data(sysfs: &Sysfs, tracepoints: &[&Tracepoint]) -> Result<Vec<u8>, Error> {
    let tracefs = tracefs(sysfs)?;
    let read = |file: &str| tracefs.read(file).map_err(explain);
    let format = |Tracepoint { system, name }: &Tracepoint| {
        Ok((
            system.clone(),
            read(&format!("events/{system}/{name}/format"))?,
        ))
    };
    let files = TracingFiles {
        page_size: rustix::param::page_size() as u32,
        header_page: read("events/header_page")?,
        header_event: read("events/header_event")?,
        formats: tracepoints
            .iter()
            .copied()
            .map(format)
            .collect::<Result<_, Error>>()?,
        // A kernel in lockdown withholds it; such strings then print as addresses.
        printk_formats: read("printk_formats").unwrap_or_default(),
    };
    Ok(files.encode(Endian::NATIVE))
}
