/// The privilege level at which code ran, numbered as in a record's `misc` field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CpuMode {
    #[default]
    Unknown = 0,
    Kernel = 1,
    User = 2,
    Hypervisor = 3,
    GuestKernel = 4,
    GuestUser = 5,
}

impl CpuMode {
    #[inline]
    pub fn from_number(number: u8) -> Self {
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
