//! A profile as plain data, which every view and export stands on.
//!
//! Nothing here reads a file. A [`Profile`] outlives its input, and can be cloned, merged with
//! others, scaled and compacted.

mod entry;
mod event;
mod frames;
mod function;
mod label;
mod location;
mod merge;
mod notice;
mod overloads;

pub use entry::{Entry, TimedSample, Weight};
pub(crate) use entry::{EntryKey, EntryTable};
pub use event::{EventProfile, Origin, TIME_EVENTS, Unit, ValueType};
pub use frames::{DsoId, Frame, FrameId, FrameTable, Object};
pub use function::{Function, FunctionId, FunctionKind};
pub use label::{Dimension, Label};
pub use location::{Address, Location, LocationId, Marker};
pub use merge::{Matching, Merger};
pub use notice::{Advice, Endings, NoSamples, Notice, Unlike, UnnamedShare, Unsampled};
pub(crate) use notice::{NOTABLE_PERCENT, is_notable};

#[doc(inline)]
pub use crate::symbols::{MissingFile, Signature, SourceLine};

use std::sync::LazyLock;

use crate::base::Name;
use crate::session::Recording;

/// The samples of one or more recordings, with their code named.
///
/// Each event holds *entries*: the samples that share a stack and the values of all labels, added
/// up. A stack is a list of locations in the [`FrameTable`], which all events share.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The files that it was read from.
    pub sources: Vec<Source>,
    /// For one recording: its events in its order, then the derived ones.
    pub events: Vec<EventProfile>,
    /// What every entry keeps besides its stack.
    pub labels: Vec<Label>,
    /// What the values of text labels index. The numbering must never order any output.
    pub texts: Vec<Name>,
    pub(crate) code: FrameTable,
}

/// One file that a profile was read from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Its description. That of a pprof or folded file has a name, and at most some times.
    pub recording: Recording,
    /// What its reader should know; nothing when all is well.
    pub notices: Vec<Notice>,
    /// It does not say how many samples were taken, so each of its stacks counts as one.
    pub lacks_sample_counts: bool,
}

impl Profile {
    /// The code that the samples touched.
    #[inline]
    pub fn code(&self) -> &FrameTable {
        &self.code
    }

    /// What to call it in messages: its file, or how many it has.
    pub fn name(&self) -> String {
        Source::name_all(&self.sources)
    }

    /// The descriptions of its sources, without those in other formats, which have no events.
    pub fn recordings(&self) -> impl Iterator<Item = &Recording> {
        let all = self.sources.iter().map(|source| &source.recording);
        all.filter(|recording| !recording.events.is_empty())
    }

    /// The number of samples that were lost while recording.
    pub fn lost(&self) -> u64 {
        let each = self.sources.iter().map(|it| it.recording.tally.lost());
        each.fold(0, u64::saturating_add)
    }

    /// Whether only the intact part of some file is here.
    pub fn is_damaged(&self) -> bool {
        (self.sources.iter()).any(|source| source.recording.tally.damage.is_some())
    }

    /// Whether some of what it counts as samples are whole stacks of a file that lacks their counts.
    pub fn lacks_sample_counts(&self) -> bool {
        self.sources.iter().any(|source| source.lacks_sample_counts)
    }

    /// The notices of all its sources.
    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.sources.iter().flat_map(|source| &source.notices)
    }

    /// The index to give [`Entry::label`], if the entries keep this label.
    pub fn label_index(&self, label: impl Into<Label>) -> Option<usize> {
        let label = label.into();
        self.labels.iter().position(|kept| *kept == label)
    }

    /// The text that the value of a text label stands for. Empty for [`Label::ABSENT`].
    #[inline]
    pub fn text(&self, value: u64) -> &Name {
        static EMPTY: LazyLock<Name> = LazyLock::new(Name::default);
        self.texts.get(value as usize).unwrap_or_else(|| &EMPTY)
    }

    /// The events that views offer without being asked for them by name, if they have samples.
    pub fn shown_events(&self) -> Vec<usize> {
        let is_shown = |event: &EventProfile| event.is_shown() && event.total.samples > 0;
        let events = 0..self.events.len();
        events.filter(|&at| is_shown(&self.events[at])).collect()
    }

    /// The event on which a view of one event opens: wall-clock time if waits were recorded, and
    /// otherwise the one with the most samples.
    pub fn busiest_event(&self) -> Option<usize> {
        self.shown_events().into_iter().rev().max_by_key(|&index| {
            let event = &self.events[index];
            (event.origin == Origin::Time, event.total.samples)
        })
    }

    /// Multiplies every value. Entries are rounded up, so that none vanishes; timed samples go.
    pub fn scale(&mut self, factor: f64) {
        self.events.iter_mut().for_each(|event| event.scale(factor));
    }
}

impl Source {
    /// The name of the only source, or the number of them.
    pub fn name_all(sources: &[Self]) -> String {
        match sources {
            [only] => only.recording.name.clone(),
            several => format!("{} recordings", several.len()),
        }
    }

    /// The times of its first and last samples, by its own clock.
    pub fn times(&self) -> (u64, u64) {
        self.recording.tally.sample_times.unwrap_or_default()
    }

    /// The time of its first sample in nanoseconds since 1970, if it says.
    pub fn date(&self) -> Option<u64> {
        let clock = self.recording.features.clock?;
        let since = self.times().0.wrapping_sub(clock.clock_ns);
        Some(clock.wall_ns.wrapping_add(since))
    }
}
