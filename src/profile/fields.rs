//! The fields of tracepoints, by the names that perf's `--sort` gives them.

use super::reader::Reader;
use crate::format::tracing::{EventFormat, Field};

/// One field of one tracepoint.
#[derive(Clone, Copy)]
pub(super) struct TraceField<'a> {
    format: &'a EventFormat,
    pub field: &'a Field,
    /// It is shown as a number, whatever the tracepoint's print format makes of it.
    is_raw: bool,
}

impl Reader {
    /// The field that `[EVENT.]FIELD[/raw]` names in this event, if it has one.
    pub(super) fn trace_field(&self, event: usize, name: &[u8]) -> Option<TraceField<'_>> {
        let name = str::from_utf8(name).ok()?;
        let plain = name.strip_suffix("/raw");
        let (format, field) = self.qualified(event, plain.unwrap_or(name))?;
        Some(TraceField {
            format,
            field: format.field(field)?,
            is_raw: plain.is_some(),
        })
    }

    /// The name of each field that `trace_fields` or `EVENT.*` stands for.
    pub(super) fn trace_field_names(&self, pattern: &str) -> Vec<String> {
        let pattern = pattern.replace("trace_fields", "*");
        let of_event = |event| {
            let (format, _) = self.qualified(event, &pattern).filter(|it| it.1 == "*")?;
            let own = format.fields().iter().filter(|field| !field.is_common());
            Some(own.map(|field| format!("{}.{}", format.full_name(), field.name)))
        };
        let events = 0..self.recording().events.len();
        events.filter_map(of_event).flatten().collect()
    }

    /// An event's format and what follows the dot, unless what precedes it means another event.
    /// That is its name, with or without the system, or `%N` for the Nth event.
    fn qualified<'n>(&self, event: usize, name: &'n str) -> Option<(&EventFormat, &'n str)> {
        let format = self.trace_format(&self.recording().events[event].attr)?;
        let Some((wanted, field)) = name.rsplit_once('.') else {
            return Some((format, name));
        };
        let full = format.full_name();
        let names = [&full, full.rsplit(':').next()?, &format!("%{}", event + 1)];
        names.contains(&wanted).then_some((format, field))
    }
}

impl TraceField<'_> {
    /// Appends its value in a sample's raw data.
    pub fn write(&self, reader: &Reader, raw: &[u8], out: &mut Vec<u8>) {
        let symbols = &|address| reader.kernel_symbol(address);
        match self.is_raw {
            true => self.field.write(raw, out),
            false => self.format.write_field(self.field, raw, symbols, out),
        }
    }
}
