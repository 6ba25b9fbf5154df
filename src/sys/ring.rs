//! An event's mmap ring.

use std::io;
use std::mem::offset_of;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{perf_event_header, perf_event_mmap_page};
use rustix::mm::{MapFlags, ProtFlags};
use rustix::param::page_size;

const HEADER_LEN: usize = size_of::<perf_event_header>();
const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// The buffer through which one or more events pass their records.
/// When it is full the kernel drops new records, and later says how many.
#[derive(Debug)]
pub struct Ring {
    /// The control page, which the data follows.
    base: NonNull<u8>,
    /// A power of two.
    data_len: usize,
    /// Room to join a record that wraps around the end.
    joined: Vec<u8>,
}

// SAFETY: the mapping belongs to this value alone, and is not tied to a thread.
unsafe impl Send for Ring {}

impl Ring {
    /// Maps `pages` data pages, which must be a power of two.
    pub fn map(event: impl AsFd, pages: usize) -> io::Result<Self> {
        let data_len = pages
            .checked_mul(page_size())
            .filter(|len| len.is_power_of_two());
        let data_len = data_len.ok_or(io::ErrorKind::InvalidInput)?;
        // Only in a writable mapping does the kernel respect the tail.
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let (anywhere, len) = (std::ptr::null_mut(), data_len + page_size());
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base =
            unsafe { rustix::mm::mmap(anywhere, len, protection, MapFlags::SHARED, event, 0) }
                .inspect_err(|&errno| super::address_space::exit_if_limit_was_hit(&errno.into()))?;
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?,
            data_len,
            joined: Vec::new(),
        })
    }

    /// The bytes that the kernel may still write.
    pub fn room(&self) -> usize {
        let [head, tail] = [HEAD, TAIL].map(|offset| self.control(offset).load(Ordering::Relaxed));
        self.data_len
            .saturating_sub(head.wrapping_sub(tail) as usize)
    }

    /// Passes each record that is there now, header included, to `visit`, oldest first.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) {
        // Acquire pairs with the kernel's barrier between writing records and publishing the head.
        let head = self.control(HEAD).load(Ordering::Acquire);
        let mut tail = self.control(TAIL).load(Ordering::Relaxed);
        while tail != head {
            let left = head.wrapping_sub(tail);
            let len = self.record_len(tail, left);
            if let Some(len) = len {
                visit(self.record(tail, len));
            }
            tail = tail.wrapping_add(len.map_or(left, |len| len as u64));
            // Release keeps our reads of the record before the kernel's reuse of its room.
            self.control(TAIL).store(tail, Ordering::Release);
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

    /// `len` bytes between the tail and the head, where `len` is at most the ring's size.
    fn record(&mut self, position: u64, len: usize) -> &[u8] {
        let start = position as usize & (self.data_len - 1);
        let before_end = len.min(self.data_len - start);
        // SAFETY: both parts lie in the data pages, and the kernel leaves them alone until the
        // tail passes them, which is after this borrow of `self` ends.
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
        // SAFETY: `offset` is that of an aligned word in the control page, which lives as long as `self`.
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
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Plays the kernel's part in a file with one data page.
    fn write(file: &File, head: &mut u64, words: u16, mark: u8) -> Vec<u8> {
        let mut record = vec![mark; usize::from(words) * 8];
        record[6..8].copy_from_slice(&(words * 8).to_ne_bytes());
        let (page, len) = (page_size() as u64, record.len() as u64);
        let (first, second) = record.split_at(len.min(page - *head % page) as usize);
        file.write_all_at(first, page + *head % page).unwrap();
        file.write_all_at(second, page).unwrap();
        *head = head.wrapping_add(len);
        file.write_all_at(&head.to_ne_bytes(), HEAD as u64).unwrap();
        record
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn records_survive_wrapping(bursts in prop::collection::vec(prop::collection::vec(1u16..100, 0..5), 0..30)) {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2 * page_size() as u64).unwrap();
            let mut head = u64::MAX - 1023;
            for position in [HEAD, TAIL] {
                file.write_all_at(&head.to_ne_bytes(), position as u64).unwrap();
            }
            let mut ring = Ring::map(&file, 1).unwrap();
            for burst in bursts {
                let written: Vec<_> = burst.iter().zip(1..).map(|(&words, mark)| write(&file, &mut head, words, mark)).collect();
                let mut read = Vec::new();
                ring.drain(|record| read.push(record.to_vec()));
                prop_assert_eq!(read, written);
            }
        }
    }
}
