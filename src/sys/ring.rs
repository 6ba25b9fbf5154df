//! An event's mmap ring.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{perf_event_header, perf_event_mmap_page};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::param::page_size;

const HEADER_LEN: usize = size_of::<perf_event_header>();

/// What the kernel does when a ring is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingMode {
    /// It drops new records, and later says how many.
    Stream,
    /// It overwrites the oldest. The event must have `write_backward` set.
    Overwrite,
}

/// The buffer through which one or more events pass their records.
#[derive(Debug)]
pub struct Ring {
    /// The control page, which the data follows.
    base: NonNull<u8>,
    /// A power of two.
    data_len: usize,
    mode: RingMode,
    /// The kernel's position when we last read.
    seen: u64,
    /// Room to join a record that wraps around the end.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to a thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps `pages` data pages, which must be a power of two.
    pub fn map(event: impl AsFd, pages: usize, mode: RingMode) -> io::Result<Self> {
        let data_len = pages
            .checked_mul(page_size())
            .filter(|len| len.is_power_of_two());
        let data_len = data_len.ok_or(io::ErrorKind::InvalidInput)?;
        let protection = match mode {
            RingMode::Stream => ProtFlags::READ | ProtFlags::WRITE,
            RingMode::Overwrite => ProtFlags::READ,
        };
        let (anywhere, len) = (std::ptr::null_mut(), data_len + page_size());
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { rustix::mm::mmap(anywhere, len, protection, MapFlags::SHARED, event, 0) }?;
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            data_len,
            mode,
            seen: 0,
            joined: Vec::new(),
        })
    }

    /// Maps a ring for each event, all of the largest size in `pages` that may be locked in memory.
    pub fn map_all(
        events: &[BorrowedFd],
        pages: std::ops::RangeInclusive<usize>,
        mode: RingMode,
    ) -> io::Result<Vec<Self>> {
        let mut size = *pages.end();
        loop {
            let rings = events.iter().map(|event| Self::map(event, size, mode));
            match rings.collect::<io::Result<_>>() {
                Err(error) if is_too_large(&error) && size / 2 >= *pages.start().max(&1) => {
                    size /= 2
                }
                outcome => return outcome,
            }
        }
    }

    /// The bytes of records that it can hold.
    pub fn capacity(&self) -> usize {
        self.data_len
    }

    /// Passes each new record, header included, to `visit`, oldest first.
    ///
    /// Pause the output of an overwriting ring first.
    pub fn drain(&mut self, visit: impl FnMut(&[u8])) {
        // Acquire pairs with the kernel's barrier between writing records and publishing the head.
        let head = self
            .control(offset_of!(perf_event_mmap_page, data_head))
            .load(Ordering::Acquire);
        match self.mode {
            RingMode::Stream => self.drain_forward(head, visit),
            RingMode::Overwrite => self.drain_backward(head, visit),
        }
        self.seen = head;
    }

    fn drain_forward(&mut self, head: u64, mut visit: impl FnMut(&[u8])) {
        let mut position = self.seen;
        while position != head {
            let left = head.wrapping_sub(position);
            let len = self.record_len(position, left);
            if let Some(len) = len {
                visit(self.record(position, len));
            }
            position = position.wrapping_add(len.map_or(left, |len| len as u64));
            // Release keeps our reads of the record before the kernel's reuse of its room.
            self.control(offset_of!(perf_event_mmap_page, data_tail))
                .store(position, Ordering::Release);
        }
    }

    /// The head counts down, so records run from the newest to one that is partly overwritten.
    fn drain_backward(&mut self, head: u64, mut visit: impl FnMut(&[u8])) {
        let mut left = self.seen.wrapping_sub(head).min(self.data_len as u64);
        let mut position = head;
        let mut records = Vec::new();
        while let Some(len) = self.record_len(position, left) {
            records.push((position, len));
            position = position.wrapping_add(len as u64);
            left -= len as u64;
        }
        for (position, len) in records.into_iter().rev() {
            visit(self.record(position, len));
        }
    }

    /// The length of the record at `position`, if it is whole within `left` bytes.
    fn record_len(&mut self, position: u64, left: u64) -> Option<usize> {
        let plausible = HEADER_LEN as u64..=left.min(self.data_len as u64);
        if plausible.is_empty() {
            return None;
        }
        let size = &self.record(position, HEADER_LEN)[offset_of!(perf_event_header, size)..];
        let len = u16::from_ne_bytes([size[0], size[1]]);
        plausible.contains(&len.into()).then_some(len.into())
    }

    /// `len` bytes that the kernel has finished writing, where `len` is at most the capacity.
    fn record(&mut self, position: u64, len: usize) -> &[u8] {
        let start = position as usize & (self.data_len - 1);
        let before_end = len.min(self.data_len - start);
        // SAFETY: both parts lie in the data pages, and the kernel leaves them alone until the
        // tail passes them or output resumes, which is after this borrow of `self` ends.
        let (first, second) = unsafe {
            let data = self.base.as_ptr().add(page_size());
            let first = std::slice::from_raw_parts(data.add(start), before_end);
            (first, std::slice::from_raw_parts(data, len - before_end))
        };
        if second.is_empty() {
            return first;
        }
        self.joined.clear();
        self.joined.extend_from_slice(first);
        self.joined.extend_from_slice(second);
        &self.joined
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `offset` is that of an aligned word in the control page, which lives as long
        // as `self`. A read-only page is only loaded from, which is a plain read on 64-bit targets.
        unsafe { AtomicU64::from_ptr(self.base.as_ptr().add(offset).cast()) }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ =
            unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.data_len + page_size()) };
    }
}

/// Whether mapping failed for the limit on locked memory, or for lack of memory.
pub fn is_too_large(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::os::unix::fs::FileExt;

    /// Plays the kernel's part in a file.
    struct Kernel(std::fs::File, u64);

    impl Kernel {
        fn write(&mut self, mode: RingMode, words: u16, mark: u8) -> Vec<u8> {
            let mut record = vec![mark; usize::from(words) * 8];
            record[6..8].copy_from_slice(&(words * 8).to_ne_bytes());
            let (page, len) = (page_size() as u64, record.len() as u64);
            let (start, head) = match mode {
                RingMode::Stream => (self.1, self.1 + len),
                RingMode::Overwrite => (self.1.wrapping_sub(len), self.1.wrapping_sub(len)),
            };
            let (first, second) = record.split_at(len.min(page - start % page) as usize);
            self.0.write_all_at(first, page + start % page).unwrap();
            self.0.write_all_at(second, page).unwrap();
            let at = offset_of!(perf_event_mmap_page, data_head) as u64;
            self.0.write_all_at(&head.to_ne_bytes(), at).unwrap();
            self.1 = head;
            record
        }
    }

    fn check(mode: RingMode, bursts: &[Vec<u16>]) {
        let mut kernel = Kernel(tempfile::tempfile().unwrap(), 0);
        kernel.0.set_len(2 * page_size() as u64).unwrap();
        let mut ring = Ring::map(&kernel.0, 1, mode).unwrap();
        for burst in bursts {
            let marked = burst.iter().zip(1..);
            let mut expected: Vec<_> = marked
                .map(|(&words, mark)| kernel.write(mode, words, mark))
                .collect();
            while expected.iter().map(Vec::len).sum::<usize>() > ring.capacity() {
                expected.remove(0);
            }
            let mut read = Vec::new();
            ring.drain(|record| read.push(record.to_vec()));
            assert_eq!(read, expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_survive_wrapping(bursts in prop::collection::vec(prop::collection::vec(1u16..100, 0..5), 0..30)) {
            check(RingMode::Stream, &bursts);
        }

        #[test]
        fn overwriting_keeps_the_newest_whole_records(bursts in prop::collection::vec(prop::collection::vec(1u16..100, 0..30), 0..5)) {
            check(RingMode::Overwrite, &bursts);
        }
    }
}
