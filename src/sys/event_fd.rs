//! An open kernel event.

use std::ffi::{CString, c_int};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings, ioctls, perf_event_open};

use crate::format::{Attr, Endian, Malformed, Reader, Writer, read_bit};

/// Whose activity an event watches.
#[derive(Clone, Copy, Debug)]
pub enum Subject<'a> {
    Everything,
    /// Zero stands for the calling thread.
    Thread(u32),
    /// The open directory of a cgroup.
    Cgroup(BorrowedFd<'a>),
}

/// A counter's state. Fields that the attr's `read_format` leaves out are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The count, not scaled.
    pub value: u64,
    /// Nanoseconds for which the event was enabled.
    pub enabled: u64,
    /// Nanoseconds for which it was counting: fewer when events take turns.
    pub running: u64,
    /// Records that did not fit in the ring.
    pub lost: u64,
}

impl Reading {
    /// The sum of one thread's counters on different CPUs. Each is enabled for all of the thread's
    /// time, and runs for its CPU's share of it.
    pub(crate) fn across_cpus(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut sum, mut enabled) = (Self::default(), 0);
        for part in parts {
            sum += part;
            enabled = part.enabled.max(enabled);
        }
        sum.enabled = enabled.max(sum.running);
        sum
    }

    /// The value, extrapolated to the whole time enabled. `None` if the event never got a turn.
    pub fn scaled(&self) -> Option<u64> {
        if self.running >= self.enabled {
            return Some(self.value);
        }
        let product = u128::from(self.value) * u128::from(self.enabled);
        let scaled = product.checked_div(self.running.into())?;
        Some(scaled.try_into().unwrap_or(u64::MAX))
    }

    /// What was added after `earlier`.
    pub fn since(&self, earlier: &Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    fn combine(&self, other: &Self, op: fn(u64, u64) -> u64) -> Self {
        Self {
            value: op(self.value, other.value),
            enabled: op(self.enabled, other.enabled),
            running: op(self.running, other.running),
            lost: op(self.lost, other.lost),
        }
    }
}

impl std::ops::AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(&other, u64::saturating_add);
    }
}

/// One event, on one CPU or thread.
#[derive(Debug)]
pub struct EventFd {
    fd: OwnedFd,
    read_format: u64,
}

/// The kernel refuses a group whose reading would be larger.
const LARGEST_READING: usize = 16 << 10;

impl EventFd {
    /// Calls `perf_event_open`. With no `cpu`, the event follows its thread everywhere.
    pub fn open(
        attr: &Attr,
        subject: Subject,
        cpu: Option<u32>,
        leader: Option<&EventFd>,
    ) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(Attr::FULL_SIZE);
        attr.encode(Attr::FULL_SIZE, &mut Writer::native(&mut bytes));
        let (pid, flags) = match subject {
            Subject::Everything => (-1, 0),
            Subject::Thread(tid) => (tid.try_into().unwrap_or(c_int::MAX), 0),
            Subject::Cgroup(dir) => (dir.as_raw_fd(), bindings::PERF_FLAG_PID_CGROUP),
        };
        let flags = (flags | bindings::PERF_FLAG_FD_CLOEXEC).into();
        let cpu = cpu.map_or(-1, |cpu| cpu as c_int);
        let leader = leader.map_or(-1, |leader| leader.raw());
        // SAFETY: the kernel touches only the size that the attr declares, which is the buffer's.
        let fd = unsafe { perf_event_open(bytes.as_mut_ptr().cast(), pid, cpu, leader, flags) };
        checked(fd)?;
        Ok(Self {
            // SAFETY: the call succeeded, so the descriptor is new and has no other owner.
            fd: unsafe { OwnedFd::from_raw_fd(fd) },
            read_format: attr.read_format,
        })
    }

    fn raw(&self) -> c_int {
        self.fd.as_raw_fd()
    }

    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the request takes an integer.
        checked(unsafe { ioctls::ENABLE(self.raw(), 0) })
    }

    pub fn disable(&self) -> io::Result<()> {
        // SAFETY: the request takes an integer.
        checked(unsafe { ioctls::DISABLE(self.raw(), 0) })
    }

    /// The id that the event's records carry.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the request writes one u64.
        checked(unsafe { ioctls::ID(self.raw(), &mut id) })?;
        Ok(id)
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn set_output(&self, owner: &EventFd) -> io::Result<()> {
        // SAFETY: the request takes a descriptor, which the borrow keeps open.
        checked(unsafe { ioctls::SET_OUTPUT(self.raw(), owner.raw()) })
    }

    /// Has a BPF program run before each sample, also in the tasks that inherit the event later.
    pub fn set_program(&self, program: impl AsFd) -> io::Result<()> {
        let program = program.as_fd().as_raw_fd() as u32;
        // SAFETY: the request takes a descriptor, which the borrow keeps open.
        checked(unsafe { ioctls::SET_BPF(self.raw(), program) })
    }

    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the request only reads the string, which ends in a NUL.
        checked(unsafe { ioctls::SET_FILTER(self.raw(), filter.as_ptr().cast_mut()) })
    }

    /// This event's own state, even where the kernel gives its whole group's.
    pub fn read(&self) -> io::Result<Reading> {
        let (mut alone, mut group) = ([0; 40], Vec::new());
        let mut own_id = None;
        let buffer = if self.read_format & read_bit::GROUP == 0 {
            &mut alone[..]
        } else {
            own_id = Some(self.id()?);
            group.resize(LARGEST_READING, 0);
            &mut group[..]
        };
        let len = rustix::io::retry_on_intr(|| rustix::io::read(&self.fd, &mut *buffer))?;
        if len == 0 {
            // A pinned event that lost its counter: it was wanted, and never ran.
            return Ok(Reading {
                enabled: 1,
                ..Reading::default()
            });
        }
        self.decode(&buffer[..len], own_id)
            .map_err(io::Error::other)
    }

    fn decode(&self, bytes: &[u8], member: Option<u64>) -> Result<Reading, Malformed> {
        let r = &mut Reader::new(bytes, Endian::NATIVE);
        let field = |r: &mut Reader, bit| match self.read_format & bit {
            0 => Ok(None),
            _ => r.u64().map(Some),
        };
        let first = r.u64()?;
        let enabled = field(r, read_bit::TIME_ENABLED)?.unwrap_or(0);
        let running = field(r, read_bit::TIME_RUNNING)?.unwrap_or(0);
        loop {
            let value = if member.is_some() { r.u64()? } else { first };
            let id = field(r, read_bit::ID)?;
            let lost = field(r, read_bit::LOST)?.unwrap_or(0);
            if member.is_none() || id.is_none() || id == member {
                return Ok(Reading {
                    value,
                    enabled,
                    running,
                    lost,
                });
            }
        }
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn checked(result: c_int) -> io::Result<()> {
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
