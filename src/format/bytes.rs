//! Bounds-checked reading and writing of integers in either byte order.

use byteorder::{BigEndian, ByteOrder, LittleEndian};

/// The byte order of a recording, which is that of the machine that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endian {
    /// The least significant byte comes first.
    Little,
    /// The most significant byte comes first.
    Big,
}

impl Endian {
    /// That of this machine.
    pub const NATIVE: Self = if cfg!(target_endian = "big") {
        Self::Big
    } else {
        Self::Little
    };
}

impl Default for Endian {
    fn default() -> Self {
        Self::NATIVE
    }
}

/// Bytes that do not hold what their lengths and counts promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a length or count points outside its record")]
pub struct Malformed;

/// A cursor over bytes of any alignment.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    endian: Endian,
}

macro_rules! read_integers {
    ($($int:ident $read:ident),*) => {$(
        #[inline]
        pub fn $int(&mut self) -> Result<$int, Malformed> {
            let bytes = self.take(size_of::<$int>())?;
            Ok(match self.endian {
                Endian::Little => LittleEndian::$read(bytes),
                Endian::Big => BigEndian::$read(bytes),
            })
        }
    )*};
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        Self { bytes, endian }
    }

    read_integers!(u16 read_u16, u32 read_u32, u64 read_u64);

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        Ok(self.take(1)?[0])
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.bytes.split_off(..len).ok_or(Malformed)
    }

    /// The next `count` 64-bit words.
    #[inline]
    pub fn words(&mut self, count: u64) -> Result<Words<'a>, Malformed> {
        let len = usize::try_from(count).ok().and_then(|n| n.checked_mul(8));
        Ok(Words::new(self.take(len.ok_or(Malformed)?)?, self.endian))
    }

    /// A string that ends in a NUL, which is consumed.
    pub fn c_string(&mut self) -> Result<&'a [u8], Malformed> {
        let len = memchr::memchr(0, self.bytes).ok_or(Malformed)?;
        Ok(&self.take(len + 1)?[..len])
    }

    /// What has not been read.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn endian(&self) -> Endian {
        self.endian
    }
}

/// The part of a NUL-padded field before its padding.
pub fn until_nul(field: &[u8]) -> &[u8] {
    &field[..memchr::memchr(0, field).unwrap_or(field.len())]
}

/// An array of 64-bit words, decoded on access.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Words<'a> {
    words: &'a [[u8; 8]],
    endian: Endian,
}

impl<'a> Words<'a> {
    /// The whole words in `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], endian: Endian) -> Self {
        let words = bytes.as_chunks().0;
        Self { words, endian }
    }

    /// The number of words.
    #[inline]
    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Whether there is none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The word at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Option<u64> {
        self.words.get(index).map(|&word| decode(word, self.endian))
    }

    /// The words in order.
    #[inline]
    pub fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + use<'a> {
        let endian = self.endian;
        self.words.iter().map(move |&word| decode(word, endian))
    }

    /// The first `count` words and the rest.
    #[inline]
    pub fn split_at(self, count: usize) -> (Self, Self) {
        let (head, tail) = self.words.split_at(count.min(self.len()));
        let part = |words| Self { words, ..self };
        (part(head), part(tail))
    }

    /// The words as they are stored.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.words.as_flattened()
    }

    pub(crate) fn endian(&self) -> Endian {
        self.endian
    }
}

impl PartialEq for Words<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

#[inline]
fn decode(word: [u8; 8], endian: Endian) -> u64 {
    match endian {
        Endian::Little => u64::from_le_bytes(word),
        Endian::Big => u64::from_be_bytes(word),
    }
}

/// Appends to a buffer.
#[derive(Debug)]
#[doc(hidden)]
pub struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    endian: Endian,
}

macro_rules! write_integers {
    ($($int:ident),*) => {$(
        #[inline]
        pub fn $int(&mut self, value: $int) -> &mut Self {
            self.bytes(&match self.endian {
                Endian::Little => value.to_le_bytes(),
                Endian::Big => value.to_be_bytes(),
            })
        }
    )*};
}

impl<'a> Writer<'a> {
    pub fn new(bytes: &'a mut Vec<u8>, endian: Endian) -> Self {
        Self { bytes, endian }
    }

    /// Writes in this machine's byte order.
    pub fn native(bytes: &'a mut Vec<u8>) -> Self {
        Self::new(bytes, Endian::NATIVE)
    }

    write_integers!(u8, u16, u32, u64);

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn words(&mut self, words: Words) -> &mut Self {
        if words.endian == self.endian {
            return self.bytes(words.as_bytes());
        }
        words.iter().fold(self, Self::u64)
    }

    /// A string, a NUL, and more NULs up to a multiple of `align` bytes.
    pub fn padded_string(&mut self, text: &[u8], align: usize) -> &mut Self {
        let end = self.len() + (text.len() + 1).next_multiple_of(align);
        self.bytes(text).resize(end);
        self
    }

    /// Cuts the buffer, or extends it with zeros.
    pub fn resize(&mut self, len: usize) {
        self.bytes.resize(len, 0);
    }

    /// Overwrites a length that was not known when its place was written.
    pub fn patch_u16(&mut self, at: usize, value: u16) {
        match self.endian {
            Endian::Little => LittleEndian::write_u16(&mut self.bytes[at..], value),
            Endian::Big => BigEndian::write_u16(&mut self.bytes[at..], value),
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn endian(&self) -> Endian {
        self.endian
    }
}
