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
}

impl StopReason {
    /// Every reason, at the index of its number.
    pub const ALL: [Self; 7] = [
        Self::Complete,
        Self::StackExhausted,
        Self::NoRule,
        Self::MissingBinary,
        Self::BadFrame,
        Self::DepthLimit,
        Self::Overloaded,
    ];

    pub fn is_cut(self) -> bool {
        self != Self::Complete
    }

    /// The cause of the cut and its remedy.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Complete => "whole",
            Self::StackExhausted => {
                "the stack copy ran out; record with --call-graph dwarf,65528 for a larger one"
            }
            Self::NoRule => {
                "code with neither unwind tables nor frame pointers; build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer"
            }
            Self::MissingBinary => {
                "a binary was not found; bring it with 'reperf archive' or --symfs"
            }
            Self::BadFrame => {
                "unwind tables gave an impossible caller; check the assembly or stack switching at the cut"
            }
            Self::DepthLimit => {
                "the depth limit was reached; with --call-graph fp it is kernel.perf_event_max_stack"
            }
            Self::Overloaded => "the recorder could not keep up; lower -F",
        }
    }
}
