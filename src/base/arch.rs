/// An instruction set, as far as unwinding and disassembly care.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    Aarch64,
    #[default]
    Other,
}

impl Arch {
    pub fn host() -> Self {
        Self::from_machine(std::env::consts::ARCH.as_bytes())
    }

    /// Parses what `uname -m` prints.
    pub fn from_machine(machine: &[u8]) -> Self {
        match machine {
            b"x86_64" | b"amd64" => Self::X86_64,
            b"aarch64" | b"arm64" => Self::Aarch64,
            _ => Self::Other,
        }
    }
}
