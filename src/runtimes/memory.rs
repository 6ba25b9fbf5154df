//! Bounded reads of a running process's memory.

/// No name or table that is read is larger.
const MAX_BYTES: u64 = 16 << 20;
const PAGE: u64 = 4096;

/// The memory of one running process.
pub trait Memory: Send {
    fn read(&self, address: u64, buffer: &mut [u8]) -> std::io::Result<()>;

    /// The time, on the samples' clock.
    fn now(&self) -> u64;

    /// How often the first thread of this name has left a CPU; 0 if there is no such thread.
    /// `None` while it runs. Each process is asked about one name.
    fn switches_of(&self, thread: &[u8]) -> Option<u64>;
}

impl dyn Memory {
    pub(super) fn bytes(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (len <= MAX_BYTES).then_some(len as usize)?];
        self.read(address, &mut bytes).ok().map(|()| bytes)
    }

    pub(super) fn field(&self, object: u64, field: Field) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(object.checked_add(field.offset)?, &mut bytes[..field.width])
            .ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.field(address, Field::WORD)
    }

    /// A short C string, such as the name of a stub.
    pub(super) fn name(&self, address: u64) -> Option<Vec<u8>> {
        let to_page_end = || self.bytes(address, PAGE - address % PAGE);
        let mut bytes = self.bytes(address, 128).or_else(to_page_end)?;
        bytes.truncate(memchr::memchr(0, &bytes)?);
        bytes
            .iter()
            .all(|&byte| byte == b' ' || byte.is_ascii_graphic())
            .then_some(bytes)
    }
}

/// An unsigned integer or a pointer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub offset: u64,
    pub width: usize,
}

impl Field {
    pub const WORD: Self = Self {
        offset: 0,
        width: 8,
    };

    /// Its value in a copy of its structure.
    pub fn of(self, bytes: &[u8]) -> Option<u64> {
        let mut word = [0; 8];
        word[..self.width].copy_from_slice(bytes.get(self.offset as usize..)?.get(..self.width)?);
        Some(u64::from_le_bytes(word))
    }
}
