//! Tells apart the files that share a build-id.
//!
//! patchelf and BOLT keep the id of the file that they rewrite, a build may set a fixed one, and
//! GNU ld leaves the names of symbols out of it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use sha2::{Digest as _, Sha256};

use super::Binary;
use super::elf_headers::SectionEntry;
use crate::base::Digest;

/// Stripping changes the ELF header, which may lie in the segment of the code.
const HEADER_SIZE: u64 = 64;

/// A file's modification time, since the epoch.
pub fn written_at(file: &Metadata) -> Duration {
    Duration::new(file.mtime().max(0) as u64, file.mtime_nsec() as u32)
}

/// A number that changes whenever a file is written or replaced. It leaves out the device, which
/// each container of one image numbers differently.
pub fn stamp_of(file: &Metadata) -> u64 {
    let times = [
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    let hash = Sha256::new()
        .chain_update(
            [file.ino(), file.len()]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
        .chain_update(times.map(i64::to_le_bytes).as_flattened())
        .finalize();
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

impl Binary {
    /// Reads the whole file, the first time.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let (mut code, mut whole, mut next) = (Sha256::new(), Sha256::new(), 0);
            for load in self.loads().filter(|load| load.executable) {
                let place = [load.offset, load.address, load.file_size];
                code.update(place.map(u64::to_le_bytes).as_flattened());
                let len = self.segment_bytes(load).map_or(0, <[u8]>::len);
                // No byte is hashed twice, whatever the segments claim.
                let start = (load.offset.max(HEADER_SIZE) as usize).max(next);
                let end = (load.offset as usize).saturating_add(len);
                if len > 0 && start < end {
                    whole.update(&self.data()[next..start]);
                    code.update(&self.data()[start..end]);
                    next = end;
                }
            }
            let code = code.finalize();
            let whole = whole.chain_update(&self.data()[next..]).chain_update(code);
            let has_symbols = self.has_section(".symtab");
            Digest::new(&code.into(), has_symbols, &whole.finalize().into())
        })
    }

    /// Whether two files have their code sections at the same addresses, with the same bytes
    /// where both hold any. A file without section headers contradicts nothing.
    pub(super) fn has_code_sections_of(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|file| {
            let code = (file.headers.sections.iter()).filter(|it| it.executable && it.size > 0);
            Vec::from_iter(code)
        });
        let agree = |(a, b): (&&SectionEntry, &&SectionEntry)| {
            let (bytes, other_bytes) = (self.stored(a), other.stored(b));
            (a.address, a.size) == (b.address, b.size)
                && (bytes.is_empty() || other_bytes.is_empty() || bytes == other_bytes)
        };
        own.is_empty() || own.len() == others.len() && own.iter().zip(&others).all(agree)
    }
}
