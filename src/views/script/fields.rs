//! `script -F`: which fields each event's lines have.

use std::str::FromStr;

use crate::format::{Attr, event_kind, sample_bit as bit};
use crate::profile::has_stacks;

macro_rules! fields {
    ($($field:ident $name:literal $needs:expr,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($field,)* }

        /// Each field, its name, and the sample bits of which it needs one.
        const FIELDS: &[(Field, &str, u64)] = &[$((Field::$field, $name, $needs),)*];
    };
}

const ALWAYS: u64 = u64::MAX;

fields! {
    Comm "comm" ALWAYS,
    Pid "pid" bit::TID,
    Tid "tid" bit::TID,
    Cpu "cpu" bit::CPU,
    Misc "misc" ALWAYS,
    TimeOfDay "tod" bit::TIME,
    Time "time" bit::TIME,
    Period "period" ALWAYS,
    Event "event" ALWAYS,
    Trace "trace" ALWAYS,
    Addr "addr" bit::ADDR,
    DataSource "data_src" bit::DATA_SRC,
    Weight "weight" bit::WEIGHT | bit::WEIGHT_STRUCT,
    InstructionLatency "ins_lat" bit::WEIGHT_STRUCT,
    RetireLatency "retire_lat" bit::WEIGHT_STRUCT,
    Cgroup "cgroup" bit::CGROUP,
    Ip "ip" ALWAYS,
    Symbol "sym" ALWAYS,
    SymbolOffset "symoff" ALWAYS,
    Dso "dso" ALWAYS,
    DsoOffset "dsoff" ALWAYS,
    SourceLine "srcline" ALWAYS,
    InterruptRegisters "iregs" bit::REGS_INTR,
    UserRegisters "uregs" bit::REGS_USER,
    Branches "brstack" bit::BRANCH_STACK,
    BranchSymbols "brstacksym" bit::BRANCH_STACK,
    BranchOffsets "brstackoff" bit::BRANCH_STACK,
    PhysicalAddr "phys_addr" bit::PHYS_ADDR,
    DataPageSize "data_page_size" bit::DATA_PAGE_SIZE,
    CodePageSize "code_page_size" bit::CODE_PAGE_SIZE,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fields(u64);

/// One `-F`: a list that replaces the fields, or one of additions and removals.
#[derive(Clone, Debug)]
pub struct FieldSpec {
    /// The type of event that it is limited to.
    kind: Option<u32>,
    replaces: bool,
    added: Fields,
    removed: Fields,
}

impl Fields {
    pub fn of(fields: &[Field]) -> Self {
        Self(
            fields
                .iter()
                .fold(0, |bits, &field| bits | 1 << field as u32),
        )
    }

    #[inline]
    pub fn has(self, field: Field) -> bool {
        self.0 >> field as u32 & 1 != 0
    }

    pub fn has_any(self, fields: &[Field]) -> bool {
        self.0 & Self::of(fields).0 != 0
    }

    /// The fields that `specs` leave to an event, of those that its samples hold.
    pub fn choose(attr: &Attr, specs: &[FieldSpec]) -> Self {
        let kind = if attr.kind > event_kind::BREAKPOINT {
            event_kind::RAW
        } else {
            attr.kind
        };
        let kind = if kind == event_kind::HW_CACHE {
            event_kind::HARDWARE
        } else {
            kind
        };
        let mut fields = Self::usual(attr, kind);
        for spec in specs
            .iter()
            .filter(|spec| spec.kind.is_none_or(|only| only == kind))
        {
            fields.0 = (if spec.replaces { 0 } else { fields.0 } | spec.added.0) & !spec.removed.0;
        }
        let held = FIELDS
            .iter()
            .filter(|(field, _, needs)| fields.has(*field) && attr.samples(*needs));
        Self::of(&held.map(|(field, ..)| *field).collect::<Vec<_>>())
    }

    fn usual(attr: &Attr, kind: u32) -> Self {
        use Field::*;
        let mut fields = vec![Comm, Tid, Cpu, Time, Event];
        fields.push(if kind == event_kind::TRACEPOINT {
            Trace
        } else {
            Period
        });
        if kind != event_kind::TRACEPOINT || has_stacks(attr) {
            fields.extend([Ip, Symbol, SymbolOffset, Dso]);
        }
        if kind == event_kind::RAW {
            fields.extend([Addr, DataSource, Weight, InstructionLatency, RetireLatency]);
            fields.extend([PhysicalAddr, DataPageSize, CodePageSize]);
        }
        Self::of(&fields)
    }
}

impl FieldSpec {
    /// A field that it asks for and that none of these events recorded.
    pub fn unrecorded<'a>(&self, attrs: impl Iterator<Item = &'a Attr>) -> Option<&'static str> {
        let recorded = attrs.fold(0, |bits, attr| bits | attr.sample_type);
        FIELDS
            .iter()
            .find(|(field, _, needs)| self.added.has(*field) && recorded & needs == 0)
            .map(|(_, name, _)| *name)
    }
}

impl FromStr for FieldSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, list) = match text.split_once(':') {
            None => (None, text),
            Some(("hw", list)) => (Some(event_kind::HARDWARE), list),
            Some(("sw", list)) => (Some(event_kind::SOFTWARE), list),
            Some(("trace", list)) => (Some(event_kind::TRACEPOINT), list),
            Some(("raw", list)) => (Some(event_kind::RAW), list),
            Some(("break", list)) => (Some(event_kind::BREAKPOINT), list),
            Some((kind, _)) => {
                return Err(format!("'{kind}' is not one of hw, sw, trace, raw, break"));
            }
        };
        let words: Vec<&str> = list
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .collect();
        let replaces = !words.iter().any(|word| word.starts_with(['+', '-']));
        let mut spec = Self {
            kind,
            replaces,
            added: Fields::default(),
            removed: Fields::default(),
        };
        for word in words {
            let name = word.trim_start_matches(['+', '-']);
            let Some(&(field, ..)) = FIELDS.iter().find(|(_, known, _)| *known == name) else {
                let names: Vec<&str> = FIELDS.iter().map(|(_, name, _)| *name).collect();
                return Err(format!(
                    "'{name}' is not a field; choose from {}",
                    names.join(", ")
                ));
            };
            let list = if word.starts_with('-') {
                &mut spec.removed
            } else {
                &mut spec.added
            };
            list.0 |= Fields::of(&[field]).0;
        }
        Ok(spec)
    }
}
