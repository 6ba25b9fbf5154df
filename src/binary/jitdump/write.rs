//! Writes jitdump records: those that a recording needs of a dump, and those made from a map.

use std::ops::Range;

use gimli::{Endianity, RunTimeEndian};

use super::{CODE_LOAD, CODE_MOVE, DEBUG_INFO, HEADER_SIZE, MAGIC, RECORD_HEADER_SIZE};
use super::{Contents, JitDump};

impl JitDump {
    /// Reads records that [`JitDump::put_name`] wrote.
    pub(crate) fn of_names(records: &[u8]) -> Option<Self> {
        let mut header = [0; HEADER_SIZE];
        header[..4].copy_from_slice(&MAGIC.to_le_bytes());
        Self::parse(Contents::Owned([&header, records].concat()))
    }

    /// Appends a record that names `addresses` from `time` on. An empty name says that they have none.
    pub(crate) fn put_name(time: u64, addresses: Range<u64>, name: &[u8], out: &mut Vec<u8>) {
        let Range { start, end } = addresses;
        let name = &name[..memchr::memchr(0, name).unwrap_or(name.len())];
        let numbers = [0, start, start, end - start, 0];
        let endian = RunTimeEndian::Little;
        put(endian, (CODE_LOAD, time), &numbers, &[name, &[0]], out);
    }

    /// Appends the records of the code for whose addresses `is_wanted` holds, after a header if
    /// `out` is empty. A process that was `forked` from the dump's gets what was there by then, and
    /// what came later into the memory that they have `shared`.
    pub(crate) fn extract(
        &self,
        forked: Option<u64>,
        shared: &[Range<u64>],
        is_wanted: impl Fn(Range<u64>) -> bool,
        out: &mut Vec<u8>,
    ) {
        if out.is_empty() {
            out.extend_from_slice(&self.contents[..HEADER_SIZE]);
            self.endian.write_u32(&mut out[8..12], HEADER_SIZE as u32);
        }
        let part = |range: &Range<usize>| &self.contents[range.clone()];
        for load in &self.loads {
            let (time, start, size, first) = (load.time, load.start, load.size, load.first_start);
            let is_seen = forked.is_none_or(|forked| time <= forked)
                || shared.iter().any(|shared| shared.contains(&start));
            if !is_seen || !is_wanted(start..start.saturating_add(size)) {
                continue;
            }
            let (endian, index) = (self.endian, out.len() as u64);
            if !load.lines.is_empty() {
                put(
                    endian,
                    (DEBUG_INFO, time),
                    &[first],
                    &[part(&load.lines)],
                    out,
                );
            }
            // Lines refer to where code was loaded, so moved code is loaded there with no size.
            let code = [part(&load.name), &[0], part(&load.code)];
            let loaded = if start == first { size } else { 0 };
            put(
                endian,
                (CODE_LOAD, time),
                &[0, first, first, loaded, index],
                &code,
                out,
            );
            if start != first {
                let numbers = [0, start, first, start, size, index];
                put(endian, (CODE_MOVE, time), &numbers, &[], out);
            }
        }
    }
}

fn put(
    endian: RunTimeEndian,
    (kind, time): (u32, u64),
    numbers: &[u64],
    tail: &[&[u8]],
    out: &mut Vec<u8>,
) {
    let start = out.len();
    out.resize(start + RECORD_HEADER_SIZE + 8 * numbers.len(), 0);
    let fields = out[start + 8..].as_chunks_mut::<8>().0.iter_mut();
    for (field, &number) in fields.zip([time].iter().chain(numbers)) {
        endian.write_u64(field, number);
    }
    tail.iter().for_each(|part| out.extend_from_slice(part));
    let size = (out.len() - start) as u32;
    endian.write_u32(&mut out[start..start + 4], kind);
    endian.write_u32(&mut out[start + 4..start + 8], size);
}
