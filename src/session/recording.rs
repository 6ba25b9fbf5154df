//! What is known about a recording apart from its samples.

use std::collections::BTreeMap;

use crate::base::{Arch, Name};
use crate::format::{
    Endian, EventTable, Features, FileHeader, Flag, Malformed, RawRecord, SampleId, Setup,
};

/// What is known about a recording apart from its samples and its tasks.
///
/// That is its events, and a tally of the records, losses and damage that the scan has met. A
/// file's header gives the events at once; a pipe gives them in its first records. The tally grows
/// with each window of the [`Session`](super::Session).
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// What to call it in messages.
    pub name: String,
    /// When the file was last written.
    pub modified: Option<std::time::SystemTime>,
    /// `None` in pipe mode.
    #[doc(hidden)]
    pub file_header: Option<FileHeader>,
    /// The byte order of its records.
    pub endian: Endian,
    /// What was sampled.
    pub events: EventTable,
    #[doc(hidden)]
    pub features: Features,
    /// What the scan has seen so far.
    pub tally: Tally,
}

/// What the scan has seen so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// The number of records of each type other than samples.
    pub records: BTreeMap<u32, u64>,
    /// The number of sample records of each event.
    pub samples: Vec<u64>,
    /// Samples whose id belongs to no event.
    pub(crate) strays: u64,
    /// The times of the first and last samples.
    pub sample_times: Option<(u64, u64)>,
    /// Records of any type that a full ring dropped.
    pub ring_losses: u64,
    /// Samples that events say they lost. These include those of full rings.
    pub sample_losses: u64,
    /// How often the kernel throttled sampling while a task ran. On an idle CPU no tick resets its
    /// count, so it is throttled at any rate, and only idle time is missed.
    pub throttles: u64,
    /// What our recorder had to work with.
    pub(crate) setup: Option<Setup>,
    /// Bytes of hardware trace, which we do not decode.
    pub aux_bytes: u64,
    /// Our recorder began it and has not ended it.
    pub unfinished: bool,
    /// It was recorded with `--off-cpu`.
    pub off_cpu: bool,
    /// When our recorder paused or ended sampling.
    pub stops: Vec<u64>,
    /// What our recorder said of why there are few samples or none.
    pub few_samples: Option<Name>,
    /// What it said of runtimes that it could not read.
    pub unread_runtimes: Vec<Name>,
    /// The header lists a table of build-ids that could not be read.
    pub lost_build_ids: bool,
    /// The first damage found.
    pub damage: Option<Damage>,
}

/// A place at which a recording is corrupt. Reading goes on at the next sound record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Damage {
    /// The number of the `data.N` file of a `--threads` directory that it is in.
    pub part: Option<u32>,
    /// The byte offset in the file or stream.
    pub offset: u64,
    /// What is wrong there.
    pub kind: DamageKind,
}

/// What is wrong with a recording. Of several at one offset, the first listed here is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum DamageKind {
    /// Its zstd stream is corrupt.
    #[error("its compressed data is corrupt, and what follows cannot be expanded")]
    BadCompression,
    /// It ends too early.
    #[error("it is cut short")]
    Cut,
    /// Its header never got the size of the data.
    #[error("its recorder did not finish it")]
    Unfinished,
    /// A record's size or contents are impossible.
    #[error("a record is corrupt")]
    BadRecord,
    /// A sample has an id that no event lists.
    #[error("a sample belongs to no event")]
    Stray,
    /// Its header points to the wrong places.
    #[error("its header is corrupt")]
    BadHeader,
    /// The sections after the data are missing or corrupt.
    #[error("its description of the machine and its build-ids is missing or corrupt")]
    BadFeatures,
}

impl Recording {
    /// The architecture of the machine that was recorded.
    pub fn arch(&self) -> Arch {
        // Pipes of old did not say, and were read where they were made.
        self.features
            .arch
            .as_ref()
            .map_or(Arch::host(), |arch| Arch::from_machine(arch))
    }

    /// Whether it says when threads came onto and left CPUs.
    pub fn has_switches(&self) -> bool {
        self.events
            .iter()
            .any(|event| event.attr.has(Flag::ContextSwitch))
    }

    pub(super) fn note_damage(&mut self, offset: u64, kind: DamageKind) {
        let part = None;
        self.tally.note_damage(Damage { part, offset, kind });
    }

    /// Who, when and where, for a record other than a sample.
    pub fn trailer_of(&self, raw: RawRecord) -> Result<SampleId, Malformed> {
        // A wrong id on a side-band record is no reason to lose a mapping.
        match self.events.get(self.events.event_of(raw).unwrap_or(0)) {
            Some(event) => SampleId::decode_trailer(raw, &event.attr),
            None => Ok(SampleId::default()),
        }
    }
}

impl Tally {
    /// How many records were lost. Both kinds of loss record cover the same drops, so they are
    /// never added.
    pub fn lost(&self) -> u64 {
        self.ring_losses.max(self.sample_losses)
    }

    /// The number of sample records of all events.
    pub fn sample_count(&self) -> u64 {
        self.samples.iter().sum()
    }

    pub(crate) fn note_damage(&mut self, damage: Damage) {
        self.damage = Some(self.damage.map_or(damage, |known| known.min(damage)));
    }
}
