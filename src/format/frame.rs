//! The eight bytes that start every record.

use super::bytes::{Endian, Malformed, Reader, Writer};
use crate::base::CpuMode;

macro_rules! record_kinds {
    ($($name:ident = $number:literal,)*) => {
        /// The values of [`RawRecord::kind`].
        pub mod record_kind {
            $(#[doc = concat!("`PERF_RECORD_", stringify!($name), "`")] pub const $name: u32 = $number;)*

            /// The first type that perf writes, rather than the kernel.
            pub const FIRST_USER: u32 = 64;

            /// The name of a type that we know.
            pub fn name(kind: u32) -> Option<&'static str> {
                match kind {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

record_kinds! {
    MMAP = 1, LOST = 2, COMM = 3, EXIT = 4, THROTTLE = 5, UNTHROTTLE = 6, FORK = 7, READ = 8,
    SAMPLE = 9, MMAP2 = 10, AUX = 11, ITRACE_START = 12, LOST_SAMPLES = 13, SWITCH = 14,
    SWITCH_CPU_WIDE = 15, NAMESPACES = 16, KSYMBOL = 17, BPF_EVENT = 18, CGROUP = 19,
    TEXT_POKE = 20, AUX_OUTPUT_HW_ID = 21, CALLCHAIN_DEFERRED = 22,
    ATTR = 64, EVENT_TYPE = 65, TRACING_DATA = 66, BUILD_ID = 67, FINISHED_ROUND = 68,
    ID_INDEX = 69, AUXTRACE_INFO = 70, AUXTRACE = 71, AUXTRACE_ERROR = 72, THREAD_MAP = 73,
    CPU_MAP = 74, STAT_CONFIG = 75, STAT = 76, STAT_ROUND = 77, EVENT_UPDATE = 78, TIME_CONV = 79,
    FEATURE = 80, COMPRESSED = 81, FINISHED_INIT = 82, COMPRESSED2 = 83, BPF_METADATA = 84,
}

/// A record that has been delimited but not decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawRecord<'a> {
    /// Its type, a [`record_kind`].
    pub kind: u32,
    /// Its `PERF_RECORD_MISC_*` bits.
    pub misc: u16,
    /// The whole record, header included.
    pub bytes: &'a [u8],
    /// The byte order of its fields.
    pub endian: Endian,
}

impl<'a> RawRecord<'a> {
    /// The size of `perf_event_header`.
    pub const HEADER_SIZE: usize = 8;
    /// The largest size that the header can state, rounded down to whole words.
    pub const MAX_SIZE: usize = 0xfff8;

    /// The record at the start of `bytes`, or `None` if it is not all there.
    #[inline]
    pub fn first(bytes: &'a [u8], endian: Endian) -> Result<Option<Self>, Malformed> {
        Ok(Self::header(bytes, endian)?.and_then(|(kind, misc, size)| {
            Some(Self {
                kind,
                misc,
                bytes: bytes.get(..size)?,
                endian,
            })
        }))
    }

    /// The type, `misc` and size at the start of `bytes`.
    #[inline]
    pub(super) fn header(
        bytes: &[u8],
        endian: Endian,
    ) -> Result<Option<(u32, u16, usize)>, Malformed> {
        let Some(header) = bytes.first_chunk::<{ RawRecord::HEADER_SIZE }>() else {
            return Ok(None);
        };
        let mut r = Reader::new(header, endian);
        let (kind, misc, size) = (r.u32()?, r.u16()?, usize::from(r.u16()?));
        // Types are handed out one at a time, so one this far above the last is not a record.
        if size < Self::HEADER_SIZE || !(1..1024).contains(&kind) {
            return Err(Malformed);
        }
        Ok(Some((kind, misc, size)))
    }

    /// The records of a buffer, up to the first that is not whole.
    pub fn all(mut bytes: &'a [u8], endian: Endian) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let record = Self::first(bytes, endian).ok()??;
            bytes = &bytes[record.bytes.len()..];
            Some(record)
        })
    }

    /// Everything after the header.
    #[inline]
    #[doc(hidden)]
    pub fn body(&self) -> Reader<'a> {
        Reader::new(&self.bytes[Self::HEADER_SIZE..], self.endian)
    }

    /// The privilege level that `misc` gives.
    #[inline]
    pub fn mode(&self) -> CpuMode {
        Self::mode_of(self.misc)
    }

    #[inline]
    pub(super) fn mode_of(misc: u16) -> CpuMode {
        CpuMode::from_number(misc as u8 & 7)
    }

    /// How many bytes follow this record without being counted in its size.
    #[inline]
    pub fn payload_len(&self) -> u64 {
        match self.kind {
            record_kind::AUXTRACE => self.body().u64().unwrap_or(0),
            record_kind::TRACING_DATA => self.body().u32().map_or(0, u64::from),
            _ => 0,
        }
    }

    /// The zstd bytes of a compressed record that `bytes` holds only the start of.
    pub(crate) fn cut_compressed_piece(bytes: &'a [u8], endian: Endian) -> Option<&'a [u8]> {
        match (
            Self::first(bytes, endian),
            Reader::new(bytes, endian).u32().ok()?,
        ) {
            (Ok(None), record_kind::COMPRESSED) => bytes.get(Self::HEADER_SIZE..),
            (Ok(None), record_kind::COMPRESSED2) => bytes.get(Self::HEADER_SIZE + 8..),
            _ => None,
        }
    }

    pub(super) fn flag(&self, mask: u16) -> bool {
        self.misc & mask != 0
    }
}

/// Appends a record whose body `fill` writes. A body too large for a record appends nothing.
#[inline]
pub(super) fn write_record(
    w: &mut Writer,
    kind: u32,
    misc: u16,
    fill: impl FnOnce(&mut Writer),
) -> Result<(), TooLarge> {
    let start = w.len();
    fill(w.u32(kind).u16(misc).u16(0));
    let mut size = w.len() - start;
    // Padding would become part of the zstd stream.
    if kind != record_kind::COMPRESSED {
        size = size.next_multiple_of(8);
    }
    let fits = u16::try_from(size).map_err(|_| TooLarge);
    w.resize(start + fits.map_or(0, usize::from));
    fits.map(|size| w.patch_u16(start + 6, size))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record would be larger than 64 KiB")]
#[doc(hidden)]
pub struct TooLarge;
