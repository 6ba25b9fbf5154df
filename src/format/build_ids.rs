//! Entries of the build-id table, which pipes carry as records.

use super::bytes::{Malformed, Reader, Writer, until_nul};
use super::frame::{RawRecord, write_record};
use crate::base::{BuildId, CpuMode, Name};

const PERF_RECORD_MISC_BUILD_ID_SIZE: u16 = 1 << 15;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BuildIdEntry {
    /// Kernel or user, of the host or of a guest.
    pub mode: CpuMode,
    /// [`BuildIdEntry::HOST`], or the process that runs the guest.
    pub pid: u32,
    pub id: BuildId,
    pub path: Name,
}

impl BuildIdEntry {
    pub const HOST: u32 = u32::MAX;

    /// `None` for an entry whose id is empty.
    pub(super) fn decode(misc: u16, r: &mut Reader) -> Result<Option<Self>, Malformed> {
        let pid = r.u32()?;
        let field = r.take(24)?;
        let len = match misc & PERF_RECORD_MISC_BUILD_ID_SIZE {
            0 => BuildId::MAX_LEN,
            _ => usize::from(field[BuildId::MAX_LEN]).min(BuildId::MAX_LEN),
        };
        let (mode, path) = (RawRecord::mode_of(misc), until_nul(r.rest()).into());
        Ok(BuildId::new(&field[..len]).map(|id| Self {
            mode,
            pid,
            id,
            path,
        }))
    }

    pub(super) fn decode_table(r: &mut Reader, table: &mut Vec<Self>) -> Result<(), Malformed> {
        while !r.rest().is_empty() {
            let (_, misc, size) = (r.u32()?, r.u16()?, usize::from(r.u16()?));
            let body = r.take(size.checked_sub(RawRecord::HEADER_SIZE).ok_or(Malformed)?)?;
            table.extend(Self::decode(misc, &mut Reader::new(body, r.endian()))?);
        }
        Ok(())
    }

    pub(super) fn misc(&self) -> u16 {
        self.mode as u16 | PERF_RECORD_MISC_BUILD_ID_SIZE
    }

    pub(super) fn encode_body<'w, 'b>(&self, w: &'w mut Writer<'b>) -> &'w mut Writer<'b> {
        let len = self.id.as_bytes().len() as u8;
        w.u32(self.pid)
            .bytes(&self.id.padded())
            .bytes(&[len, 0, 0, 0])
            .padded_string(&self.path, 64)
    }

    pub(super) fn encode_table(table: &[Self], w: &mut Writer) {
        for entry in table {
            // A path came out of a record, so it fits in one.
            let _ = write_record(w, 0, entry.misc(), |w| {
                entry.encode_body(w);
            });
        }
    }
}
