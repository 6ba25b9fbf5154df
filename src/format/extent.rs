//! Whether a record's stated size agrees with its contents, which is the only check the format allows.

use super::attr::{Attr, Flag};
use super::bytes::{Endian, Writer};
use super::event_table::EventTable;
use super::frame::{RawRecord, record_kind as kind};
use super::sample::{Sample, SampleId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    /// It holds its fields. Bytes after them may be padding, or fields newer than we are.
    Whole,
    /// Its fields run past its end.
    Short,
    /// Its fields end after this many bytes, and other records follow inside it.
    Overlong(usize),
}

/// What follows a type's fixed fields.
enum Rest {
    Nothing,
    Text,
    Unknown,
}

/// The length of a type's fixed fields.
fn shape(kind: u32) -> (usize, Rest) {
    match kind {
        kind::SWITCH | kind::FINISHED_ROUND | kind::FINISHED_INIT => (0, Rest::Nothing),
        kind::LOST_SAMPLES | kind::SWITCH_CPU_WIDE => (8, Rest::Nothing),
        kind::LOST | kind::BPF_EVENT => (16, Rest::Nothing),
        kind::EXIT | kind::FORK | kind::THROTTLE | kind::UNTHROTTLE => (24, Rest::Nothing),
        kind::COMM | kind::CGROUP => (8, Rest::Text),
        kind::KSYMBOL => (16, Rest::Text),
        kind::MMAP => (32, Rest::Text),
        kind::MMAP2 => (64, Rest::Text),
        _ => (0, Rest::Unknown),
    }
}

impl RawRecord<'_> {
    /// `onward` starts with the record, and holds whatever is known to follow it.
    #[inline]
    pub(crate) fn extent(&self, onward: &[u8], events: &EventTable) -> Extent {
        let needed = match self.kind {
            kind::SAMPLE => match events.event_of(*self) {
                Some(event) => Sample::measure(*self, &events[event].attr).ok(),
                None => return Extent::Whole,
            },
            _ => self.measure(events.first().map(|event| &event.attr)),
        };
        match needed {
            Some(len)
                if len < self.bytes.len()
                    && Self::starts_plausibly(&onward[len..], self.endian) =>
            {
                Extent::Overlong(len)
            }
            Some(_) => Extent::Whole,
            None => Extent::Short,
        }
    }

    /// Its first `len` bytes, with that as their size.
    pub(crate) fn trimmed(&self, len: usize) -> Vec<u8> {
        let mut bytes = self.bytes[..len].to_vec();
        Writer::new(&mut bytes, self.endian).patch_u16(Self::HEADER_SIZE - 2, len as u16);
        bytes
    }

    /// The length that a record other than a sample needs, if its trailer is that of `attr`.
    fn measure(&self, attr: Option<&Attr>) -> Option<usize> {
        let (fixed, rest) = shape(self.kind);
        let after = self.body().rest().get(fixed..)?;
        let text = match rest {
            Rest::Nothing => 0,
            Rest::Text => memchr::memchr(0, after).unwrap_or(after.len()) + 1,
            Rest::Unknown => return Some(self.bytes.len()),
        };
        let has_trailer =
            |attr: &&Attr| attr.has(Flag::SampleIdAll) && self.kind < kind::FIRST_USER;
        let trailer = attr.filter(has_trailer).map_or(0, SampleId::trailer_len);
        Some(Self::HEADER_SIZE + fixed + text.next_multiple_of(8) + trailer)
    }

    /// Whether `bytes` start with a header that the kernel or perf could have written.
    pub(crate) fn starts_plausibly(bytes: &[u8], endian: Endian) -> bool {
        let Ok(Some((kind, _, size))) = Self::header(bytes, endian) else {
            return false;
        };
        let body = size - Self::HEADER_SIZE;
        let sized = match (kind, shape(kind)) {
            (kind::FIRST_USER.., (fixed, Rest::Nothing)) => body == fixed,
            (kind::FIRST_USER.., _) => body > 0,
            (_, (fixed, _)) => body >= fixed && size.is_multiple_of(8),
        };
        sized && kind::name(kind).is_some()
    }
}
