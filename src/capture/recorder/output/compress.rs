//! One zstd stream, cut into the records that perf 6.1 reads.

use std::io::{self, Write};

use crate::format::{Compression, Record, Writer};

/// Small enough to fit a record even if it does not compress.
const CHUNK: usize = 60 << 10;

pub struct Compressor {
    encoder: zstd::stream::write::Encoder<'static, Vec<u8>>,
    level: u32,
    consumed: u64,
    produced: u64,
}

impl Compressor {
    pub fn new(level: u32) -> io::Result<Self> {
        Ok(Self {
            encoder: zstd::stream::write::Encoder::new(Vec::new(), level as i32)?,
            level,
            consumed: 0,
            produced: 0,
        })
    }

    /// Appends records from which all of `records` can be recovered.
    pub fn pack(&mut self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        for chunk in records.chunks(CHUNK) {
            self.encoder.write_all(chunk)?;
            self.encoder.flush()?;
            let packed = self.encoder.get_mut();
            let record = Record::Compressed(packed);
            record
                .encode_bare(&mut Writer::native(out))
                .map_err(io::Error::other)?;
            self.consumed += chunk.len() as u64;
            self.produced += packed.len() as u64;
            packed.clear();
        }
        Ok(())
    }

    pub fn feature(&self) -> Compression {
        Compression {
            level: self.level,
            ratio: self.consumed.checked_div(self.produced).unwrap_or(1) as u32,
            mmap_len: 2 * CHUNK as u32,
        }
    }
}
