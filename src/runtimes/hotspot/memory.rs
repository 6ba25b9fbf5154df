//! Reads a JVM's memory, and says for which times what was read holds.
//!
//! It is read after the sample, and code and methods can be freed and their addresses reused. But
//! only a collection that starts when they are on no stack frees them. So what is read holds for a
//! sample if no collection began in between, or if it was the same before the sample too.

use super::structs::Field;

/// No name or table that is read is larger.
const MAX_BYTES: u64 = 16 << 20;
const PAGE: u64 = 4096;

/// The memory of one running process.
pub trait Memory: Send {
    fn read(&self, address: u64, buffer: &mut [u8]) -> std::io::Result<()>;

    /// The time, on the samples' clock.
    fn now(&self) -> u64;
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

/// Follows the number of collections that have begun.
pub(super) struct Collections {
    heap: u64,
    field: Field,
    count: u64,
    /// None has begun from this time until the last read, which began at `read_at`.
    quiet_since: u64,
    read_at: u64,
}

impl Collections {
    pub fn new(heap: u64, field: Field) -> Self {
        Self {
            heap,
            field,
            count: 0,
            quiet_since: 0,
            read_at: 0,
        }
    }

    /// A time from which none has begun until after `time`.
    pub fn quiet_since(&mut self, memory: &(dyn Memory + 'static), time: u64) -> Option<u64> {
        if self.read_at <= time {
            let (before, count) = (memory.now(), memory.field(self.heap, self.field)?);
            if std::mem::replace(&mut self.count, count) != count {
                self.quiet_since = memory.now();
            }
            self.read_at = before;
        }
        Some(self.quiet_since)
    }
}

/// Something that was read, with the times for which it holds.
pub(super) struct Known<T> {
    pub value: T,
    /// It holds for samples after this, up to `checked_at`.
    pub since: u64,
    pub checked_at: u64,
    /// The last sample that had it on its stack, which keeps it until the next collection.
    pub used_at: u64,
}

impl<T> Known<T> {
    /// Whether it must be read again for a sample at `time`. Without a `quiet_since`, something
    /// other than a collection may free it.
    pub fn is_stale(&self, time: u64, quiet_since: Option<u64>) -> bool {
        self.checked_at <= time && quiet_since.is_none_or(|quiet| quiet >= self.used_at)
    }

    pub fn at(&mut self, time: u64) -> Option<&mut T> {
        (self.since < time).then(|| {
            self.used_at = self.used_at.max(time);
            &mut self.value
        })
    }
}
