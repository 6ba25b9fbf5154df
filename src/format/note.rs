//! Our own records. They are stored as the retired EVENT_TYPE record, which every perf skips, so they
//! work in files and pipes alike and survive a killed recorder.

use super::bytes::{Endian, Malformed, Reader, Writer, until_nul};
use super::event_table::EventTable;
use super::frame::{RawRecord, record_kind};
use super::sample::Sample;
use crate::base::{BuildId, Identity, Name, Runtime, RuntimeFrame, RuntimeLocation};

const MAGIC: &[u8] = b"reperf\0\0";
/// The size of the EVENT_TYPE body, below which a reader may refuse it.
const MIN_BODY: usize = 72;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// The first record of a recording of ours.
    Begin,
    /// The last record. `Begin` without `End` means that the recorder was killed or still runs.
    End,
    /// The cache holds a copy of a process's JIT file. Only version 1 wrote it. A later note replaces an earlier one.
    JitFile {
        pid: u32,
        dump: bool,
        path: Name,
        identity: Identity,
    },
    /// The arguments, separated by NULs, of the program that `pid` was running at `time`.
    CommandLine {
        pid: u32,
        time: u64,
        arguments: Name,
    },
    /// Sampling paused or ended at `time`, which is when waits that are still open end.
    Stopped {
        time: u64,
    },
    /// Mappings that were written with the `provisional` id are of the file whose hash is `hash`.
    /// A large file is hashed only once it is hit, which is after its mapping was written.
    Hashed {
        provisional: BuildId,
        hash: BuildId,
    },
    /// The switch records are there to show waiting time.
    OffCpu,
    Setup(Setup),
    /// The program that `pid` runs as this file begins was started at `time`.
    Started {
        pid: u32,
        time: u64,
    },
    /// More of the records that name the generated code of the image that `pid` began at `started`.
    JitRecords {
        pid: u32,
        started: u64,
        /// They are from its jitdump, not from its perf map file.
        dump: bool,
        bytes: Name,
    },
    /// Some generated code is named only after its samples.
    JitRecordsFollow,
    ThreadState(ThreadState),
    /// Why the recording has few samples or none, as the recorder told its user.
    FewSamples {
        why: Name,
    },
    /// What the samples from here on mean by a [`StackPart::Location`](super::StackPart).
    RuntimeLocation {
        number: u32,
        location: RuntimeLocation,
    },
    /// What could not be read of a runtime and why, as the recorder told its user.
    UnreadRuntime {
        why: Name,
    },
}

/// What a thread was doing at a time for which this file has no switch record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadState {
    pub pid: u32,
    pub tid: u32,
    /// Where it ran last.
    pub cpu: u32,
    pub time: u64,
    pub activity: Activity,
    /// Empty, or a whole sample record with the stack on which it left its CPU. That is no
    /// occurrence of the sample's event, and it keeps the time at which the stack was taken.
    pub sample: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// With a sample, it is about to leave its CPU.
    Running = 0,
    Blocked = 1,
    Preempted = 2,
    /// It may still switch on its way out, and its last switch is not a wait.
    Exited = 3,
    /// It came onto a CPU that is not recorded.
    Elsewhere = 4,
}

impl ThreadState {
    /// The longest sample that fits.
    pub const MAX_SAMPLE: usize = RawRecord::MAX_SIZE - 64;

    /// `None` if `raw` is any other record.
    pub fn of(raw: RawRecord) -> Option<Self> {
        let note = (raw.kind == record_kind::EVENT_TYPE).then(|| Note::decode(&mut raw.body()));
        match note? {
            Ok(Some(Note::ThreadState(state))) => Some(state),
            _ => None,
        }
    }

    /// Its sample, and the place in `events` of the event whose layout that has.
    pub fn decode_sample(
        &self,
        events: &EventTable,
        endian: Endian,
    ) -> Option<(usize, Sample<'_>)> {
        let raw = RawRecord::first(&self.sample, endian).ok()??;
        let event = events.event_of(raw)?;
        Some((event, Sample::decode(raw, &events[event].attr).ok()?))
    }

    fn decode(pid: u32, r: &mut Reader) -> Result<Option<Self>, Malformed> {
        let (tid, cpu, time) = (r.u32()?, r.u32()?, r.u64()?);
        let activity = match r.u32()? {
            0 => Activity::Running,
            1 => Activity::Blocked,
            2 => Activity::Preempted,
            3 => Activity::Exited,
            4 => Activity::Elsewhere,
            _ => return Ok(None),
        };
        let len = r.u32()?;
        Ok(Some(Self {
            pid,
            tid,
            cpu,
            time,
            activity,
            sample: r.take(len as usize)?.into(),
        }))
    }
}

/// What the recorder had to work with, which the attrs do not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    /// The bytes of stack that came with each sample. Zero if the kernel walked the stacks.
    pub stack_copy: u32,
    pub reach: Reach,
    /// The limit on locked memory allowed no larger rings.
    pub is_at_locked_limit: bool,
}

/// Whether stacks were read past the end of their copies, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Pages = 0,
    NeedsPrivilege = 1,
    NeedsKernel = 2,
    /// Readers unwind, and have only the copies.
    KeptStacks = 3,
    /// A program on a tracepoint would run for all of its users.
    Tracepoints = 4,
    NeedsDescriptors = 5,
}

impl Note {
    /// The most that one [`Note::JitRecords`] holds.
    pub const MAX_JIT_BYTES: usize = 60 << 10;

    /// `None` for a real EVENT_TYPE record, or a note of a later version.
    pub(super) fn decode(r: &mut Reader) -> Result<Option<Self>, Malformed> {
        if r.take(MAGIC.len()) != Ok(MAGIC) {
            return Ok(None);
        }
        let (tag, pid) = (r.u32()?, r.u32()?);
        Ok(Some(match tag {
            1 => Self::Begin,
            2 => Self::End,
            3 | 4 => {
                let id = BuildId::new(r.take(BuildId::MAX_LEN)?).ok_or(Malformed)?;
                let path = until_nul(r.rest()).into();
                Self::JitFile {
                    pid,
                    dump: tag == 4,
                    path,
                    identity: Identity::Content(id),
                }
            }
            5 => {
                let (time, len) = (r.u64()?, r.u32()?);
                Self::CommandLine {
                    pid,
                    time,
                    arguments: r.take(len as usize)?.into(),
                }
            }
            6 => Self::Stopped { time: r.u64()? },
            7 => {
                let mut id = || BuildId::new(r.take(BuildId::MAX_LEN)?).ok_or(Malformed);
                Self::Hashed {
                    provisional: id()?,
                    hash: id()?,
                }
            }
            8 => Self::OffCpu,
            9 => Self::Setup(Setup {
                stack_copy: r.u32()?,
                reach: match r.u8()? {
                    0 => Reach::Pages,
                    1 => Reach::NeedsPrivilege,
                    3 => Reach::KeptStacks,
                    4 => Reach::Tracepoints,
                    5 => Reach::NeedsDescriptors,
                    _ => Reach::NeedsKernel,
                },
                is_at_locked_limit: r.u8()? != 0,
            }),
            10 => Self::Started {
                pid,
                time: r.u64()?,
            },
            11 | 12 => {
                let (started, len) = (r.u64()?, r.u32()?);
                Self::JitRecords {
                    pid,
                    started,
                    dump: tag == 12,
                    bytes: r.take(len as usize)?.into(),
                }
            }
            13 => Self::JitRecordsFollow,
            20 => return Ok(ThreadState::decode(pid, r)?.map(Self::ThreadState)),
            21 => Self::FewSamples {
                why: until_nul(r.rest()).into(),
            },
            22 => return Self::decode_location(r),
            23 => Self::UnreadRuntime {
                why: until_nul(r.rest()).into(),
            },
            _ => return Ok(None),
        }))
    }

    fn decode_location(r: &mut Reader) -> Result<Option<Self>, Malformed> {
        let (number, runtime, count) = (r.u32()?, r.u32()?, r.u32()?);
        let runtime = match (runtime, count) {
            (_, 0) => return Err(Malformed),
            (0, _) => Runtime::Python,
            (1, _) => Runtime::Java,
            _ => return Ok(None),
        };
        let text = |r: &mut Reader| r.u16().and_then(|len| r.take(len.into())).map(Name::from);
        let object = text(r)?;
        let frames = (0..count).map(|_| {
            Ok(RuntimeFrame {
                first_line: r.u32()?,
                line: r.u32()?,
                name: text(r)?,
                file: text(r)?,
            })
        });
        let location = RuntimeLocation {
            runtime,
            object,
            frames: frames.collect::<Result<_, _>>()?,
        };
        Ok(Some(Self::RuntimeLocation { number, location }))
    }

    /// Whether a location's note fits in a record.
    pub fn has_room_for(location: &RuntimeLocation) -> bool {
        let frames = location
            .frames
            .iter()
            .map(|it| 12 + it.name.len() + it.file.len());
        location.object.len() + frames.sum::<usize>() <= Self::MAX_JIT_BYTES
    }

    pub(super) fn encode<'w, 'b>(&self, w: &'w mut Writer<'b>) -> &'w mut Writer<'b> {
        let start = w.len();
        w.bytes(MAGIC);
        match self {
            Self::Begin => w.u32(1).u32(0),
            Self::End => w.u32(2).u32(0),
            Self::OffCpu => w.u32(8).u32(0),
            Self::Setup(setup) => (w.u32(9).u32(0).u32(setup.stack_copy))
                .bytes(&[setup.reach as u8, setup.is_at_locked_limit.into()]),
            Self::JitFile {
                pid,
                dump,
                path,
                identity,
            } => {
                w.u32(3 + u32::from(*dump)).u32(*pid);
                w.bytes(&identity.id().padded()).padded_string(path, 1)
            }
            Self::CommandLine {
                pid,
                time,
                arguments,
            } => w
                .u32(5)
                .u32(*pid)
                .u64(*time)
                .u32(arguments.len() as u32)
                .bytes(arguments),
            Self::Started { pid, time } => w.u32(10).u32(*pid).u64(*time),
            Self::JitRecords {
                pid,
                started,
                dump,
                bytes,
            } => (w.u32(11 + u32::from(*dump)).u32(*pid).u64(*started))
                .u32(bytes.len() as u32)
                .bytes(bytes),
            Self::JitRecordsFollow => w.u32(13).u32(0),
            Self::ThreadState(state) => (w.u32(20).u32(state.pid).u32(state.tid).u32(state.cpu))
                .u64(state.time)
                .u32(state.activity as u32)
                .u32(state.sample.len() as u32)
                .bytes(&state.sample),
            Self::FewSamples { why } => w.u32(21).u32(0).padded_string(why, 1),
            Self::RuntimeLocation { number, location } => {
                let text = |w: &mut Writer, text: &Name| _ = w.u16(text.len() as u16).bytes(text);
                w.u32(22).u32(0).u32(*number).u32(location.runtime as u32);
                text(w.u32(location.frames.len() as u32), &location.object);
                for frame in &location.frames {
                    text(w.u32(frame.first_line).u32(frame.line), &frame.name);
                    text(w, &frame.file);
                }
                &mut *w
            }
            Self::UnreadRuntime { why } => w.u32(23).u32(0).padded_string(why, 1),
            Self::Stopped { time } => w.u32(6).u32(0).u64(*time),
            Self::Hashed { provisional, hash } => w
                .u32(7)
                .u32(0)
                .bytes(&provisional.padded())
                .bytes(&hash.padded()),
        };
        w.resize(w.len().max(start + MIN_BODY));
        w
    }
}
