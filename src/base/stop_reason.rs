/// Why a stack ends where it does. The numbers are stored in recordings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StopReason {
    /// It reached its thread's entry point, or nothing says that it did not.
    #[default]
    Complete = 0,
    /// The copy of the stack ran out.
    StackExhausted = 1,
    /// Neither unwind tables nor a frame pointer describe the last frame.
    NoRule = 2,
    /// The binary of the last frame could not be found.
    MissingBinary = 3,
    /// The last frame's rule gave an impossible caller.
    BadFrame = 4,
    /// The stack is deeper than a sample may hold.
    DepthLimit = 5,
    /// The recorder dropped the stack copy to keep up.
    Overloaded = 6,
    /// Generated code was sampled where it may have had no frame of its own.
    JitEdge = 7,
    /// Generated code made a call, and may keep no frame pointer.
    JitFrame = 8,
    /// A probe has replaced a return address, or was running an instruction out of place.
    ReturnProbe = 9,
    /// The runtime had changed stacks, and kept no link to the old one.
    StackSwitch = 10,
    /// The kernel could copy none of the stack, as while a process execs or exits.
    NoStack = 11,
    /// The code is for a machine whose stacks are not unwound, such as 32-bit Arm.
    Unsupported = 12,
    /// A precise sample's stack is from a later instant, and could not be shown to be its own.
    Skid = 13,
    /// The thread was found asleep, when only its stack pointer and instruction can be read.
    NoRegisters = 14,
    /// What a JVM says of the last frame could not be shown to have held at the sample's time.
    Unverified = 15,
}

impl StopReason {
    /// Every reason, at the index of its number.
    pub const ALL: [Self; 16] = [
        Self::Complete,
        Self::StackExhausted,
        Self::NoRule,
        Self::MissingBinary,
        Self::BadFrame,
        Self::DepthLimit,
        Self::Overloaded,
        Self::JitEdge,
        Self::JitFrame,
        Self::ReturnProbe,
        Self::StackSwitch,
        Self::NoStack,
        Self::Unsupported,
        Self::Skid,
        Self::NoRegisters,
        Self::Unverified,
    ];

    /// Whether the stack lacks its root.
    pub fn is_cut(self) -> bool {
        self != Self::Complete
    }
}
