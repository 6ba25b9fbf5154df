//! Bounded decompression of sections, MiniDebugInfo and kernel modules.

use std::io::Read;

/// No section or module expands to more than this.
const MAX_SIZE: u64 = 8 << 30;
/// Nor to more than this many times its size, which is about the most that zlib can do.
const MAX_RATIO: u64 = 1024;
const MAX_XZ_MEMORY_KIB: u32 = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) enum Codec {
    Zlib,
    Gzip,
    Zstd,
    Xz,
}

impl Codec {
    /// The codec of a whole file, by its magic number.
    pub(super) fn of_file(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        }
    }

    /// `None` if the data is damaged, past the limits, or not of the `expected` size.
    pub(super) fn expand(self, packed: &[u8], expected: Option<u64>) -> Option<Vec<u8>> {
        let limit = ((packed.len() as u64 + 1024) * MAX_RATIO).min(MAX_SIZE);
        let most = Some(expected.unwrap_or(limit)).filter(|&size| size <= limit)?;
        let reader: Box<dyn Read + '_> = match self {
            Self::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(packed)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(packed).ok()?),
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(
                packed,
                true,
                MAX_XZ_MEMORY_KIB,
            )),
        };
        let mut bytes = Vec::new();
        let room = usize::try_from(expected.unwrap_or(0)).ok()?;
        bytes.try_reserve_exact(room + 1).ok()?;
        let size = reader.take(most + 1).read_to_end(&mut bytes).ok()? as u64;
        (size <= most && expected.is_none_or(|expected| expected == size)).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_checked_and_bombs_refused() {
        let packed = zstd::encode_all(&[5u8; 1000][..], 1).unwrap();
        assert_eq!(Codec::Zstd.expand(&packed, Some(1000)), Some(vec![5; 1000]));
        for wrong in [999, 1001, u64::MAX] {
            assert_eq!(Codec::Zstd.expand(&packed, Some(wrong)), None);
        }
        let bomb = zstd::encode_all(std::io::repeat(0).take(32 << 20), 1).unwrap();
        assert_eq!(Codec::Zstd.expand(&bomb, None), None);
    }
}
