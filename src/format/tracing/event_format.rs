use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use crate::base::{Name, escape};

use super::expression::Context;
use super::field::Field;
use super::template::Template;
use super::{KernelSymbols, Machine};

/// Several times what the largest tracepoints have. They bound the work for each sample.
const FIELD_LIMIT: usize = 256;
const FORMAT_LIMIT: usize = 256 << 10;

/// One tracepoint's `format` file.
#[derive(Debug)]
pub struct EventFormat {
    id: u64,
    system: Name,
    name: String,
    fields: Vec<Field>,
    print_format: String,
    /// Compiled on first use; `None` if the print format cannot be evaluated.
    template: OnceLock<Option<Template>>,
    machine: Arc<Machine>,
}

impl EventFormat {
    pub(super) fn parse(system: Name, file: &[u8], machine: &Arc<Machine>) -> Option<Self> {
        let text = String::from_utf8_lossy(Some(file).filter(|f| f.len() <= FORMAT_LIMIT)?);
        let (layout, print_format) = text.split_once("\nprint fmt:").unwrap_or((&text, ""));
        let value = |key| layout.lines().find_map(|line| line.strip_prefix(key));
        let fields = layout
            .lines()
            .filter_map(|line| Field::parse(line, machine));
        Some(Self {
            id: value("ID:")?.trim().parse().ok()?,
            system,
            name: value("name:")?.trim().to_owned(),
            fields: fields.take(FIELD_LIMIT).collect(),
            print_format: print_format.to_owned(),
            template: OnceLock::new(),
            machine: machine.clone(),
        })
    }

    /// The attr config that selects the tracepoint.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// As in `sched:sched_switch`.
    pub fn full_name(&self) -> String {
        format!("{}:{}", self.system, escape(self.name.as_bytes()))
    }

    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Appends a sample's raw bytes as one escaped line, by the print format if it can be evaluated.
    pub fn write(&self, raw: &[u8], symbols: KernelSymbols, out: &mut Vec<u8>) {
        let start = out.len();
        let machine = &*self.machine;
        let context = Context {
            raw,
            machine,
            symbols,
        };
        if self
            .template()
            .and_then(|t| t.write(&context, out))
            .is_none()
        {
            out.truncate(start);
            return self.write_fields(raw, out);
        }
        out.truncate(start + out[start..].trim_ascii_end().len());
        escape_from(start, out);
    }

    /// Appends one field, unescaped: a number as the print format shows it after `NAME=`, if it does.
    pub fn write_field(
        &self,
        field: &Field,
        raw: &[u8],
        symbols: KernelSymbols,
        out: &mut Vec<u8>,
    ) {
        let (start, machine) = (out.len(), &*self.machine);
        let context = Context {
            raw,
            machine,
            symbols,
        };
        let template = self.template().filter(|_| field.is_number());
        if template
            .and_then(|it| it.write_value(&field.name, &context, out))
            .is_none()
        {
            out.truncate(start);
            field.write(raw, out);
        }
    }

    /// False if [`Self::write`] always falls back to `name=value`.
    pub fn has_usable_print_format(&self) -> bool {
        self.template().is_some()
    }

    fn template(&self) -> Option<&Template> {
        let compile = || Template::compile(&self.print_format, &self.fields, &self.machine);
        self.template.get_or_init(compile).as_ref()
    }

    /// Appends the fields as `name=value`, escaped.
    pub fn write_fields(&self, raw: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        for field in self.fields.iter().filter(|field| !field.is_common()) {
            if out.len() > start {
                out.push(b' ');
            }
            out.extend_from_slice(field.name.as_bytes());
            out.push(b'=');
            field.write(raw, out);
        }
        escape_from(start, out);
    }
}

fn escape_from(start: usize, out: &mut Vec<u8>) {
    if let Cow::Owned(escaped) = escape(&out[start..]) {
        out.truncate(start);
        out.extend_from_slice(escaped.as_bytes());
    }
}
