//! The events that this machine has, for `list`.

use crate::format::tracing::TracingData;
use crate::sys::sysfs::Sysfs;

use super::error::Error;
use super::event::{Event, Tracepoint};
use super::open::{Purpose, open};
use super::selection::Selection;
use super::target::{Target, Tasks};
use super::{generic, tracepoint, vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hardware,
    Software,
    Tool,
    Cache,
    Pmu,
    Vendor,
    /// A form to fill in, such as `rNNN`.
    Raw,
    Breakpoint,
    Tracepoint,
}

impl Kind {
    /// Each kind, the words that choose it, and perf's label for it.
    #[rustfmt::skip]
    pub const ALL: [(Self, &[&str], &str); 9] = [
        (Self::Hardware, &["hw", "hardware"], "Hardware event"),
        (Self::Software, &["sw", "software"], "Software event"),
        (Self::Tool, &["sw", "software", "tool"], "Tool event"),
        (Self::Cache, &["cache", "hwcache"], "Hardware cache event"),
        (Self::Pmu, &["pmu"], "Kernel PMU event"),
        (Self::Vendor, &["pmu", "vendor", "pfm"], "Vendor event"),
        (Self::Raw, &["pmu", "raw"], "Raw event descriptor"),
        (Self::Breakpoint, &["breakpoint"], "Hardware breakpoint"),
        (Self::Tracepoint, &["tracepoint"], "Tracepoint event"),
    ];

    pub fn label(self) -> &'static str {
        Self::ALL[self as usize].2
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub kind: Kind,
    pub name: String,
    pub alias: Option<String>,
    /// The PMU, or the vendor's model of it.
    pub unit: Option<String>,
    pub description: String,
    /// What `--details` shows.
    pub encoding: Option<String>,
}

/// The events of one kind. Hardware events are listed only if they open.
pub fn entries(kind: Kind, sysfs: &Sysfs) -> Result<Vec<Entry>, Error> {
    let entry = |name: &str, description: &str| Entry {
        kind,
        name: name.to_owned(),
        alias: None,
        unit: None,
        description: description.to_owned(),
        encoding: None,
    };
    let named = |(names, description): &generic::Entry| Entry {
        alias: names.get(1).map(|&alias| alias.to_owned()),
        ..entry(names[0], description)
    };
    let mut entries: Vec<_> = match kind {
        Kind::Hardware => generic::HARDWARE.iter().map(named).collect(),
        Kind::Software => generic::SOFTWARE.iter().map(named).collect(),
        Kind::Tool => generic::TOOL
            .iter()
            .map(|tool| entry(tool.0, tool.2))
            .collect(),
        Kind::Cache => generic::cache_events()
            .iter()
            .map(|e| entry(&e.0, &e.1))
            .collect(),
        Kind::Vendor => {
            let in_model = |(model, name, description): (String, String, String)| Entry {
                unit: Some(model),
                ..entry(&name, &description)
            };
            vendor::all().into_iter().map(in_model).collect()
        }
        Kind::Pmu | Kind::Raw => {
            let mut entries = Vec::new();
            entries.extend(
                (kind == Kind::Raw)
                    .then(|| entry("rNNN", "A core event by its config, in hexadecimal")),
            );
            for pmu in sysfs.pmus() {
                let of_pmu = |terms: &str, description: &str, encoding| Entry {
                    unit: Some(pmu.name.clone()),
                    encoding,
                    ..entry(&format!("{}/{terms}/", pmu.name), description)
                };
                if kind == Kind::Raw {
                    let terms = pmu.format_names().join("=N,");
                    entries.extend((!terms.is_empty()).then(|| of_pmu(&(terms + "=N"), "", None)));
                    continue;
                }
                for name in pmu.alias_names() {
                    let Some(alias) = pmu.alias(&name) else {
                        continue;
                    };
                    let description = alias
                        .unit
                        .map(|unit| format!("In {unit}"))
                        .unwrap_or_default();
                    entries.push(of_pmu(
                        &name,
                        &description,
                        Some(format!("{}/{}/", pmu.name, alias.terms)),
                    ));
                }
            }
            entries
        }
        Kind::Breakpoint => vec![entry(
            "mem:<addr>[/len][:access]",
            "Accesses to an address: r, w, rw or x",
        )],
        Kind::Tracepoint => {
            let names = tracepoint::all(&tracepoint::tracefs(sysfs)?);
            names.iter().map(|name| entry(name, "")).collect()
        }
    };
    if matches!(kind, Kind::Hardware | Kind::Cache) {
        let target = Target::new(Tasks::Own, None)?;
        let opens = |selection| match open(selection, &target, Purpose::Counting) {
            Ok(opened) => opened.events.iter().any(|open| !open.instances.is_empty()),
            // Forbidden is not absent.
            Err(_) => !sysfs.core_pmus().is_empty(),
        };
        entries.retain(|entry| opens(Selection::of_generic(&[&entry.name], sysfs)));
    }
    Ok(entries)
}

impl Entry {
    /// Fills in the encoding, or a tracepoint's fields.
    pub fn add_details(&mut self, sysfs: &Sysfs) {
        if self.encoding.is_some() || matches!(self.kind, Kind::Tool | Kind::Raw | Kind::Breakpoint)
        {
            return;
        }
        let mut selection = Selection::default();
        if selection.add(&self.name, sysfs).is_ok() {
            let event = &selection.events[0];
            self.encoding = match &event.tracepoint {
                Some(tracepoint) => fields(event, tracepoint, sysfs),
                None => Some(event.encoding()),
            };
        }
    }
}

fn fields(event: &Event, tracepoint: &Tracepoint, sysfs: &Sysfs) -> Option<String> {
    let data = TracingData::parse(&tracepoint::tracing_data(sysfs, &[tracepoint]).ok()?).ok()?;
    let fields = data.format(event.attr.config)?.fields().iter();
    let own = fields.filter(|field| !field.is_common());
    let declarations: Vec<_> = own.map(|field| field.declaration.as_str()).collect();
    Some(declarations.join("; "))
}

/// How many vendor events this CPU has; `None` without libpfm4.
pub fn vendor_event_count() -> Option<usize> {
    let installed = crate::sys::pfm::Pfm::get().is_some();
    installed.then(|| vendor::all().len())
}
