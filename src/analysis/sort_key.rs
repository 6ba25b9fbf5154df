//! What rows are told apart by: each key takes a number from a sample, and can label and order it.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::str::FromStr;

use crate::base::write_escaped;
use crate::format::{MemoryFact, SampleId};
use crate::model::{
    Dimension, DsoId, Entry, Frame, FrameTable, Function, FunctionId, FunctionKind, Label,
    LocationId, Profile, SourceLine,
};
use crate::profile::Query;

/// The default width of `--sort time`.
const TIME_QUANTUM: u64 = 100_000_000;
/// Marks a source-line value that holds a location instead.
const NO_SOURCE: u64 = 1 << 63;

/// One of `--sort`'s keys. Parse a built-in one from its name, or use [`SortKey::named`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SortKey {
    /// As `--sort` spells it.
    pub name: &'static str,
    /// The heading of its column.
    pub header: &'static str,
    source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    /// The sampled code or, for children, each of its callers.
    Frame(Aspect),
    /// The location that a dimension holds.
    Location(Dimension, Aspect),
    Value(Dimension, Form),
    /// The [`Label::Named`] with the key's own name.
    Named,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aspect {
    Dso,
    Symbol,
    SymbolOffset,
    SymbolSize,
    Line,
    LineWithPath,
    File,
    FileWithPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Text,
    Recording,
    Number,
    NumberOrDash,
    Cpu,
    Hex,
    CacheLine,
    Seconds,
    Words(&'static [&'static str]),
    Memory(MemoryFact),
}

const fn key(name: &'static str, header: &'static str, source: Source) -> SortKey {
    SortKey {
        name,
        header,
        source,
    }
}

#[rustfmt::skip]
const KEYS: &[SortKey] = {
    use {Aspect::*, Dimension as D, Form::*, Source::*};
    &[
        SortKey::COMM,
        SortKey::THREAD,
        key("tid", "    Tid:Command", Value(D::Thread, Text)),
        key("tgid", "   Tgid:Command", Value(D::Process, Text)),
        SortKey::DSO,
        SortKey::SYMBOL,
        key("symoff", "Symbol Offset", Frame(SymbolOffset)),
        key("symbol_size", "Symbol size", Frame(SymbolSize)),
        key("srcline", "Source:Line", Frame(Line)),
        key("srcfile", "Source File", Frame(File)),
        key("cpu", "CPU", Value(D::Cpu, Cpu)),
        key("parallelism", "Parallelism", Value(D::Parallelism, Number)),
        key("cmdline", "Command Line", Value(D::CommandLine, Text)),
        key("cgroup", "Cgroup", Value(D::Cgroup, Text)),
        key("trace", "Trace output", Value(D::Trace, Text)),
        key("time", "Time", Value(D::Time(TIME_QUANTUM), Seconds)),
        key("addr", "Address", Value(D::Ip, Hex)),
        key("dso_from", "Source Shared Object", Location(D::BranchSource, Dso)),
        key("dso_to", "Target Shared Object", Frame(Dso)),
        key("symbol_from", "Source Symbol", Location(D::BranchSource, Symbol)),
        key("symbol_to", "Target Symbol", Frame(Symbol)),
        key("addr_from", "Source Address", Location(D::BranchSource, SymbolOffset)),
        key("addr_to", "Target Address", Frame(SymbolOffset)),
        key("srcline_from", "From Source:Line", Location(D::BranchSource, Line)),
        key("srcline_to", "To Source:Line", Frame(Line)),
        key("mispredict", "Branch Mispredicted", Value(D::BranchPrediction, Words(&["N/A", "N", "Y"]))),
        key("cycles", "Basic Block Cycles", Value(D::BranchCycles, NumberOrDash)),
        key("abort", "Transaction abort", Value(D::BranchAborted, Words(&[".", "A"]))),
        key("in_tx", "Branch in transaction", Value(D::BranchInTransaction, Words(&[".", "T"]))),
        key("weight", "Weight", Value(D::Weight, Number)),
        key("local_weight", "Local Weight", Value(D::Weight, Number)),
        key("ins_lat", "INSTR Latency", Value(D::InstructionLatency, Number)),
        key("local_ins_lat", "Local INSTR Latency", Value(D::InstructionLatency, Number)),
        key("daddr", "Data Address", Value(D::DataAddress, Hex)),
        key("phys_daddr", "Data Physical Address", Value(D::PhysicalAddress, Hex)),
        key("dcacheline", "Data Cacheline", Value(D::DataAddress, CacheLine)),
        key("symbol_daddr", "Data Symbol", Location(D::DataLocation, Symbol)),
        key("dso_daddr", "Data Object", Location(D::DataLocation, Dso)),
        key("data_src", "Data Source", Value(D::DataSource, Hex)),
        key("op", "Memory operation", Value(D::DataSource, Memory(MemoryFact::Operation))),
        key("mem", "Memory access", Value(D::DataSource, Memory(MemoryFact::Level))),
        key("snoop", "Snoop", Value(D::DataSource, Memory(MemoryFact::Snoop))),
        key("tlb", "TLB access", Value(D::DataSource, Memory(MemoryFact::Tlb))),
        key("locked", "Locked", Value(D::DataSource, Memory(MemoryFact::Locked))),
        key("blocked", "Blocked", Value(D::DataSource, Memory(MemoryFact::Blocked))),
        key("data_page_size", "Data Page Size", Value(D::DataPageSize, NumberOrDash)),
        key("code_page_size", "Code Page Size", Value(D::CodePageSize, NumberOrDash)),
        key("recording", "Recording", Value(D::Source, Recording)),
    ]
};

/// A name that is no sort key.
#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a sort key; choose from {names}, or a tracepoint's fields", names = KEYS.iter().map(|key| key.name).collect::<Vec<_>>().join(", "))]
pub struct UnknownKey(String);

impl FromStr for SortKey {
    type Err = UnknownKey;

    /// As in perf, the start of a name stands for the first key that has it.
    fn from_str(name: &str) -> Result<Self, UnknownKey> {
        let lower = name.trim().to_ascii_lowercase();
        let exact = KEYS.iter().find(|key| key.name == lower);
        let by_start = || {
            KEYS.iter()
                .find(|key| !lower.is_empty() && key.name.starts_with(&lower))
        };
        exact
            .or_else(by_start)
            .copied()
            .ok_or_else(|| UnknownKey(name.into()))
    }
}

impl SortKey {
    /// The thread's name.
    pub const COMM: Self = key(
        "comm",
        "Command",
        Source::Value(Dimension::Comm, Form::Text),
    );
    /// perf calls it `pid`.
    pub const THREAD: Self = key(
        "pid",
        "    Pid:Command",
        Source::Value(Dimension::Thread, Form::Text),
    );
    /// The object.
    pub const DSO: Self = key("dso", "Shared Object", Source::Frame(Aspect::Dso));
    /// The function.
    pub const SYMBOL: Self = key("symbol", "Symbol", Source::Frame(Aspect::Symbol));

    /// The key for a tracepoint's `[EVENT.]FIELD[/raw]`, or for a label of a pprof file.
    pub fn named(name: &'static str) -> Self {
        let field = name.strip_suffix("/raw").unwrap_or(name);
        let is_of_event = |(event, _): &(&str, _)| event.contains([':', '%']);
        let header = field
            .rsplit_once('.')
            .filter(is_of_event)
            .map_or(field, |it| it.1);
        key(name, header, Source::Named)
    }

    /// Makes a query keep what this key needs.
    pub fn require(&self, query: &mut Query) {
        self.entry_label().into_iter().for_each(|it| query.keep(it));
        if let Source::Frame(aspect) | Source::Location(_, aspect) = self.source {
            query.detail.lines |= aspect.is_source();
        }
    }

    /// The label that it takes its value from, unless it takes it from a frame.
    pub fn entry_label(&self) -> Option<Label> {
        match self.source {
            Source::Frame(_) => None,
            Source::Location(dimension, _) | Source::Value(dimension, _) => Some(dimension.into()),
            Source::Named => Some(Label::Named(self.name.into())),
        }
    }

    pub(super) fn is_of_frame(&self) -> bool {
        matches!(self.source, Source::Frame(_))
    }

    /// Whether it is from [`SortKey::named`].
    pub fn is_named(&self) -> bool {
        self.source == Source::Named
    }

    /// Whether its value is a [`FunctionId`].
    pub fn is_function(&self) -> bool {
        self.source == Source::Frame(Aspect::Symbol)
    }

    /// Whether all frames of a function have the same value.
    pub(super) fn follows_function(&self) -> bool {
        matches!(
            self.source,
            Source::Frame(Aspect::Dso | Aspect::Symbol | Aspect::SymbolSize)
        )
    }

    /// Shows whole source paths, where this key shows any.
    pub fn with_source_paths(mut self) -> Self {
        if let Source::Frame(aspect) | Source::Location(_, aspect) = &mut self.source {
            *aspect = match *aspect {
                Aspect::Line => Aspect::LineWithPath,
                Aspect::File => Aspect::FileWithPath,
                other => other,
            };
        }
        self
    }

    /// Sets the width of the key `time`.
    pub fn with_time_quantum(mut self, nanoseconds: u64) -> Self {
        if let Source::Value(Dimension::Time(quantum), _) = &mut self.source {
            *quantum = nanoseconds;
        }
        self
    }

    /// The value of a key that has no [`SortKey::entry_label`].
    #[inline]
    pub fn of_frame(&self, code: &FrameTable, frame: &Frame) -> u64 {
        match self.source {
            Source::Frame(aspect) => aspect.value(code, frame),
            _ => 0,
        }
    }

    /// The value of a key whose label is at `index` of the profile's list.
    #[inline]
    pub fn of_entry(&self, code: &FrameTable, entry: &Entry, index: usize) -> u64 {
        let value = entry.label(index);
        match self.source {
            Source::Location(_, aspect) => {
                aspect.value(code, &code.own_frame(LocationId(value as u32)))
            }
            Source::Value(_, Form::Memory(fact)) => fact.isolate(value),
            Source::Value(_, Form::CacheLine) => value & !63,
            _ => value,
        }
    }

    /// A value as text that is safe on a terminal.
    pub fn label<'a>(&self, profile: &'a Profile, value: u64) -> Cow<'a, str> {
        let form = match self.source {
            Source::Frame(aspect) | Source::Location(_, aspect) => {
                return aspect.label(profile.code(), value);
            }
            Source::Value(_, form) => form,
            Source::Named => Form::Text,
        };
        match form {
            Form::Text => profile.text(value).text(),
            Form::Recording => profile.sources[value as usize]
                .recording
                .name
                .as_str()
                .into(),
            Form::NumberOrDash if value == 0 => "-".into(),
            Form::Cpu if value == u64::from(SampleId::UNKNOWN) => "-001".into(),
            Form::Cpu => format!("{value:03}").into(),
            Form::Number | Form::NumberOrDash => value.to_string().into(),
            Form::Hex | Form::CacheLine => format!("{value:#x}").into(),
            Form::Seconds => format!(
                "{}.{:06}",
                value / 1_000_000_000,
                value % 1_000_000_000 / 1000
            )
            .into(),
            Form::Words(words) => words[value as usize].into(),
            Form::Memory(fact) => fact.describe(value).into(),
        }
    }

    /// Appends [`SortKey::label`]. The usual keys need no memory for that.
    #[inline]
    pub fn write_label(&self, profile: &Profile, value: u64, out: &mut Vec<u8>) {
        let code = profile.code();
        match self.source {
            Source::Frame(Aspect::Symbol) => {
                write_symbol(code.function(FunctionId(value as u32)), out)
            }
            Source::Frame(Aspect::Dso) => write_escaped(out, code.dso(DsoId(value as u32))),
            Source::Value(_, Form::Text) => write_escaped(out, profile.text(value)),
            _ => out.extend_from_slice(self.label(profile, value).as_bytes()),
        }
    }

    /// A number that, where it differs, orders values as [`SortKey::compare`] does.
    #[inline]
    pub(super) fn rough_rank(&self, profile: &Profile, value: u64) -> u64 {
        let code = profile.code();
        match self.source {
            Source::Frame(aspect) | Source::Location(_, aspect) => match aspect {
                Aspect::Dso => code.dso(DsoId(value as u32)).prefix(),
                Aspect::Symbol => code.function(FunctionId(value as u32)).rough_rank(),
                Aspect::SymbolSize => value,
                Aspect::File | Aspect::FileWithPath => 0,
                _ if value & NO_SOURCE == 0 => 0,
                _ => code.function_at(LocationId(value as u32)).rough_rank(),
            },
            Source::Value(_, Form::Text) => profile.text(value).prefix(),
            Source::Value(..) => value,
            Source::Named => 0,
        }
    }

    /// Orders values by what they stand for, never by the numbers they were interned under.
    pub fn compare(&self, profile: &Profile, a: u64, b: u64) -> Ordering {
        match self.source {
            _ if a == b => Ordering::Equal,
            Source::Frame(aspect) | Source::Location(_, aspect) => {
                aspect.compare(profile.code(), a, b)
            }
            Source::Value(_, Form::Text) => profile.text(a).cmp(profile.text(b)),
            Source::Value(..) => a.cmp(&b),
            Source::Named => {
                let [a, b] = [a, b].map(|value| profile.text(value));
                (number(a), a).cmp(&(number(b), b))
            }
        }
    }
}

/// Fields are kept as their text, and 9 must still come before 10.
fn number(text: &[u8]) -> Option<i128> {
    let text = str::from_utf8(text).ok()?;
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |hex| (hex, 16));
    i128::from_str_radix(digits, radix).ok()
}

#[inline]
fn write_symbol(function: &Function, out: &mut Vec<u8>) {
    out.extend_from_slice(&[b'[', function.mode.letter() as u8, b']', b' ']);
    function.write_text(out);
    if function.kind == FunctionKind::Inlined {
        out.extend_from_slice(b" (inlined)");
    }
}

fn source_line(value: u64) -> SourceLine {
    SourceLine {
        file: (value >> 32) as u32,
        line: value as u32,
    }
}

impl Aspect {
    fn is_source(self) -> bool {
        matches!(
            self,
            Self::Line | Self::LineWithPath | Self::File | Self::FileWithPath
        )
    }

    #[inline]
    fn value(self, code: &FrameTable, frame: &Frame) -> u64 {
        let site = || NO_SOURCE | u64::from(frame.location.0);
        match (self, frame.source) {
            (Self::Dso, _) => code.function(frame.function).dso.0.into(),
            (Self::Symbol, _) => frame.function.0.into(),
            (Self::SymbolSize, _) => code.function(frame.function).size,
            (Self::Line | Self::LineWithPath, Some(at)) => {
                u64::from(at.file) << 32 | u64::from(at.line)
            }
            (Self::File | Self::FileWithPath, Some(at)) => u64::from(at.file) << 32,
            (Self::File | Self::FileWithPath, None) => NO_SOURCE,
            (Self::SymbolOffset | Self::Line | Self::LineWithPath, _) => site(),
        }
    }

    fn label(self, code: &FrameTable, value: u64) -> Cow<'_, str> {
        match self {
            Self::Dso => code.dso(DsoId(value as u32)).text(),
            Self::SymbolSize => value.to_string().into(),
            Self::Symbol => {
                let mut text = Vec::new();
                write_symbol(code.function(FunctionId(value as u32)), &mut text);
                String::from_utf8_lossy(&text).into_owned().into()
            }
            Self::File | Self::FileWithPath if value == NO_SOURCE => "[unknown]".into(),
            Self::SymbolOffset => {
                let location = LocationId(value as u32);
                format!(
                    "[{}] {}",
                    code.function_at(location).mode.letter(),
                    code.site(location)
                )
                .into()
            }
            _ if value & NO_SOURCE != 0 => code.site(LocationId(value as u32)).into(),
            Self::Line => code.line(source_line(value), false).into(),
            Self::LineWithPath => code.line(source_line(value), true).into(),
            Self::File => crate::base::escape(code.file(source_line(value)).base_name()),
            Self::FileWithPath => code.file(source_line(value)).text(),
        }
    }

    fn compare(self, code: &FrameTable, a: u64, b: u64) -> Ordering {
        let site = |value: u64| code.location_order(LocationId(value as u32));
        match self {
            Self::Dso => code.dso(DsoId(a as u32)).cmp(code.dso(DsoId(b as u32))),
            Self::Symbol => code
                .function_order(FunctionId(a as u32))
                .cmp(&code.function_order(FunctionId(b as u32))),
            Self::SymbolSize => a.cmp(&b),
            _ if a & b & NO_SOURCE != 0 => site(a).cmp(&site(b)),
            _ if (a | b) & NO_SOURCE != 0 => a.cmp(&b),
            _ => (code.file(source_line(a)), a as u32).cmp(&(code.file(source_line(b)), b as u32)),
        }
    }
}
