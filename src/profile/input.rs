//! Any file that holds a profile, and which queries it can answer.

use std::io::{Cursor, Read};
use std::path::Path;

use super::import::{Import, ImportError};
use super::query::{Measure, Query};
use super::reader::{Reader, ReaderOptions};
use super::{SampleFilter, has_stacks};
use crate::base::{Name, listed};
use crate::format::{Attr, branch_bit, sample_bit};
use crate::model::{Dimension, EntryKey, Label, Profile};
use crate::session::{self, Cause, Recording, Session};

/// A recording, a pprof file or folded stacks. Its contents say which, not its name.
pub struct Input(Format);

enum Format {
    Recording(Box<Reader>),
    Other(Box<Import>),
}

/// Why an [`Input`] gives no profile.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    /// It is a recording, or could not be opened.
    #[error(transparent)]
    Recording(#[from] session::Error),
    /// The file of this name is no recording.
    #[error("cannot read {0}: {1}")]
    Other(String, ImportError),
}

/// Why a file cannot answer a query.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The file of this name lacks something, and how to get it.
    #[error("{0} {1}")]
    Lacks(String, &'static str),
    /// It has no switch records: its name, what they are needed for, and the flag of `record`.
    #[error("{0} has no switch records, so it cannot show {1}; record with {2}")]
    NoSwitches(String, &'static str, &'static str),
    /// No file could answer it.
    #[error("{0}")]
    Contradictory(String),
    /// The file of this name has no such field or sample type, but it has these.
    #[error("{0} has no number '{1}' to weigh by; {choices}", choices = choices(.2))]
    NoValue(String, Name, Vec<Name>),
}

fn choices(names: &[Name]) -> String {
    match names {
        [] => "--weigh needs a tracepoint, or a pprof file".into(),
        _ => format!("choose from {}", listed(names)),
    }
}

impl Input {
    /// See [`Session::open`].
    pub fn open(path: &Path, force: bool, options: ReaderOptions) -> Result<Self, InputError> {
        Ok(Self(match Session::open(path, force) {
            Ok(session) => Format::Recording(Reader::new(session, options).into()),
            Err(session::Error {
                name,
                cause: Cause::OtherFormat { start, rest },
            }) => {
                let import = Import::open(name.clone(), Cursor::new(start).chain(rest));
                Format::Other(import.map_err(|why| InputError::Other(name, why))?.into())
            }
            Err(error) => return Err(error.into()),
        }))
    }

    /// Its description. That of another format has no events.
    pub fn recording(&self) -> &Recording {
        match &self.0 {
            Format::Recording(reader) => reader.recording(),
            Format::Other(import) => &import.recording,
        }
    }

    /// Its reader, if it is a recording.
    pub fn reader(&mut self) -> Option<&mut Reader> {
        match &mut self.0 {
            Format::Recording(reader) => Some(reader),
            Format::Other(_) => None,
        }
    }

    /// Whether any recorded event's attr passes `test`.
    pub fn any_event(&self, test: impl Fn(&Attr) -> bool) -> bool {
        self.recording().events.iter().any(|it| test(&it.attr))
    }

    /// Whether any of its samples have callers.
    pub fn has_stacks(&self) -> bool {
        matches!(self.0, Format::Other(_)) || self.any_event(has_stacks)
    }

    /// Whether any of its samples list taken branches.
    pub fn has_branches(&self) -> bool {
        self.any_event(|attr| {
            attr.samples(sample_bit::BRANCH_STACK)
                && attr.branch_sample_type & branch_bit::CALL_STACK == 0
        })
    }

    /// Whether it says which object each function is in.
    pub fn has_objects(&self) -> bool {
        !matches!(&self.0, Format::Other(import) if !import.has_objects())
    }

    /// Whether its samples can have this label. A recording has every built-in one.
    pub fn has_label(&self, label: &Label) -> bool {
        match (&self.0, label) {
            (Format::Other(import), _) => import.has_label(label),
            (Format::Recording(_), Label::Dimension(_)) => true,
            (Format::Recording(reader), Label::Named(name)) => (0..reader.recording().events.len())
                .any(|it| reader.trace_field(it, name).is_some()),
        }
    }

    /// The named labels that `trace_fields` or `EVENT.*` stands for. The first gives all it has.
    pub fn labels_matching(&self, pattern: &str) -> Vec<String> {
        match &self.0 {
            Format::Recording(reader) => reader.trace_field_names(pattern),
            Format::Other(import) => {
                let keys = import.labels.iter();
                let keys = keys.filter(|_| pattern == "trace_fields");
                keys.map(|key| key.to_string()).collect()
            }
        }
    }

    /// Refuses a query whose answer would silently be empty or wrong.
    pub fn check(&self, query: &Query) -> Result<(), QueryError> {
        let recording = self.recording();
        let lacks = |what| Err(QueryError::Lacks(recording.name.clone(), what));
        let contradicts = |why: &str| Err(QueryError::Contradictory(why.into()));
        if query.labels.len() > EntryKey::MOST_LABELS {
            return contradicts("there are more than 255 sort keys; name the fields that you need");
        }
        if let Measure::Field(name, _) = &query.cost {
            self.check_value(name)?;
        }
        if let Format::Other(_) = self.0 {
            let filter = &query.filter;
            let is_unknown = |it: &&Label| matches!(it, Label::Dimension(_)) && !self.has_label(it);
            if query
                .labels
                .iter()
                .filter(is_unknown)
                .any(|it| !Label::OF_THREAD.contains(it))
            {
                return lacks(
                    "does not say what that sort key asks of each sample; sort by symbol, or use the recording that it was made from",
                );
            }
            let tasks = [
                (Dimension::Comm, filter.comms.len()),
                (Dimension::Pid, filter.pids.len()),
                (Dimension::Tid, filter.tids.len()),
            ];
            let is_unmet =
                |&(label, count): &(Dimension, _)| count > 0 && !self.has_label(&label.into());
            if tasks.iter().any(is_unmet) || !filter.cpus.is_empty() || !filter.times.is_empty() {
                return lacks(
                    "does not say what that filter asks of each sample; filter the recording that it was made from",
                );
            } else if query.timed || query.waits || query.needs_parallelism() {
                return lacks(
                    "has no time for each sample; use the recording that it was made from",
                );
            }
        }
        query.filter.check(recording)?;
        if query.branches && !self.has_branches() {
            return lacks("has no branch stacks; record with -b");
        } else if query.cost == Measure::Weight
            && !self.any_event(|it| it.samples(sample_bit::DATA_SRC))
        {
            return lacks("has no memory samples; record a load or store event with -d");
        } else if !query.branches && query.labels.iter().any(Label::is_of_branch) {
            return contradicts("the from keys need branch stacks; record with -b");
        }
        let (needs, flag) = match (query.waits, query.needs_parallelism()) {
            (false, false) => return Ok(()),
            (true, false) => ("waiting time", "--off-cpu"),
            (false, true) => ("latency or parallelism", "--latency"),
            (true, true) => {
                return contradicts(
                    "latency and parallelism are of running threads, not of waits; ask for one or the other",
                );
            }
        };
        match query.cost {
            _ if !recording.has_switches() => {
                Err(QueryError::NoSwitches(recording.name.clone(), needs, flag))
            }
            Measure::Field(..) => {
                contradicts(&format!("a field has no {needs}; leave out --weigh"))
            }
            _ if query.branches || query.cost == Measure::Weight => contradicts(&format!(
                "branches and memory accesses have no {needs}; add --no-branch-stack, or leave out --mem-mode"
            )),
            _ => Ok(()),
        }
    }

    fn check_value(&self, wanted: &Name) -> Result<(), QueryError> {
        let is_number = |name: &[u8]| match &self.0 {
            Format::Other(import) => import.values.contains(&name.into()),
            Format::Recording(reader) => (0..reader.recording().events.len()).any(|event| {
                reader
                    .trace_field(event, name)
                    .is_some_and(|it| it.field.is_number())
            }),
        };
        if is_number(wanted) {
            return Ok(());
        }
        let mut names = match &self.0 {
            Format::Other(import) => import.values.clone(),
            Format::Recording(reader) => reader
                .trace_field_names("trace_fields")
                .into_iter()
                .map(Name::from)
                .collect(),
        };
        names.retain(|name| is_number(name));
        Err(QueryError::NoValue(
            self.recording().name.clone(),
            wanted.clone(),
            names,
        ))
    }

    /// See [`Reader::read`]. Another format gives one event, with only the query's cost as a value.
    pub fn read(
        &mut self,
        query: Query,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<Profile, InputError> {
        match &mut self.0 {
            Format::Recording(reader) => Ok(reader.read(query, progress)?),
            Format::Other(import) => {
                let failed = |why| InputError::Other(import.recording.name.clone(), why);
                import.read(&query).map_err(failed)
            }
        }
    }
}

impl SampleFilter {
    /// Refuses a filter that the recording has no data for, which would silently match nothing.
    pub fn check(&self, recording: &Recording) -> Result<(), QueryError> {
        let lacks = |bit| !recording.events.iter().any(|it| it.attr.samples(bit));
        let why = if !self.cpus.is_empty() && lacks(sample_bit::CPU) {
            "does not say which CPU each sample ran on; record with --sample-cpu"
        } else if !self.times.is_empty() && lacks(sample_bit::TIME) {
            "has no timestamps; record with -T"
        } else {
            return Ok(());
        };
        Err(QueryError::Lacks(recording.name.clone(), why))
    }
}
