//! Samples, and the trailer of sample fields that ends the kernel's other records.

use super::attr::{Attr, Flag, branch_bit, read_bit, sample_bit as bit};
use super::branch::BranchStack;
use super::bytes::{Malformed, Reader, Words, Writer};
use super::frame::{RawRecord, TooLarge, record_kind, write_record};
use super::runtime_stack::RuntimeStack;
use crate::base::CpuMode;

/// The fields that say who, when and where. An absent pid, tid or CPU is [`SampleId::UNKNOWN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleId {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// Nanoseconds on the recording's clock.
    pub time: u64,
    /// The id of the event; for an inherited event, that of its parent.
    pub id: u64,
    /// The id of the very event, even if it is inherited.
    pub stream_id: u64,
    /// The CPU.
    pub cpu: u32,
}

/// A decoded `PERF_RECORD_SAMPLE`.
///
/// It borrows its arrays from the record, so decoding allocates nothing. The attr's `sample_type`
/// says which fields are present; the others are zero or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    /// The record's `PERF_RECORD_MISC_*` bits.
    pub misc: u16,
    /// Who was sampled, when and where.
    pub id: SampleId,
    /// The instruction pointer.
    pub ip: u64,
    /// The address of the data that was accessed.
    pub addr: u64,
    /// How many events it stands for. The attr's period if the sample has none.
    pub period: u64,
    /// The counters that were read with it.
    pub read: ReadValues<'a>,
    /// Addresses and context markers; see [`Callchain`](super::Callchain).
    pub callchain: Words<'a>,
    /// A tracepoint's fields.
    pub raw: &'a [u8],
    /// The last branches before it.
    pub branches: BranchStack<'a>,
    /// The registers of the user thread.
    pub user_registers: Registers<'a>,
    /// The part of the stack copy that the kernel filled.
    pub user_stack: &'a [u8],
    /// The cost that the CPU gave it, or with WEIGHT_STRUCT three; see [`Sample::weights`].
    pub weight: u64,
    /// Where its data came from; see [`MemoryFact`](super::MemoryFact).
    pub data_source: u64,
    /// Why a memory transaction aborted.
    pub transaction: u64,
    /// The registers at the interrupt, which may be the kernel's.
    pub interrupt_registers: Registers<'a>,
    /// The physical address of `addr`.
    pub physical_addr: u64,
    /// The id of the thread's cgroup.
    pub cgroup: u64,
    /// The size of the page that holds `addr`.
    pub data_page_size: u64,
    /// The size of the page that holds `ip`.
    pub code_page_size: u64,
    /// A snapshot of hardware trace.
    pub aux: &'a [u8],
    /// The Python or Java frames that our recorder found.
    pub runtime_stack: RuntimeStack<'a>,
}

/// The registers that a sample holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 0 for none, 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    /// One for each bit of the attr's mask, lowest first.
    pub values: Words<'a>,
}

/// Counter values laid out by a `read_format`, as in a sample or from `read(2)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadValues<'a> {
    format: u64,
    words: Words<'a>,
}

/// One counter of [`ReadValues`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadValue {
    /// Its count so far.
    pub value: u64,
    /// Zero without `read_bit::ID`.
    pub id: u64,
    /// The records that it has lost so far.
    pub lost: u64,
}

impl Default for SampleId {
    fn default() -> Self {
        Self {
            pid: Self::UNKNOWN,
            tid: Self::UNKNOWN,
            time: 0,
            id: 0,
            stream_id: 0,
            cpu: Self::UNKNOWN,
        }
    }
}

#[inline]
fn word_if(r: &mut Reader, attr: &Attr, bits: u64) -> Result<u64, Malformed> {
    if attr.samples(bits) { r.u64() } else { Ok(0) }
}

#[inline]
fn put_if(w: &mut Writer, attr: &Attr, bits: u64, value: u64) {
    if attr.samples(bits) {
        w.u64(value);
    }
}

impl SampleId {
    /// The value of a pid, tid or CPU that the record does not hold.
    pub const UNKNOWN: u32 = u32::MAX;
    const TRAILER: u64 =
        bit::TID | bit::TIME | bit::ID | bit::STREAM_ID | bit::CPU | bit::IDENTIFIER;

    /// Reads the trailer of a kernel record other than a sample.
    pub fn decode_trailer(raw: RawRecord, attr: &Attr) -> Result<Self, Malformed> {
        let mut id = Self::default();
        if !attr.has(Flag::SampleIdAll) || raw.kind >= record_kind::FIRST_USER {
            return Ok(id);
        }
        let r = &mut raw.body();
        let body = r.rest().len().checked_sub(Self::trailer_len(attr));
        r.take(body.ok_or(Malformed)?)?;
        id.read_task_and_time(r, attr)?;
        id.read_ids_and_cpu(r, attr)?;
        if attr.samples(bit::IDENTIFIER) {
            id.id = r.u64()?;
        }
        Ok(id)
    }

    /// Whether a tid names one thread. Every CPU's idle task has tid 0.
    pub fn is_thread(tid: u32) -> bool {
        tid != 0 && tid != Self::UNKNOWN
    }

    pub(super) fn trailer_len(attr: &Attr) -> usize {
        8 * (attr.sample_type & Self::TRAILER).count_ones() as usize
    }

    /// Reads only the start of a sample: its pid, tid and time.
    #[inline]
    pub(crate) fn peek_sample(raw: RawRecord, attr: &Attr) -> Result<Self, Malformed> {
        let (mut id, r) = (Self::default(), &mut raw.body());
        word_if(r, attr, bit::IDENTIFIER)?;
        word_if(r, attr, bit::IP)?;
        id.read_task_and_time(r, attr)?;
        Ok(id)
    }

    pub(super) fn encode_trailer(&self, attr: &Attr, w: &mut Writer) {
        if attr.has(Flag::SampleIdAll) {
            self.write_task_and_time(w, attr);
            self.write_ids_and_cpu(w, attr);
            put_if(w, attr, bit::IDENTIFIER, self.id);
        }
    }

    #[inline]
    fn read_task_and_time(&mut self, r: &mut Reader, attr: &Attr) -> Result<(), Malformed> {
        if attr.samples(bit::TID) {
            (self.pid, self.tid) = (r.u32()?, r.u32()?);
        }
        self.time = word_if(r, attr, bit::TIME)?;
        Ok(())
    }

    #[inline]
    fn read_ids_and_cpu(&mut self, r: &mut Reader, attr: &Attr) -> Result<(), Malformed> {
        if attr.samples(bit::ID) {
            self.id = r.u64()?;
        }
        self.stream_id = word_if(r, attr, bit::STREAM_ID)?;
        if attr.samples(bit::CPU) {
            self.cpu = (r.u32()?, r.u32()?).0;
        }
        Ok(())
    }

    fn write_task_and_time(&self, w: &mut Writer, attr: &Attr) {
        if attr.samples(bit::TID) {
            w.u32(self.pid).u32(self.tid);
        }
        put_if(w, attr, bit::TIME, self.time);
    }

    fn write_ids_and_cpu(&self, w: &mut Writer, attr: &Attr) {
        put_if(w, attr, bit::ID, self.id);
        put_if(w, attr, bit::STREAM_ID, self.stream_id);
        if attr.samples(bit::CPU) {
            w.u32(self.cpu).u32(0);
        }
    }
}

impl<'a> Sample<'a> {
    /// The fields of one word each that come first.
    pub(super) const HEAD: u64 = SampleId::TRAILER | bit::IP | bit::ADDR | bit::PERIOD;
    /// The fields that come after the callchain.
    const TAIL: u64 = !(Self::HEAD | bit::READ | bit::CALLCHAIN);

    /// How much of the record its fields take.
    #[inline(always)]
    pub(super) fn measure(raw: RawRecord<'a>, attr: &Attr) -> Result<usize, Malformed> {
        let r = &mut raw.body();
        r.words((attr.sample_type & Self::HEAD).count_ones().into())?;
        if attr.samples(bit::READ) {
            ReadValues::decode(r, attr.read_format)?;
        }
        let frames = word_if(r, attr, bit::CALLCHAIN)?;
        r.words(frames)?;
        if attr.samples(Self::TAIL) {
            Self::default().decode_tail(r, attr)?;
        }
        RuntimeStack::decode(r)?;
        Ok(raw.bytes.len() - r.rest().len())
    }

    /// Decodes a sample of the event that has this attr.
    pub fn decode(raw: RawRecord<'a>, attr: &Attr) -> Result<Self, Malformed> {
        let mut sample = Self::default();
        sample.decode_over(raw, attr)?;
        Ok(sample)
    }

    /// Like [`Sample::decode`], but without clearing: `self` is new or was decoded with this attr.
    #[inline]
    pub fn decode_over(&mut self, raw: RawRecord<'a>, attr: &Attr) -> Result<(), Malformed> {
        let r = &mut raw.body();
        self.misc = raw.misc;
        self.id.id = word_if(r, attr, bit::IDENTIFIER)?;
        self.ip = word_if(r, attr, bit::IP)?;
        self.id.read_task_and_time(r, attr)?;
        self.addr = word_if(r, attr, bit::ADDR)?;
        self.id.read_ids_and_cpu(r, attr)?;
        self.period = match (attr.samples(bit::PERIOD), attr.sample_period) {
            (true, _) => r.u64()?,
            (false, period) => period,
        };
        if attr.samples(bit::READ) {
            self.read = ReadValues::decode(r, attr.read_format)?;
        }
        if attr.samples(bit::CALLCHAIN) {
            let count = r.u64()?;
            self.callchain = r.words(count)?;
        }
        if attr.samples(Self::TAIL) {
            self.decode_tail(r, attr)?;
        }
        self.runtime_stack = RuntimeStack::decode(r)?;
        Ok(())
    }

    fn decode_tail(&mut self, r: &mut Reader<'a>, attr: &Attr) -> Result<(), Malformed> {
        let sized = |r: &mut Reader<'a>| {
            let len = usize::try_from(r.u64()?).map_err(|_| Malformed)?;
            r.take(len)
        };
        if attr.samples(bit::RAW) {
            let len = r.u32()?;
            self.raw = r.take(len as usize)?;
        }
        if attr.samples(bit::BRANCH_STACK) {
            self.branches = BranchStack::decode(r, attr.branch_sample_type)?;
        }
        if attr.samples(bit::REGS_USER) {
            self.user_registers = Registers::decode(r, attr.sample_regs_user)?;
        }
        if attr.samples(bit::STACK_USER) {
            self.user_stack = match sized(r)? {
                [] => &[],
                copy => copy.get(..r.u64()? as usize).ok_or(Malformed)?,
            };
        }
        self.weight = word_if(r, attr, bit::WEIGHT | bit::WEIGHT_STRUCT)?;
        self.data_source = word_if(r, attr, bit::DATA_SRC)?;
        self.transaction = word_if(r, attr, bit::TRANSACTION)?;
        if attr.samples(bit::REGS_INTR) {
            self.interrupt_registers = Registers::decode(r, attr.sample_regs_intr)?;
        }
        self.physical_addr = word_if(r, attr, bit::PHYS_ADDR)?;
        self.cgroup = word_if(r, attr, bit::CGROUP)?;
        self.data_page_size = word_if(r, attr, bit::DATA_PAGE_SIZE)?;
        self.code_page_size = word_if(r, attr, bit::CODE_PAGE_SIZE)?;
        if attr.samples(bit::AUX) {
            self.aux = sized(r)?;
        }
        Ok(())
    }

    /// Appends a record with the fields that `attr` selects.
    #[doc(hidden)]
    pub fn encode(&self, attr: &Attr, w: &mut Writer) -> Result<(), TooLarge> {
        write_record(w, record_kind::SAMPLE, self.misc, |w| {
            put_if(w, attr, bit::IDENTIFIER, self.id.id);
            put_if(w, attr, bit::IP, self.ip);
            self.id.write_task_and_time(w, attr);
            put_if(w, attr, bit::ADDR, self.addr);
            self.id.write_ids_and_cpu(w, attr);
            put_if(w, attr, bit::PERIOD, self.period);
            if attr.samples(bit::READ) {
                w.words(self.read.words);
            }
            if attr.samples(bit::CALLCHAIN) {
                w.u64(self.callchain.len() as u64).words(self.callchain);
            }
            self.encode_tail(attr, w);
            self.runtime_stack.encode(w);
        })
    }

    fn encode_tail(&self, attr: &Attr, w: &mut Writer) {
        let padded = |w: &mut Writer, bytes: &[u8], len: usize| {
            let end = w.len() + len;
            w.bytes(bytes).resize(end);
        };
        if attr.samples(bit::RAW) {
            let len = (self.raw.len() + 4).next_multiple_of(8) - 4;
            padded(w.u32(len as u32), self.raw, len);
        }
        if attr.samples(bit::BRANCH_STACK) {
            w.u64(self.branches.len() as u64);
            if attr.branch_sample_type & branch_bit::HW_INDEX != 0 {
                w.u64(self.branches.hardware_index);
            }
            w.words(self.branches.entries).words(self.branches.counters);
        }
        if attr.samples(bit::REGS_USER) {
            w.u64(self.user_registers.abi)
                .words(self.user_registers.values);
        }
        if attr.samples(bit::STACK_USER) {
            let len = self.user_stack.len().next_multiple_of(8);
            padded(w.u64(len as u64), self.user_stack, len);
            if len > 0 {
                w.u64(self.user_stack.len() as u64);
            }
        }
        put_if(w, attr, bit::WEIGHT | bit::WEIGHT_STRUCT, self.weight);
        put_if(w, attr, bit::DATA_SRC, self.data_source);
        put_if(w, attr, bit::TRANSACTION, self.transaction);
        if attr.samples(bit::REGS_INTR) {
            w.u64(self.interrupt_registers.abi)
                .words(self.interrupt_registers.values);
        }
        put_if(w, attr, bit::PHYS_ADDR, self.physical_addr);
        put_if(w, attr, bit::CGROUP, self.cgroup);
        put_if(w, attr, bit::DATA_PAGE_SIZE, self.data_page_size);
        put_if(w, attr, bit::CODE_PAGE_SIZE, self.code_page_size);
        if attr.samples(bit::AUX) {
            w.u64(self.aux.len() as u64).bytes(self.aux);
        }
    }

    /// The privilege level at which `ip` ran.
    #[inline]
    pub fn mode(&self) -> CpuMode {
        RawRecord::mode_of(self.misc)
    }

    /// The weight, the instruction latency, and the third field, whose meaning is the CPU's.
    pub fn weights(&self, attr: &Attr) -> [u64; 3] {
        match attr.samples(bit::WEIGHT_STRUCT) {
            true => [
                self.weight & 0xffff_ffff,
                self.weight >> 32 & 0xffff,
                self.weight >> 48,
            ],
            false => [self.weight, 0, 0],
        }
    }
}

impl<'a> Registers<'a> {
    /// The `abi` of a 32-bit task.
    pub const ABI_32: u64 = 1;
    /// The `abi` of a 64-bit task.
    pub const ABI_64: u64 = 2;

    fn decode(r: &mut Reader<'a>, mask: u64) -> Result<Self, Malformed> {
        let abi = r.u64()?;
        let count = if abi == 0 { 0 } else { mask.count_ones() };
        Ok(Self {
            abi,
            values: r.words(count.into())?,
        })
    }
}

impl<'a> ReadValues<'a> {
    #[doc(hidden)]
    pub fn decode(r: &mut Reader<'a>, format: u64) -> Result<Self, Malformed> {
        let (times, member) = Self::widths(format);
        let count = match format & read_bit::GROUP {
            0 => member as u64,
            _ => (r.clone().u64()?.saturating_mul(member as u64)).saturating_add(1),
        };
        let words = r.words(count.saturating_add(times as u64))?;
        Ok(Self { format, words })
    }

    /// The words taken by the times, and by each member.
    fn widths(format: u64) -> (usize, usize) {
        let count = |bits: u64| (format & bits).count_ones() as usize;
        let times = count(read_bit::TIME_ENABLED | read_bit::TIME_RUNNING);
        (times, 1 + count(read_bit::ID | read_bit::LOST))
    }

    /// Each counter: just one, or a group's with its leader first.
    pub fn members(&self) -> impl Iterator<Item = ReadValue> + use<'a> {
        let Self { format, words } = *self;
        let (times, width) = Self::widths(format);
        // A lone value stands before the times; a group's values stand after them.
        let (first, gap) = match format & read_bit::GROUP {
            0 => (0, times),
            _ => (1 + times, 0),
        };
        let word_if = move |bit: u64, at: usize| words.get(at).filter(|_| format & bit != 0);
        (first..words.len())
            .step_by(width + gap)
            .map(move |at| ReadValue {
                value: words.get(at).unwrap_or(0),
                id: word_if(read_bit::ID, at + gap + 1).unwrap_or(0),
                lost: word_if(read_bit::LOST, at + gap + width - 1).unwrap_or(0),
            })
    }
}
