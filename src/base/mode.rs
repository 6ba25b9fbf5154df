/// The privilege level at which code ran, numbered as in a record's `misc` field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    /// The record does not say.
    #[default]
    Unknown = 0,
    /// The host's kernel.
    Kernel = 1,
    /// A process of the host.
    User = 2,
    /// A hypervisor below the kernel.
    Hypervisor = 3,
    /// A virtual machine's kernel.
    GuestKernel = 4,
    /// A process in a virtual machine.
    GuestUser = 5,
}

impl CpuMode {
    #[inline]
    pub(crate) fn from_number(number: u8) -> Self {
        match number {
            1 => Self::Kernel,
            2 => Self::User,
            3 => Self::Hypervisor,
            4 => Self::GuestKernel,
            5 => Self::GuestUser,
            _ => Self::Unknown,
        }
    }

    /// The letter that perf shows in brackets before a symbol.
    pub fn letter(self) -> char {
        match self {
            Self::Kernel => 'k',
            Self::User => '.',
            Self::Unknown | Self::Hypervisor => 'H',
            Self::GuestKernel => 'g',
            Self::GuestUser => 'u',
        }
    }
}
