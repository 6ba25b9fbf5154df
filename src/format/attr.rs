//! `perf_event_attr`: what an event counts and what its samples hold.

use super::bytes::{Endian, Reader, Writer};

/// The bits of [`Attr::sample_type`].
pub mod sample_bit {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// The bits of [`Attr::read_format`].
pub mod read_bit {
    pub const TIME_ENABLED: u64 = 1 << 0;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The bits of [`Attr::branch_sample_type`].
pub mod branch_bit {
    pub const USER: u64 = 1 << 0;
    pub const KERNEL: u64 = 1 << 1;
    pub const HV: u64 = 1 << 2;
    pub const ANY: u64 = 1 << 3;
    pub const ANY_CALL: u64 = 1 << 4;
    pub const ANY_RETURN: u64 = 1 << 5;
    pub const IND_CALL: u64 = 1 << 6;
    pub const ABORT_TX: u64 = 1 << 7;
    pub const IN_TX: u64 = 1 << 8;
    pub const NO_TX: u64 = 1 << 9;
    pub const COND: u64 = 1 << 10;
    pub const CALL_STACK: u64 = 1 << 11;
    pub const IND_JUMP: u64 = 1 << 12;
    pub const CALL: u64 = 1 << 13;
    pub const NO_FLAGS: u64 = 1 << 14;
    pub const NO_CYCLES: u64 = 1 << 15;
    pub const TYPE_SAVE: u64 = 1 << 16;
    pub const HW_INDEX: u64 = 1 << 17;
    pub const PRIV_SAVE: u64 = 1 << 18;
    pub const COUNTERS: u64 = 1 << 19;
}

/// The fixed values of [`Attr::kind`]; other PMUs give theirs in sysfs.
pub mod event_kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

macro_rules! flags {
    ($($flag:ident $name:literal = $bit:literal,)*) => {
        /// A one-bit field of an attr.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flag { $($flag = $bit,)* }

        impl Flag {
            /// Every flag with the kernel's name for it, in bit order.
            pub const NAMED: &[(Flag, &str)] = &[$((Flag::$flag, $name),)*];
        }
    };
}

flags! {
    Disabled "disabled" = 0,
    Inherit "inherit" = 1,
    Pinned "pinned" = 2,
    Exclusive "exclusive" = 3,
    ExcludeUser "exclude_user" = 4,
    ExcludeKernel "exclude_kernel" = 5,
    ExcludeHv "exclude_hv" = 6,
    ExcludeIdle "exclude_idle" = 7,
    Mmap "mmap" = 8,
    Comm "comm" = 9,
    Freq "freq" = 10,
    InheritStat "inherit_stat" = 11,
    EnableOnExec "enable_on_exec" = 12,
    Task "task" = 13,
    Watermark "watermark" = 14,
    MmapData "mmap_data" = 17,
    SampleIdAll "sample_id_all" = 18,
    ExcludeHost "exclude_host" = 19,
    ExcludeGuest "exclude_guest" = 20,
    ExcludeCallchainKernel "exclude_callchain_kernel" = 21,
    ExcludeCallchainUser "exclude_callchain_user" = 22,
    Mmap2 "mmap2" = 23,
    CommExec "comm_exec" = 24,
    UseClockid "use_clockid" = 25,
    ContextSwitch "context_switch" = 26,
    WriteBackward "write_backward" = 27,
    Namespaces "namespaces" = 28,
    Ksymbol "ksymbol" = 29,
    BpfEvent "bpf_event" = 30,
    AuxOutput "aux_output" = 31,
    Cgroup "cgroup" = 32,
    TextPoke "text_poke" = 33,
    BuildId "build_id" = 34,
    InheritThread "inherit_thread" = 35,
    RemoveOnExec "remove_on_exec" = 36,
    Sigtrap "sigtrap" = 37,
    DeferCallchain "defer_callchain" = 38,
    DeferOutput "defer_output" = 39,
}

const PRECISE_SHIFT: u32 = 15;

/// An event's attributes, with the kernel's field names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attr {
    /// The kernel's `type`.
    pub kind: u32,
    /// The size that the writer declared. Encoding ignores it.
    pub size: u32,
    pub config: u64,
    /// A frequency when [`Flag::Freq`] is set.
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    /// Bytes when [`Flag::Watermark`] is set, else events.
    pub wakeup: u32,
    pub bp_type: u32,
    /// Also `bp_addr`.
    pub config1: u64,
    /// Also `bp_len`.
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    /// Beyond [`Attr::FILE_SIZE`], so it reaches the kernel but not our recordings.
    pub config3: u64,
}

impl Attr {
    /// The most that we store: perf 6.1 refuses anything larger.
    pub const FILE_SIZE: usize = 128;
    /// The size of the first published attr, which a declared size of zero stands for.
    pub const OLDEST_SIZE: usize = 64;
    /// The size of all the fields that we know.
    pub const FULL_SIZE: usize = 136;

    pub fn has(&self, flag: Flag) -> bool {
        self.flags >> flag as u32 & 1 != 0
    }

    pub fn set(&mut self, flag: Flag, on: bool) {
        self.flags = self.flags & !(1 << flag as u32) | u64::from(on) << flag as u32;
    }

    /// Whether samples hold any of these [`sample_bit`]s.
    pub fn samples(&self, bits: u64) -> bool {
        self.sample_type & bits != 0
    }

    /// The type of the PMU that a generic event of a hybrid CPU names in its config's upper half.
    pub fn extended_type(&self) -> Option<u32> {
        let is_generic = matches!(self.kind, event_kind::HARDWARE | event_kind::HW_CACHE);
        Some((self.config >> 32) as u32).filter(|&pmu| is_generic && pmu != 0)
    }

    /// Whether it is the software event that counts nothing, and only carries side-band records.
    pub fn is_dummy(&self) -> bool {
        self.kind == event_kind::SOFTWARE && self.config == 9
    }

    /// Whether its periods are nanoseconds on a CPU.
    pub fn is_clock(&self) -> bool {
        self.kind == event_kind::SOFTWARE && self.config <= 1
    }

    /// The upper half of the config names the PMU of a hybrid CPU.
    pub fn is_cycles(&self) -> bool {
        self.kind == event_kind::HARDWARE && self.config as u32 == 0
    }

    /// Whether it is `context-switches`.
    pub fn counts_switches(&self) -> bool {
        self.kind == event_kind::SOFTWARE && self.config == 3
    }

    pub fn precise_ip(&self) -> u8 {
        (self.flags >> PRECISE_SHIFT & 3) as u8
    }

    pub fn set_precise_ip(&mut self, level: u8) {
        self.flags = self.flags & !(3 << PRECISE_SHIFT) | u64::from(level.min(3)) << PRECISE_SHIFT;
    }

    /// The smallest published size that holds all of `attrs`. A perf refuses what is longer than its own.
    pub fn size_for<'a>(attrs: impl IntoIterator<Item = &'a Self>) -> usize {
        const PUBLISHED: [usize; 7] = [64, 72, 80, 96, 104, 112, 120];
        let used = |attr: &Self| {
            let mut bytes = Vec::new();
            attr.encode(Self::FILE_SIZE, &mut Writer::native(&mut bytes));
            bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0)
        };
        let last = attrs.into_iter().map(used).max().unwrap_or(0);
        let fitting = PUBLISHED.into_iter().find(|&size| last < size);
        fitting.unwrap_or(Self::FILE_SIZE)
    }

    /// The bytes that an attr starting at `bytes` occupies.
    pub fn declared_size(bytes: &[u8], endian: Endian) -> Option<usize> {
        match Reader::new(bytes.get(4..)?, endian).u32().ok()? as usize {
            0 => Some(Self::OLDEST_SIZE),
            size => (size >= Self::OLDEST_SIZE).then_some(size),
        }
    }

    /// Reads an attr of any size: missing fields are zero and an unknown tail is ignored.
    pub fn decode(bytes: &[u8], endian: Endian) -> Self {
        let mut full = [0; Self::FULL_SIZE];
        let known = bytes.len().min(full.len());
        full[..known].copy_from_slice(&bytes[..known]);
        let mut attr = Self::read(&mut Reader::new(&full, endian)).unwrap_or_default();
        if endian == Endian::Big {
            attr.flags = mirror_flags(attr.flags);
        }
        attr
    }

    fn read(r: &mut Reader) -> Result<Self, super::Malformed> {
        Ok(Self {
            kind: r.u32()?,
            size: r.u32()?,
            config: r.u64()?,
            sample_period: r.u64()?,
            sample_type: r.u64()?,
            read_format: r.u64()?,
            flags: r.u64()?,
            wakeup: r.u32()?,
            bp_type: r.u32()?,
            config1: r.u64()?,
            config2: r.u64()?,
            branch_sample_type: r.u64()?,
            sample_regs_user: r.u64()?,
            sample_stack_user: r.u32()?,
            clockid: r.u32()? as i32,
            sample_regs_intr: r.u64()?,
            aux_watermark: r.u32()?,
            sample_max_stack: (r.u16()?, r.u16()?).0,
            aux_sample_size: r.u32()?,
            aux_action: r.u32()?,
            sig_data: r.u64()?,
            config3: r.u64()?,
        })
    }

    /// Appends exactly `size` bytes, and declares that size.
    pub fn encode(&self, size: usize, w: &mut Writer) {
        let start = w.len();
        let flags = match w.endian() {
            Endian::Little => self.flags,
            Endian::Big => mirror_flags(self.flags),
        };
        w.u32(self.kind).u32(size as u32).u64(self.config);
        w.u64(self.sample_period).u64(self.sample_type);
        w.u64(self.read_format).u64(flags);
        w.u32(self.wakeup).u32(self.bp_type);
        w.u64(self.config1).u64(self.config2);
        w.u64(self.branch_sample_type).u64(self.sample_regs_user);
        w.u32(self.sample_stack_user).u32(self.clockid as u32);
        w.u64(self.sample_regs_intr).u32(self.aux_watermark);
        w.u16(self.sample_max_stack).u16(0);
        w.u32(self.aux_sample_size).u32(self.aux_action);
        w.u64(self.sig_data).u64(self.config3);
        w.resize(start + size);
    }
}

/// Big-endian compilers lay bit fields out from the top bit, each field keeping its own order.
fn mirror_flags(flags: u64) -> u64 {
    let mirrored = flags.reverse_bits();
    let swap_pair =
        |word: u64, shift: u32| word ^ (((word >> shift ^ word >> (shift + 1)) & 1) * 3) << shift;
    // The pair sits at 15 in one direction and at 47 in the other; bits 47 and 48 are reserved.
    swap_pair(swap_pair(mirrored, PRECISE_SHIFT), 62 - PRECISE_SHIFT)
}
