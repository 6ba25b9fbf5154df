//! The places that stacks are made of.

use crate::base::{CpuMode, ObjectId, handle};
use crate::session::Objects;
use crate::symbols::{Place, Spans};

handle! {
    /// A [`Location`]. The numbering depends on scheduling, so it must never order any output.
    LocationId
}

/// One element of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// An address whose meaning does not depend on the time.
    Native(Address),
    /// An address in generated code, and which of the functions that a JIT put there is meant.
    Jit(Address, u32),
    /// Code that is known by its frames alone, as Python's is, or a pprof file's. It cannot be disassembled.
    Named(Address),
    /// No code.
    Marker(Marker),
}

/// An address, translated to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// What was mapped there.
    pub object: ObjectId,
    /// As sampled: a return address is not moved back.
    pub offset: u64,
    /// Whether the kernel or a program ran there.
    pub mode: CpuMode,
    /// It follows a call, and is not where a sample was taken.
    pub is_return: bool,
    /// It starts a span of one function's addresses, and stands for them all.
    pub is_span: bool,
}

/// What a stack says in place of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    /// The callers from here on are missing.
    Cut,
    /// The time is known, and no stack.
    UnknownStack,
    /// The thread waits for something.
    Blocked,
    /// The thread waits for a CPU.
    Preempted,
}

impl LocationId {
    /// The root of every cut stack of a recording.
    pub const CUT: Self = Self(0);
}

impl Location {
    /// A marker's is offset zero of the unknown object.
    #[inline]
    pub fn address(&self) -> &Address {
        match self {
            Self::Native(address) | Self::Jit(address, _) | Self::Named(address) => address,
            Self::Marker(_) => &Address::NOWHERE,
        }
    }

    /// Tells apart the functions that a JIT put at one address. Zero for other code.
    #[inline]
    pub fn epoch(&self) -> u32 {
        match *self {
            Self::Jit(_, epoch) => epoch,
            _ => 0,
        }
    }

    /// The byte whose function and line are meant: for a return address, the last of its call.
    pub(crate) fn place(&self) -> Place {
        let address = self.address();
        Place {
            offset: address.offset.saturating_sub(address.is_return.into()),
            epoch: self.epoch(),
        }
    }
}

impl Address {
    const NOWHERE: Self = Self::new(Objects::UNKNOWN, 0, CpuMode::User);

    /// Spans are used only where addresses and offsets are equal modulo this, which is longer.
    pub(crate) const SPAN_ALIGNMENT: u64 = 2 * Spans::LONGEST;

    /// The address of one instruction.
    pub const fn new(object: ObjectId, offset: u64, mode: CpuMode) -> Self {
        Self {
            object,
            offset,
            mode,
            is_return: false,
            is_span: false,
        }
    }

    /// The offset of a run-time address that was translated to this.
    #[inline]
    pub fn offset_of(&self, address: u64) -> u64 {
        match (self.is_span, self.object) {
            (false, _) => self.offset,
            (true, Objects::UNKNOWN) => address,
            (true, _) => self.offset + Self::distance_in_span(self.offset, address),
        }
    }

    /// How far a run-time address is into the span at `offset`, of which 16 bits are enough.
    #[inline]
    pub(crate) fn distance_in_span(offset: u64, address: u64) -> u64 {
        address.wrapping_sub(offset) % Self::SPAN_ALIGNMENT
    }
}

impl Marker {
    /// Every marker.
    pub const ALL: [Self; 4] = [
        Self::Cut,
        Self::UnknownStack,
        Self::Blocked,
        Self::Preempted,
    ];

    /// The name of the function that stands for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cut => "[stack cut]",
            Self::UnknownStack => "[stack unknown]",
            Self::Blocked => "[blocked]",
            Self::Preempted => "[preempted]",
        }
    }
}
