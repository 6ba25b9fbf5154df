//! What a user should know about a recording, as data. `views` puts it into words.

use super::MissingFile;
use crate::base::{CpuMode, Name, ObjectKind, StopReason};
use crate::format::{Attr, Flag, Setup, record_kind, sample_bit};
use crate::session::{Damage, Recording, Timeline};

/// A smaller share, in percent, does not change what a profile says, and gets no notice.
pub const NOTABLE_PERCENT: f64 = 0.5;
/// Nor do fewer cut stacks than this.
const NOTABLE_CUTS: u64 = 5;
/// Throttling lasts until the next timer tick, which is about this many nanoseconds away.
const THROTTLING: u64 = 2_000_000;

/// How many stacks ended for each [`StopReason`].
pub type Endings = [u64; StopReason::ALL.len()];

/// Something that is missing from a profile, or that changes how it must be read.
///
/// It displays as a sentence with the remedy. A `file` is a recording's name.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each variant's comment explains its fields")]
pub enum Notice {
    /// Only the intact part of the file was read.
    Damaged {
        file: String,
        damage: Damage,
        lost_build_ids: bool,
    },
    /// The file's recorder is still running, or was killed.
    Unfinished { file: String },
    /// Samples were lost in a full ring or, if `shed`, given up by our recorder.
    Lost {
        count: u64,
        percent: f64,
        shed: bool,
        advice: Advice,
    },
    /// The kernel paused sampling this often.
    Throttled { count: u64, advice: Advice },
    /// Hardware trace, which is not decoded.
    AuxData { bytes: u64 },
    /// Records of types that are not known.
    UnknownRecords { file: String, count: u64 },
    /// The samples do not say which event they are of.
    NoEventIds { file: String },
    /// There is nothing to show.
    NoSamples { file: String, why: NoSamples },
    /// What our recorder wrote into the file: why there are few samples, or a runtime lacks frames.
    FromRecorder(Name),
    /// Cgroups were asked for, and not recorded.
    NoCgroups { file: String },
    /// This share of an event has no symbol name. The costliest objects come first.
    Unnamed {
        event: Name,
        percent: f64,
        objects: Vec<UnnamedShare>,
    },
    /// This share of an event, or of all samples, needs `missing` and `others` of `object`.
    MissingDwarf {
        event: Option<Name>,
        percent: f64,
        object: Name,
        missing: MissingFile,
        others: usize,
    },
    /// Stacks lack their roots.
    CutStacks {
        count: u64,
        percent: f64,
        reason: StopReason,
        advice: Advice,
    },
    /// An event is the sum of those of a hybrid CPU's kinds of core.
    CoreSum { event: Name, parts: Vec<Name> },
    /// This share of waiting time has no stack. `were_sampled` says whether any switches were.
    UnknownWaits { percent: f64, were_sampled: bool },
    /// This share of waiting time has cut stacks, since it began before the recording.
    EarlierWaits { percent: f64 },
    /// This share of running time has no stack.
    UnknownRunning { percent: f64, why: Unsampled },
    /// Waits whose end is not in the recording.
    UnendedWaits { count: u64 },
    /// An event is left out, since it lacks the field that samples are weighed by.
    LacksField { event: Name, field: Name },
    /// Samples weigh nothing, since their field is below zero.
    NegativeValues { count: u64, field: Name },
    /// A pprof file has other values than the one that is shown.
    OtherValues {
        file: String,
        shown: Name,
        others: Vec<Name>,
    },
    /// A view of one event chose the busiest.
    OtherEvents {
        file: String,
        shown: Name,
        others: Vec<Name>,
    },
    /// One name stood for several events.
    EventsAdded { file: String, events: Vec<Name> },
    /// An event stands in for one of a similar name in an earlier file.
    EventTakenFor {
        file: String,
        event: Name,
        wanted: String,
    },
    /// A comparison takes an object for one of another name in the baseline.
    ObjectTakenFor {
        file: String,
        object: Name,
        baseline: Name,
    },
    /// The `other` file of a comparison lacks an event.
    NotCompared {
        event: Name,
        file: String,
        other: String,
    },
    /// Two events are compared although they differ.
    UnlikeEvents {
        events: [Name; 2],
        files: [String; 2],
        how: Unlike,
    },
    /// One of several files has only the sampled addresses.
    NoStacks { file: String },
    /// A source file was edited after the recording was made, or else after its binary was.
    StaleSource { path: Name, than_binary: bool },
    /// An annotated function needs a file of DWARF that is gone.
    NoInlined { object: Name, missing: MissingFile },
}

/// How two events differ.
#[derive(Clone, Copy, Debug)]
pub enum Unlike {
    /// For each, the only mode that it covers, if it does not cover both.
    Modes([Option<CpuMode>; 2]),
    /// One covers only one kind of core.
    Cores,
    /// They are different clocks.
    Clocks,
}

/// Why a profile has no entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoSamples {
    /// The file has samples, and the filters let none through.
    Filtered,
    /// The file is in another format, or [`Notice::FromRecorder`] follows.
    Unexplained,
    /// Only running was sampled.
    NothingRan,
    /// Running and waiting were sampled.
    NothingRanOrWaited,
}

/// Which running time samples cannot cover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unsampled {
    /// No event measures running.
    All,
    /// The event leaves out the kernel.
    Kernel,
    /// Only short threads and lost samples.
    Gaps,
}

/// The unnamed cost in the objects with one short name.
#[derive(Clone, Debug)]
pub struct UnnamedShare {
    /// That name.
    pub dso: Name,
    /// Of the event's total.
    pub percent: f64,
    /// What the search for its symbols found, if it is a file or code.
    pub why: Option<String>,
    /// The addresses are in no mapping.
    pub is_unmapped: bool,
}

/// How a recording was made, as far as remedies depend on that: nobody is told to use an option
/// that was in use, or one that cannot help them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Advice {
    /// `None` unless our recorder said.
    pub(crate) setup: Option<Setup>,
    /// The bytes of stack that the recording holds for each sample.
    pub(crate) kept_stack: u32,
    pub(crate) has_frequency: bool,
    /// A JVM ran without [`Advice::JAVA_FLAG`].
    pub(crate) has_plain_java: bool,
}

impl Notice {
    /// What is wrong with the file itself.
    pub fn of_file(recording: &Recording) -> Vec<Self> {
        let (file, tally) = (|| recording.name.clone(), &recording.tally);
        let advice = Advice::new(tally.setup, recording.events.iter().map(|it| &it.attr));
        let (first, last) = tally.sample_times.unwrap_or_default();
        let kinds = tally.records.iter();
        let unknown = kinds.filter(|(kind, _)| record_kind::name(**kind).is_none());
        let (count, bytes) = (unknown.map(|(_, count)| count).sum(), tally.aux_bytes);
        let unfinished = || tally.unfinished.then(|| Self::Unfinished { file: file() });
        let notices = [
            Self::of_damage(recording).or_else(unfinished),
            advice.lost(tally.lost(), tally.sample_count(), false),
            advice.throttled(tally.throttles, last - first),
            (bytes > 0).then_some(Self::AuxData { bytes }),
            (count > 0).then(|| Self::UnknownRecords {
                file: file(),
                count,
            }),
            (!recording.events.is_unambiguous()).then(|| Self::NoEventIds { file: file() }),
        ];
        notices.into_iter().flatten().collect()
    }

    /// The first of those, if the file is damaged.
    pub fn of_damage(recording: &Recording) -> Option<Self> {
        Some(Self::Damaged {
            damage: recording.tally.damage?,
            file: recording.name.clone(),
            lost_build_ids: recording.tally.lost_build_ids,
        })
    }
}

impl Advice {
    pub(crate) const JAVA_FLAG: &str = "-XX:+PreserveFramePointer";

    pub(crate) fn new<'a>(setup: Option<Setup>, attrs: impl Iterator<Item = &'a Attr>) -> Self {
        let mut advice = Self {
            setup,
            ..Self::default()
        };
        for attr in attrs {
            if attr.samples(sample_bit::STACK_USER) {
                advice.kept_stack = advice.kept_stack.max(attr.sample_stack_user);
            }
            advice.has_frequency |= attr.has(Flag::Freq);
        }
        advice
    }

    pub(crate) fn of(recording: &Recording, timeline: &Timeline) -> Self {
        let attrs = recording.events.iter().map(|event| &event.attr);
        let mut advice = Self::new(recording.tally.setup, attrs);
        let own_arguments = recording.features.command_line.iter();
        for object in timeline.objects.ids() {
            if let ObjectKind::Jit(image) = timeline.objects.key(object).kind {
                let arguments = timeline.command_lines_of(image.pid);
                advice.note_runtime(&image.program, arguments.chain(own_arguments.clone()));
            }
        }
        advice
    }

    /// Takes in a program that generated code, and whatever is known of its arguments.
    pub(crate) fn note_runtime<'a>(
        &mut self,
        program: &[u8],
        arguments: impl IntoIterator<Item = &'a Name>,
    ) {
        let flag = Self::JAVA_FLAG.as_bytes();
        let has_flag = |text: &Name| memchr::memmem::find(text, flag).is_some();
        self.has_plain_java |= program == b"java" && !arguments.into_iter().any(has_flag);
    }

    /// On `count` lost samples beside `kept` others, if that is notable.
    pub(crate) fn lost(self, count: u64, kept: u64, shed: bool) -> Option<Notice> {
        let (percent, advice) = (percent(count, count.saturating_add(kept)), self);
        (percent >= NOTABLE_PERCENT).then_some(Notice::Lost {
            count,
            percent,
            shed,
            advice,
        })
    }

    /// On `count` throttlings of busy CPUs in a recording that lasted `nanoseconds`.
    pub(crate) fn throttled(self, count: u64, nanoseconds: u64) -> Option<Notice> {
        let matters = count > 1 && is_notable(count.saturating_mul(THROTTLING), nanoseconds);
        matters.then_some(Notice::Throttled {
            count,
            advice: self,
        })
    }

    /// One for each notable reason for which stacks of `samples` samples were cut.
    pub(crate) fn cut_stacks(self, endings: Endings, samples: u64) -> impl Iterator<Item = Notice> {
        let counts = StopReason::ALL.into_iter().zip(endings);
        counts.filter_map(move |(reason, count)| {
            let (percent, advice) = (percent(count, samples), self);
            let matters = reason.is_cut() && count >= NOTABLE_CUTS && percent >= NOTABLE_PERCENT;
            matters.then_some(Notice::CutStacks {
                count,
                percent,
                reason,
                advice,
            })
        })
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Whether `part` is enough of `whole` to deserve a notice.
pub fn is_notable(part: u64, whole: u64) -> bool {
    percent(part, whole) >= NOTABLE_PERCENT
}
