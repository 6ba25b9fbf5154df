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
