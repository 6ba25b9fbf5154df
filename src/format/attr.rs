//! `perf_event_attr`: what an event counts and what its samples hold.

use super::bytes::{Endian, Reader, Writer};

/// Declares a module of the kernel's constants, each with its name in `perf_event.h` as its doc.
macro_rules! constants {
    ($doc:literal $module:ident: $int:ty, $prefix:literal, $($name:ident = $value:expr,)*) => {
        #[doc = $doc]
        pub mod $module {
            $(#[doc = concat!("`", $prefix, stringify!($name), "`")] pub const $name: $int = $value;)*
        }
    };
}

constants! {
    "The bits of [`Attr::sample_type`]."
    sample_bit: u64, "PERF_SAMPLE_",
    IP = 1 << 0, TID = 1 << 1, TIME = 1 << 2, ADDR = 1 << 3, READ = 1 << 4, CALLCHAIN = 1 << 5,
    ID = 1 << 6, CPU = 1 << 7, PERIOD = 1 << 8, STREAM_ID = 1 << 9, RAW = 1 << 10,
    BRANCH_STACK = 1 << 11, REGS_USER = 1 << 12, STACK_USER = 1 << 13, WEIGHT = 1 << 14,
    DATA_SRC = 1 << 15, IDENTIFIER = 1 << 16, TRANSACTION = 1 << 17, REGS_INTR = 1 << 18,
    PHYS_ADDR = 1 << 19, AUX = 1 << 20, CGROUP = 1 << 21, DATA_PAGE_SIZE = 1 << 22,
    CODE_PAGE_SIZE = 1 << 23, WEIGHT_STRUCT = 1 << 24,
}

constants! {
    "The bits of [`Attr::read_format`]."
    read_bit: u64, "PERF_FORMAT_",
    TIME_ENABLED = 1 << 0, TIME_RUNNING = 1 << 1, ID = 1 << 2, GROUP = 1 << 3, LOST = 1 << 4,
}

constants! {
    "The bits of [`Attr::branch_sample_type`]."
    branch_bit: u64, "PERF_SAMPLE_BRANCH_",
    USER = 1 << 0, KERNEL = 1 << 1, HV = 1 << 2, ANY = 1 << 3, ANY_CALL = 1 << 4,
    ANY_RETURN = 1 << 5, IND_CALL = 1 << 6, ABORT_TX = 1 << 7, IN_TX = 1 << 8, NO_TX = 1 << 9,
    COND = 1 << 10, CALL_STACK = 1 << 11, IND_JUMP = 1 << 12, CALL = 1 << 13, NO_FLAGS = 1 << 14,
    NO_CYCLES = 1 << 15, TYPE_SAVE = 1 << 16, HW_INDEX = 1 << 17, PRIV_SAVE = 1 << 18,
    COUNTERS = 1 << 19,
}

constants! {
    "The fixed values of [`Attr::kind`]; other PMUs give theirs in sysfs."
    event_kind: u32, "PERF_TYPE_",
    HARDWARE = 0, SOFTWARE = 1, TRACEPOINT = 2, HW_CACHE = 3, RAW = 4, BREAKPOINT = 5,
}

macro_rules! flags {
    ($($flag:ident $name:literal = $bit:literal,)*) => {
        /// A one-bit field of an attr.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flag { $(#[doc = concat!("`", $name, "`")] $flag = $bit,)* }

        impl Flag {
            /// Every flag with the kernel's name for it, in bit order.
            pub const NAMED: &[(Flag, &str)] = &[$((Flag::$flag, $name),)*];
        }
    };
}

flags! {
    Disabled "disabled" = 0, Inherit "inherit" = 1, Pinned "pinned" = 2, Exclusive "exclusive" = 3,
    ExcludeUser "exclude_user" = 4, ExcludeKernel "exclude_kernel" = 5, ExcludeHv "exclude_hv" = 6,
    ExcludeIdle "exclude_idle" = 7, Mmap "mmap" = 8, Comm "comm" = 9, Freq "freq" = 10,
    InheritStat "inherit_stat" = 11, EnableOnExec "enable_on_exec" = 12, Task "task" = 13,
    Watermark "watermark" = 14, MmapData "mmap_data" = 17, SampleIdAll "sample_id_all" = 18,
    ExcludeHost "exclude_host" = 19, ExcludeGuest "exclude_guest" = 20,
    ExcludeCallchainKernel "exclude_callchain_kernel" = 21,
    ExcludeCallchainUser "exclude_callchain_user" = 22, Mmap2 "mmap2" = 23,
    CommExec "comm_exec" = 24, UseClockid "use_clockid" = 25, ContextSwitch "context_switch" = 26,
    WriteBackward "write_backward" = 27, Namespaces "namespaces" = 28, Ksymbol "ksymbol" = 29,
    BpfEvent "bpf_event" = 30, AuxOutput "aux_output" = 31, Cgroup "cgroup" = 32,
    TextPoke "text_poke" = 33, BuildId "build_id" = 34, InheritThread "inherit_thread" = 35,
    RemoveOnExec "remove_on_exec" = 36, Sigtrap "sigtrap" = 37,
    DeferCallchain "defer_callchain" = 38, DeferOutput "defer_output" = 39,
}

const PRECISE_SHIFT: u32 = 15;

/// The kernel's `perf_event_attr`: what an event counts, and what its samples hold.
///
/// A recording stores one for each event, and its samples cannot be decoded without it. Fields have
/// the kernel's names; `perf_event_open(2)` describes them in full.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attr {
    /// The kernel's `type`.
    pub kind: u32,
    /// The size that the writer declared. Encoding ignores it.
    pub size: u32,
    /// Which event of that kind.
    pub config: u64,
    /// The events between two samples, or with [`Flag::Freq`] the samples in a second.
    pub sample_period: u64,
    /// The [`sample_bit`]s of the fields that samples hold.
    pub sample_type: u64,
    /// The [`read_bit`]s of what a read of the counter gives.
    pub read_format: u64,
    /// The bit fields; see [`Attr::has`].
    pub flags: u64,
    /// How many records, or with [`Flag::Watermark`] bytes, wake a reader.
    pub wakeup: u32,
    /// The accesses that trigger a breakpoint.
    pub bp_type: u32,
    /// Also `bp_addr`.
    pub config1: u64,
    /// Also `bp_len`.
    pub config2: u64,
    /// The [`branch_bit`]s of the branches to record.
    pub branch_sample_type: u64,
    /// A mask of the user registers to sample.
    pub sample_regs_user: u64,
    /// The bytes of user stack to copy.
    pub sample_stack_user: u32,
    /// The clock of the timestamps, with [`Flag::UseClockid`].
    pub clockid: i32,
    /// A mask of the interrupted registers to sample.
    pub sample_regs_intr: u64,
    /// How many bytes of hardware trace wake a reader.
    pub aux_watermark: u32,
    /// The most frames in a callchain.
    pub sample_max_stack: u16,
    /// The bytes of hardware trace in each sample.
    pub aux_sample_size: u32,
    /// Whether the event pauses or resumes hardware trace.
    pub aux_action: u32,
    /// What [`Flag::Sigtrap`] passes to the signal handler.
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

    /// Whether a flag is set.
    pub fn has(&self, flag: Flag) -> bool {
        self.flags >> flag as u32 & 1 != 0
    }

    /// Sets or clears a flag.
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

    /// Whether it is `cycles`, on any kind of core.
    pub fn is_cycles(&self) -> bool {
        self.kind == event_kind::HARDWARE && self.config as u32 == 0
    }

    /// Whether it is `context-switches`.
    pub fn counts_switches(&self) -> bool {
        self.kind == event_kind::SOFTWARE && self.config == 3
    }

    /// How little skid is asked for, from 0 to 3: the number of `p` modifiers.
    pub fn precise_ip(&self) -> u8 {
        (self.flags >> PRECISE_SHIFT & 3) as u8
    }

    /// Sets [`Attr::precise_ip`].
    pub fn set_precise_ip(&mut self, level: u8) {
        self.flags = self.flags & !(3 << PRECISE_SHIFT) | u64::from(level.min(3)) << PRECISE_SHIFT;
    }

    /// The smallest published size that holds all of `attrs`. A perf refuses what is longer than its own.
    pub(crate) fn size_for<'a>(attrs: impl IntoIterator<Item = &'a Self>) -> usize {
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
    #[doc(hidden)]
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
