//! Every record that we act on, other than samples.

use super::attr::Attr;
use super::build_ids::BuildIdEntry;
use super::bytes::{Malformed, Reader, Words, Writer, until_nul};
use super::frame::{RawRecord, TooLarge, record_kind as kind, write_record};
use super::note::Note;
use super::sample::SampleId;
use crate::base::{BuildId, CpuMode, Identity, Version};

const PERF_RECORD_MISC_MMAP_DATA: u16 = 1 << 13;
const PERF_RECORD_MISC_COMM_EXEC: u16 = 1 << 13;
const PERF_RECORD_MISC_FORK_EXEC: u16 = 1 << 13;
const PERF_RECORD_MISC_SWITCH_OUT: u16 = 1 << 13;
const PERF_RECORD_MISC_SWITCH_OUT_PREEMPT: u16 = 1 << 14;
const PERF_RECORD_MISC_MMAP_BUILD_ID: u16 = 1 << 14;
/// perf's own, for samples that its BPF filter dropped.
const PERF_RECORD_MISC_LOST_SAMPLES_BPF: u16 = 1 << 15;
const KSYMBOL_UNREGISTER: u16 = 1;
const UPDATE_NAME: u64 = 2;
/// In the byte after a zero build-id length: the 20 bytes are a content hash.
const CONTENT_IDENTITY: u8 = 1;
/// In the same byte, it says that a [`Version`]'s stamp follows the padded path.
const STAMP_FOLLOWS: u8 = b'v';
/// Names are repeated on every line of output, so they are cut well above the kernel's own limits.
const COMM_LIMIT: usize = 256;
const PATH_LIMIT: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    Mmap(Mmap<'a>),
    Comm {
        pid: u32,
        tid: u32,
        comm: &'a [u8],
        exec: bool,
    },
    /// `synthesized` marks a task that already ran, whose maps follow in full.
    Fork {
        task: Task,
        synthesized: bool,
    },
    Exit(Task),
    Lost {
        id: u64,
        count: u64,
    },
    LostSamples {
        count: u64,
        filtered: bool,
    },
    Throttle {
        time: u64,
        id: u64,
        stream_id: u64,
        throttled: bool,
    },
    /// `other` is the pid and tid on the far side, known when a whole CPU is traced.
    Switch {
        out: bool,
        preempted: bool,
        other: Option<(u32, u32)>,
    },
    Ksymbol {
        address: u64,
        len: u32,
        kind: u16,
        unregister: bool,
        name: &'a [u8],
    },
    Cgroup {
        id: u64,
        path: &'a [u8],
    },
    DeferredCallchain {
        cookie: u64,
        frames: Words<'a>,
    },
    Attr {
        attr: Attr,
        ids: Words<'a>,
    },
    /// Announces `len` bytes that follow the record.
    TracingData {
        len: u32,
    },
    BuildId(BuildIdEntry),
    EventName {
        id: u64,
        name: &'a [u8],
    },
    Feature {
        number: u64,
        payload: &'a [u8],
    },
    /// A piece of the recording's one zstd stream.
    Compressed(&'a [u8]),
    FinishedRound,
    FinishedInit,
    Note(Note),
    /// A sample, or a record that changes no result.
    Other {
        kind: u32,
        misc: u16,
        body: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub pid: u32,
    pub ppid: u32,
    pub tid: u32,
    pub ptid: u32,
    pub time: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub mode: CpuMode,
    /// Not executable.
    pub data: bool,
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub len: u64,
    pub pgoff: u64,
    /// What MMAP2 adds to MMAP.
    pub extended: Option<MmapExtension>,
    pub path: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MmapExtension {
    pub file: FileId,
    pub prot: u32,
    pub flags: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    Identity(Identity),
}

impl FileId {
    pub const NONE: Self = Self::Inode {
        major: 0,
        minor: 0,
        inode: 0,
        generation: 0,
    };
}

fn text<'a>(r: &Reader<'a>, limit: usize) -> &'a [u8] {
    until_nul(&r.rest()[..r.rest().len().min(limit)])
}

impl<'a> Record<'a> {
    pub fn decode(raw: RawRecord<'a>) -> Result<Self, Malformed> {
        let r = &mut raw.body();
        let other = Self::Other {
            kind: raw.kind,
            misc: raw.misc,
            body: r.rest(),
        };
        Ok(match raw.kind {
            kind::MMAP | kind::MMAP2 => Self::Mmap(Mmap::decode(raw)?),
            kind::COMM => Self::Comm {
                pid: r.u32()?,
                tid: r.u32()?,
                comm: text(r, COMM_LIMIT),
                exec: raw.flag(PERF_RECORD_MISC_COMM_EXEC),
            },
            kind::FORK => Self::Fork {
                task: Task::decode(r)?,
                synthesized: raw.flag(PERF_RECORD_MISC_FORK_EXEC),
            },
            kind::EXIT => Self::Exit(Task::decode(r)?),
            kind::LOST => Self::Lost {
                id: r.u64()?,
                count: r.u64()?,
            },
            kind::LOST_SAMPLES => Self::LostSamples {
                count: r.u64()?,
                filtered: raw.flag(PERF_RECORD_MISC_LOST_SAMPLES_BPF),
            },
            kind::THROTTLE | kind::UNTHROTTLE => Self::Throttle {
                time: r.u64()?,
                id: r.u64()?,
                stream_id: r.u64()?,
                throttled: raw.kind == kind::THROTTLE,
            },
            kind::SWITCH | kind::SWITCH_CPU_WIDE => Self::Switch {
                out: raw.flag(PERF_RECORD_MISC_SWITCH_OUT),
                preempted: raw.flag(PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
                other: match raw.kind {
                    kind::SWITCH => None,
                    _ => Some((r.u32()?, r.u32()?)),
                },
            },
            kind::KSYMBOL => Self::Ksymbol {
                address: r.u64()?,
                len: r.u32()?,
                kind: r.u16()?,
                unregister: r.u16()? & KSYMBOL_UNREGISTER != 0,
                name: text(r, PATH_LIMIT),
            },
            kind::CGROUP => Self::Cgroup {
                id: r.u64()?,
                path: text(r, PATH_LIMIT),
            },
            kind::CALLCHAIN_DEFERRED => {
                let (cookie, count) = (r.u64()?, r.u64()?);
                Self::DeferredCallchain {
                    cookie,
                    frames: r.words(count)?,
                }
            }
            kind::ATTR => {
                let size = Attr::declared_size(r.rest(), raw.endian).ok_or(Malformed)?;
                let attr = Attr::decode(r.take(size)?, raw.endian);
                Self::Attr {
                    attr,
                    ids: Words::new(r.rest(), raw.endian),
                }
            }
            kind::EVENT_TYPE => Note::decode(r)?.map_or(other, Self::Note),
            kind::TRACING_DATA => Self::TracingData { len: r.u32()? },
            kind::BUILD_ID => BuildIdEntry::decode(raw.misc, r)?.map_or(other, Self::BuildId),
            kind::EVENT_UPDATE if r.u64()? == UPDATE_NAME => Self::EventName {
                id: r.u64()?,
                name: until_nul(r.rest()),
            },
            kind::FEATURE => Self::Feature {
                number: r.u64()?,
                payload: r.rest(),
            },
            kind::COMPRESSED => Self::Compressed(r.rest()),
            kind::COMPRESSED2 => {
                let len = usize::try_from(r.u64()?).map_err(|_| Malformed)?;
                Self::Compressed(r.take(len)?)
            }
            kind::FINISHED_ROUND => Self::FinishedRound,
            kind::FINISHED_INIT => Self::FinishedInit,
            _ => other,
        })
    }

    /// Appends the record. The kernel's types end in those fields of `id` that `attr` selects.
    pub fn encode(&self, attr: &Attr, id: &SampleId, w: &mut Writer) -> Result<(), TooLarge> {
        let (kind, misc) = self.kind_and_misc();
        write_record(w, kind, misc, |w| {
            self.encode_body(w);
            if kind < kind::FIRST_USER && !matches!(self, Self::Other { .. }) {
                id.encode_trailer(attr, w);
            }
        })
    }

    /// Appends a record of one of perf's own types, which have no trailer.
    pub fn encode_bare(&self, w: &mut Writer) -> Result<(), TooLarge> {
        self.encode(&Attr::default(), &SampleId::default(), w)
    }

    fn kind_and_misc(&self) -> (u32, u16) {
        let bit = |on: &bool, mask: u16| u16::from(*on) * mask;
        match self {
            Self::Mmap(map) => {
                let misc = map.mode as u16 | bit(&map.data, PERF_RECORD_MISC_MMAP_DATA);
                match map.extended.map(|extension| extension.file) {
                    None => (kind::MMAP, misc),
                    Some(FileId::Inode { .. }) => (kind::MMAP2, misc),
                    Some(FileId::Identity(_)) => {
                        (kind::MMAP2, misc | PERF_RECORD_MISC_MMAP_BUILD_ID)
                    }
                }
            }
            Self::Comm { exec, .. } => (kind::COMM, bit(exec, PERF_RECORD_MISC_COMM_EXEC)),
            Self::Fork { synthesized, .. } => {
                (kind::FORK, bit(synthesized, PERF_RECORD_MISC_FORK_EXEC))
            }
            Self::Exit(_) => (kind::EXIT, 0),
            Self::Lost { .. } => (kind::LOST, 0),
            Self::LostSamples { filtered, .. } => (
                kind::LOST_SAMPLES,
                bit(filtered, PERF_RECORD_MISC_LOST_SAMPLES_BPF),
            ),
            Self::Throttle {
                throttled: true, ..
            } => (kind::THROTTLE, 0),
            Self::Throttle { .. } => (kind::UNTHROTTLE, 0),
            Self::Switch {
                out,
                preempted,
                other,
            } => (
                other.map_or(kind::SWITCH, |_| kind::SWITCH_CPU_WIDE),
                bit(out, PERF_RECORD_MISC_SWITCH_OUT)
                    | bit(preempted, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
            ),
            Self::Ksymbol { .. } => (kind::KSYMBOL, 0),
            Self::Cgroup { .. } => (kind::CGROUP, 0),
            Self::DeferredCallchain { .. } => (kind::CALLCHAIN_DEFERRED, CpuMode::User as u16),
            Self::Attr { .. } => (kind::ATTR, 0),
            Self::TracingData { .. } => (kind::TRACING_DATA, 0),
            Self::BuildId(entry) => (kind::BUILD_ID, entry.misc()),
            Self::EventName { .. } => (kind::EVENT_UPDATE, 0),
            Self::Feature { .. } => (kind::FEATURE, 0),
            Self::Compressed(_) => (kind::COMPRESSED, 0),
            Self::FinishedRound => (kind::FINISHED_ROUND, 0),
            Self::FinishedInit => (kind::FINISHED_INIT, 0),
            Self::Note(_) => (kind::EVENT_TYPE, 0),
            Self::Other { kind, misc, .. } => (*kind, *misc),
        }
    }

    fn encode_body<'w, 'b>(&self, w: &'w mut Writer<'b>) -> &'w mut Writer<'b> {
        match *self {
            Self::Mmap(ref map) => map.encode(w),
            Self::Comm { pid, tid, comm, .. } => w.u32(pid).u32(tid).padded_string(comm, 8),
            Self::Fork { task, .. } | Self::Exit(task) => w
                .u32(task.pid)
                .u32(task.ppid)
                .u32(task.tid)
                .u32(task.ptid)
                .u64(task.time),
            Self::Lost { id, count } => w.u64(id).u64(count),
            Self::LostSamples { count, .. } => w.u64(count),
            Self::Throttle {
                time,
                id,
                stream_id,
                ..
            } => w.u64(time).u64(id).u64(stream_id),
            Self::Switch {
                other: Some((pid, tid)),
                ..
            } => w.u32(pid).u32(tid),
            Self::Ksymbol {
                address,
                len,
                kind,
                unregister,
                name,
            } => w
                .u64(address)
                .u32(len)
                .u16(kind)
                .u16(unregister.into())
                .padded_string(name, 8),
            Self::Cgroup { id, path } => w.u64(id).padded_string(path, 8),
            Self::DeferredCallchain { cookie, frames } => {
                w.u64(cookie).u64(frames.len() as u64).words(frames)
            }
            Self::Attr { ref attr, ids } => {
                // Older perfs look for the ids at the end of their own attr, so it is not shortened.
                attr.encode(Attr::FILE_SIZE, w);
                w.words(ids)
            }
            Self::TracingData { len } => w.u32(len),
            Self::BuildId(ref entry) => entry.encode_body(w),
            Self::EventName { id, name } => w.u64(UPDATE_NAME).u64(id).padded_string(name, 8),
            Self::Feature { number, payload } => w.u64(number).bytes(payload),
            Self::Note(ref note) => note.encode(w),
            Self::Compressed(body) | Self::Other { body, .. } => w.bytes(body),
            Self::Switch { other: None, .. } | Self::FinishedRound | Self::FinishedInit => w,
        }
    }
}

impl Task {
    fn decode(r: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self {
            pid: r.u32()?,
            ppid: r.u32()?,
            tid: r.u32()?,
            ptid: r.u32()?,
            time: r.u64()?,
        })
    }
}

/// A runtime announces its jitdump by mapping it.
pub(crate) fn is_jitdump(path: &[u8]) -> bool {
    let base_name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    base_name.starts_with(b"jit-") && base_name.ends_with(b".dump")
}

impl<'a> Mmap<'a> {
    pub fn identity(&self) -> Option<Identity> {
        match self.extended?.file {
            FileId::Identity(identity) => Some(identity),
            FileId::Inode { .. } => None,
        }
    }

    /// Whether no file on a disk is behind it.
    pub fn is_anonymous(&self) -> bool {
        let prefixes = [
            "//anon",
            "/dev/zero",
            "/anon_hugepage",
            "/SYSV",
            "[stack",
            "[heap]",
            "[anon",
        ];
        (prefixes.iter()).any(|prefix| self.path.starts_with(prefix.as_bytes()))
    }

    pub fn holds_generated_code(&self) -> bool {
        let may_execute = |extension: MmapExtension| extension.prot & libc::PROT_EXEC as u32 != 0;
        // A JIT that never has code both writable and executable maps one memfd twice.
        let is_shared_memfd =
            || self.is_shared() && self.path.starts_with(b"/memfd:") && self.identity().is_none();
        self.extended.map_or(!self.data, may_execute) && (self.is_anonymous() || is_shared_memfd())
    }

    pub fn is_shared(&self) -> bool {
        (self.extended).is_some_and(|extension| extension.flags & libc::MAP_SHARED as u32 != 0)
    }

    fn decode(raw: RawRecord<'a>) -> Result<Self, Malformed> {
        let r = &mut raw.body();
        Ok(Self {
            mode: raw.mode(),
            data: raw.flag(PERF_RECORD_MISC_MMAP_DATA),
            pid: r.u32()?,
            tid: r.u32()?,
            start: r.u64()?,
            len: r.u64()?,
            pgoff: r.u64()?,
            extended: match raw.kind {
                kind::MMAP => None,
                _ => Some(MmapExtension {
                    file: FileId::decode(r, raw.flag(PERF_RECORD_MISC_MMAP_BUILD_ID))?,
                    prot: r.u32()?,
                    flags: r.u32()?,
                }),
            },
            path: text(r, PATH_LIMIT),
        })
    }

    fn encode<'w, 'b>(&self, w: &'w mut Writer<'b>) -> &'w mut Writer<'b> {
        w.u32(self.pid)
            .u32(self.tid)
            .u64(self.start)
            .u64(self.len)
            .u64(self.pgoff);
        if let Some(MmapExtension { file, prot, flags }) = self.extended {
            match file {
                FileId::Inode {
                    major,
                    minor,
                    inode,
                    generation,
                } => w.u32(major).u32(minor).u64(inode).u64(generation),
                FileId::Identity(Identity::BuildId(id)) => w
                    .bytes(&[id.as_bytes().len() as u8, 0, 0, 0])
                    .bytes(&id.padded()),
                FileId::Identity(Identity::Versioned(id, _)) => w
                    .bytes(&[id.as_bytes().len() as u8, STAMP_FOLLOWS, 0, 0])
                    .bytes(&id.padded()),
                FileId::Identity(Identity::Content(id)) => {
                    w.bytes(&[0, CONTENT_IDENTITY, 0, 0]).bytes(&id.padded())
                }
            };
            w.u32(prot).u32(flags);
        }
        w.padded_string(self.path, 8);
        // Other readers take it for more of the path's padding.
        match self.identity().and_then(Identity::version) {
            Some(version) => w.u64(version.stamp),
            None => w,
        }
    }
}

/// `r` is at a mapping's protection and flags, which the path follows.
fn stamp_after_path(r: &Reader) -> Option<u64> {
    let mut r = *r;
    r.take(8).ok()?;
    r.take((text(&r, PATH_LIMIT).len() + 1).next_multiple_of(8))
        .ok()?;
    r.u64().ok()
}

impl FileId {
    fn decode(r: &mut Reader, has_build_id: bool) -> Result<Self, Malformed> {
        if !has_build_id {
            let (major, minor) = (r.u32()?, r.u32()?);
            return Ok(Self::Inode {
                major,
                minor,
                inode: r.u64()?,
                generation: r.u64()?,
            });
        }
        let (len, spelling, _) = (r.u8()?, r.u8()?, r.u16()?);
        let id = r.take(BuildId::MAX_LEN)?;
        let identity = match (len, spelling) {
            (0, CONTENT_IDENTITY) => BuildId::new(id).map(Identity::Content),
            _ => id.get(..usize::from(len)).and_then(BuildId::new).map(
                |id| match stamp_after_path(r).filter(|_| spelling == STAMP_FOLLOWS) {
                    Some(stamp) => Identity::Versioned(
                        id,
                        Version {
                            stamp,
                            digest: None,
                        },
                    ),
                    None => Identity::BuildId(id),
                },
            ),
        };
        Ok(identity.map_or(Self::NONE, Self::Identity))
    }
}
