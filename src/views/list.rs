//! The output of `list`.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::base::escape;
use crate::events::catalog::Entry;

pub fn write_text(
    entries: &[Entry],
    descriptions: bool,
    details: bool,
    out: &mut impl Write,
) -> io::Result<()> {
    for entry in entries {
        let alias = entry.alias.as_ref().map(|alias| format!(" OR {alias}"));
        let names = entry.name.clone() + &alias.unwrap_or_default();
        writeln!(
            out,
            "  {:<50} [{}]",
            escape(names.as_bytes()),
            entry.kind.label()
        )?;
        if descriptions && !entry.description.is_empty() {
            writeln!(out, "       [{}]", escape(entry.description.as_bytes()))?;
        }
        if let Some(encoding) = entry.encoding.as_ref().filter(|_| details) {
            writeln!(out, "        {}", escape(encoding.as_bytes()))?;
        }
    }
    Ok(())
}

/// Names only, for shell completion.
pub fn write_names(entries: &[Entry], out: &mut impl Write) -> io::Result<()> {
    let names = entries
        .iter()
        .flat_map(|entry| [Some(&entry.name), entry.alias.as_ref()]);
    let names: Vec<_> = names
        .flatten()
        .map(|name| escape(name.as_bytes()))
        .collect();
    writeln!(out, "{}", names.join(" "))
}

pub fn write_json(entries: &[Entry], out: &mut impl Write) -> io::Result<()> {
    let object = |entry: &Entry| {
        let members = [
            ("EventName", Some(entry.name.as_str())),
            ("EventAlias", entry.alias.as_deref()),
            ("EventType", Some(entry.kind.label())),
            ("Unit", entry.unit.as_deref()),
            (
                "BriefDescription",
                Some(entry.description.as_str()).filter(|text| !text.is_empty()),
            ),
            ("Encoding", entry.encoding.as_deref()),
        ];
        let present = members
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.into())));
        present.collect::<Map<_, _>>()
    };
    writeln!(out, "{:#}", entries.iter().map(object).collect::<Value>())
}
